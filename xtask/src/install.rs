//! Fills a prefix. Every file is replaced by a rename, so jobs that are running from it carry on.

#[path = "../../crates/audit/src/names.rs"]
#[expect(dead_code, reason = "the variable is for the auditor and `mpirun`")]
mod names;

use std::ffi::OsString;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};
use ferry_api::generate::fortran::Dialect;
use ferry_api::generate::{exports, fortran, header, mpif};
use ferry_api::{Abi, Api};

use crate::{cargo, run, workspace};

/// Meson tries every name of a wrapper, and would take the system's for one that we lack.
const COMMANDS: &[&str] =
    &["mpirun", "mpiexec", "mpicc", "mpicxx", "mpic++", "mpiCC", "mpifort", "mpif90", "mpif77", "ompi_info"];

const PKG_CONFIG_NAMES: &[&str] = &["ferry", "mpi", "mpi-c", "mpi-cxx"];

/// Only for linking against MPICH's ABI. At run time `libmpi.so` stands for Open MPI's.
const MPICH_LINK_NAMES: &[&str] = &["libmpi.so", "libmpich.so"];

pub fn install(prefix: &Path, quick: bool) -> Result<()> {
    let built = build(quick)?;
    let api = Api::load();

    for (abi, (directory, names)) in Abi::ALL.into_iter().zip(names::STAND_INS) {
        let names = Vec::from_iter(names.split(' '));
        let (directory, soname) = (prefix.join(format!("lib{directory}")), names[0]);
        copy(&link(&api, abi, soname, &built)?, &directory.join(soname))?;
        // The loader sees that these are one file, and loads it once.
        for alias in names[1..].iter().chain(if abi == Abi::Mpich { MPICH_LINK_NAMES } else { &[] }) {
            alias_of(soname, &directory.join(alias))?;
        }
    }
    copy(&built.join("libferry_audit.so"), &prefix.join("lib/ferry/libferry_audit.so"))?;

    write(&header::mpi_h(&api), &prefix.join("include/mpi.h"))?;
    write(header::MPI_EXT_H, &prefix.join("include/mpi-ext.h"))?;
    write(&mpif::plain(&api), &prefix.join("include/mpif.h"))?;
    mpif::KIND_CHECKS.iter().try_for_each(|(file, text)| write(text, &prefix.join("include").join(file)))?;
    for (file, text) in [
        ("mpi_types.f90", fortran::types(&api)),
        ("mpi.f90", fortran::modules(&api, Dialect::Other)),
        ("mpi_gfortran.f90", fortran::modules(&api, Dialect::Gfortran)),
        ("integer8/mpi_gfortran.f90", fortran::modules(&api, Dialect::GfortranInteger8)),
        ("integer8/mpif.h", mpif::with_interfaces(&api)),
    ] {
        write(&text, &prefix.join("share/ferry").join(file))?;
    }

    copy(&built.join("ferry"), &prefix.join("bin/ferry"))?;
    COMMANDS.iter().try_for_each(|command| alias_of("ferry", &prefix.join("bin").join(command)))?;

    let description = include_str!("../../packaging/ferry.pc").replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    for name in PKG_CONFIG_NAMES {
        write(&description, &prefix.join(format!("lib/pkgconfig/{name}.pc")))?;
    }
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&workspace().join(licence), &prefix.join("share/doc/ferry").join(licence))?;
    }
    run(Command::new(built.join("ferry")).arg("manual").arg(prefix.join("share")))
}

/// Returns the directory of what was built.
fn build(quick: bool) -> Result<PathBuf> {
    let (profile, directory) = if quick { ("dev", "debug") } else { ("release", "release") };
    let packages = ["ferry-bindings", "ferry-cli", "ferry-audit"].map(|package| format!("--package={package}"));
    run(cargo().args(["build", "--profile", profile]).args(packages))?;
    Ok(workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into())).join(directory))
}

/// Makes one ABI's shared library from the static one, if that has changed.
fn link(api: &Api, abi: Abi, soname: &str, built: &Path) -> Result<PathBuf> {
    let file = |extension| built.join(abi.name()).with_extension(extension);
    let (archive, names, versions, shared) = (built.join("libferry_bindings.a"), file("ld"), file("map"), file("so"));
    let exports = exports::exports(api, abi);
    write(&exports::linker_script(&exports, abi), &names)?;
    write(&exports::version_script(&exports), &versions)?;
    let (source, resolvers) = (file("c"), file("o"));
    write(&exports::resolvers(&exports), &source)?;
    if !is_newer(&resolvers, &[&source]) {
        run(c_compiler().args(["-c", "-fPIC", "-o"]).args([&resolvers, &source]))?;
    }
    if is_newer(&shared, &[&archive, &names, &versions, &resolvers]) {
        return Ok(shared);
    }
    let mut cc = c_compiler();
    cc.args(["-shared", "-o"]).args([&shared, &names, &resolvers, &archive]);
    cc.args(["-Xlinker", "--version-script", "-Xlinker"]);
    // Only functions may bind locally: an executable can have its own copy of our variables.
    cc.arg(versions).arg("-Wl,--gc-sections,--as-needed,--no-undefined,--strip-debug,-Bsymbolic-functions,-z,now");
    // Threads and exit handlers may outlive a dlclose.
    cc.arg(format!("-Wl,-z,nodelete,-soname,{soname}")).args(["-lpthread", "-ldl", "-lm"]);
    run(&mut cc)?;
    Ok(shared)
}

fn c_compiler() -> Command {
    Command::new(env::var_os("CC").unwrap_or("cc".into()))
}

fn is_newer(output: &Path, inputs: &[&Path]) -> bool {
    let modified = |path: &Path| path.metadata().and_then(|metadata| metadata.modified()).ok();
    inputs.iter().all(|input| modified(input) < modified(output))
}

/// Leaves a file alone that would not change, so that what was compiled against it stays up to date.
fn write(text: &str, path: &Path) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|old| old == text) {
        return Ok(());
    }
    replace(path, |new| fs::write(new, text))
}

fn copy(source: &Path, path: &Path) -> Result<()> {
    replace(path, |new| fs::copy(source, new).map(drop))
}

fn alias_of(target: &str, path: &Path) -> Result<()> {
    replace(path, |new| symlink(target, new))
}

fn replace(path: &Path, create: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
    let mut new = OsString::from(path);
    new.push(format!(".new{}", std::process::id()));
    let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
    let replaced = directory.and_then(|()| create(new.as_ref())).and_then(|()| fs::rename(&new, path));
    replaced.with_context(|| format!("cannot write {}", path.display()))
}

//! Fills a prefix.

mod files;
mod libraries;

use std::path::Path;
use std::process::Command;

use anyhow::Result;
use ferry_api::generate::fortran::Dialect;
use ferry_api::generate::{header, mpif};
use ferry_api::{Abi, Api};

use self::files::{alias_of, copy, write, write_script};
use self::libraries::Linker;
use crate::toolchain::Toolchain;
use crate::{cargo, run, workspace};

/// Meson tries every name of a wrapper, and would take the system's for one that we lack.
pub const COMMANDS: &[&str] =
    &["mpirun", "mpiexec", "mpicc", "mpicxx", "mpic++", "mpiCC", "mpifort", "mpif90", "mpif77", "ompi_info"];

/// For each ABI, its names for pkg-config and the version that they give.
const PKG_CONFIG: [(&str, &str); 3] =
    [("ferry", env!("CARGO_PKG_VERSION")), ("ompi ompi-c ompi-cxx", "4.1.99"), ("mpich", "4.0.99")];

pub fn install(prefix: &Path, quick: bool) -> Result<()> {
    install_with(&Toolchain::Native, prefix, quick)
}

pub fn install_with(toolchain: &Toolchain, prefix: &Path, quick: bool) -> Result<()> {
    let (built, api) =
        (&toolchain.build(&["ferry-bindings", "ferry-cli", "ferry-audit", "ferry-heap"], quick)?, &Api::load());
    for abi in Abi::ALL {
        let libraries = prefix.join(format!("lib{}", abi.directory()));
        Linker { api, abi, toolchain, built }.install(&libraries)?;
        install_headers(api, abi, &if abi == Abi::Standard { prefix } else { &libraries }.join("include"))?;
        install_pkg_config(abi, &libraries.join("pkgconfig"))?;
        if abi != Abi::Standard {
            complete_as_prefix(abi, &libraries)?;
        }
    }
    // Only the linker is to find it: mpi4py would load a `libmpi.so`, and take it for a vendor's.
    write("INPUT(-lmpi_abi)\n", &prefix.join("lib/libmpi.a"))?;
    for library in ["libferry_audit.so", "libferry_heap.so"] {
        copy(&built.join(library), &prefix.join("lib/ferry").join(library))?;
    }

    copy(&built.join("ferry"), &prefix.join("bin/ferry"))?;
    COMMANDS.iter().try_for_each(|command| alias_of("ferry", &prefix.join("bin").join(command)))?;

    write(include_str!("../../../packaging/modulefile"), &prefix.join("share/modulefiles/ferry"))?;
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        copy(&workspace().join(licence), &prefix.join("share/doc/ferry").join(licence))?;
    }
    let mut ferry = if toolchain.runs_here() { Command::new(built.join("ferry")) } else { cargo() };
    ferry.args(["run", "--quiet", "--package=ferry-cli", "--"].iter().filter(|_| !toolchain.runs_here()));
    run(ferry.arg("manual").arg(std::path::absolute(prefix)?.join("share")))
}

fn install_headers(api: &Api, abi: Abi, directory: &Path) -> Result<()> {
    write(&header::mpi_h(api, abi), &directory.join("mpi.h"))?;
    write(header::MPI_EXT_H, &directory.join("mpi-ext.h"))?;
    if abi == Abi::Mpich {
        write("#include \"mpi.h\"\n", &directory.join("mpio.h"))?;
    }
    write(&mpif::mpif_h(api, Dialect::plain(abi)), &directory.join("mpif.h"))?;
    mpif::KIND_CHECKS.iter().try_for_each(|(file, text)| write(text, &directory.join(file)))
}

fn install_pkg_config(abi: Abi, directory: &Path) -> Result<()> {
    let (names, version) = PKG_CONFIG[abi as usize];
    let (root, library) = if abi == Abi::Standard { ("../..", "mpi_abi") } else { ("..", "mpi") };
    let parts = [("@ROOT@", root), ("@ABI@", abi.title()), ("@VERSION@", version), ("@LIBRARY@", library)];
    let template = include_str!("../../../packaging/ferry.pc");
    let text = parts.iter().fold(template.to_owned(), |text, (name, part)| text.replace(name, part));
    let mut names = names.split(' ').chain(["mpi", "mpi-c", "mpi-cxx"]);
    names.try_for_each(|name| write(&text, &directory.join(format!("{name}.pc"))))
}

/// Makes the directory of a vendor's libraries a prefix that build systems take for the vendor's.
fn complete_as_prefix(abi: Abi, directory: &Path) -> Result<()> {
    alias_of(".", &directory.join("lib"))?;
    for command in COMMANDS.iter().filter(|&&command| abi == Abi::OpenMpi || command != "ompi_info") {
        let script = include_str!("../../../packaging/abi-command").replace("@ABI@", abi.name());
        write_script(&script.replace("@COMMAND@", command), &directory.join("bin").join(command))?;
    }
    Ok(())
}

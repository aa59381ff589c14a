//! The Fortran modules. A `.mod` file suits only the compiler that made it, so `mpifort` builds them on first use and
//! keeps them in the user's cache.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ferry_api::Api;
use ferry_api::generate::fortran::{self, Dialect};
use ferry_api::generate::mpif;

use super::target::Target;
use crate::words::starts_with_any;

/// Holds the modules' own few procedures. It is static, so programs do not depend on the cache.
pub const LIBRARY: &str = "mpi_modules";

/// The options that give default integers 8 bytes: gfortran's and flang's, then Intel's and NVIDIA's.
const INTEGER8_OPTIONS: [&str; 3] = ["-fdefault-integer-8", "-finteger-4-integer-8", "-i8"];

/// The options that change one of MPI's kinds, and what that means for its callers.
const KIND_OPTIONS: &[(&str, &str)] = &[
    (
        "-fdefault-integer-8",
        "MPI's integers and logicals have 8 bytes too; declare them with no kind. Only mpif.h also takes those of 4",
    ),
    ("-finteger-4-integer-8", "mpif.h cannot be used. `use mpi` can"),
    ("-freal-8-real-4", NO_WTIME),
    ("-freal-8-real-10", NO_WTIME),
];

const NO_WTIME: &str = "mpif.h cannot declare the result of MPI_WTIME. `use mpi` can";

/// Below the modules' directory, the one that may have an `mpif.h` to take the place of the usual one.
const HEADERS: &str = "include";

/// Options that would change the modules or keep them from compiling, should the compiler's command include them.
const NOT_FOR_MODULES: &str =
    "-fdefault- -finteger- -freal- -std= -ffixed- -ffree-line- -fmodule-private -flto -Werror -i8 -r8";

pub struct Modules {
    pub directory: PathBuf,
    has_header: bool,
    /// What every compilation needs.
    pub flags: &'static [&'static str],
}

impl Modules {
    /// `options` is all that the compiler will be given.
    pub fn for_compiler(compiler: &[OsString], options: &[OsString], target: Target) -> Result<Self> {
        let integer8 = INTEGER8_OPTIONS.into_iter().find(|option| options.contains(&option.into()));
        let kinds = integer8.map(|option| option.replace("-finteger-4", "-fdefault").into());
        let kept = compiler[1..].iter().filter(|word| !starts_with_any(word, NOT_FOR_MODULES));
        let arguments: Vec<OsString> = kept.cloned().chain(kinds).collect();
        let command = || {
            let mut command = Command::new(&compiler[0]);
            command.args(&arguments);
            command
        };
        let missing = || format!("cannot run the compiler {:?}. Install it, or name another in FERRY_FC", compiler[0]);
        let version = command().arg("--version").env("LC_ALL", "C").output().with_context(missing)?.stdout;
        let is_gfortran = version.starts_with(b"GNU Fortran");

        let (major, has_descriptors) =
            (target.release.map(|[major, ..]| major), is_gfortran || version.starts_with(b"ifx"));
        let (api, dialect) =
            (Api::load(), Dialect { abi: target.abi, major, has_descriptors, integer8: integer8.is_some() });
        let header = (dialect.integer8 || major.is_some()).then(|| mpif::mpif_h(&api, dialect));
        let sources = [fortran::types(&api, dialect), fortran::modules(&api, dialect)];

        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((&arguments, &version, &sources, &header));
        let directory = cache()?.join(format!("fortran-{key:016x}"));
        if !directory.exists() {
            build(command, &sources, header.as_deref(), &directory)
                .with_context(|| format!("cannot build the Fortran modules in {}", directory.display()))?;
        }
        // Without interfaces, programs that include mpif.h pass buffers of several types to one procedure.
        Ok(Self {
            directory,
            has_header: header.is_some(),
            flags: if is_gfortran { &["-fallow-argument-mismatch"] } else { &[] },
        })
    }

    pub fn headers(&self) -> Option<PathBuf> {
        self.has_header.then(|| self.directory.join(HEADERS))
    }
}

/// Why the compiler may refuse a program under these options. The options alone are not refused: a project's files
/// that do not call MPI are compiled with the same wrapper.
pub fn caveats(options: &[OsString]) -> Vec<String> {
    let given = KIND_OPTIONS.iter().filter(|(option, _)| options.contains(&option.into()));
    given.map(|(option, meaning)| format!("with {option}, {meaning}")).collect()
}

fn cache() -> Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let cache = named.or_else(|| Some(env::home_dir()?.join(".cache")));
    let cache = cache.context("there is no home directory for the Fortran modules; set XDG_CACHE_HOME")?;
    Ok(std::path::absolute(cache)?.join("ferry"))
}

/// Under `make -j` one wrapper builds and the others wait. The directory appears only when it is complete.
fn build(
    compiler: impl Fn() -> Command,
    [types, interfaces]: &[String; 2],
    header: Option<&str>,
    directory: &Path,
) -> Result<()> {
    let unfinished = directory.with_extension("unfinished");
    fs::create_dir_all(directory.parent().context("the cache has no parent")?)?;
    let lock = File::create(directory.with_extension("lock"))?;
    lock.lock()?;
    if directory.exists() {
        return Ok(());
    }
    fs::create_dir_all(unfinished.join(HEADERS))?;
    fs::write(unfinished.join("mpi_types.f90"), types)?;
    fs::write(unfinished.join("mpi.f90"), interfaces)?;
    header.map(|text| fs::write(unfinished.join(HEADERS).join("mpif.h"), text)).transpose()?;
    let compile = |source| {
        let mut command = compiler();
        command.args(["-O", "-fPIC", "-c", source]);
        command
    };
    // `mpi.o` stays out: it defines the sentinels, which programs must take from the shared library.
    let mut archiver = Command::new("ar");
    archiver.args(["rcs", &format!("lib{LIBRARY}.a"), "mpi_types.o"]);
    for mut command in [compile("mpi_types.f90"), compile("mpi.f90"), archiver] {
        let output = command.current_dir(&unfinished).output().with_context(|| format!("cannot run {command:?}"))?;
        ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(fs::rename(unfinished, directory)?)
}

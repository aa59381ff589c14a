//! The Fortran modules. A `.mod` file suits only the compiler that made it, so `mpifort` builds them on first use and
//! keeps them in the user's cache.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::words::starts_with_any;

/// Holds the modules' own few procedures. It is static, so programs do not depend on the cache.
pub const LIBRARY: &str = "mpi_modules";

/// The options that change one of MPI's kinds, and what that means for its callers.
const KIND_OPTIONS: &[(&str, &str)] = &[
    ("-fdefault-integer-8", STILL_4_BYTES),
    ("-finteger-4-integer-8", "there are no 4-byte integers, so nothing can call MPI"),
    ("-freal-8-real-4", NO_WTIME),
    ("-freal-8-real-10", NO_WTIME),
];

const STILL_4_BYTES: &str =
    "MPI's integers and logicals keep their 4 bytes. Declare its arguments INTEGER(MPI_INTEGER_KIND) and LOGICAL(4)";
const NO_WTIME: &str = "mpif.h cannot declare the result of MPI_WTIME. `use mpi` can";

/// Options that would change the modules or keep them from compiling, should the compiler's command include them.
const NOT_FOR_MODULES: &str =
    "-fdefault- -finteger- -freal- -std= -ffixed- -ffree-line- -fmodule-private -flto -Werror";

pub struct Modules {
    pub directory: PathBuf,
    /// Holds an `mpif.h` that takes the place of the usual one.
    pub headers: Option<PathBuf>,
    /// What every compilation needs.
    pub flags: &'static [&'static str],
}

impl Modules {
    /// `options` is all that the compiler will be given.
    pub fn for_compiler(compiler: &[OsString], options: &[OsString], prefix: &Path) -> Result<Self> {
        let arguments: Vec<_> = compiler[1..].iter().filter(|word| !starts_with_any(word, NOT_FOR_MODULES)).collect();
        let command = || {
            let mut command = Command::new(&compiler[0]);
            command.args(&arguments);
            command
        };
        let missing = || format!("cannot run the compiler {:?}. Install it, or name another in FERRY_FC", compiler[0]);
        let version = command().arg("--version").env("LC_ALL", "C").output().with_context(missing)?.stdout;
        let is_gfortran = version.starts_with(b"GNU Fortran");

        let shared = prefix.join("share/ferry");
        let is_integer8 = |word: &OsString| word == "-fdefault-integer-8" || word == "-finteger-4-integer-8";
        let headers = (is_gfortran && options.iter().any(is_integer8)).then(|| shared.join("integer8"));
        let interfaces = if is_gfortran { "mpi_gfortran.f90" } else { "mpi.f90" };
        let sources = [shared.join("mpi_types.f90"), headers.as_ref().unwrap_or(&shared).join(interfaces)];
        let read = |source: &PathBuf| fs::read(source).with_context(|| format!("cannot read {}", source.display()));
        let texts = sources.iter().map(read).collect::<Result<Vec<_>>>()?;

        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((&arguments, &version, texts));
        let directory = cache()?.join(format!("fortran-{key:016x}"));
        if !directory.exists() {
            build(command, &sources, &directory)
                .with_context(|| format!("cannot build the Fortran modules in {}", directory.display()))?;
        }
        // Without interfaces, programs that include mpif.h pass buffers of several types to one procedure.
        Ok(Self { directory, headers, flags: if is_gfortran { &["-fallow-argument-mismatch"] } else { &[] } })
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
fn build(compiler: impl Fn() -> Command, [types, interfaces]: &[PathBuf; 2], directory: &Path) -> Result<()> {
    let unfinished = directory.with_extension("unfinished");
    fs::create_dir_all(directory.parent().context("the cache has no parent")?)?;
    let lock = File::create(directory.with_extension("lock"))?;
    lock.lock()?;
    if directory.exists() {
        return Ok(());
    }
    fs::create_dir_all(&unfinished)?;
    let compile = |source, object| {
        let mut command = compiler();
        command.args(["-O", "-fPIC", "-c", "-o", object]).arg(source);
        command
    };
    // `mpi.o` stays out: it defines the sentinels, which programs must take from the shared library.
    let mut archiver = Command::new("ar");
    archiver.args(["rcs", &format!("lib{LIBRARY}.a"), "mpi_types.o"]);
    for mut command in [compile(types, "mpi_types.o"), compile(interfaces, "mpi.o"), archiver] {
        let output = command.current_dir(&unfinished).output().with_context(|| format!("cannot run {command:?}"))?;
        ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(fs::rename(unfinished, directory)?)
}

//! The Fortran modules. A `.mod` file suits only the compiler that made it, so `mpifort` builds them on first use and
//! keeps them in the user's cache.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::prefix::Prefix;

/// Holds the modules' own few procedures. It is static, so programs do not depend on the cache.
pub const LIBRARY: &str = "mpi_modules";

pub struct Modules {
    pub directory: PathBuf,
    /// What every compilation needs.
    pub flags: &'static [&'static str],
}

impl Modules {
    pub fn for_compiler(compiler: &[OsString], prefix: &Prefix) -> Result<Self> {
        let command = || {
            let mut command = Command::new(&compiler[0]);
            command.args(&compiler[1..]);
            command
        };
        let missing = || format!("cannot run the compiler {:?}. Install it, or name another in FERRY_FC", compiler[0]);
        let version = command().arg("--version").env("LC_ALL", "C").output().with_context(missing)?.stdout;
        let is_gfortran = version.starts_with(b"GNU Fortran");
        let source = prefix.0.join("share/ferry").join(if is_gfortran { "mpi_gfortran.f90" } else { "mpi.f90" });
        let text = fs::read(&source).with_context(|| format!("cannot read {}", source.display()))?;

        let key = BuildHasherDefault::<DefaultHasher>::new().hash_one((&compiler[1..], &version, text));
        let directory = cache()?.join(format!("fortran-{key:016x}"));
        if !directory.exists() {
            build(command(), &source, &directory)
                .with_context(|| format!("cannot build the Fortran modules in {}", directory.display()))?;
        }
        // Without interfaces, programs that include mpif.h pass buffers of several types to one procedure.
        Ok(Self { directory, flags: if is_gfortran { &["-fallow-argument-mismatch"] } else { &[] } })
    }
}

fn cache() -> Result<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").filter(|directory| !directory.is_empty()).map(PathBuf::from);
    let cache = named.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(std::path::absolute(cache.context("there is no home directory for the Fortran modules; set XDG_CACHE_HOME")?)?
        .join("ferry"))
}

/// Under `make -j` one wrapper builds and the others wait. The directory appears only when it is complete.
fn build(mut compiler: Command, source: &Path, directory: &Path) -> Result<()> {
    let unfinished = directory.with_extension("unfinished");
    fs::create_dir_all(directory.parent().context("the cache has no parent")?)?;
    let lock = File::create(directory.with_extension("lock"))?;
    lock.lock()?;
    if directory.exists() {
        return Ok(());
    }
    fs::create_dir_all(&unfinished)?;
    let mut archiver = Command::new("ar");
    archiver.args(["rcs", &format!("lib{LIBRARY}.a"), "mpi.o"]);
    for command in [compiler.args(["-O", "-fPIC", "-c", "-o", "mpi.o"]).arg(source), &mut archiver] {
        let output = command.current_dir(&unfinished).output().with_context(|| format!("cannot run {command:?}"))?;
        ensure!(output.status.success(), "{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr));
    }
    Ok(fs::rename(unfinished, directory)?)
}

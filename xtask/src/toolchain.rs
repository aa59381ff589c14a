//! The compilers that build Ferry: this machine's, or conda-forge's for an old glibc on either architecture.

use std::env;
use std::env::consts::ARCH;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::{cargo, conda, run, workspace};

/// The oldest glibc that releases run on: that of RHEL 8.
pub const GLIBC: &str = "2.28";

pub enum Toolchain {
    Native,
    Portable {
        architecture: String,
        /// The conda environment that has the C compiler and glibc.
        root: PathBuf,
    },
}

impl Toolchain {
    pub fn portable(architecture: &str) -> Result<Self> {
        let platform = match architecture {
            "x86_64" => "linux-64",
            "aarch64" => "linux-aarch64",
            other => bail!("Ferry is built for x86_64 and aarch64, and not for {other}"),
        };
        let root = conda::provide(platform, &format!("gcc_impl_{platform} sysroot_{platform}={GLIBC}"))?;
        Ok(Self::Portable { architecture: architecture.into(), root })
    }

    pub fn runs_here(&self) -> bool {
        !matches!(self, Self::Portable { architecture, .. } if architecture != ARCH)
    }

    /// Returns the directory of what was built.
    pub fn build(&self, packages: &[&str], quick: bool) -> Result<PathBuf> {
        let (profile, directory) = if quick { ("dev", "debug") } else { ("release", "release") };
        let mut target = workspace().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()));
        let mut build = cargo();
        build.args(["build", "--profile", profile]).args(packages.iter().map(|it| format!("--package={it}")));
        if let Self::Portable { architecture, .. } = self {
            let triple = format!("{architecture}-unknown-linux-gnu");
            let linker = format!("CARGO_TARGET_{}_LINKER", triple.to_uppercase().replace('-', "_"));
            build.args(["--target", &triple]).env(linker, self.c_compiler());
            build.env(format!("CC_{triple}"), self.c_compiler());
            target.push(triple);
        }
        if !self.runs_here() {
            // A compiled standard library suits only the very build of rustc that made it.
            let version = Command::new("rustc").arg("--version").current_dir(workspace()).output()?.stdout;
            let version = str::from_utf8(&version)?.split(' ').nth(1).context("rustc gives no version")?;
            let source = conda::provide(&format!("rust-src-{version}"), &format!("--no-deps rust-src={version}"))?;
            build.arg("-Zbuild-std=std,panic_abort").env("RUSTC_BOOTSTRAP", "1");
            build.env("__CARGO_TESTS_ONLY_SRC_ROOT", source.join("lib/rustlib/src/rust/library"));
        }
        run(&mut build)?;
        Ok(target.join(directory))
    }

    pub fn c_compiler(&self) -> OsString {
        match self {
            Self::Native => env::var_os("CC").unwrap_or("cc".into()),
            Self::Portable { architecture, root } => {
                root.join(format!("bin/{architecture}-conda-linux-gnu-gcc")).into()
            }
        }
    }
}

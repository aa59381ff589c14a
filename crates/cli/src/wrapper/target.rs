//! The ABI that a wrapper builds for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ferry_abi::Abi;

pub const ABI_VARIABLE: &str = "FERRY_ABI";

#[derive(Clone, Copy)]
pub struct Target {
    pub abi: Abi,
    /// The vendor's release that the headers claim to be, if not their default.
    pub release: Option<[u32; 3]>,
}

impl Target {
    /// Reads `openmpi`, or `mpich-5.0.2`. A release may lack its last number, and is then the latest of its series.
    pub fn parse(text: &str) -> Result<Self> {
        let (name, release) = text.split_once('-').map_or((text, None), |(name, release)| (name, Some(release)));
        let abi = Abi::ALL.into_iter().find(|abi| abi.name().eq_ignore_ascii_case(name));
        let abi =
            abi.with_context(|| format!("{text:?} is no ABI; {ABI_VARIABLE} takes standard, openmpi or mpich"))?;
        ensure!(release.is_none() || abi != Abi::Standard, "the standard ABI has no releases to choose from");
        let numbers = |release: &str| match release.split('.').map(|it| it.parse().ok()).collect::<Option<Vec<u8>>>()?[..]
        {
            [major, minor] => Some([major, minor, 99].map(u32::from)),
            [major, minor, last] => Some([major, minor, last].map(u32::from)),
            _ => None,
        };
        let release = release.map(|it| numbers(it).with_context(|| format!("{it:?} is not a release, such as 5.0.2")));
        Ok(Self { abi, release: release.transpose()? })
    }

    /// Its headers' and its libraries' directories.
    pub fn directories(self, prefix: &Path) -> [PathBuf; 2] {
        let libraries = prefix.join(format!("lib{}", self.abi.directory()));
        [if self.abi == Abi::Standard { prefix } else { &libraries }.join("include"), libraries]
    }

    pub fn definitions(self) -> impl Iterator<Item = OsString> {
        let parts = ["MAJOR", "MINOR", "RELEASE"].into_iter().zip(self.release.into_iter().flatten());
        parts.map(|(part, number)| format!("-DFERRY_ABI_{part}={number}").into())
    }

    /// As the vendor has them, so that the program finds each procedure there too.
    pub fn libraries(self, is_fortran: bool) -> &'static [&'static str] {
        match (self.abi, is_fortran) {
            (Abi::Standard, _) => &["mpi_abi"],
            (_, false) => &["mpi"],
            (Abi::OpenMpi, true) => &["mpi_usempif08", "mpi_mpifh", "mpi"],
            (Abi::Mpich, true) => &["mpifort", "mpi"],
        }
    }
}

//! The binary interfaces that Ferry implements, and the names of their libraries.

#![no_std]

/// Tells the auditor where the prefix's `lib` directory is.
pub const DIRECTORY_VARIABLE: &str = "FERRY_LIBRARY_DIRECTORY";

/// For each ABI, its directory below `lib` and the names that programs load. The first is its library's own.
pub const STAND_INS: &[(&str, &str)] = &[("", STANDARD), ("/ferry/openmpi", OPEN_MPI), ("/ferry/mpich", MPICH)];

/// Intel MPI's library for Fortran with integers of 8 bytes. Every other name is a link to its ABI's library.
pub const ILP64: &str = "libmpi_ilp64.so.4";

/// Before a library's name, gives that of the file to preload in its place.
pub const PRELOAD_PREFIX: &str = "ferry-as-";

const STANDARD: &str = "libmpi_abi.so.1 libmpi_abi.so libmpi_abi.so.0";
const OPEN_MPI: &str = "libmpi.so.40 libmpi.so libmpi_cxx.so.40 libmpi_mpifh.so.40 libmpi_usempi_ignore_tkr.so.40 \
    libmpi_usempif08.so.40";
const MPICH: &str = "libmpi.so.12 libmpich.so.12 libmpichcxx.so.12 libmpichfort.so.12 libmpicxx.so.12 libmpifort.so.12 \
    libmpi_ilp64.so.4";

/// How the names of MPI libraries start, whether Ferry stands in for them or not. Cray's are named after a compiler.
const ANY_MPI: &str = "libmpi.so libmpich.so libmpi_abi.so libmpich_ libmpifort_ libmpi_amd libmpi_aocc libmpi_cray \
    libmpi_gnu libmpi_ibm libmpi_intel libmpi_nvidia";

/// The order is that of the columns in the table of MPI's constants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Abi {
    Standard,
    OpenMpi,
    Mpich,
}

/// What a library's name says of it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MpiLibrary {
    Of(Abi),
    /// Ferry cannot stand in for it.
    Foreign,
}

impl Abi {
    pub const ALL: [Self; 3] = [Self::Standard, Self::OpenMpi, Self::Mpich];

    /// Its value for `FERRY_ABI`, and its part in the names of symbols and directories.
    pub fn name(self) -> &'static str {
        ["standard", "openmpi", "mpich"][self as usize]
    }

    /// As in "built for MPICH".
    pub fn title(self) -> &'static str {
        ["the standard ABI", "Open MPI", "MPICH"][self as usize]
    }

    /// To be appended to the path of the prefix's `lib`.
    pub fn directory(self) -> &'static str {
        STAND_INS[self as usize].0
    }

    pub fn libraries(self) -> impl Iterator<Item = &'static str> {
        STAND_INS[self as usize].1.split(' ')
    }

    /// The names that a linker records in a program: those with a version.
    pub fn sonames(self) -> impl Iterator<Item = &'static str> {
        self.libraries().filter(|name| !name.ends_with(".so"))
    }
}

impl MpiLibrary {
    /// `None` unless it is an MPI's library.
    pub fn named(soname: &str) -> Option<Self> {
        let abi = Abi::ALL.into_iter().find(|abi| abi.sonames().any(|name| name == soname));
        abi.map(Self::Of).or_else(|| ANY_MPI.split(' ').any(|start| soname.starts_with(start)).then_some(Self::Foreign))
    }
}

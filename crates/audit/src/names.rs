//! The libraries that Ferry stands in for. The auditor, `mpirun` and the installer all compile this file.

/// Tells the auditor where the prefix's `lib` directory is.
pub const DIRECTORY_VARIABLE: &str = "FERRY_LIBRARY_DIRECTORY";

/// For each ABI, its directory below `lib` and its library's names. The first is its own, and the rest are links to it.
pub const STAND_INS: &[(&str, &str)] = &[("", STANDARD), ("/ferry/openmpi", OPEN_MPI), ("/ferry/mpich", MPICH)];

const STANDARD: &str = "libmpi_abi.so.1 libmpi_abi.so libmpi_abi.so.0";
const OPEN_MPI: &str = "libmpi.so.40 libmpi.so libmpi_cxx.so.40 libmpi_mpifh.so.40 libmpi_usempi_ignore_tkr.so.40 \
    libmpi_usempif08.so.40";
const MPICH: &str = "libmpi.so.12 libmpich.so.12 libmpichcxx.so.12 libmpichfort.so.12 libmpicxx.so.12 libmpifort.so.12";

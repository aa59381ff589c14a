//! Variables that make another MPI's `MPI_Init` fail in a rank of ours.
//!
//! A rank that misses Ferry's library would otherwise take itself for a job of one. Each variable tells of a launcher,
//! in a form that cannot be used. A real launcher that a rank starts sets its own, and so is not hindered.

use std::env;

/// For MPICH and its descendants, Open MPI 4, and Open MPI 5.
pub const VARIABLES: [&str; 3] = ["PMI_PORT", "OMPI_MCA_rte", "PMIX_NAMESPACE"];
/// Most of them quote it in their error. It has no colon, so none takes it for an address.
pub const VALUE: &str = "a-rank-of-ferrys-mpirun-has-loaded-another-mpi";
/// Keeps MPICH 5 from taking Open MPI 5's tripwire for a second launcher, when it has a real one.
pub const MPICH_SETTING: (&str, &str) = ("MPIR_CVAR_PMI_VERSION", "1");

/// Starts the value of `PMI_FD` where that is `mpirun`'s own offer to another MPI, which reads it as a number all the same.
pub const OWN_PMI_MARK: &str = "+";

/// The value of a variable, unless it is for other MPIs only.
pub(crate) fn real_value(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| value != VALUE && !value.starts_with(OWN_PMI_MARK))
}

pub(crate) fn present() -> impl Iterator<Item = &'static str> {
    VARIABLES.into_iter().chain(["PMI_FD"]).filter(|name| env::var_os(name).is_some() && real_value(name).is_none())
}

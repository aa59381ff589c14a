//! Refuses a process whose parts were built for different ABIs. One part's handles would mean nothing to the other.

use ferry_abi::MpiLibrary;
use ferry_core::loaded::{self, LoadedObject};
use ferry_core::{Result, error};

use crate::abi;

pub fn check() -> Result<()> {
    loaded::find_map(|object| complaint_about(&object)).map_or(Ok(()), |complaint| Err(error!(Abi, "{complaint}")))
}

fn complaint_about(object: &LoadedObject) -> Option<String> {
    let own = abi::linked();
    let is_another = |name| Some((name, MpiLibrary::named(name).filter(|&it| it != MpiLibrary::Of(own))?));
    let (name, library) = object.needed().find_map(is_another)?;
    // Some need an MPI only because they were linked by its wrapper, and the MPI's own libraries are not to blame.
    let mut calls_mpi = false;
    object.dynamic_symbols(|symbol| {
        calls_mpi |=
            symbol.address.is_none() && symbol.name.get(..4).is_some_and(|it| it.eq_ignore_ascii_case(b"mpi_"));
    });
    let path = object.path().filter(|_| calls_mpi)?;
    Some(match library {
        MpiLibrary::Of(other) => format!(
            "{} was built for {}, and other parts of this program for {}\n  \
             build all for one ABI; Ferry's wrappers build for the first with FERRY_ABI={}",
            path.display(),
            other.title(),
            own.title(),
            other.name()
        ),
        MpiLibrary::Foreign => format!(
            "{} needs {name}, an MPI library that Ferry cannot stand in for\n  build it with Ferry's wrappers",
            path.display()
        ),
    })
}

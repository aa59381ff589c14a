//! Noticing a GPU's driver, and handing its errors to the calls that they concern.

use ferry_core::datatype::{gpu, look_for_gpus};

use crate::abi::ObjectKind::{File, Request, Win};
use crate::call::Call;
use crate::procedure::{Errors, Param, Procedure, RequestUse, Rule};
use crate::{Failure, Outcome, check, gate, watch, world};

#[inline(always)]
pub fn look_at_new_libraries() {
    if gate::has_new_library() {
        look_at_libraries();
    }
}

/// A program loads its GPU's driver when it first uses it, which is often after `MPI_Init`.
#[cold]
pub fn look_at_libraries() {
    gate::catch_up(|| {
        if look_for_gpus() {
            watch::enable_hooks();
        }
    });
}

/// Whether there is a driver, and the procedure may start or complete a transfer.
pub fn concerns(procedure: &Procedure) -> bool {
    let moves_data = |param: &Param| param.choice || matches!(param.rule, Rule::Handle(Request | Win | File));
    gpu::has_driver()
        && procedure.errors != Errors::Returned
        && (procedure.params.iter().any(moves_data) || procedure.name == "MPI_Finalize")
}

/// Runs a call, and fails it if a copy that belongs to no request has failed since the last.
pub fn with_errors(procedure: &Procedure, call: Call, run: impl FnOnce() -> Outcome) -> Outcome {
    // The call may free its requests.
    let owner = gpu::has_driver().then(|| first_owner(call)).flatten();
    let blame = |error| Err(owner.into_iter().fold(Failure::from(error), Failure::on));
    // The hooks have just read the Fortran sections that these requests would send.
    if procedure.requests == RequestUse::Starts {
        gpu::take_error().map_or(Ok(()), blame)?;
    }
    run().and(gpu::take_error().map_or(Ok(()), blame))
}

/// The object that the call's first request belongs to.
fn first_owner(call: Call) -> Option<u32> {
    let engine = world::running()?.engine();
    check::given_requests(call).map(|request| engine.owner_of(request)).find(|&owner| owner != 0)
}

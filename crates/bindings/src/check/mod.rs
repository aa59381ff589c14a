//! What is done around each call under `mpirun --check`, valgrind or a sanitizer.

mod arguments;
mod buffers;
mod ranges;
mod requests;
mod tolerance;
mod types;
mod windows;

use std::sync::Arc;

use ferry_core::datatype::Datatype;
use ferry_core::group::Group;
use ferry_core::io::File;
use ferry_core::op::Op;
use ferry_core::rma::Window;
use ferry_core::tools::check::types::{Declaration, declare};
use ferry_core::{Comm, Process, Request, Result, Runtime, error};
use ferry_params::CheckKind;

use self::arguments::Arguments;
pub use self::requests::given_requests;
pub use self::tolerance::{Checks, judge_early_mistakes};
use crate::call::Call;
use crate::handles::{self, HandleTarget};
use crate::procedure::{Procedure, Rule};
use crate::world;

/// Only a call with a buffer or a handle has anything to check.
pub fn concerns(procedure: &Procedure) -> bool {
    procedure.params.iter().any(|param| matches!(param.rule, Rule::Buffer | Rule::Handle(_)))
}

/// A call from one of the user's callbacks goes unchecked, so whatever it may end is no longer followed.
pub fn skip_nested(procedure: &Procedure) {
    requests::skip_nested(procedure);
    windows::skip_nested(procedure);
}

/// Returns the requests that the call is given, since it may overwrite them.
pub fn before_call(process: &Process, procedure: &'static Procedure, call: Call) -> Result<Vec<Request>> {
    let arguments = Arguments { procedure, call };
    types::declare(process, arguments)?;
    buffers::examine(process, arguments)?;
    if !process.is_checking() {
        return Ok(Vec::new());
    }
    process.release_overdue_holds();
    process.tools().forget_ended_receives(process.engine());
    tolerance::check_arguments(call)?;
    windows::before_call(process, arguments)?;
    requests::before_call(process, procedure, call)
}

/// Fails with a mistake that has shown during the call, if the user has made its kind an error.
pub fn after_call(
    process: &Process,
    procedure: &'static Procedure,
    call: Call,
    given: &[Request],
    succeeded: bool,
) -> Result<()> {
    declare(Declaration::default());
    if !process.is_checking() {
        return Ok(());
    }
    requests::after_call(process, procedure, call, given, succeeded);
    if succeeded {
        windows::after_call(process, Arguments { procedure, call });
    }
    process.tools().checker.take_deferred()
}

/// Finds what the program has left unfinished. Objects that it has not freed are only listed, since the standard allows that.
pub fn at_finalize(runtime: &Runtime) {
    fn count<T: HandleTarget>(what: &str) -> Option<String> {
        let count = handles::collect::<T, _>(|entry| entry.object.is_held_by_user().then_some(())).len();
        (count > 0).then(|| format!("\n  {what} never freed: {count}"))
    }
    // What is unfinished may be a session's, which can still finish it.
    if world::has_sessions() {
        return;
    }
    let (process, tools) = (runtime.process(), runtime.process().tools());
    windows::at_finalize(process);
    let persistent = requests::at_finalize(process);
    if let messages @ [_, ..] = &runtime.inspect().unreceived()[..] {
        tools.judge_here_later(CheckKind::Leftovers, error!(Pending, "never received: {}", messages.join("; ")));
    }
    let objects = [
        (persistent > 0).then(|| format!("\n  persistent requests never freed: {persistent}")),
        count::<Arc<Comm>>("communicators"),
        count::<Datatype>("datatypes"),
        count::<Group>("groups"),
        count::<Op>("operations"),
        count::<Window>("windows"),
        count::<File>("files"),
    ];
    let lines = String::from_iter(objects.into_iter().flatten());
    if !lines.is_empty() && tools.checker.looks_for(CheckKind::Leftovers) {
        process.job().warn(format!("left over at MPI_Finalize, which is allowed{lines}"));
    }
}

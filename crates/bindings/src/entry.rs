//! Where every entry point goes: runs the glue between the hooks, and raises its error.

use crate::abi::{Caller, LanguageBinding};
use crate::call::{Call, Word};
use crate::procedure::{Param, Procedure};
use crate::{Failure, Outcome, handlers, watch};

/// Runs a procedure and returns its error code.
///
/// # Safety
/// `words` are the arguments of a call of this procedure through this binding.
#[inline(never)]
pub unsafe fn enter(procedure: &'static Procedure, binding: LanguageBinding, words: *const Word) -> i32 {
    let body = |call: &Call| {
        call.require(procedure.required)?;
        (procedure.body)(call)
    };
    // SAFETY: the caller's promise.
    unsafe { enter_inline(procedure, procedure.params, Caller::new(binding), words, body) }
}

/// The same, for where all but the words are constants: the compiler then boils each conversion down to a test or two.
///
/// # Safety
/// As for [`enter`].
#[inline(always)]
pub unsafe fn enter_inline(
    procedure: &'static Procedure,
    params: &'static [Param],
    caller: Caller,
    words: *const Word,
    body: impl FnOnce(&Call) -> Outcome,
) -> i32 {
    // SAFETY: the caller's promise.
    let call = || unsafe { Call::new(words, params, caller) };
    let Some(active) = watch::enter(procedure) else {
        return watch::run_with_hooks(procedure, call());
    };
    // Leaving in each arm spares a call that succeeds a second test of its outcome.
    match body(&call()) {
        Ok(()) => {
            active.leave();
            0
        }
        Err(failure) => leave_and_raise(active, procedure, call(), failure),
    }
}

#[cold]
#[inline(never)]
fn leave_and_raise(active: watch::ActiveCall, procedure: &Procedure, call: Call, failure: Failure) -> i32 {
    active.leave();
    handlers::raise(procedure, call, failure)
}

//! Arguments that Open MPI or MPICH lets pass, and that therefore only `--check` objects to.

use std::mem;
use std::sync::Mutex;

use ferry_core::datatype::Datatype;
use ferry_core::op::Op;
use ferry_core::tools::check::kind_of_tolerated;
use ferry_core::{Error, Process, Result, ensure_strict, locked};

use crate::abi::ObjectKind;
use crate::call::{Arg, Call};
use crate::convert::{Address, FromArg, inputs};
use crate::handles::{Object, PREDEFINED_SLOTS};
use crate::procedure::Rule;
use crate::world;

/// Stands for the process in [`ferry_core::ensure_strict`], and serves before there is one too.
pub struct Checks;

/// Those made before there was a process to report them.
static EARLY_MISTAKES: Mutex<Vec<Error>> = Mutex::new(Vec::new());

impl Checks {
    pub fn tolerate(&self, mistake: impl FnOnce() -> Error) -> Result<()> {
        match world::running() {
            Some(process) => process.tolerate(mistake),
            None => tolerate_early(mistake()),
        }
    }

    /// Goes on with `fallback` after a mistake.
    pub fn or<T>(&self, outcome: Result<T>, fallback: T) -> Result<T> {
        outcome.or_else(|mistake| self.tolerate(|| mistake).map(|()| fallback))
    }
}

#[cold]
fn tolerate_early(mistake: Error) -> Result<()> {
    let params = world::params();
    if params.check && params.check_errors.contains(&kind_of_tolerated(&mistake)) {
        return Err(mistake);
    }
    locked(&EARLY_MISTAKES).extend(params.check.then_some(mistake));
    Ok(())
}

pub fn judge_early_mistakes(process: &Process) {
    for mistake in mem::take(&mut *locked(&EARLY_MISTAKES)) {
        process.tools().judge_here_later(kind_of_tolerated(&mistake), mistake);
    }
}

/// The checks that hold for every call. Only `--check` comes here, so the fast paths pay nothing for
/// them. An argument that cannot be read may not be significant, and is left to the call.
pub fn check_arguments(call: Call) -> Result<()> {
    let is_freed = |object: &Object| object.id >= PREDEFINED_SLOTS && !object.is_held_by_user();
    let uses_freed = |kind| inputs(call, kind).any(is_freed);
    ensure_strict!(Checks, !uses_freed(ObjectKind::Group), Group, "the group has been freed");
    // In a call with a root, a datatype that is not significant may be any stale value.
    let is_stale = uses_freed(ObjectKind::Datatype) && is_significant_everywhere(call);
    ensure_strict!(Checks, !is_stale, Type, "the datatype has been freed");
    call.args().try_for_each(|arg| match arg.param().rule {
        Rule::Buffer => check_empty_buffer(arg),
        Rule::Handle(ObjectKind::Op) => check_pairing(arg),
        _ => Ok(()),
    })
}

/// Even a buffer of no elements needs a committed datatype.
fn check_empty_buffer(buffer: Arg) -> Result<()> {
    if let (Some(count), Some(datatype), Ok(_)) = (buffer.link(0), buffer.link(1), Address::from_arg(buffer))
        && count.param().by_value
        && count.value() == 0
        && is_significant_everywhere(buffer.call)
        && let Ok(datatype) = <&Datatype>::from_arg(datatype)
    {
        Checks.or(datatype.layout().map(drop), ())?;
    }
    Ok(())
}

/// In a call with a root and two buffers, most ranks may pass anything for one of them.
fn is_significant_everywhere(call: Call) -> bool {
    let count = |rule| call.args().filter(|arg| arg.param().rule == rule).count();
    count(Rule::Root) == 0 || count(Rule::Buffer) == 1
}

/// An operation applies to the call's last datatype, which in an accumulate is the target's.
fn check_pairing(op: Arg) -> Result<()> {
    let datatype = op.call.args().filter(|arg| arg.param().rule == Rule::Handle(ObjectKind::Datatype)).last();
    if let (Ok(&Op::Builtin(builtin)), Some(Ok(datatype))) = (<&Op>::from_arg(op), datatype.map(<&Datatype>::from_arg))
        && let Some(basic) = datatype.basic()
    {
        ensure_strict!(
            Checks,
            !builtin.is_tolerated_on(basic),
            Op,
            "{} is not defined for {}",
            builtin.name(),
            basic.name()
        );
    }
    Ok(())
}

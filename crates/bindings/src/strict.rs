//! Arguments that Open MPI or MPICH lets pass, and that are therefore errors only under `--check`.

use ferry_core::datatype::Datatype;
use ferry_core::op::Op;
use ferry_core::{Result, ensure};

use crate::abi::ObjectKind;
use crate::call::{Arg, Call, Rule};
use crate::convert::{Address, FromArg};
use crate::world;

/// Stands for the process in [`ferry_core::ensure_strict`], and serves before there is one too.
pub struct Checks;

impl Checks {
    pub fn is_strict(&self) -> bool {
        world::params().check
    }

    /// Raises an error under `--check`, and otherwise goes on with `fallback`.
    pub fn or<T>(&self, outcome: Result<T>, fallback: T) -> Result<T> {
        if outcome.is_err() && !self.is_strict() { Ok(fallback) } else { outcome }
    }
}

/// The checks that hold for every call with a buffer. Only `--check` comes here, so the fast paths pay nothing for
/// them. An argument that cannot be read may not be significant, and is left to the call.
pub fn check_arguments(call: Call) -> Result<()> {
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
        datatype.layout()?;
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
        ensure!(!builtin.is_tolerated_on(basic), Op, "{} is not defined for {}", builtin.name(), basic.name());
    }
    Ok(())
}

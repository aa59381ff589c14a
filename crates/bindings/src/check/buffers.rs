//! Has a call's buffers examined. Those of collectives are the core's to find.

use ferry_core::datatype::{Buffer, Datatype, TypeSignature};
use ferry_core::op::{Builtin, Op};
use ferry_core::tools::check::memory::{USES_ADDRESSES, Usage};
use ferry_core::{Message, Process, Result};

use super::arguments::Arguments;
use super::windows::exposed_memory;
use crate::Address;
use crate::call::Arg;
use crate::convert::FromArg;
use crate::procedure::Rule;

pub fn examine(process: &Process, arguments: Arguments) -> Result<()> {
    let is_bottom = |arg: Arg| arg.param().rule == Rule::Buffer && Address::from_arg(arg).is_ok_and(|it| it.is_null());
    USES_ADDRESSES.set(arguments.call.args().any(is_bottom));
    if let Some(memory) = exposed_memory(arguments) {
        return process.tools().examine("the window's memory", &memory, Usage::Keeps);
    }
    let mut buffers = arguments.call.args().filter(|_| !arguments.is_collective());
    buffers.try_for_each(|arg| match buffer_in(arguments, arg) {
        Some((buffer, datatype)) => process.tools().examine(arg.name(), &buffer, usage(arguments, arg, datatype)),
        None => Ok(()),
    })
}

/// `None` unless the argument is a buffer that the call uses.
pub fn buffer_in(arguments: Arguments, arg: Arg) -> Option<(Buffer, &'static Datatype)> {
    let param = arg.param();
    arg.link(0).zip(arg.link(1)).filter(|_| param.rule == Rule::Buffer)?;
    let peers: &[_] = if param.result { &["source", "target_rank"] } else { &["dest", "target_rank"] };
    let is_only_fetched = !param.result && matches!(arguments.get::<&Op>("op"), Some(Op::Builtin(Builtin::NoOp)));
    let is_from_nobody = matches!(arguments.get::<Option<Message>>("message"), Some(None));
    let is_unused = is_only_fetched || is_from_nobody || peers.iter().any(|peer| arguments.is_proc_null(peer));
    if is_unused { None } else { FromArg::from_arg(arg).ok() }
}

fn usage(arguments: Arguments, buffer: Arg, datatype: &Datatype) -> Usage {
    match buffer.param() {
        _ if arguments.procedure.is_persistent() => Usage::Keeps,
        param if !param.by_value => Usage::Receives,
        _ => Usage::of_sent([&TypeSignature::of(datatype)]),
    }
}

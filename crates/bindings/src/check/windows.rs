//! The memory of one-sided calls: origin buffers that must stay as they are, and windows' memory that must stay allocated.

use std::collections::BTreeMap;
use std::mem;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex};

use ferry_core::datatype::Buffer;
use ferry_core::rma::Window;
use ferry_core::tools::Site;
use ferry_core::tools::check::Mistake;
use ferry_core::tools::check::memory::{HeapBlock, fingerprint};
use ferry_core::{Process, Result, error, locked};
use ferry_params::CheckKind;

use super::arguments::Arguments;
use super::buffers::buffer_in;
use crate::convert::AnyHandle;
use crate::procedure::Procedure;
use crate::{Address, Entry};

/// Of one window's operations that are not complete, no more than this are followed.
const MOST_OPERATIONS: usize = 1 << 16;
/// The calls that complete operations at their origin, by the starts of their names.
const COMPLETING: [&str; 4] = ["MPI_Win_fence", "MPI_Win_flush", "MPI_Win_unlock", "MPI_Win_complete"];
const ALL_TARGETS: RangeInclusive<i32> = 0..=i32::MAX;

#[derive(Default)]
struct WindowLog {
    /// By their targets.
    operations: BTreeMap<i32, Vec<Operation>>,
    count: usize,
    /// Where the memory that it exposes starts, and the serial of the heap block that holds that.
    blocks: BTreeMap<usize, u64>,
}

struct Operation {
    call: &'static str,
    site: Arc<Site>,
    /// What it reads, with the fingerprint of that.
    origin: Option<(Buffer, Option<u64>)>,
}

/// By the windows' handles.
static LOGS: Mutex<BTreeMap<u32, WindowLog>> = Mutex::new(BTreeMap::new());

/// What `MPI_Win_create` or `MPI_Win_attach` is given.
pub fn exposed_memory(arguments: Arguments) -> Option<Buffer> {
    let is_exposing = matches!(arguments.procedure.name, "MPI_Win_create" | "MPI_Win_attach");
    let base = arguments.get::<Address>(is_exposing.then_some("base")?).filter(|base| !base.is_null())?;
    let size = usize::try_from(arguments.find("size")?.value()).ok()?;
    // SAFETY: the standard requires it of the caller.
    Some(unsafe { Buffer::from_raw(base, size) }.located())
}

pub fn is_completing(procedure: &Procedure) -> bool {
    COMPLETING.into_iter().any(|start| procedure.name.starts_with(start))
}

/// The ranks on which a completing call completes operations.
pub fn targets(arguments: Arguments) -> RangeInclusive<i32> {
    arguments.get("rank").map_or(ALL_TARGETS, |rank| rank..=rank)
}

/// The call's window is not known, so this goes for all.
pub fn skip_nested(procedure: &Procedure) {
    if matches!(procedure.name, "MPI_Win_free" | "MPI_Win_detach") {
        locked(&LOGS).clear();
    } else if is_completing(procedure) {
        locked(&LOGS).values_mut().for_each(|log| drop(log.complete(ALL_TARGETS)));
    }
}

pub fn before_call(process: &Process, arguments: Arguments) -> Result<()> {
    let is_given = arguments.find("win").is_some_and(|arg| !arg.param().result);
    let Some(window) = is_given.then(|| arguments.get::<&Entry<Window>>("win")).flatten() else { return Ok(()) };
    let (mut logs, name) = (locked(&LOGS), arguments.procedure.name);
    let Some(log) = logs.get_mut(&window.object.id) else { return Ok(()) };
    let is_changed = |it: &Operation| it.origin.as_ref().is_some_and(|(buffer, before)| fingerprint(buffer) != *before);
    if is_completing(arguments.procedure) {
        for Operation { call, site, .. } in log.complete(targets(arguments)).into_iter().filter(is_changed) {
            let error =
                error!(Buffer, "its origin buffer was changed or freed before {name} had completed the operation");
            process.tools().judge_later(Mistake { kind: CheckKind::Modified, call, site: &site, error });
        }
    } else if name == "MPI_Win_free" {
        log.report_unfinished(process, name);
    }
    let detached = arguments.get::<Address>("base").filter(|_| name == "MPI_Win_detach").map(|base| base.addr());
    let has_lost_memory = match detached {
        Some(start) => log.blocks.remove(&start).is_some_and(|serial| is_freed(start, serial)),
        // A dynamic window may have very many blocks, so those are not looked at for each operation.
        None if log.blocks.len() > 1 && name != "MPI_Win_free" => false,
        None => log.blocks.extract_if(.., |&start, serial| is_freed(start, *serial)).count() > 0,
    };
    if name == "MPI_Win_free" {
        logs.remove(&window.object.id);
    }
    let error = || error!(Win, "the program has freed memory that the window exposes");
    if has_lost_memory { process.tools().judge_here(CheckKind::Freed, error()) } else { Ok(()) }
}

/// An operation with a request is followed as a send is.
pub fn after_call(process: &Process, arguments: Arguments) {
    let Some(AnyHandle(window)) = arguments.get("win") else { return };
    if let Some(start) = exposed_memory(arguments).filter(|memory| !memory.is_empty()).and_then(|it| it.contiguous()) {
        let block = HeapBlock::holding(start.addr()).map(|block| (start.addr(), block.serial));
        locked(&LOGS).entry(window).or_default().blocks.extend(block);
    } else if let Some(target @ 0..) = arguments.get("target_rank").filter(|_| arguments.find("request").is_none()) {
        let origin =
            arguments.find("origin_addr").filter(|arg| arg.param().by_value).and_then(|arg| buffer_in(arguments, arg));
        let origin = origin.map(|(buffer, _)| (buffer.clone(), fingerprint(&buffer)));
        let (operation, mut logs) =
            (Operation { call: arguments.procedure.name, site: process.tools().site(), origin }, locked(&LOGS));
        // Outside an epoch, an operation is complete when it returns.
        let is_pending = Entry::<Window>::find(window).is_some_and(|window| window.has_epoch_on(target));
        let log = logs.entry(window).or_default();
        if log.count < MOST_OPERATIONS && is_pending {
            log.operations.entry(target).or_default().push(operation);
            log.count += 1;
        }
    }
}

pub fn at_finalize(process: &Process) {
    mem::take(&mut *locked(&LOGS)).values_mut().for_each(|log| log.report_unfinished(process, "MPI_Finalize"));
}

impl WindowLog {
    fn complete(&mut self, targets: RangeInclusive<i32>) -> Vec<Operation> {
        let completed = Vec::from_iter(self.operations.extract_if(targets, |_, _| true).flat_map(|(_, it)| it));
        self.count -= completed.len();
        completed
    }

    fn report_unfinished(&mut self, process: &Process, end: &str) {
        for Operation { call, site, .. } in self.complete(ALL_TARGETS) {
            let error = error!(RmaSync, "its epoch is still open at {end}, and no call has completed the operation");
            process.tools().judge_later(Mistake { kind: CheckKind::Epochs, call, site: &site, error });
        }
    }
}

fn is_freed(start: usize, serial: u64) -> bool {
    HeapBlock::holding(start).is_none_or(|block| block.serial != serial)
}

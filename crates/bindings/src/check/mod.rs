//! `mpirun --check`: the mistakes that it costs time to find, or that programs commonly get away with.

mod ranges;
mod types;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::engine::Progress;
use ferry_core::group::Group;
use ferry_core::io::File;
use ferry_core::op::Op;
use ferry_core::rma::Window;
use ferry_core::tools::type_check::{self, Declaration};
use ferry_core::{Comm, PROC_NULL, Process, Request};

use self::ranges::Ranges;
use crate::Array;
use crate::abi::{ConstantFamily, ObjectKind};
use crate::call::{Arg, Call, Param, Procedure, RequestUse, Rule};
use crate::convert::FromArg;
use crate::handles::{self, HandleTarget, PREDEFINED_SLOTS, lock};

/// Only a call with a buffer or a request has anything to check, and programs make very many others.
pub fn concerns(procedure: &Procedure) -> bool {
    procedure.params.iter().any(|param| matches!(param.rule, Rule::Buffer | Rule::Handle(ObjectKind::Request)))
}

/// A call from one of the user's callbacks goes unchecked, and may end requests unseen.
pub fn skip_nested(procedure: &Procedure) {
    if procedure.params.iter().any(is_given_request) {
        MAY_BE_STALE.store(true, Relaxed);
    }
}

/// Refuses a buffer that an operation under way is using, and says what types the call's data has. Returns the requests
/// that the call is given, since it may overwrite them.
pub fn before_call(process: &Process, procedure: &'static Procedure, call: Call) -> Vec<Request> {
    types::declare(process, procedure.name, call);
    let (given, mut log) = (given_requests(call), lock(&LOG));
    if MAY_BE_STALE.swap(false, Relaxed) {
        log.forget_ended(process);
    }
    let direct = uses(procedure, call).into_iter().filter(|_| !procedure.is_persistent());
    for new in direct.chain(log.restarted(procedure, &given).into_iter().map(|(_, of)| of)) {
        if let Some(other) = log.conflict(process, &new) {
            let complaint = format!("its buffer overlaps that of an {other} that has not completed");
            process.tools().fail_check(procedure.name, &complaint);
        }
    }
    given
}

/// Looks at the operations that the call has completed, and notes those that it has started.
pub fn after_call(process: &Process, procedure: &'static Procedure, call: Call, given: &[Request], succeeded: bool) {
    type_check::declare(Declaration::default());
    let mut log = lock(&LOG);
    // With threads, another thread may have completed the request and then reused its buffer.
    let has_seen_them_end = succeeded && !process.engine().is_threaded() && procedure.requests != RequestUse::Frees;
    for PendingUse { of, checksum: before } in given.iter().flat_map(|&request| log.close_if_ended(process, request)) {
        if has_seen_them_end && before.is_some_and(|before| before != checksum(&of.buffer)) {
            let complaint = format!("the buffer of an {} was changed before the send had completed", of.call);
            process.tools().fail_check(procedure.name, &complaint);
        }
    }
    if succeeded {
        let made = call.args().find(|arg| arg.param().rule == Rule::Handle(ObjectKind::Request) && arg.param().result);
        if let Some(request) = made.and_then(|arg| Request::from_arg(arg).ok()).filter(|&it| it != Request::DONE) {
            log.note(request, procedure, uses(procedure, call));
        }
        log.restarted(procedure, given).into_iter().for_each(|(request, of)| log.add_pending(request, of));
    }
}

/// Lists what the program has left behind, which does not fail it.
pub fn at_finalize(runtime: &ferry_core::Runtime) {
    let process = runtime.process();
    fn count<T: HandleTarget>(what: &str) -> Option<String> {
        let count = handles::collect::<T, _>(|entry| (entry.object.id >= PREDEFINED_SLOTS).then_some(())).len();
        (count > 0).then(|| format!("{what} never freed: {count}"))
    }
    let mut log = std::mem::take(&mut *lock(&LOG));
    log.forget_ended(process);
    let mut calls: Vec<_> = log.requests.values().map(|record| (record.call, record.is_persistent)).collect();
    calls.sort();
    let requests = calls.chunk_by(|a, b| a == b).map(|run| {
        let (call, is_persistent) = run[0];
        let ended = if is_persistent { "freed" } else { "completed" };
        format!("requests of {call} never {ended}: {}", run.len())
    });
    let objects = [
        count::<Arc<Comm>>("communicators"),
        count::<Datatype>("datatypes"),
        count::<Group>("groups"),
        count::<Op>("operations"),
        count::<Window>("windows"),
        count::<File>("files"),
    ];
    let messages = runtime.inspect().unreceived().into_iter().map(|message| format!("never received: {message}"));
    let lines: String =
        requests.chain(objects.into_iter().flatten()).chain(messages).map(|it| format!("  {it}\n")).collect();
    if !lines.is_empty() {
        let job = process.job();
        eprint!("{}: left over at MPI_Finalize\n{lines}", job.speaker());
    }
}

/// A point-to-point call's use of a buffer.
#[derive(Clone)]
struct BufferUse {
    call: &'static str,
    is_send: bool,
    /// False for a receive, and for `MPI_Isendrecv_replace`.
    is_read_only: bool,
    buffer: Buffer,
}

/// A use that lasts until its request ends.
struct PendingUse {
    of: BufferUse,
    checksum: Option<u64>,
}

struct TrackedRequest {
    /// The call that made the request.
    call: &'static str,
    is_persistent: bool,
    /// What each round of a persistent request uses.
    persistent: Option<BufferUse>,
    pending: Vec<PendingUse>,
}

#[derive(Default)]
struct RequestLog {
    /// By the bits of each request.
    requests: BTreeMap<u32, TrackedRequest>,
    /// The address ranges of the pending sends and receives.
    sends: Ranges,
    receives: Ranges,
}

static LOG: Mutex<RequestLog> =
    Mutex::new(RequestLog { requests: BTreeMap::new(), sends: Ranges::new(), receives: Ranges::new() });
static MAY_BE_STALE: AtomicBool = AtomicBool::new(false);

impl RequestLog {
    fn note(&mut self, request: Request, procedure: &Procedure, mut uses: Vec<BufferUse>) {
        self.take_pending(request);
        let (call, is_persistent) = (procedure.name, procedure.is_persistent());
        let persistent = uses.pop_if(|_| is_persistent);
        self.requests
            .insert(request.to_bits(), TrackedRequest { call, is_persistent, persistent, pending: Vec::new() });
        uses.into_iter().for_each(|of| self.add_pending(request, of));
    }

    fn add_pending(&mut self, request: Request, of: BufferUse) {
        self.ranges_for(&of).insert(of.range(), request.to_bits());
        let pending_use = PendingUse { checksum: of.is_read_only.then(|| checksum(&of.buffer)), of };
        if let Some(record) = self.requests.get_mut(&request.to_bits()) {
            record.pending.reserve_exact(1);
            record.pending.push(pending_use);
        }
    }

    /// The call that made a pending request whose buffer cannot be used in this way as well.
    fn conflict(&mut self, process: &Process, new: &BufferUse) -> Option<&'static str> {
        let is_pending = |bits| matches!(process.engine().progress_of(Request::from_bits(bits)), Ok(Progress::Pending));
        let mut other = self.receives.find_overlap(new.range(), is_pending);
        if other.is_none() && !new.is_send {
            other = self.sends.find_overlap(new.range(), is_pending);
        }
        Some(self.requests.get(&other?)?.call)
    }

    /// The persistent sends and receives that a call starts.
    fn restarted(&self, procedure: &Procedure, given: &[Request]) -> Vec<(Request, BufferUse)> {
        let started = given.iter().filter(|_| procedure.requests == RequestUse::Starts);
        started.filter_map(|&it| Some((it, self.requests.get(&it.to_bits())?.persistent.clone()?))).collect()
    }

    /// Returns the buffer uses of a request that has been freed or made inactive.
    fn close_if_ended(&mut self, process: &Process, request: Request) -> Vec<PendingUse> {
        let progress = process.engine().progress_of(request);
        if matches!(progress, Ok(Progress::Pending | Progress::Complete)) {
            return Vec::new();
        }
        let pending = self.take_pending(request);
        if progress.is_err() {
            self.requests.remove(&request.to_bits());
        }
        pending
    }

    fn forget_ended(&mut self, process: &Process) {
        for bits in Vec::from_iter(self.requests.keys().copied()) {
            self.close_if_ended(process, Request::from_bits(bits));
        }
    }

    fn take_pending(&mut self, request: Request) -> Vec<PendingUse> {
        let record = self.requests.get_mut(&request.to_bits());
        let pending = record.map(|record| std::mem::take(&mut record.pending)).unwrap_or_default();
        for PendingUse { of, .. } in &pending {
            self.ranges_for(of).remove(of.range(), request.to_bits());
        }
        pending
    }

    fn ranges_for(&mut self, of: &BufferUse) -> &mut Ranges {
        if of.is_send { &mut self.sends } else { &mut self.receives }
    }
}

impl BufferUse {
    /// Buffers with gaps may interleave, and are never reported as overlapping.
    fn range(&self) -> Range<usize> {
        self.buffer.contiguous().map_or(0..0, |start| start.addr()..start.addr() + self.buffer.len())
    }
}

fn is_given_request(param: &Param) -> bool {
    param.rule == Rule::Handle(ObjectKind::Request) && !param.result
}

/// A bad handle, and whatever follows it in an array, is left for the call itself to refuse.
fn given_requests(call: Call) -> Vec<Request> {
    let Some(arg) = call.args().find(|arg| is_given_request(&arg.param())) else { return Vec::new() };
    if arg.link(0).is_none() {
        return Vec::from_iter(Request::from_arg(arg));
    }
    let Ok(array) = Array::<Option<Request>>::from_arg(arg) else { return Vec::new() };
    (0..array.len()).map_while(|index| array.get(index).ok()).flatten().collect()
}

/// The sends and receives that a call describes: each buffer that is followed by a count, a type, a rank and a tag.
fn uses(procedure: &'static Procedure, call: Call) -> Vec<BufferUse> {
    let starts_message =
        |run: &[Param]| run[0].rule == Rule::Buffer && run[4].rule == Rule::Special(ConstantFamily::Tag);
    let positions = procedure.params.windows(5).zip(call.args()).filter(|(run, _)| starts_message(run));
    let read = |arg: Arg| {
        i32::from_arg(arg.later(3)).ok().filter(|&rank| rank != PROC_NULL)?;
        let Param { result, by_value, .. } = arg.param();
        let buffer = Buffer::from_arg(arg).ok()?;
        Some(BufferUse { call: procedure.name, is_send: !result, is_read_only: by_value, buffer })
    };
    positions.filter_map(|(_, arg)| read(arg)).collect()
}

fn checksum(buffer: &Buffer) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(buffer.to_vec())
}

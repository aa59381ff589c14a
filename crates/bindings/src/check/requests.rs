//! The buffers of operations that have a request: they must not overlap, nor change while they are being sent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use ferry_core::datatype::Buffer;
use ferry_core::engine::Progress;
use ferry_core::tools::Site;
use ferry_core::tools::check::Mistake;
use ferry_core::tools::check::memory::fingerprint;
use ferry_core::{PROC_NULL, Process, Request, Result, error, locked};
use ferry_params::CheckKind;

use super::arguments::Arguments;
use super::buffers::buffer_in;
use super::ranges::Ranges;
use super::windows;
use crate::Array;
use crate::abi::{ConstantFamily, ObjectKind};
use crate::call::{Arg, Call};
use crate::convert::{AnyHandle, FromArg};
use crate::procedure::{Param, Procedure, RequestUse, Rule};

pub fn skip_nested(procedure: &Procedure) {
    if procedure.params.iter().any(is_given_request) || windows::is_completing(procedure) {
        MAY_BE_STALE.store(true, Relaxed);
    }
}

/// Objects to a buffer that an operation under way is using. Returns the requests that the call is given.
pub fn before_call(process: &Process, procedure: &'static Procedure, call: Call) -> Result<Vec<Request>> {
    let (given, mut log) = (Vec::from_iter(given_requests(call)), locked(&LOG));
    if MAY_BE_STALE.swap(false, Relaxed) {
        log.forget_ended(process);
        log.requests.values_mut().flat_map(|it| &mut it.pending).for_each(|pending| pending.fingerprint = None);
    }
    let direct = uses(procedure, call).into_iter().filter(|_| !procedure.is_persistent());
    let mut new = direct.chain(log.restarted(procedure, &given).into_iter().map(|(_, of)| of));
    let Some(other) = new.find_map(|new| log.conflict(process, &new)) else { return Ok(given) };
    drop(log);
    let error = error!(Buffer, "its buffer overlaps that of an {other} that has not completed");
    process.tools().judge_here(CheckKind::Overlap, error).map(|()| given)
}

/// Looks at the operations that the call has completed, and notes those that it has started.
pub fn after_call(process: &Process, procedure: &'static Procedure, call: Call, given: &[Request], succeeded: bool) {
    let made = call.args().find(|arg| arg.param().rule == Rule::Handle(ObjectKind::Request) && arg.param().result);
    let made = made.filter(|_| succeeded).and_then(|arg| Request::from_arg(arg).ok()).filter(|&it| it != Request::DONE);
    let (made, mut log) = (made.map(|request| (request, process.tools().site())), locked(&LOG));
    // With threads, another thread may have completed the request and then reused its buffer.
    let has_seen_them_end = succeeded && !process.engine().is_threaded() && procedure.requests != RequestUse::Frees;
    let mut completed = Vec::from_iter(given.iter().flat_map(|&it| log.close_if_ended(process, it)));
    for bits in log.shown_complete(process, Arguments { procedure, call }, given) {
        for pending in log.requests.get_mut(&bits).into_iter().flat_map(|it| &mut it.pending) {
            completed.push(PendingUse { fingerprint: pending.fingerprint.take(), ..pending.clone() });
        }
    }
    for PendingUse { of, site, fingerprint: before } in completed {
        if has_seen_them_end && before.is_some() && before != fingerprint(&of.buffer) {
            let error = error!(Buffer, "its buffer was changed or freed before {} had completed it", procedure.name);
            process.tools().judge_later(Mistake { kind: CheckKind::Modified, call: of.call, site: &site, error });
        }
    }
    if let Some((request, site)) = made {
        log.note(request, procedure, site, uses(procedure, call));
    }
    if succeeded {
        log.restarted(procedure, given).into_iter().for_each(|(request, of)| log.add_pending(request, of));
    }
}

/// Objects to the requests that were never completed, and counts the persistent ones that were never freed.
pub fn at_finalize(process: &Process) -> usize {
    let mut log = std::mem::take(&mut *locked(&LOG));
    log.forget_ended(process);
    for TrackedRequest { call, site, .. } in
        log.requests.values().filter(|it| !it.is_persistent || !it.pending.is_empty())
    {
        let error = error!(Pending, "its request was never completed");
        process.tools().judge_later(Mistake { kind: CheckKind::Leftovers, call, site, error });
    }
    log.requests.values().filter(|request| request.is_persistent).count()
}

/// A call's use of a buffer.
#[derive(Clone)]
struct BufferUse {
    call: &'static str,
    is_send: bool,
    /// False for a receive, and for `MPI_Isendrecv_replace`.
    is_read_only: bool,
    buffer: Buffer,
    /// The window and the rank of a one-sided call.
    target: Option<(u32, i32)>,
}

/// A use that lasts until its request ends.
#[derive(Clone)]
struct PendingUse {
    of: BufferUse,
    site: Arc<Site>,
    /// Of a buffer that is only read, until the program may change it again.
    fingerprint: Option<u64>,
}

struct TrackedRequest {
    /// The call that made the request.
    call: &'static str,
    site: Arc<Site>,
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
    /// The one-sided requests that no synchronisation has completed, after their targets.
    unflushed: BTreeSet<((u32, i32), u32)>,
}

static LOG: Mutex<RequestLog> = Mutex::new(RequestLog {
    requests: BTreeMap::new(),
    sends: Ranges::new(),
    receives: Ranges::new(),
    unflushed: BTreeSet::new(),
});
static MAY_BE_STALE: AtomicBool = AtomicBool::new(false);

impl RequestLog {
    fn note(&mut self, request: Request, procedure: &Procedure, site: Arc<Site>, mut uses: Vec<BufferUse>) {
        self.take_pending(request);
        let (call, is_persistent) = (procedure.name, procedure.is_persistent());
        let persistent = uses.pop_if(|_| is_persistent);
        self.requests
            .insert(request.to_bits(), TrackedRequest { call, site, is_persistent, persistent, pending: Vec::new() });
        uses.into_iter().for_each(|of| self.add_pending(request, of));
    }

    fn add_pending(&mut self, request: Request, of: BufferUse) {
        self.ranges_for(&of).insert(of.range(), request.to_bits());
        self.unflushed.extend(of.target.map(|target| (target, request.to_bits())));
        let fingerprint = of.is_read_only.then(|| fingerprint(&of.buffer)).flatten();
        if let Some(record) = self.requests.get_mut(&request.to_bits()) {
            record.pending.reserve_exact(1);
            record.pending.push(PendingUse { of, site: record.site.clone(), fingerprint });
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

    /// The requests whose buffers a call gives back to the program, though they have yet to be waited for.
    fn shown_complete(&mut self, process: &Process, arguments: Arguments, given: &[Request]) -> Vec<u32> {
        if arguments.procedure.name.starts_with("MPI_Request_get_status") {
            let is_complete = |it: &&Request| matches!(process.engine().progress_of(**it), Ok(Progress::Complete));
            given.iter().filter(is_complete).map(|it| it.to_bits()).collect()
        } else if windows::is_completing(arguments.procedure)
            && let Some(AnyHandle(window)) = arguments.get("win")
        {
            let (first, last) = windows::targets(arguments).into_inner();
            let flushed = ((window, first), 0)..=((window, last), u32::MAX);
            self.unflushed.extract_if(flushed, |_| true).map(|(_, bits)| bits).collect()
        } else {
            Vec::new()
        }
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
            if let Some(target) = of.target {
                self.unflushed.remove(&(target, request.to_bits()));
            }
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
pub fn given_requests(call: Call) -> impl Iterator<Item = Request> {
    let arg = call.args().find(|arg| is_given_request(&arg.param()));
    let single = arg.filter(|arg| arg.link(0).is_none()).and_then(|arg| Request::from_arg(arg).ok());
    let array = arg.filter(|arg| arg.link(0).is_some()).and_then(|arg| Array::<Option<Request>>::from_arg(arg).ok());
    let listed = array.into_iter().flat_map(|array| (0..array.len()).map_while(move |index| array.get(index).ok()));
    single.into_iter().chain(listed.flatten())
}

/// The sends and receives that a call describes: each buffer that is followed by a count, a type, a rank and a tag. The origin
/// buffer of `MPI_Rput` and its kin counts as a send's.
fn uses(procedure: &'static Procedure, call: Call) -> Vec<BufferUse> {
    let starts_message =
        |run: &[Param]| run[0].rule == Rule::Buffer && run[4].rule == Rule::Special(ConstantFamily::Tag);
    let positions = procedure.params.windows(5).zip(call.args()).filter(|(run, _)| starts_message(run));
    let read = |arg: Arg| {
        i32::from_arg(arg.later(3)).ok().filter(|&rank| rank != PROC_NULL)?;
        let Param { result, by_value, .. } = arg.param();
        let buffer = Buffer::from_arg(arg).ok()?;
        Some(BufferUse { call: procedure.name, is_send: !result, is_read_only: by_value, buffer, target: None })
    };
    let arguments = Arguments { procedure, call };
    let origin =
        arguments.find("origin_addr").filter(|arg| arg.param().by_value && arguments.find("request").is_some());
    let origin = origin.and_then(|arg| buffer_in(arguments, arg));
    let origin = origin.map(|(buffer, _)| {
        let target = arguments.get("win").map(|AnyHandle(window)| window).zip(arguments.get("target_rank"));
        BufferUse { call: procedure.name, is_send: true, is_read_only: true, buffer, target }
    });
    positions.filter_map(|(_, arg)| read(arg)).chain(origin).collect()
}

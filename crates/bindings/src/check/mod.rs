//! `mpirun --check`: the mistakes that it costs time to find, or that programs commonly get away with.

mod ranges;
mod types;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::group::Group;
use ferry_core::io::File;
use ferry_core::op::Op;
use ferry_core::request::Progress;
use ferry_core::rma::Window;
use ferry_core::tools::marks::{self, Declaration};
use ferry_core::{Comm, PROC_NULL, Process, Request};

use self::ranges::Ranges;
use crate::Array;
use crate::abi::{Family, Kind};
use crate::call::{Arg, Call, Param, Procedure, Rule};
use crate::convert::FromArg;
use crate::handles::{self, PREDEFINED_SLOTS, Stored, lock};

/// Only a call with a buffer or a request has anything to check, and programs make very many others.
pub fn concerns(procedure: &Procedure) -> bool {
    procedure.params.iter().any(|param| matches!(param.rule, Rule::Buffer | Rule::Handle(Kind::Request)))
}

/// A call from one of the user's callbacks goes unchecked, and may end requests unseen.
pub fn pass_over(procedure: &Procedure) {
    if procedure.params.iter().any(is_given_request) {
        MAY_BE_STALE.store(true, Relaxed);
    }
}

/// Refuses a buffer that an operation under way is using, and says what types the call's data has. Returns the requests
/// that the call is given, since it may overwrite them.
pub fn before_call(process: &Process, procedure: &'static Procedure, call: Call) -> Vec<Request> {
    types::declare(process, procedure.name, call);
    let (given, mut books) = (given_requests(call), lock(&BOOKS));
    if MAY_BE_STALE.swap(false, Relaxed) {
        books.forget_ended(process);
    }
    let direct = uses(procedure, call).into_iter().filter(|_| !is_persistent(procedure));
    for new in direct.chain(books.restarted(procedure, &given).into_iter().map(|(_, of)| of)) {
        if let Some(other) = books.clash(process, &new) {
            let complaint = format!("its buffer overlaps that of an {other} that has not completed");
            process.fail_check(procedure.name, &complaint);
        }
    }
    given
}

/// Looks at the operations that the call has completed, and notes those that it has started.
pub fn after_call(process: &Process, procedure: &'static Procedure, call: Call, given: &[Request], succeeded: bool) {
    marks::declare(Declaration::default());
    let mut books = lock(&BOOKS);
    // What becomes of a request in another thread's hands is for that thread to know.
    let has_seen_them_end = succeeded && !process.is_threaded() && procedure.name != "MPI_Request_free";
    for Loan { of, digest: before } in given.iter().flat_map(|&request| books.close_if_ended(process, request)) {
        if has_seen_them_end && before.is_some_and(|before| before != digest(&of.buffer)) {
            let complaint = format!("the buffer of an {} was changed before the send had completed", of.call);
            process.fail_check(procedure.name, &complaint);
        }
    }
    if succeeded {
        let made = call.args().find(|arg| arg.param().rule == Rule::Handle(Kind::Request) && arg.param().result);
        if let Some(request) = made.and_then(|arg| Request::from_arg(arg).ok()).filter(|&it| it != Request::DONE) {
            books.note(request, procedure, uses(procedure, call));
        }
        books.restarted(procedure, given).into_iter().for_each(|(request, of)| books.lend(request, of));
    }
}

/// Lists what the program has left behind, which does not fail it.
pub fn at_finalize(process: &Process) {
    fn count<T: Stored>(what: &str) -> Option<String> {
        let count = handles::collect::<T, _>(|entry| (entry.object.id >= PREDEFINED_SLOTS).then_some(())).len();
        (count > 0).then(|| format!("{what} never freed: {count}"))
    }
    let mut books = std::mem::take(&mut *lock(&BOOKS));
    books.forget_ended(process);
    let mut calls: Vec<_> = books.requests.values().map(|record| record.call).collect();
    calls.sort();
    let requests = calls.chunk_by(|a, b| a == b).map(|run| {
        let fate = if run[0].contains("_init") { "freed" } else { "completed" };
        format!("requests of {} never {fate}: {}", run[0], run.len())
    });
    let objects = [
        count::<Arc<Comm>>("communicators"),
        count::<Datatype>("datatypes"),
        count::<Group>("groups"),
        count::<Op>("operations"),
        count::<Window>("windows"),
        count::<File>("files"),
    ];
    let messages = process.unreceived().into_iter().map(|message| format!("never received: {message}"));
    let lines: String =
        requests.chain(objects.into_iter().flatten()).chain(messages).map(|it| format!("  {it}\n")).collect();
    if !lines.is_empty() {
        let job = process.job();
        eprint!("{}: left over at MPI_Finalize\n{lines}", job.speaker());
    }
}

/// A point-to-point call's use of a buffer.
#[derive(Clone)]
struct Use {
    call: &'static str,
    is_send: bool,
    buffer: Buffer,
}

/// A use that lasts until its request ends.
struct Loan {
    of: Use,
    digest: Option<u64>,
}

struct Record {
    /// The call that made the request.
    call: &'static str,
    /// What each round of a persistent request uses.
    persistent: Option<Use>,
    loans: Vec<Loan>,
}

#[derive(Default)]
struct Books {
    /// By the bits of each request.
    requests: BTreeMap<u32, Record>,
    /// Where the loans lie.
    sends: Ranges,
    receives: Ranges,
}

static BOOKS: Mutex<Books> =
    Mutex::new(Books { requests: BTreeMap::new(), sends: Ranges::new(), receives: Ranges::new() });
static MAY_BE_STALE: AtomicBool = AtomicBool::new(false);

impl Books {
    fn note(&mut self, request: Request, procedure: &Procedure, mut uses: Vec<Use>) {
        self.take_loans(request);
        let persistent = uses.pop_if(|_| is_persistent(procedure));
        self.requests.insert(request.to_bits(), Record { call: procedure.name, persistent, loans: Vec::new() });
        uses.into_iter().for_each(|of| self.lend(request, of));
    }

    fn lend(&mut self, request: Request, of: Use) {
        self.ranges_for(&of).insert(of.range(), request.to_bits());
        let is_read_only = of.is_send && !of.call.contains("_replace");
        let loan = Loan { digest: is_read_only.then(|| digest(&of.buffer)), of };
        if let Some(record) = self.requests.get_mut(&request.to_bits()) {
            record.loans.reserve_exact(1);
            record.loans.push(loan);
        }
    }

    /// The call that made a pending request whose buffer cannot be used in this way as well.
    fn clash(&mut self, process: &Process, new: &Use) -> Option<&'static str> {
        let is_pending = |bits| matches!(process.progress_of(Request::from_bits(bits)), Ok(Progress::Pending));
        let mut other = self.receives.find_overlap(new.range(), is_pending);
        if other.is_none() && !new.is_send {
            other = self.sends.find_overlap(new.range(), is_pending);
        }
        Some(self.requests.get(&other?)?.call)
    }

    /// The persistent sends and receives that a call starts.
    fn restarted(&self, procedure: &Procedure, given: &[Request]) -> Vec<(Request, Use)> {
        let started = given.iter().filter(|_| matches!(procedure.name, "MPI_Start" | "MPI_Startall"));
        started.filter_map(|&it| Some((it, self.requests.get(&it.to_bits())?.persistent.clone()?))).collect()
    }

    /// Returns the loans of a request that has been freed or made inactive.
    fn close_if_ended(&mut self, process: &Process, request: Request) -> Vec<Loan> {
        let progress = process.progress_of(request);
        if matches!(progress, Ok(Progress::Pending | Progress::Complete)) {
            return Vec::new();
        }
        let loans = self.take_loans(request);
        if progress.is_err() {
            self.requests.remove(&request.to_bits());
        }
        loans
    }

    fn forget_ended(&mut self, process: &Process) {
        for bits in Vec::from_iter(self.requests.keys().copied()) {
            self.close_if_ended(process, Request::from_bits(bits));
        }
    }

    fn take_loans(&mut self, request: Request) -> Vec<Loan> {
        let record = self.requests.get_mut(&request.to_bits());
        let loans = record.map(|record| std::mem::take(&mut record.loans)).unwrap_or_default();
        for Loan { of, .. } in &loans {
            self.ranges_for(of).remove(of.range(), request.to_bits());
        }
        loans
    }

    fn ranges_for(&mut self, of: &Use) -> &mut Ranges {
        if of.is_send { &mut self.sends } else { &mut self.receives }
    }
}

impl Use {
    /// Buffers with gaps may interleave, and are given the benefit of the doubt.
    fn range(&self) -> Range<usize> {
        self.buffer.contiguous().map_or(0..0, |start| start.addr()..start.addr() + self.buffer.len())
    }
}

fn is_given_request(param: &Param) -> bool {
    param.rule == Rule::Handle(Kind::Request) && !param.result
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
fn uses(procedure: &'static Procedure, call: Call) -> Vec<Use> {
    let name = procedure.name;
    let starts_message = |run: &[Param]| run[0].rule == Rule::Buffer && run[4].rule == Rule::Special(Family::Tag);
    let positions = procedure.params.windows(5).zip(call.args()).filter(|(run, _)| starts_message(run));
    let read = |arg: Arg| {
        i32::from_arg(arg.later(3)).ok().filter(|&rank| rank != PROC_NULL)?;
        let is_send = arg.position() == 0 && name.to_ascii_lowercase().contains("send");
        Some(Use { call: name, is_send, buffer: Buffer::from_arg(arg).ok()? })
    };
    positions.filter_map(|(_, arg)| read(arg)).collect()
}

fn is_persistent(procedure: &Procedure) -> bool {
    procedure.name.contains("_init")
}

fn digest(buffer: &Buffer) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(buffer.to_vec())
}

//! `mpirun --check`: the mistakes that it costs time to find, or that programs commonly get away with.

mod types;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::group::Group;
use ferry_core::io::File;
use ferry_core::op::Op;
use ferry_core::request::Progress;
use ferry_core::rma::Window;
use ferry_core::tools::marks::{self, Declaration};
use ferry_core::{Comm, PROC_NULL, Process, Request};

use crate::Array;
use crate::abi::{Family, Kind};
use crate::call::{Arg, Call, Procedure, Rule};
use crate::convert::FromArg;
use crate::handles::{self, PREDEFINED_SLOTS, Stored, lock};

/// Past this many outstanding requests, new ones go unwatched, so that checking stays linear.
const MOST_LOANS: usize = 1024;

/// Only a call with a buffer or a request has anything to check, and programs make very many others.
pub fn concerns(procedure: &Procedure) -> bool {
    procedure.params.iter().any(|param| matches!(param.rule, Rule::Buffer | Rule::Handle(Kind::Request)))
}

/// Refuses a buffer that an operation under way is using, and says what types the call's data has.
pub fn before_call(process: &Process, procedure: &'static Procedure, call: Call) {
    types::declare(process, procedure.name, call);
    let books = lock(&BOOKS);
    let direct = uses(procedure, call).into_iter().filter(|_| !is_persistent(procedure));
    for new in direct.chain(books.restarted(procedure, call).map(|(_, of)| of)) {
        let clashes = |loan: &&Loan| new.overlaps(&loan.of) && !(new.is_send && loan.of.is_send);
        let is_pending = |loan: &&Loan| matches!(process.progress_of(loan.request), Ok(Progress::Pending));
        if let Some(Loan { of, .. }) = books.loans.iter().filter(clashes).find(is_pending) {
            let complaint = format!("its buffer overlaps that of an {} that has not completed", of.call);
            process.fail_check(procedure.name, &complaint);
        }
    }
}

/// Looks at the operations that the call has completed, and notes those that it has started.
pub fn after_call(process: &Process, procedure: &'static Procedure, call: Call, succeeded: bool) {
    marks::declare(Declaration::default());
    let mut books = lock(&BOOKS);
    let is_over = |request| !matches!(process.progress_of(request), Ok(Progress::Pending | Progress::Complete));
    // What becomes of a request in another thread's hands is for that thread to know.
    let has_seen_them_end = succeeded && !process.is_threaded() && procedure.name != "MPI_Request_free";
    for Loan { of, digest: before, .. } in books.loans.extract_if(.., |loan| is_over(loan.request)) {
        if has_seen_them_end && before.is_some_and(|before| before != digest(&of.buffer)) {
            let complaint = format!("the buffer of an {} was changed before the send had completed", of.call);
            process.fail_check(procedure.name, &complaint);
        }
    }
    if succeeded {
        let made = call.args().find(|arg| arg.param().rule == Rule::Handle(Kind::Request) && arg.param().result);
        if let Some(request) = made.and_then(|arg| Request::from_arg(arg).ok()).filter(|&it| it != Request::DONE) {
            books.note(process, request, procedure, uses(procedure, call));
        }
        let restarted: Vec<_> = books.restarted(procedure, call).collect();
        restarted.into_iter().for_each(|(request, of)| books.lend(request, of));
    }
}

/// Lists what the program has left behind, which does not fail it.
pub fn at_finalize(process: &Process) {
    fn count<T: Stored>(what: &str) -> Option<String> {
        let count = handles::collect::<T, _>(|entry| (entry.object.id >= PREDEFINED_SLOTS).then_some(())).len();
        (count > 0).then(|| format!("{what} never freed: {count}"))
    }
    let mut books = std::mem::take(&mut *lock(&BOOKS));
    books.forget_freed(process);
    let mut calls: Vec<_> = books.requests.values().map(|(call, _)| *call).collect();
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
    request: Request,
    of: Use,
    digest: Option<u64>,
}

#[derive(Default)]
struct Books {
    /// By its bits, the call that made each request, and the buffer that it starts with if it is persistent.
    requests: BTreeMap<u32, (&'static str, Option<Use>)>,
    /// How many of them were left when those that are gone were last forgotten.
    living: usize,
    loans: Vec<Loan>,
}

static BOOKS: Mutex<Books> = Mutex::new(Books { requests: BTreeMap::new(), living: 0, loans: Vec::new() });

impl Books {
    fn note(&mut self, process: &Process, request: Request, procedure: &Procedure, mut uses: Vec<Use>) {
        if self.requests.len() > 2 * self.living {
            self.forget_freed(process);
        }
        self.requests.insert(request.to_bits(), (procedure.name, uses.pop_if(|_| is_persistent(procedure))));
        uses.into_iter().for_each(|of| self.lend(request, of));
    }

    fn lend(&mut self, request: Request, of: Use) {
        if self.loans.len() < MOST_LOANS {
            let is_read_only = of.is_send && !of.call.contains("_replace");
            self.loans.push(Loan { request, digest: is_read_only.then(|| digest(&of.buffer)), of });
        }
    }

    /// The persistent sends and receives that a call starts.
    fn restarted(&self, procedure: &Procedure, call: Call) -> impl Iterator<Item = (Request, Use)> {
        let requests = call.args().last().and_then(|arg| match procedure.name {
            "MPI_Start" => Request::from_arg(arg).map(|request| vec![request]).ok(),
            "MPI_Startall" => Array::from_arg(arg).and_then(|requests| requests.take(requests.len())).ok(),
            _ => None,
        });
        requests.into_iter().flatten().filter_map(|it| Some((it, self.requests.get(&it.to_bits())?.1.clone()?)))
    }

    fn forget_freed(&mut self, process: &Process) {
        self.requests.retain(|&bits, _| process.progress_of(Request::from_bits(bits)).is_ok());
        self.living = self.requests.len();
    }
}

impl Use {
    /// Buffers with gaps may interleave, and are given the benefit of the doubt.
    fn overlaps(&self, other: &Self) -> bool {
        let range = |it: &Buffer| it.contiguous().map_or(0..0, |start| start.addr()..start.addr() + it.len());
        let (Range { start, end }, other) = (range(&self.buffer), range(&other.buffer));
        start.max(other.start) < end.min(other.end)
    }
}

/// The sends and receives that a call describes: each buffer that is followed by a count, a type, a rank and a tag.
fn uses(procedure: &'static Procedure, call: Call) -> Vec<Use> {
    let name = procedure.name;
    let starts_message =
        |run: &[crate::call::Param]| run[0].rule == Rule::Buffer && run[4].rule == Rule::Special(Family::Tag);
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

//! `mpirun --check`: the mistakes that it costs time to find, or that programs commonly get away with.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ferry_core::datatype::{Buffer, Datatype, Named};
use ferry_core::group::Group;
use ferry_core::io::File;
use ferry_core::op::Op;
use ferry_core::request::Progress;
use ferry_core::rma::Window;
use ferry_core::tools::marks::{self, Receipt};
use ferry_core::{Comm, PROC_NULL, Process, Request};

use crate::abi::{Family, Kind};
use crate::call::{Arg, Call, Procedure, Rule};
use crate::convert::FromArg;
use crate::handles::{self, PREDEFINED_SLOTS, Stored, lock};
use crate::world;

/// Past this many outstanding requests, new ones go unwatched, so that checking stays linear.
const MOST_LOANS: usize = 1024;

/// Refuses a buffer that an operation under way is using, and has a send bear its type.
pub fn before_call(process: &Process, procedure: &'static Procedure, call: Call) {
    let uses = uses(procedure, call);
    marks::declare(uses.iter().find(|it| it.is_send).and_then(|it| it.basic));
    let loans = lock(&LOANS);
    for new in &uses {
        let clashes = |loan: &&Loan| new.overlaps(&loan.of) && !(new.is_send && loan.of.is_send);
        let is_pending = |loan: &&Loan| matches!(process.progress_of(loan.request), Ok(Progress::Pending));
        if let Some(Loan { of, .. }) = loans.iter().filter(clashes).find(is_pending) {
            fail(procedure, format!("its buffer overlaps that of an {} that has not completed", of.call));
        }
    }
}

/// Looks at the operations that the call has completed, and notes one that it has started.
pub fn after_call(process: &Process, procedure: &'static Procedure, call: Call, succeeded: bool) {
    let (receipts, mut loans) = (marks::take_receipts(), lock(&LOANS));
    let mut ended: Vec<_> = loans
        .extract_if(.., |loan| process.progress_of(loan.request).is_err())
        .map(|loan| (loan.of, loan.digest))
        .collect();
    // What becomes of a request in another thread's hands is for that thread to know.
    if !succeeded || process.is_threaded() || procedure.name == "MPI_Request_free" {
        ended.clear();
    }
    let request = call.args().find(|arg| arg.param().rule == Rule::Handle(Kind::Request) && arg.param().result);
    for of in uses(procedure, call).into_iter().filter(|_| succeeded) {
        match request.map(Request::from_arg) {
            None => ended.push((of, None)),
            Some(Ok(request)) if request != Request::DONE && loans.len() < MOST_LOANS => {
                let is_read_only = of.is_send && !procedure.name.ends_with("_replace");
                loans.push(Loan { request, digest: is_read_only.then(|| digest(&of.buffer)), of });
            }
            Some(_) => {}
        }
    }
    drop(loans);
    for (of, digest_at_start) in ended {
        if digest_at_start.is_some_and(|before| before != digest(&of.buffer)) {
            fail(procedure, format!("the buffer of an {} was changed before the send had completed", of.call));
        }
        if let Some(complaint) = of.mismatch(&receipts) {
            fail(procedure, complaint);
        }
    }
}

/// Lists what the program has left behind, which does not fail it.
pub fn at_finalize(process: &Process) {
    fn count<T: Stored>(what: &str) -> Option<String> {
        let count = handles::collect::<T, _>(|entry| (entry.object.id >= PREDEFINED_SLOTS).then_some(())).len();
        (count > 0).then(|| format!("{what} never freed: {count}"))
    }
    let loans = std::mem::take(&mut *lock(&LOANS));
    let mut calls: Vec<_> = loans.iter().map(|loan| loan.of.call).collect();
    calls.sort();
    let requests =
        calls.chunk_by(|a, b| a == b).map(|run| format!("requests of {} never completed: {}", run[0], run.len()));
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
        eprint!("ferry: rank {} on {}: left over at MPI_Finalize\n{lines}", job.rank(), job.host_name());
    }
}

/// A point-to-point call's use of a buffer.
struct Use {
    call: &'static str,
    is_send: bool,
    buffer: Buffer,
    basic: Option<Named>,
}

/// A use that lasts until its request ends.
struct Loan {
    request: Request,
    of: Use,
    digest: Option<u64>,
}

static LOANS: Mutex<Vec<Loan>> = Mutex::new(Vec::new());

impl Use {
    /// Buffers with gaps may interleave, and are given the benefit of the doubt.
    fn overlaps(&self, other: &Self) -> bool {
        let range = |it: &Buffer| it.contiguous().map_or(0..0, |start| start.addr()..start.addr() + it.len());
        let (Range { start, end }, other) = (range(&self.buffer), range(&other.buffer));
        start.max(other.start) < end.min(other.end)
    }

    /// A receipt tells only the size of its buffer, so a receive is at fault if none with that size fits its type.
    fn mismatch(&self, receipts: &[Receipt]) -> Option<String> {
        let expected = self.basic.filter(|_| !self.is_send)?;
        let mut candidates = receipts.iter().filter(|receipt| receipt.capacity == self.buffer.len());
        let &Receipt { basic, source, tag, .. } = candidates.clone().next()?;
        let sent = basic.filter(|_| candidates.all(|receipt| receipt.basic.is_some_and(|basic| basic != expected)))?;
        let (sent, expected) = (sent.name(), expected.name());
        Some(format!(
            "the message from rank {source} (tag {tag}) consists of {sent}, but {} expects {expected}",
            self.call
        ))
    }
}

/// The sends and receives that a call starts: each buffer that is followed by a count, a type, a rank and a tag.
fn uses(procedure: &'static Procedure, call: Call) -> Vec<Use> {
    let name = procedure.name;
    let starts_message =
        |run: &[crate::call::Param]| run[0].rule == Rule::Buffer && run[4].rule == Rule::Special(Family::Tag);
    let positions = procedure.params.windows(5).zip(call.args()).filter(|(run, _)| starts_message(run));
    let read = |arg: Arg| {
        i32::from_arg(arg.later(3)).ok().filter(|&rank| rank != PROC_NULL)?;
        let is_send = arg.position() == 0 && name.to_ascii_lowercase().contains("send");
        let basic = marks::basic_type(<&Datatype>::from_arg(arg.later(2)).ok()?);
        Some(Use { call: name, is_send, buffer: Buffer::from_arg(arg).ok()?, basic })
    };
    positions.filter(|_| !name.ends_with("_init")).filter_map(|(_, arg)| read(arg)).collect()
}

fn digest(buffer: &Buffer) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(buffer.to_vec())
}

fn fail(procedure: &Procedure, complaint: String) -> ! {
    world::abort(1, &format!("{} failed a check\n  {complaint}", procedure.name))
}

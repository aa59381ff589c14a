//! Completing, starting, cancelling and freeing requests.

use std::sync::Arc;

use ferry_core::engine::{CompletionBatch, Disposition, Ended, Engine, Generalized, Readiness};
use ferry_core::{Error, Process, Request, Result, Status, error, p2p};

use crate::call::Word;
use crate::callback::Pass;
use crate::convert::RawStatus;
use crate::{Array, Callback, Failure, InOut, Out, Outcome, Statuses, world};

type Requests = Array<Option<Request>>;
type Indices = Array<usize>;
/// An index or a count of complete requests, or `MPI_UNDEFINED`.
type Found = Out<Option<usize>>;

#[inline(always)]
pub fn wait(request: InOut<Option<Request>>, status: Statuses) -> Outcome {
    let (outcome, left) = finish(request.get()?, Completion::Wait)?;
    request.set(left)?;
    report(outcome, status)
}

#[inline(always)]
pub fn test(request: InOut<Option<Request>>, flag: Out<bool>, status: Statuses) -> Outcome {
    let tested = request.get()?;
    if let Some(tested) = tested
        && !world::process()?.engine().test(tested)?
    {
        return Ok(flag.set(false)?);
    }
    let outcome = wait(request, status);
    // A stalled receive reports a failure, yet is not complete.
    let is_stalled = || tested.zip(world::running()).is_some_and(|(it, process)| process.engine().is_stalled(it));
    flag.set(outcome.is_ok() || !is_stalled())?;
    outcome
}

pub fn request_get_status(request: Option<Request>, flag: Out<bool>, status: Statuses) -> Outcome {
    let done = request.map_or(Ok(true), |request| world::process()?.engine().test(request))?;
    flag.set(done)?;
    if done { report(finish(request, Completion::Peek)?.0, status) } else { Ok(()) }
}

#[inline(always)]
pub fn waitall(requests: Requests, statuses: Statuses) -> Outcome {
    finish_each(&requests, 0..requests.len(), Completion::Wait, statuses)
}

pub fn testall(requests: Requests, flag: Out<bool>, statuses: Statuses) -> Outcome {
    all(&requests, Completion::Test, flag, statuses)
}

pub fn request_get_status_all(requests: Requests, flag: Out<bool>, statuses: Statuses) -> Outcome {
    all(&requests, Completion::Peek, flag, statuses)
}

pub fn waitany(requests: Requests, index: Found, status: Statuses) -> Outcome {
    any(&requests, Completion::Wait, index, None, status)
}

#[inline(always)]
pub fn testany(requests: Requests, index: Found, flag: Out<bool>, status: Statuses) -> Outcome {
    any(&requests, Completion::Test, index, Some(flag), status)
}

pub fn request_get_status_any(requests: Requests, index: Found, flag: Out<bool>, status: Statuses) -> Outcome {
    any(&requests, Completion::Peek, index, Some(flag), status)
}

pub fn waitsome(requests: Requests, outcount: Found, indices: Indices, statuses: Statuses) -> Outcome {
    some(&requests, Completion::Wait, outcount, &indices, statuses)
}

pub fn testsome(requests: Requests, outcount: Found, indices: Indices, statuses: Statuses) -> Outcome {
    some(&requests, Completion::Test, outcount, &indices, statuses)
}

pub fn request_get_status_some(requests: Requests, outcount: Found, indices: Indices, statuses: Statuses) -> Outcome {
    some(&requests, Completion::Peek, outcount, &indices, statuses)
}

pub fn start(process: &Arc<Process>, request: Request) -> Outcome {
    let started = p2p::start(process, request);
    started.map_err(|error| Failure::from(error).on(process.engine().owner_of(request)))
}

#[inline(always)]
pub fn startall(process: &Arc<Process>, requests: Array<Request>) -> Outcome {
    for index in 0..requests.len() {
        start(process, requests.get(index)?)?;
    }
    Ok(())
}

pub fn cancel(process: &Arc<Process>, request: Request) -> Result<()> {
    process.engine().cancel(request)
}

pub fn request_free(process: &Arc<Process>, request: Request, _request: Out<Option<Request>>) -> Result<()> {
    process.engine().check_freeable(request)?;
    _request.set(None)?;
    process.engine().free_request(request)
}

pub fn grequest_start(
    process: &Arc<Process>,
    query: Option<Callback>,
    free: Option<Callback>,
    cancel: Option<Callback>,
    extra_state: isize,
) -> Result<Request> {
    process.engine().start_generalized(Arc::new(Callbacks { query, free, cancel, extra_state: extra_state as Word }))
}

pub fn grequest_complete(process: &Arc<Process>, request: Request) -> Result<()> {
    process.engine().complete_generalized(request)
}

/// How a family of procedures treats its requests.
#[derive(Clone, Copy, PartialEq)]
enum Completion {
    Wait,
    Test,
    /// Tests, and leaves the requests as they are.
    Peek,
}

/// A request's status, and the id of the object whose error handler gets its error.
type StatusAndOwner = (Status, u32);

/// Returns how a request ended, and what becomes of the user's handle.
#[inline(always)]
fn finish(request: Option<Request>, completion: Completion) -> Result<(StatusAndOwner, Option<Request>)> {
    finish_by(|engine, request| engine.finish(request), request, completion)
}

#[inline(always)]
fn finish_by(
    end: impl FnOnce(&'static Engine, Request) -> Result<Ended>,
    request: Option<Request>,
    completion: Completion,
) -> Result<(StatusAndOwner, Option<Request>)> {
    let Some(request) = request.filter(|&request| request != Request::DONE) else {
        return Ok(((Status::EMPTY, 0), None));
    };
    let engine = world::process()?.engine();
    if completion == Completion::Peek {
        return Ok(((engine.status_of(request), engine.owner_of(request)), Some(request)));
    }
    let ended = end(engine, request)?;
    Ok(((ended.status, ended.owner), (ended.disposition != Disposition::Freed).then_some(request)))
}

fn report((outcome, owner): StatusAndOwner, status: Statuses) -> Outcome {
    status.set(0, &outcome);
    outcome.error.map_or(Ok(()), |error| Err(Failure::from(error).on(owner)))
}

/// Ends the requests at these indices. The standard has the error fields written only if some request has failed, but
/// Open MPI always writes them, and programs look.
#[inline(always)]
fn finish_each(
    requests: &Requests,
    indices: impl Iterator<Item = usize>,
    completion: Completion,
    statuses: Statuses,
) -> Outcome {
    let (mut failure, mut batch) = (None, CompletionBatch::default());
    for (position, index) in indices.enumerate() {
        let ((status, owner), left) = finish_by(
            #[inline(always)]
            |engine, request| batch.finish(engine, request),
            requests.get(index)?,
            completion,
        )?;
        if completion != Completion::Peek {
            requests.set(index, left)?;
        }
        statuses.set(position, &status);
        statuses.set_error(position, status.error.as_ref().map(Error::class));
        if let Some(error) = status.error {
            note_failure(&mut failure, index, error, owner);
        }
    }
    failure.map_or(Ok(()), Err)
}

#[cold]
fn note_failure(first: &mut Option<Failure>, index: usize, error: Error, owner: u32) {
    first.get_or_insert_with(|| Failure::from(error!(InStatus, "request {index} failed with {error}")).on(owner));
}

fn all(requests: &Requests, completion: Completion, flag: Out<bool>, statuses: Statuses) -> Outcome {
    let pending = |readiness: &Readiness| readiness.pending.is_some();
    let done = !pending(&look(requests, completion, usize::MAX, |readiness| !pending(readiness))?);
    flag.set(done)?;
    if done { finish_each(requests, 0..requests.len(), completion, statuses) } else { Ok(()) }
}

#[inline(always)]
fn any(
    requests: &Requests,
    completion: Completion,
    index: Found,
    flag: Option<Out<bool>>,
    status: Statuses,
) -> Outcome {
    let readiness = look(requests, completion, 1, |readiness| !readiness.complete.is_empty())?;
    let found = readiness.complete.first().copied();
    index.set(found)?;
    if let Some(flag) = flag {
        flag.set(found.is_some() || readiness.pending.is_none())?;
    }
    let Some(index) = found else {
        if readiness.pending.is_none() {
            status.set(0, &Status::EMPTY);
            status.set_error(0, None);
        }
        return Ok(());
    };
    let (ending, left) = finish(requests.get(index)?, completion)?;
    if completion != Completion::Peek {
        requests.set(index, left)?;
    }
    report(ending, status)
}

fn some(requests: &Requests, completion: Completion, count: Found, indices: &Indices, statuses: Statuses) -> Outcome {
    let Readiness { complete, pending } =
        look(requests, completion, usize::MAX, |readiness| !readiness.complete.is_empty())?;
    count.set((pending.is_some() || !complete.is_empty()).then_some(complete.len()))?;
    indices.fill(complete.iter().copied())?;
    finish_each(requests, complete.into_iter(), completion, statuses)
}

/// See `Engine::await_some`. A list of nothing but null requests needs no running process.
#[inline(always)]
fn look(
    requests: &Requests,
    completion: Completion,
    most: usize,
    enough: impl Fn(&Readiness) -> bool,
) -> Result<Readiness> {
    let Some(process) = world::running() else { return Ok(Readiness::default()) };
    let request_at = std::convert::identity(
        #[inline(always)]
        |index| requests.get(index),
    );
    process.engine().await_some((requests.len(), request_at), most, completion == Completion::Wait, enough)
}

struct Callbacks {
    query: Option<Callback>,
    free: Option<Callback>,
    cancel: Option<Callback>,
    extra_state: Word,
}

impl Generalized for Callbacks {
    /// The status comes with the function's error, if it returned one.
    fn query(&self) -> Status {
        let Some(query) = self.query else { return Status::EMPTY };
        let mut room = RawStatus::ROOM;
        let raw = RawStatus::within(&mut room, query.caller);
        raw.store(&Status::EMPTY);
        // SAFETY: these are its arguments.
        let outcome =
            unsafe { query.try_call("query function", &[self.extra_state, raw.address()].map(Pass::Address)) };
        Status { error: outcome.err().map(|failure| failure.error().clone()), ..raw.load() }
    }

    fn free(&self) -> Result<()> {
        let Some(free) = self.free else { return Ok(()) };
        // SAFETY: this is its argument.
        let outcome = unsafe { free.try_call("free function", &[Pass::Address(self.extra_state)]) };
        outcome.map_err(|failure| failure.error().clone())
    }

    fn cancel(&self, complete: bool) -> Result<()> {
        let Some(cancel) = self.cancel else { return Ok(()) };
        let args = [Pass::Address(self.extra_state), Pass::Value(complete.into())];
        // SAFETY: these are its arguments.
        unsafe { cancel.try_call("cancel function", &args) }.map_err(|failure| failure.error().clone())
    }
}

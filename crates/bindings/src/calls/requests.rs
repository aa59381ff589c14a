//! Completing, starting, cancelling and freeing requests.

use std::sync::Arc;

use ferry_core::request::{Ended, Fate, Generalized, Harvest, Progress};
use ferry_core::tools::Awaited;
use ferry_core::{Error, Process, Request, Result, Status, error};

use crate::{Array, Callback, Failure, InOut, Out, Outcome, Statuses, world};

type Requests = Array<Option<Request>>;

#[inline(always)]
pub fn wait(request: InOut<Option<Request>>, status: Statuses) -> Outcome {
    let (outcome, left) = finish(request.get()?, Manner::Wait)?;
    request.set(left)?;
    report(outcome, status)
}

#[inline(always)]
pub fn test(request: InOut<Option<Request>>, flag: Out<bool>, status: Statuses) -> Outcome {
    let done = request.get()?.map_or(Ok(true), |request| world::process()?.test(request))?;
    flag.set(done)?;
    let tested = request.get()?;
    // A stalled receive reports a failure, yet is not complete.
    let is_stalled = || tested.zip(world::running()).is_some_and(|(request, process)| process.is_stalled(request));
    if done {
        wait(request, status).or_else(|failure| {
            flag.set(!is_stalled())?;
            Err(failure)
        })
    } else {
        Ok(())
    }
}

pub fn request_get_status(request: Option<Request>, flag: Out<bool>, status: Statuses) -> Outcome {
    let done = request.map_or(Ok(true), |request| world::process()?.test(request))?;
    flag.set(done)?;
    if done { report(finish(request, Manner::Peek)?.0, status) } else { Ok(()) }
}

#[inline(always)]
pub fn waitall(array_of_requests: Requests, array_of_statuses: Statuses) -> Outcome {
    finish_each(&array_of_requests, 0..array_of_requests.len(), Manner::Wait, array_of_statuses)
}

pub fn testall(array_of_requests: Requests, flag: Out<bool>, array_of_statuses: Statuses) -> Outcome {
    all(&array_of_requests, Manner::Test, flag, array_of_statuses)
}

pub fn request_get_status_all(array_of_requests: Requests, flag: Out<bool>, array_of_statuses: Statuses) -> Outcome {
    all(&array_of_requests, Manner::Peek, flag, array_of_statuses)
}

pub fn waitany(array_of_requests: Requests, index: Out<Option<usize>>, status: Statuses) -> Outcome {
    any(&array_of_requests, Manner::Wait, index, None, status)
}

#[inline(always)]
pub fn testany(array_of_requests: Requests, index: Out<Option<usize>>, flag: Out<bool>, status: Statuses) -> Outcome {
    any(&array_of_requests, Manner::Test, index, Some(flag), status)
}

pub fn request_get_status_any(
    array_of_requests: Requests,
    index: Out<Option<usize>>,
    flag: Out<bool>,
    status: Statuses,
) -> Outcome {
    any(&array_of_requests, Manner::Peek, index, Some(flag), status)
}

pub fn waitsome(
    array_of_requests: Requests,
    outcount: Out<Option<usize>>,
    array_of_indices: Array<usize>,
    array_of_statuses: Statuses,
) -> Outcome {
    some(&array_of_requests, Manner::Wait, outcount, &array_of_indices, array_of_statuses)
}

pub fn testsome(
    array_of_requests: Requests,
    outcount: Out<Option<usize>>,
    array_of_indices: Array<usize>,
    array_of_statuses: Statuses,
) -> Outcome {
    some(&array_of_requests, Manner::Test, outcount, &array_of_indices, array_of_statuses)
}

pub fn request_get_status_some(
    array_of_requests: Requests,
    outcount: Out<Option<usize>>,
    array_of_indices: Array<usize>,
    array_of_statuses: Statuses,
) -> Outcome {
    some(&array_of_requests, Manner::Peek, outcount, &array_of_indices, array_of_statuses)
}

#[inline(always)]
pub fn start(process: &Arc<Process>, request: Request) -> Outcome {
    process.start_request(request).map_err(|error| Failure::from(error).on(process.owner_of(request)))
}

#[inline(always)]
pub fn startall(process: &Arc<Process>, array_of_requests: Array<Request>) -> Outcome {
    for index in 0..array_of_requests.len() {
        start(process, array_of_requests.get(index)?)?;
    }
    Ok(())
}

pub fn cancel(process: &Arc<Process>, request: Request) -> Result<()> {
    process.cancel(request)
}

pub fn request_free(process: &Arc<Process>, request: Request, _request: Out<Option<Request>>) -> Result<()> {
    process.check_freeable(request)?;
    _request.set(None)?;
    process.free_request(request)
}

pub fn grequest_start(
    process: &Arc<Process>,
    query_fn: Option<Callback>,
    free_fn: Option<Callback>,
    cancel_fn: Option<Callback>,
    extra_state: isize,
) -> Result<Request> {
    process.start_generalized(Arc::new(Callbacks { query: query_fn, free: free_fn, cancel: cancel_fn, extra_state }))
}

pub fn grequest_complete(process: &Arc<Process>, request: Request) -> Result<()> {
    process.complete_generalized(request)
}

/// How a family of procedures treats its requests.
#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Wait,
    Test,
    /// Tests, and leaves the requests as they are.
    Peek,
}

/// A request's status, and whose error handler answers for it.
type Ending = (Status, u32);

/// Returns how a request ended, and what becomes of the user's handle.
#[inline(always)]
fn finish(request: Option<Request>, manner: Manner) -> Result<(Ending, Option<Request>)> {
    finish_by(
        #[inline(always)]
        |process, request| process.finish(request),
        request,
        manner,
    )
}

#[inline(always)]
fn finish_by(
    end: impl FnOnce(&'static Process, Request) -> Result<Ended>,
    request: Option<Request>,
    manner: Manner,
) -> Result<(Ending, Option<Request>)> {
    let Some(request) = request.filter(|&request| request != Request::DONE) else {
        return Ok(((Status::EMPTY, 0), None));
    };
    let process = world::process()?;
    if manner == Manner::Peek {
        return Ok(((process.status_of(request), process.owner_of(request)), Some(request)));
    }
    let ended = end(process, request)?;
    Ok(((ended.status, ended.owner), (ended.fate != Fate::Freed).then_some(request)))
}

#[inline(always)]
fn report((outcome, owner): Ending, status: Statuses) -> Outcome {
    status.set(0, &outcome);
    outcome.error.map_or(Ok(()), |error| Err(Failure::from(error).on(owner)))
}

/// Ends the requests at these indices. The standard has the error fields written only if some request has failed, but
/// Open MPI always writes them, and programs look.
#[inline(always)]
fn finish_each(
    requests: &Requests,
    indices: impl Iterator<Item = usize>,
    manner: Manner,
    statuses: Statuses,
) -> Outcome {
    let (mut failure, mut harvest) = (None, Harvest::default());
    for (position, index) in indices.enumerate() {
        let ((status, owner), left) = finish_by(
            #[inline(always)]
            |process, request| harvest.finish(process, request),
            requests.get(index)?,
            manner,
        )?;
        if manner != Manner::Peek {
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

fn all(requests: &Requests, manner: Manner, flag: Out<bool>, statuses: Statuses) -> Outcome {
    let pending = |survey: &Survey| survey.pending.is_some();
    let done = !pending(&look(requests, manner, usize::MAX, |survey| !pending(survey))?);
    flag.set(done)?;
    if done { finish_each(requests, 0..requests.len(), manner, statuses) } else { Ok(()) }
}

#[inline(always)]
fn any(
    requests: &Requests,
    manner: Manner,
    index: Out<Option<usize>>,
    flag: Option<Out<bool>>,
    status: Statuses,
) -> Outcome {
    let survey = look(requests, manner, 1, |survey| !survey.complete.is_empty())?;
    let found = survey.complete.first().copied();
    index.set(found)?;
    flag.map_or(Ok(()), |flag| flag.set(found.is_some() || survey.pending.is_none()))?;
    let Some(index) = found else {
        if survey.pending.is_none() {
            status.set(0, &Status::EMPTY);
            status.set_error(0, None);
        }
        return Ok(());
    };
    let (ending, left) = finish(requests.get(index)?, manner)?;
    if manner != Manner::Peek {
        requests.set(index, left)?;
    }
    report(ending, status)
}

fn some(
    requests: &Requests,
    manner: Manner,
    count: Out<Option<usize>>,
    indices: &Array<usize>,
    statuses: Statuses,
) -> Outcome {
    let Survey { complete, pending } = look(requests, manner, usize::MAX, |survey| !survey.complete.is_empty())?;
    count.set((pending.is_some() || !complete.is_empty()).then_some(complete.len()))?;
    indices.fill(complete.iter().copied())?;
    finish_each(requests, complete.into_iter(), manner, statuses)
}

#[derive(Default)]
struct Survey {
    /// Indices of complete requests.
    complete: smallvec::SmallVec<[usize; 8]>,
    /// One of the pending ones.
    pending: Option<Request>,
}

/// Surveys the requests for up to `most` complete ones. Unless that is `enough`, waits or makes progress once.
#[inline(always)]
fn look(requests: &Requests, manner: Manner, most: usize, enough: impl Fn(&Survey) -> bool) -> Result<Survey> {
    let first = survey(requests, most)?;
    let Some(pending) = first.pending.filter(|_| !enough(&first)) else { return Ok(first) };
    let process = world::process()?;
    let lane = pending.lane();
    if manner != Manner::Wait {
        return if process.progress(lane) { survey(requests, most) } else { Ok(first) };
    }
    let mut seen = None;
    process.wait_for(lane, Awaited::AnyRequest, || {
        let completions = process.completions();
        (seen.replace(completions) != Some(completions))
            .then(|| survey(requests, most))
            .filter(|it| it.as_ref().map_or(true, &enough))
    })
}

#[inline(always)]
fn survey(requests: &Requests, most: usize) -> Result<Survey> {
    let mut survey = Survey::default();
    for index in 0..requests.len() {
        let Some(request) = requests.get(index)? else { continue };
        match world::process()?.progress_of(request)? {
            Progress::Inactive => {}
            Progress::Pending => survey.pending = survey.pending.or(Some(request)),
            Progress::Complete => survey.complete.push(index),
        }
        if survey.complete.len() == most {
            break;
        }
    }
    Ok(survey)
}

struct Callbacks {
    query: Option<Callback>,
    free: Option<Callback>,
    cancel: Option<Callback>,
    extra_state: isize,
}

impl Generalized for Callbacks {
    fn query(&self) -> Status {
        self.query.map_or(Status::EMPTY, |query| query.query_request(self.extra_state))
    }

    fn free(&self) -> Result<()> {
        self.free.map_or(Ok(()), |free| free.free_request(self.extra_state))
    }

    fn cancel(&self, complete: bool) -> Result<()> {
        self.cancel.map_or(Ok(()), |cancel| cancel.cancel_request(self.extra_state, complete))
    }
}

//! Testing and waiting for requests of every kind.

use std::sync::Arc;

use ferry_error::{Error, Result, error};
use ferry_params::FastPath;
use ferry_transport::Peer;
use smallvec::SmallVec;

use crate::lane::{Lane, RequestKind, RequestTable, State, no_such_request};
use crate::lock::Guard;
use crate::request::active_round;
use crate::{Awaited, Delivery, Engine, Generalized, Message, Request, Status, sender_failed};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Progress {
    /// A persistent request that has not been started.
    Inactive,
    Pending,
    Complete,
}

pub struct Ended {
    pub status: Status,
    /// If the status has an error, the number that the request was started with for its owner; or 0.
    pub owner: u32,
    pub disposition: Disposition,
}

/// What has become of a request after its wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Disposition {
    Freed,
    /// It is persistent.
    Inactive,
    /// A failure has interrupted this receive from any source, which stays posted.
    Stalled,
}

/// What a receive has got.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// It may have been freed since.
    pub receive: Request,
    pub sender: Peer,
    pub delivery: Delivery,
    /// The length of the buffer.
    pub capacity: usize,
}

/// Which of several requests are complete.
#[derive(Default)]
pub struct Readiness {
    /// Their indices.
    pub complete: SmallVec<[usize; 8]>,
    /// One of those that are not.
    pub pending: Option<Request>,
}

/// Batched completion: finishes one request after another, and keeps the lane's lock while they end plainly.
#[derive(Default)]
pub struct CompletionBatch<'a>(Option<Guard<'a, Lane>>);

/// How a request has ended. Making a status of this may run the user's code, so that is done once the lock is released.
enum Ending {
    Empty,
    Received(Receipt),
    Stalled,
    Status(Box<Status>),
    Generalized(Arc<dyn Generalized>),
}

/// An [`Ended`] that is small enough to pass cheaply in the usual cases.
enum Brief {
    Empty(Disposition),
    Received(Delivery, Disposition),
    Other(Box<Result<Ended>>),
}

impl Engine {
    /// Looks at a request without driving anything.
    #[inline(always)]
    pub fn progress_of(&self, request: Request) -> Result<Progress> {
        if request == Request::DONE {
            return Ok(Progress::Complete);
        }
        progress_in(self.lane(request.lane()).requests(), request)
    }

    /// Drives the request's lane once, unless there is no need. Says whether the request is other than pending.
    pub fn test(&self, request: Request) -> Result<bool> {
        let mut lane = self.lane(request.lane());
        if request == Request::DONE || progress_in(lane.requests(), request)? != Progress::Pending {
            drop(lane);
            self.be_fair(request.lane());
            return Ok(true);
        } else if self.skips_poll(&mut lane) {
            return Ok(false);
        }
        drop(lane);
        self.progress_fully(request.lane());
        Ok(self.progress_of(request)? != Progress::Pending)
    }

    /// Waits for a request and frees it, or makes it inactive if it is persistent.
    #[inline]
    pub fn finish(&self, request: Request) -> Result<Ended> {
        self.finish_briefly(request).into_ended()
    }

    /// Like [`Self::finish`], for a request that is known to be valid. A stalled one is cancelled.
    #[inline]
    pub fn wait(&self, request: Request) -> Status {
        match request {
            Request::DONE => Status::EMPTY,
            _ => match self.finish(request) {
                Ok(Ended { disposition: Disposition::Stalled, .. }) => self.give_up(request),
                outcome => outcome.map_or_else(Status::failed, |ended| ended.status),
            },
        }
    }

    /// Frees a send or a receive that has come to complete. A receive's delivery is returned as it came, with nothing checked.
    pub fn collect(&self, request: Request) -> Result<Option<Receipt>> {
        let mut lane = self.lane(request.lane());
        let record = lane.requests().find(request).ok_or_else(|| no_such_request(request))?;
        assert!(record.state == State::Complete && request != Request::DONE);
        if matches!(record.kind, RequestKind::Receive) {
            let receipt = record.receipt(request);
            lane.requests().release_receive(request);
            return Ok(Some(receipt));
        }
        match lane.requests().release(request) {
            RequestKind::Finished(status) => status.into_result().map(|_| None),
            _ => Ok(None),
        }
    }

    /// The status of a request that is not pending, which stays as it is.
    pub fn status_of(&self, request: Request) -> Status {
        let mut lane = self.lane(request.lane());
        let round = active_round(lane.requests(), request).ok().flatten().map(|(round, _)| round);
        let outcome = round.map(|round| outcome_of(lane.requests(), round));
        drop(lane);
        outcome.map_or(Status::EMPTY, |outcome| outcome.status())
    }

    /// What a matched probe has found, before it is received.
    pub fn receipt_of(&self, Message(message): Message) -> Option<Receipt> {
        self.lane(message.lane()).requests().find(message).map(|record| record.receipt(message))
    }

    /// Finds up to `most` complete requests among `len`, of which `request_at` gives those that are not null. Unless
    /// that is `enough`, waits until it is if the call `blocks`, and otherwise makes one progress poll.
    #[inline(always)]
    pub fn await_some(
        &self,
        (len, request_at): (usize, impl Fn(usize) -> Result<Option<Request>>),
        most: usize,
        blocks: bool,
        enough: impl Fn(&Readiness) -> bool,
    ) -> Result<Readiness> {
        if !blocks && let Some(pending) = self.skips_tests(len, &request_at) {
            return Ok(Readiness { pending: Some(pending), ..Readiness::default() });
        }
        let first = self.readiness(len, &request_at, most)?;
        let Some(lane) = first.pending.filter(|_| !enough(&first)).map(Request::lane) else { return Ok(first) };
        if !blocks {
            return if self.progress(lane) { self.readiness(len, &request_at, most) } else { Ok(first) };
        }
        let mut seen = None;
        self.wait_for(lane, Awaited::AnyRequest, || {
            let completions =
                self.lanes().fold(0_u32, |sum, lane| sum.wrapping_add(self.lane(lane).requests().completed));
            if seen.replace(completions) == Some(completions) {
                return None;
            }
            Some(self.readiness(len, &request_at, most)).filter(|readiness| readiness.as_ref().map_or(true, &enough))
        })
    }

    /// Returns one of the requests if all are pending and a poll would be in vain, as in a loop of tests. It counts as made.
    #[inline(always)]
    fn skips_tests(&self, len: usize, request_at: &impl Fn(usize) -> Result<Option<Request>>) -> Option<Request> {
        let (mut lane, mut pending) = (self.lane(0), None);
        for index in 0..len {
            if let Some(request) = request_at(index).ok()? {
                pending = Some(lane.requests().is_plainly_pending(request).then_some(request)?);
            }
        }
        pending.filter(|_| self.skips_poll(&mut lane))
    }

    #[inline(always)]
    fn readiness(
        &self,
        len: usize,
        request_at: &impl Fn(usize) -> Result<Option<Request>>,
        most: usize,
    ) -> Result<Readiness> {
        let (mut readiness, mut number, mut lane) = (Readiness::default(), 0, self.lane(0));
        for index in 0..len {
            let Some(request) = request_at(index)? else { continue };
            if request.lane() != number {
                drop(lane);
                (number, lane) = (request.lane(), self.lane(request.lane()));
            }
            match if request == Request::DONE { Progress::Complete } else { progress_in(lane.requests(), request)? } {
                Progress::Inactive => {}
                Progress::Pending => readiness.pending = readiness.pending.or(Some(request)),
                Progress::Complete => readiness.complete.push(index),
            }
            if readiness.complete.len() == most {
                break;
            }
        }
        Ok(readiness)
    }

    #[inline(never)]
    fn finish_briefly(&self, request: Request) -> Brief {
        self.wait_for(
            request.lane(),
            Awaited::Request(request),
            #[inline(always)]
            || {
                let mut lane = self.lane(request.lane());
                let round = match finish_plainly(lane.requests(), request) {
                    Ok(brief) => return Some(brief),
                    Err(round) => round,
                };
                let is_over = lane.requests()[round].state == State::Complete || lane.requests().is_stalled(round);
                if is_over { Some(self.conclude(lane, request, round)) } else { None }
            },
        )
    }

    /// Finishes a request that has more to report than a delivery, or user's code to run.
    #[cold]
    fn conclude(&self, mut lane: Guard<Lane>, request: Request, round: Request) -> Brief {
        let requests = lane.requests();
        let (outcome, owner) = (outcome_of(requests, round), requests[round].owner);
        let mut disposition = Disposition::Stalled;
        if requests[round].state == State::Complete {
            requests.release(round);
            disposition = retire(requests, request, round);
        }
        drop(lane);
        let mut status = outcome.status();
        match outcome {
            Ending::Received(receipt) if receipt.delivery.annotation() != 0 => {
                self.supervisor().received_annotated(receipt)
            }
            Ending::Generalized(user) => status.error = user.free().err().or(status.error),
            _ => {}
        }
        Brief::Other(Box::new(Ok(Ended { status, owner, disposition })))
    }

    /// Ends a stalled receive whose caller has no request to come back with.
    #[cold]
    fn give_up(&self, receive: Request) -> Status {
        let status = self.cancel(receive).map_or_else(Status::failed, |()| self.wait(receive));
        if status.cancelled { Status::failed(sender_failed()) } else { status }
    }
}

impl<'a> CompletionBatch<'a> {
    /// See [`Engine::finish`].
    #[inline(always)]
    pub fn finish(&mut self, engine: &'a Engine, request: Request) -> Result<Ended> {
        let requests = self
            .0
            .get_or_insert_with(
                #[inline(always)]
                || engine.lane(request.lane()),
            )
            .requests();
        // A lane does not find the request of another.
        if let Some(record) = requests.find(request).filter(|_| FastPath::BatchedCompletion.is_on()) {
            if let Some(Receipt { delivery, .. }) = record.plain_receipt(request) {
                requests.release_receive(request);
                return Brief::Received(delivery, Disposition::Freed).into_ended();
            }
            if let Ok(brief) = finish_plainly(requests, request) {
                return brief.into_ended();
            }
        }
        self.0 = None;
        engine.finish(request)
    }
}

impl Brief {
    #[inline(always)]
    fn into_ended(self) -> Result<Ended> {
        let (status, disposition) = match self {
            Self::Received(delivery, disposition) => (Status::received(delivery, usize::MAX), disposition),
            Self::Empty(disposition) => (Status::EMPTY, disposition),
            Self::Other(ended) => return unbox(ended),
        };
        Ok(Ended { status, owner: 0, disposition })
    }
}

impl Receipt {
    /// Whether its status is all that there is to it: it fits, and has no annotation for the supervisor.
    pub(crate) fn is_plain(&self) -> bool {
        self.delivery.len <= self.capacity && self.delivery.annotation() == 0
    }
}

impl Ending {
    fn status(&self) -> Status {
        match self {
            Self::Empty => Status::EMPTY,
            Self::Received(receipt) => Status::received(receipt.delivery, receipt.capacity),
            Self::Stalled => {
                Status::failed(error!(ProcFailedPending, "a possible sender has failed; the receive is still pending"))
            }
            Self::Status(status) => Status::clone(status),
            Self::Generalized(user) => user.query(),
        }
    }
}

#[inline(always)]
fn progress_in(requests: &mut RequestTable, request: Request) -> Result<Progress> {
    Ok(match active_round(requests, request)?.map(|(round, record)| (round, record.state)) {
        None => Progress::Inactive,
        Some((round, state)) if state == State::Complete || requests.is_stalled(round) => Progress::Complete,
        Some(_) => Progress::Pending,
    })
}

/// Finishes a request that is complete and has at most a delivery to report. Of any other, returns the round under way.
#[inline(always)]
fn finish_plainly(requests: &mut RequestTable, request: Request) -> Result<Brief, Request> {
    let (round, record) = match active_round(requests, request) {
        Ok(Some((Request::DONE, _)) | None) => return Ok(Brief::Empty(retire(requests, request, Request::DONE))),
        Ok(Some(active)) => active,
        Err(error) => return Ok(refusal(error)),
    };
    if let Some(Receipt { delivery, .. }) = record.plain_receipt(round) {
        requests.release_receive(round);
        return Ok(Brief::Received(delivery, retire(requests, request, round)));
    }
    if record.state == State::Complete && matches!(record.kind, RequestKind::Send(_) | RequestKind::Done) {
        // These kinds own nothing, and the call to drop one would cost as much as the rest.
        std::mem::forget(requests.release(round));
        return Ok(Brief::Empty(retire(requests, request, round)));
    }
    Err(round)
}

/// For a request that is complete or stalled.
fn outcome_of(requests: &RequestTable, request: Request) -> Ending {
    let record = &requests[request];
    match &record.kind {
        _ if record.state != State::Complete => Ending::Stalled,
        RequestKind::Receive => Ending::Received(record.receipt(request)),
        RequestKind::Finished(status) => Ending::Status(status.clone()),
        RequestKind::Generalized(user) => Ending::Generalized(user.clone()),
        _ => Ending::Empty,
    }
}

/// Makes a persistent request inactive, now that its `round` has been freed. Any other is its own round.
#[inline(always)]
fn retire(requests: &mut RequestTable, request: Request, round: Request) -> Disposition {
    if round == request {
        return Disposition::Freed;
    }
    if let RequestKind::Persistent(persistent) = &mut requests[request].kind {
        persistent.round = None;
    }
    Disposition::Inactive
}

#[cold]
fn refusal(error: Error) -> Brief {
    Brief::Other(Box::new(Err(error)))
}

#[cold]
#[expect(clippy::boxed_local, reason = "freeing the box is kept off the caller's path")]
fn unbox(ended: Box<Result<Ended>>) -> Result<Ended> {
    *ended
}

//! Making, starting, cancelling and freeing requests of every kind.

use std::any::Any;
use std::sync::Arc;

use ferry_datatype::Buffer;
use ferry_error::{Error, Result, ensure, error};
use ferry_params::FastPath;

use crate::lane::{RequestKind, RequestRecord, RequestTable, State, no_such_request};
use crate::{Engine, Envelope, Key, Request, Status};

/// The user's side of a generalized request.
pub trait Generalized: Send + Sync {
    fn query(&self) -> Status;
    fn free(&self) -> Result<()>;
    fn cancel(&self, complete: bool) -> Result<()>;
}

/// Starts one round of a persistent operation, as a request of the same lane.
pub type Starter = Box<dyn FnMut() -> Result<Request> + Send>;

/// What a persistent send or receive comes to, for rounds that the engine starts by itself and under one lock.
pub enum Plain {
    Send(Envelope, Buffer),
    Receive(Key, Buffer),
}

/// The state of a partitioned transfer, which only the layer above understands.
pub trait Partitions: Any + Send + Sync {
    /// Called with no lock held, at the first poll after [`Engine::remind_at_next_poll`].
    fn remind(&self);
}

pub struct Persistent {
    start: Starter,
    plain: Option<Box<Plain>>,
    /// The round under way: an ordinary request.
    pub round: Option<Request>,
    pub partitions: Option<Arc<dyn Partitions>>,
}

impl Engine {
    /// The number that a request was started with for its owner, or 0.
    pub fn owner_of(&self, request: Request) -> u32 {
        self.lane(request.lane()).requests().find(request).map_or(0, |record| record.owner)
    }

    /// The owners of all requests and matched messages, and a 0 for each free record: the length is the cost of asking.
    pub fn owners(&self) -> Vec<u32> {
        self.lanes().flat_map(|lane| self.lane(lane).requests().owners().collect::<Vec<_>>()).collect()
    }

    /// Fails if the user has too many requests to be given another.
    pub fn check_room(&self, lane: usize) -> Result<()> {
        self.lane(lane).requests().check_room()
    }

    /// A request that has already ended this way.
    pub fn finished(&self, lane: usize, owner: u32, status: Status) -> Request {
        let mut lane = self.lane(lane);
        let (request, _) = lane.requests().allocate(owner);
        lane.requests().finish(request, status);
        request
    }

    /// A request that stays pending until it is given to [`Self::signal`].
    pub fn event(&self, lane: usize, owner: u32) -> Request {
        let mut lane = self.lane(lane);
        let (event, record) = lane.requests().allocate(owner);
        record.kind = RequestKind::Event;
        event
    }

    /// Completes an [event](Self::event), and wakes whichever thread can act on that.
    pub fn signal(&self, event: Request, status: Status) {
        self.lane(event.lane()).requests().finish(event, status);
        self.host().wakeup().notify_unfenced();
    }

    /// An inactive persistent request, which is a partitioned one if it has `partitions`.
    pub fn persistent(
        &self,
        lane: usize,
        owner: u32,
        start: Starter,
        partitions: Option<Arc<dyn Partitions>>,
    ) -> Result<Request> {
        self.new_request(
            lane,
            owner,
            RequestKind::Persistent(Persistent { start, plain: None, round: None, partitions }),
        )
    }

    /// Lets [`Self::start_plainly`] stand in for a persistent request's starter.
    pub fn set_plain(&self, request: Request, plain: Plain) -> Result<()> {
        self.with_persistent(request, |persistent| persistent.plain = Some(Box::new(plain)))
    }

    /// The fast path of [`Self::start_request`]. It does nothing unless it returns true.
    #[inline]
    pub fn start_plainly(&self, request: Request) -> bool {
        let mut lane = self.lane(request.lane());
        let Some(RequestRecord {
            kind: RequestKind::Persistent(Persistent { round: None, plain: Some(plain), .. }),
            owner,
            ..
        }) = lane.requests().find(request)
        else {
            return false;
        };
        // SAFETY: the box stays where it is when the table grows, and its request is not freed while we hold the lock.
        let (plain, owner) = (unsafe { &*std::ptr::from_ref::<Plain>(plain) }, *owner);
        let (round, awaited_len) = match plain {
            _ if self.is_checked() || !FastPath::PlainStart.is_on() || !lane.transports.is_host_only() => return false,
            Plain::Send(envelope, buffer)
                if buffer.as_bytes().is_some_and(|it| lane.send_inline(*envelope, it, true)) =>
            {
                (Request::DONE, 0)
            }
            Plain::Receive(key, buffer) if lane.requests().check_room().is_ok() => {
                (lane.receive(*key, buffer.clone().into(), owner), buffer.len())
            }
            _ => return false,
        };
        if let RequestKind::Persistent(persistent) = &mut lane.requests()[request].kind {
            persistent.round = Some(round);
        }
        drop(lane);
        self.notify();
        self.ensure_progress_of_receive(awaited_len);
        true
    }

    /// Calls `work`, outside the lock, with a partitioned request's state and whether it is active.
    #[inline]
    pub fn with_partitions<T>(&self, request: Request, work: impl FnOnce(&dyn Any, bool) -> Option<T>) -> Option<T> {
        let look = |it: &mut Persistent| Some((Arc::as_ptr(it.partitions.as_ref()?), it.round.is_some()));
        let (partitions, is_active) = self.with_persistent(request, look).ok()??;
        // SAFETY: the request keeps them, and no thread frees a request that another is using.
        work(unsafe { &*partitions }, is_active)
    }

    /// For a partitioned request.
    pub fn remind_at_next_poll(&self, request: Request) {
        self.lane(request.lane()).requests().woken.push_back(request);
        self.ensure_progress();
        self.host().wakeup().notify_unfenced();
    }

    /// Starts a persistent request. Programs leave out the wait for a round that they know to be over, or for a send, and
    /// Open MPI lets them. So does this, unless `tolerate` objects.
    pub fn start_request(&self, request: Request, tolerate: &dyn Fn(Error) -> Result<()>) -> Result<()> {
        let claim = |it: &mut Persistent| {
            let was_inactive = it.round.is_none();
            it.round.get_or_insert(Request::DONE);
            was_inactive.then_some(&raw mut *it.start)
        };
        let Some(start) = self.with_persistent(request, claim)? else { return self.restart(request, tolerate) };
        // SAFETY: the box stays where it is, and no other thread uses the request meanwhile.
        match unsafe { (*start)() } {
            Ok(Request::DONE) => Ok(()),
            round => self.with_persistent(request, |it| it.round = round.as_ref().ok().copied()).and(round.map(drop)),
        }
    }

    pub fn start_generalized(&self, user: Arc<dyn Generalized>) -> Result<Request> {
        self.new_request(0, 0, RequestKind::Generalized(user))
    }

    pub fn complete_generalized(&self, request: Request) -> Result<()> {
        let mut lane = self.lane(request.lane());
        let record = lane.requests().find(request).ok_or_else(|| no_such_request(request))?;
        let RequestKind::Generalized(user) = &record.kind else {
            return Err(error!(Request, "the request is not generalized"));
        };
        ensure!(record.state != State::Complete, Request, "the request is already complete");
        let abandoned = (record.state == State::Abandoned).then(|| user.clone());
        lane.requests().complete(request);
        drop(lane);
        self.notify();
        abandoned.map_or(Ok(()), |user| user.free())
    }

    pub fn cancel(&self, request: Request) -> Result<()> {
        if request == Request::DONE {
            return Ok(());
        }
        let mut lane = self.lane(request.lane());
        refuse_active_partitioned(lane.requests(), request, "cancelled")?;
        let Some((round, record)) = active_round(lane.requests(), request)? else { return Ok(()) };
        let complete = record.state == State::Complete;
        match &record.kind {
            RequestKind::Generalized(user) => {
                let user = user.clone();
                drop(lane);
                return user.cancel(complete);
            }
            RequestKind::Receive | RequestKind::Send(_) if !complete => lane.cancel(round),
            RequestKind::Task(task) => {
                let parts = task.parts;
                drop(lane);
                // A part that is over is no request any more.
                parts.into_iter().for_each(|part| drop(self.cancel(part)));
                return Ok(());
            }
            _ => {}
        }
        drop(lane);
        self.notify();
        Ok(())
    }

    /// Fails as [`Self::free_request`] would before it has changed anything.
    pub fn check_freeable(&self, request: Request) -> Result<()> {
        self.progress_of(request)?;
        refuse_active_partitioned(self.lane(request.lane()).requests(), request, "freed")
    }

    /// Lets the operation finish unobserved.
    pub fn free_request(&self, request: Request) -> Result<()> {
        if request == Request::DONE {
            return Ok(());
        }
        let mut lane = self.lane(request.lane());
        refuse_active_partitioned(lane.requests(), request, "freed")?;
        let record = lane.requests().find(request).filter(|record| record.state != State::Abandoned);
        let record = record.ok_or_else(|| no_such_request(request))?;
        if record.state == State::Pending && !matches!(record.kind, RequestKind::Persistent(_)) {
            record.state = State::Abandoned;
            return Ok(());
        }
        let kind = lane.requests().release(request);
        drop(lane);
        match kind {
            RequestKind::Generalized(user) => user.free(),
            RequestKind::Persistent(Persistent { round: Some(round), .. }) => self.free_request(round),
            _ => Ok(()),
        }
    }

    #[cold]
    fn restart(&self, request: Request, tolerate: &dyn Fn(Error) -> Result<()>) -> Result<()> {
        let mut lane = self.lane(request.lane());
        let needs_no_wait = |(round, record): &(Request, &RequestRecord)| match &record.kind {
            RequestKind::Send(_) | RequestKind::Done => true,
            RequestKind::Finished(status) => status.error.is_none(),
            _ => record.plain_receipt(*round).is_some(),
        };
        let round = active_round(lane.requests(), request)?.filter(needs_no_wait);
        let is_active = || error!(Request, "the request is already active");
        let (round, _) = round.ok_or_else(is_active)?;
        drop(lane);
        tolerate(is_active())?;
        self.with_persistent(request, |persistent| persistent.round = None)?;
        self.free_request(round)?;
        self.start_request(request, tolerate)
    }

    fn new_request(&self, lane: usize, owner: u32, kind: RequestKind) -> Result<Request> {
        let mut lane = self.lane(lane);
        lane.requests().check_room()?;
        let (request, record) = lane.requests().allocate(owner);
        record.kind = kind;
        Ok(request)
    }

    fn with_persistent<T>(&self, request: Request, change: impl FnOnce(&mut Persistent) -> T) -> Result<T> {
        match self.lane(request.lane()).requests().find(request).map(|record| &mut record.kind) {
            Some(RequestKind::Persistent(persistent)) => Ok(change(persistent)),
            _ => Err(error!(Request, "{:#x} is not a persistent request", request.to_bits())),
        }
    }
}

/// A round of a partitioned transfer ends only once all its partitions are ready, and the other end waits for that.
fn refuse_active_partitioned(requests: &mut RequestTable, request: Request, treated: &str) -> Result<()> {
    let kind = requests.find(request).map(|record| &record.kind);
    let is_active =
        matches!(kind, Some(RequestKind::Persistent(Persistent { round: Some(_), partitions: Some(_), .. })));
    ensure!(!is_active, Request, "a partitioned request cannot be {treated} while it is active; wait for it first");
    Ok(())
}

/// The request itself, or the round of a persistent one. `None` if that is inactive.
#[inline(always)]
pub fn active_round(requests: &mut RequestTable, request: Request) -> Result<Option<(Request, &RequestRecord)>> {
    let record = requests.find(request).filter(|record| record.state != State::Abandoned);
    let round = match record.ok_or_else(|| no_such_request(request))?.kind {
        RequestKind::Persistent(Persistent { round: None, .. }) => return Ok(None),
        RequestKind::Persistent(Persistent { round: Some(round), .. }) => round,
        _ => request,
    };
    Ok(Some((round, &requests[round])))
}

//! Testing, waiting for, cancelling and freeing requests of every kind.

use std::sync::Arc;

use crate::engine::{Delivery, Engine, Role, Slot, Slots, State, no_such_request};
use crate::partitioned::Partitioned;
use crate::process::Guard;
use crate::resilience::stalled;
use crate::tools::{Awaited, marks};
use crate::{Process, Request, Result, Status, ensure, error};

/// The user's side of a generalized request.
pub trait Generalized: Send + Sync {
    fn query(&self) -> Status;
    fn free(&self) -> Result<()>;
    fn cancel(&self, complete: bool) -> Result<()>;
}

/// Starts one round of a persistent operation.
pub type Starter = Box<dyn FnMut() -> Result<Request> + Send>;

pub(crate) struct Persistent {
    start: Starter,
    /// The round under way: an ordinary request of the same lane.
    round: Option<Request>,
    pub partitioned: Option<Arc<Partitioned>>,
}

pub struct Ended {
    pub status: Status,
    /// If the status has an error, what was given to [`Comm::set_owner`](crate::Comm::set_owner); or 0.
    pub owner: u32,
    pub fate: Fate,
}

/// What has become of a request after its wait.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Freed,
    /// It is persistent.
    Inactive,
    /// A failure has interrupted this receive from any source, which stays posted.
    Stalled,
}

/// Finishes one request after another, and keeps the engine for as long as they are receives that have ended well.
#[derive(Default)]
pub struct Harvest<'a>(Option<Guard<'a, Engine>>);

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Progress {
    /// A persistent request that has not been started.
    Inactive,
    Pending,
    Complete,
}

impl Process {
    /// Looks at a request without driving anything.
    #[inline(always)]
    pub fn progress_of(&self, request: Request) -> Result<Progress> {
        if request == Request::DONE {
            return Ok(Progress::Complete);
        }
        let mut engine = self.engine(request.lane());
        Ok(match active_round(engine.slots(), request)?.map(|(round, slot)| (round, slot.state)) {
            None => Progress::Inactive,
            Some((round, state)) if state == State::Complete || engine.slots().is_stalled(round) => Progress::Complete,
            Some(_) => Progress::Pending,
        })
    }

    /// Drives the request's engine once, unless there is no need. Says whether the request is other than pending.
    pub fn test(&self, request: Request) -> Result<bool> {
        if self.progress_of(request)? == Progress::Pending {
            self.progress(request.lane());
        } else {
            self.be_fair(request.lane());
        }
        Ok(self.progress_of(request)? != Progress::Pending)
    }

    /// Waits for a request and frees it, or makes it inactive if it is persistent.
    #[inline(always)]
    pub fn finish(&self, request: Request) -> Result<Ended> {
        let (status, fate) = match self.finish_plainly(request) {
            Plainly::Received(delivery, fate) => (Status::received(delivery, usize::MAX), fate),
            Plainly::Done(fate) => (Status::EMPTY, fate),
            Plainly::Not => return self.finish_anyhow(request),
        };
        Ok(Ended { status, owner: 0, fate })
    }

    /// Like [`Self::finish`], for a request that is known to be valid. A stalled one is cancelled.
    #[inline]
    pub fn wait(&self, request: Request) -> Status {
        match request {
            Request::DONE => Status::EMPTY,
            _ => match self.finish(request) {
                Ok(Ended { fate: Fate::Stalled, .. }) => self.give_up(request),
                outcome => outcome.map_or_else(Status::failed, |ended| ended.status),
            },
        }
    }

    /// Changes whenever a request completes.
    pub fn completions(&self) -> u32 {
        self.lanes().fold(0, |sum, lane| sum.wrapping_add(self.engine(lane).slots().completed))
    }

    /// The status of a request that is not pending, which stays as it is.
    pub fn status_of(&self, request: Request) -> Status {
        let mut engine = self.engine(request.lane());
        let Ok(Some((_, slot))) = active_round(engine.slots(), request) else { return Status::EMPTY };
        match &slot.role {
            Role::Receive if slot.state == State::Pending => stalled(),
            Role::Receive => Status::received(slot.delivery(), slot.sink.buffer.len()),
            Role::Finished(status) => Status::clone(status),
            Role::Generalized(user) => {
                let user = user.clone();
                drop(engine);
                user.query()
            }
            _ => Status::EMPTY,
        }
    }

    /// What was given to [`Comm::set_owner`](crate::Comm::set_owner), or 0.
    pub fn owner_of(&self, request: Request) -> u32 {
        self.engine(request.lane()).slots().find(request).map_or(0, |slot| slot.owner)
    }

    /// The owners of all requests and matched messages, and a 0 for each free slot: the length is the cost of asking.
    pub fn owners(&self) -> Vec<u32> {
        self.lanes().flat_map(|lane| self.engine(lane).slots().owners().collect::<Vec<_>>()).collect()
    }

    /// A request that has already ended this way.
    pub fn finished(&self, lane: usize, owner: u32, status: Status) -> Request {
        let mut engine = self.engine(lane);
        let (request, _) = engine.slots().allocate(owner);
        engine.slots().finish(request, status);
        request
    }

    /// An inactive persistent request. `start` must return requests of the same lane.
    pub fn persistent(&self, lane: usize, owner: u32, start: Starter) -> Result<Request> {
        let start = self.keeping_declaration(start);
        self.new_request(lane, owner, Role::Persistent(Persistent { start, round: None, partitioned: None }))
    }

    pub fn start_request(&self, request: Request) -> Result<()> {
        let claim = |it: &mut Persistent| {
            let was_inactive = it.round.is_none();
            it.round.get_or_insert(Request::DONE);
            was_inactive.then_some(&raw mut *it.start)
        };
        let Some(start) = self.with_persistent(request, claim)? else { return self.restart_active(request) };
        // SAFETY: the box stays where it is, and no other call starts an active request or frees one that is in use.
        match unsafe { (*start)() } {
            Ok(Request::DONE) => Ok(()),
            round => self.with_persistent(request, |it| it.round = round.as_ref().ok().copied()).and(round.map(drop)),
        }
    }

    /// Programs leave out the wait for a round that they know to be over, or for a send, and Open MPI lets them.
    #[cold]
    fn restart_active(&self, request: Request) -> Result<()> {
        let mut engine = self.engine(request.lane());
        let round = active_round(engine.slots(), request)?.filter(|(_, slot)| {
            !self.is_strict()
                && match &slot.role {
                    Role::Send(_) | Role::Done => true,
                    Role::Finished(status) => status.error.is_none(),
                    _ => has_arrived(slot),
                }
        });
        let (round, _) = round.ok_or_else(|| error!(Request, "the request is already active"))?;
        drop(engine);
        self.with_persistent(request, |persistent| persistent.round = None)?;
        self.free_request(round)?;
        self.start_request(request)
    }

    pub fn start_generalized(&self, user: Arc<dyn Generalized>) -> Result<Request> {
        self.new_request(0, 0, Role::Generalized(user))
    }

    pub fn complete_generalized(&self, request: Request) -> Result<()> {
        let mut engine = self.engine(request.lane());
        let slot = engine.slots().find(request).ok_or_else(|| no_such_request(request))?;
        let Role::Generalized(user) = &slot.role else { return Err(error!(Request, "the request is not generalized")) };
        ensure!(slot.state != State::Complete, Request, "the request is already complete");
        let abandoned = (slot.state == State::Abandoned).then(|| user.clone());
        engine.slots().complete(request);
        drop(engine);
        self.notify();
        abandoned.map_or(Ok(()), |user| user.free())
    }

    pub fn cancel(&self, request: Request) -> Result<()> {
        if request == Request::DONE {
            return Ok(());
        }
        let mut engine = self.engine(request.lane());
        refuse_active_partitioned(engine.slots(), request, "cancelled")?;
        let Some((round, slot)) = active_round(engine.slots(), request)? else { return Ok(()) };
        let complete = slot.state == State::Complete;
        match &slot.role {
            Role::Generalized(user) => {
                let user = user.clone();
                drop(engine);
                return user.cancel(complete);
            }
            Role::Receive | Role::Send { .. } if !complete => engine.cancel(round),
            Role::Task(task) => {
                let parts = task.parts;
                drop(engine);
                // A part that is over is no request any more.
                parts.into_iter().for_each(|part| drop(self.cancel(part)));
                return Ok(());
            }
            _ => {}
        }
        drop(engine);
        self.notify();
        Ok(())
    }

    /// Fails as [`Self::free_request`] would before it has changed anything.
    pub fn check_freeable(&self, request: Request) -> Result<()> {
        self.progress_of(request)?;
        refuse_active_partitioned(self.engine(request.lane()).slots(), request, "freed")
    }

    /// Lets the operation finish unobserved.
    pub fn free_request(&self, request: Request) -> Result<()> {
        if request == Request::DONE {
            return Ok(());
        }
        let mut engine = self.engine(request.lane());
        refuse_active_partitioned(engine.slots(), request, "freed")?;
        let slot = engine.slots().find(request).filter(|slot| slot.state != State::Abandoned);
        let slot = slot.ok_or_else(|| no_such_request(request))?;
        if slot.state == State::Pending && !matches!(slot.role, Role::Persistent(_)) {
            slot.state = State::Abandoned;
            return Ok(());
        }
        let role = engine.slots().release(request);
        drop(engine);
        match role {
            Role::Generalized(user) => user.free(),
            Role::Persistent(Persistent { round: Some(round), .. }) => self.free_request(round),
            _ => Ok(()),
        }
    }

    /// Waits for and finishes the usual requests: those that go well, and have no code of the user's to run.
    #[inline(never)]
    fn finish_plainly(&self, request: Request) -> Plainly {
        self.wait_for(
            request.lane(),
            Awaited::Request(request),
            #[inline(always)]
            || {
                let mut engine = self.engine(request.lane());
                let slots = engine.slots();
                let Some(slot) = slots.find(request) else { return Some(Plainly::Not) };
                let (round, slot) = match &mut slot.role {
                    Role::Persistent(Persistent { round: done @ Some(Request::DONE), .. }) => {
                        *done = None;
                        return Some(Plainly::Done(Fate::Inactive));
                    }
                    &mut Role::Persistent(Persistent { round: Some(round), .. }) => (round, &slots[round]),
                    _ => (request, &*slot),
                };
                let (delivery, fate) = (slot.delivery(), Fate::of(request, round));
                let outcome = match (slot.state, &slot.role) {
                    (State::Pending, Role::Receive) => return slots.is_stalled(round).then_some(Plainly::Not),
                    (State::Pending, Role::Send(_) | Role::Task(_)) => return None,
                    _ if has_arrived(slot) => {
                        slots.release_receive(round);
                        Plainly::Received(delivery, fate)
                    }
                    (State::Complete, Role::Send(_) | Role::Done) => {
                        // These roles own nothing.
                        std::mem::forget(slots.release(round));
                        Plainly::Done(fate)
                    }
                    _ => return Some(Plainly::Not),
                };
                if fate == Fate::Inactive
                    && let Role::Persistent(persistent) = &mut slots[request].role
                {
                    persistent.round = None;
                }
                Some(outcome)
            },
        )
    }

    #[inline(never)]
    fn finish_anyhow(&self, request: Request) -> Result<Ended> {
        self.wait_for(request.lane(), Awaited::Request(request), || self.try_finish(request).transpose())
    }

    /// `None` while the request is pending.
    #[inline(always)]
    fn try_finish(&self, request: Request) -> Result<Option<Ended>> {
        let mut engine = self.engine(request.lane());
        let slots = engine.slots();
        let round = active_round(slots, request)?.map_or(Request::DONE, |(round, _)| round);
        let slot = &slots[round];
        if slot.state != State::Complete {
            return Ok(slots.is_stalled(round).then(|| Ended {
                status: stalled(),
                owner: slot.owner,
                fate: Fate::Stalled,
            }));
        }
        let (owner, fate) = (slot.owner, Fate::of(request, round));
        let (delivery, capacity, sender) = (slot.delivery(), slot.sink.buffer.len(), slot.envelope.key.peer);
        if let Role::Persistent(persistent) = &mut slots[request].role {
            persistent.round = None;
        }
        let role = (round != Request::DONE).then(|| slots.release(round));
        drop(engine);
        let status = match role {
            Some(Role::Receive) => {
                if marks::is_marked(delivery) {
                    self.check_receipt(round, sender, delivery);
                }
                Status::received(delivery, capacity)
            }
            Some(Role::Finished(status)) => *status,
            Some(Role::Generalized(user)) => {
                let status = user.query();
                Status { error: user.free().err().or(status.error), ..status }
            }
            _ => Status::EMPTY,
        };
        Ok(Some(Ended { status, owner, fate }))
    }

    fn new_request(&self, lane: usize, owner: u32, role: Role) -> Result<Request> {
        let mut engine = self.engine(lane);
        engine.slots().check_room()?;
        let (request, slot) = engine.slots().allocate(owner);
        slot.role = role;
        Ok(request)
    }

    #[inline(always)]
    pub(crate) fn with_persistent<T>(&self, request: Request, change: impl FnOnce(&mut Persistent) -> T) -> Result<T> {
        match self.engine(request.lane()).slots().find(request).map(|slot| &mut slot.role) {
            Some(Role::Persistent(persistent)) => Ok(change(persistent)),
            _ => Err(error!(Request, "{:#x} is not a persistent request", request.to_bits())),
        }
    }
}

impl Fate {
    #[inline(always)]
    fn of(request: Request, round: Request) -> Self {
        if round == request { Self::Freed } else { Self::Inactive }
    }
}

impl<'a> Harvest<'a> {
    /// See [`Process::finish`].
    #[inline(always)]
    pub fn finish(&mut self, process: &'a Process, request: Request) -> Result<Ended> {
        let engine = self.0.get_or_insert_with(
            #[inline(always)]
            || process.engine(request.lane()),
        );
        // An engine does not find the request of another lane.
        if let Some(delivery) =
            engine.slots().find(request).filter(|slot| has_arrived(slot)).map(|slot| slot.delivery())
        {
            engine.slots().release_receive(request);
            return Ok(Ended { status: Status::received(delivery, usize::MAX), owner: 0, fate: Fate::Freed });
        }
        self.0 = None;
        process.finish(request)
    }
}

/// A round of a partitioned transfer ends only once all its partitions are ready, and the other end waits for that.
fn refuse_active_partitioned(slots: &mut Slots, request: Request, treated: &str) -> Result<()> {
    let role = slots.find(request).map(|slot| &slot.role);
    let is_active = matches!(role, Some(Role::Persistent(Persistent { round: Some(_), partitioned: Some(_), .. })));
    ensure!(!is_active, Request, "a partitioned request cannot be {treated} while it is active; wait for it first");
    Ok(())
}

/// Whether this is a receive that needs nothing but its delivery. A marked message has yet to have its type checked.
#[inline(always)]
fn has_arrived(slot: &Slot) -> bool {
    slot.state == State::Complete
        && matches!(slot.role, Role::Receive)
        && slot.len <= slot.sink.buffer.len()
        && !marks::is_marked(slot.delivery())
}

enum Plainly {
    Received(Delivery, Fate),
    Done(Fate),
    Not,
}

/// The request itself, or the round of a persistent one.
#[inline(always)]
pub(crate) fn active_round(slots: &mut Slots, request: Request) -> Result<Option<(Request, &Slot)>> {
    let slot =
        slots.find(request).filter(|slot| slot.state != State::Abandoned).ok_or_else(|| no_such_request(request))?;
    let round = match slot.role {
        Role::Persistent(Persistent { round: None, .. }) => return Ok(None),
        Role::Persistent(Persistent { round: Some(round), .. }) => round,
        _ => request,
    };
    Ok(Some((round, &slots[round])))
}

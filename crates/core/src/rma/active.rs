//! Active target synchronisation: fences, and post, start, complete and wait.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use super::Window;
use super::active_message::tag;
use super::assertions::{Assertions, NO_CHECK, NO_PRECEDE, NO_PUT, NO_STORE, NO_SUCCEED};
use super::epoch::AccessState;
use crate::datatype::Buffer;
use crate::group::Group;
use crate::{Request, Result, coll, ensure, ensure_strict, error};

impl Window {
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_STORE | NO_PUT | NO_PRECEDE | NO_SUCCEED)?;
        self.check_no_epoch()?;
        let has_other_epoch = self.is_passive() || self.epochs.started.is_open();
        self.epochs.fenced.store(!assertions.has(NO_SUCCEED) && !has_other_epoch, Relaxed);
        self.synchronise()
    }

    pub fn post(&self, origins: &Group, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_CHECK | NO_STORE | NO_PUT)?;
        let origins = self.ranks_of(origins)?;
        self.check_intact()?;
        ensure!(!self.epochs.posted.is_open(), RmaSync, "the window is already exposed by MPI_Win_post");
        fence(Release);
        let receive = |&rank| self.comm.receive_internal(Some(rank), tag::COMPLETED, Buffer::EMPTY);
        // The sends end only in `wait`: an origin under flow control may not receive them before its `start`.
        let to_notify = if assertions.has(NO_CHECK) { &[][..] } else { &origins };
        self.epochs.posted.open(origins.iter().map(receive).chain(self.signal(to_notify, tag::POSTED)).collect());
        Ok(())
    }

    /// Returns when every target has posted.
    pub fn start(&self, targets: &Group, assertions: Assertions) -> Result<()> {
        assertions.allow(NO_CHECK)?;
        let targets = self.ranks_of(targets)?;
        self.check_intact()?;
        self.check_no_access()?;
        ensure!(!self.epochs.started.is_open(), RmaSync, "MPI_Win_start still awaits its MPI_Win_complete");
        self.end_fence()?;
        for &rank in &targets {
            if !assertions.has(NO_CHECK) {
                let posted = self.comm.receive_internal(Some(rank), tag::POSTED, Buffer::EMPTY);
                self.comm.engine().wait(posted).into_result()?;
            }
            self.targets[rank].access.change(AccessState::None, AccessState::Started);
        }
        fence(Acquire);
        self.epochs.started.open(targets);
        Ok(())
    }

    pub fn complete(&self) -> Result<()> {
        self.check_intact()?;
        let targets = self.epochs.started.close();
        ensure_strict!(self, targets.is_some(), RmaSync, "no epoch has been opened by MPI_Win_start");
        let targets = targets.unwrap_or_default();
        targets.iter().for_each(|&rank| self.targets[rank].access.change(AccessState::Started, AccessState::None));
        self.complete_operations(None).and(self.wait_for_all(self.signal(&targets, tag::COMPLETED).collect()))
    }

    pub fn wait(&self) -> Result<()> {
        self.check_intact()?;
        let not_exposed = || error!(RmaSync, "the window has not been exposed by MPI_Win_post");
        let waited = self.wait_for_all(self.epochs.posted.close().ok_or_else(not_exposed)?);
        self.sync_locally();
        waited
    }

    /// Ends the exposure epoch if it is over, and says whether it was.
    pub fn test(&self) -> Result<bool> {
        let completions = self.epochs.posted.items.lock().unwrap().clone();
        for completion in completions {
            if !self.comm.engine().test(completion)? {
                return Ok(false);
            }
        }
        self.wait().map(|()| true)
    }

    /// Frees the requests of an epoch that a death or the window's end has cut short.
    pub(super) fn abandon_exposure(&self) {
        for request in self.epochs.posted.close().unwrap_or_default() {
            let _ = self.comm.engine().cancel(request).and_then(|()| self.comm.engine().free_request(request));
        }
    }

    /// Collective: completes every rank's operations. A rank whose own have failed still takes part.
    pub(super) fn synchronise(&self) -> Result<()> {
        let completed = self.queue.flush(None);
        fence(Release);
        match self.memory.fence_controls() {
            Some(controls) => self.fence_in_shared_memory(controls)?,
            None => coll::barrier(&self.comm)?,
        }
        fence(Acquire);
        self.check_intact().and(completed)
    }

    fn signal(&self, ranks: &[usize], tag: i32) -> impl Iterator<Item = Request> {
        ranks.iter().map(move |&rank| self.comm.send_internal(rank, tag, &Buffer::EMPTY))
    }

    fn wait_for_all(&self, requests: Vec<Request>) -> Result<()> {
        let errors = requests.into_iter().map(|request| self.comm.engine().wait(request).error);
        errors.fold(None, Option::or).map_or(Ok(()), Err)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let not_a_member = |member| error!(Group, "the group's rank {member} is not in the window's group");
        let ranks = group.iter().map(|peer| self.group().rank_of(peer));
        ranks.enumerate().map(|(member, rank)| rank.ok_or_else(|| not_a_member(member))).collect()
    }
}

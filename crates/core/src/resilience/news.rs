//! How a process hears of deaths and revocations, and tells its launcher when its own death can be survived.

use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ferry_boot::notices::Notice;
use ferry_params::Params;
use ferry_transport::{Name, Peer};

use crate::comm::Context;
use crate::tools::Interest;
use crate::{Process, Result, ensure, error};

pub struct Resilience {
    is_wary: AtomicBool,
    /// How many [`Indispensable`]s there are.
    reasons_to_live: Mutex<usize>,
}

/// While one exists, this rank is part of something that cannot recover, and its death ends the job.
pub struct Indispensable(Option<Arc<Process>>);

impl Resilience {
    pub fn new(params: &Params) -> Self {
        Self { is_wary: (params.mpi_ft_enable || params.check).into(), reasons_to_live: Mutex::default() }
    }
}

impl Process {
    /// Whether operations take the long way, on which they look for obstacles and are checked.
    #[inline(always)]
    pub(crate) fn is_wary(&self) -> bool {
        self.resilience.is_wary.load(Relaxed)
    }

    pub(super) fn grow_wary(&self) {
        if !self.resilience.is_wary.swap(true, Relaxed) {
            self.tools.subscribe(Interest::Operations);
        }
    }

    pub(super) fn has_died(&self, peer: Peer) -> bool {
        let Name { job, rank } = self.name_of(peer);
        let mut notices = (0..).map_while(|index| self.job().notice(index));
        notices.any(|notice| matches!(notice, Notice::Failed(member) if member == (job, rank)))
    }

    /// Starts to listen for notices. The job survives this rank from now on, or once it has met its parent.
    pub(crate) fn start_resilience(&self) -> Result<()> {
        if !self.is_resilient() || !self.job().has_our_launcher() {
            let is_possible = !self.is_resilient() || self.job().size() == 1;
            ensure!(is_possible, Other, "mpi_ft_enable is set, but only Ferry's mpirun reports the death of a rank");
            return Ok(());
        }
        let (job, process) = (self.job().clone(), Arc::downgrade(&self.this()));
        let listener = self.start_service("ferry-notices", move |stop| {
            while job.await_notices(stop.as_fd()) {
                process.upgrade().inspect(|process| process.rouse(process.me()));
            }
        });
        listener.map_err(|cause| error!(Other, "cannot start the thread that hears of failures: {cause}"))?;
        if self.job().parent().is_none() {
            self.job().set_dispensable(true);
        }
        Ok(())
    }

    pub(crate) fn indispensable(&self) -> Indispensable {
        Indispensable(self.is_resilient().then(|| {
            self.count_reasons_to_live(1);
            self.this()
        }))
    }

    /// Follows each poll of a lane, and says whether any wait may have ended.
    #[cold]
    pub(crate) fn face_failures(&self, lane: usize) -> bool {
        let mut engine = self.engine(lane);
        if std::mem::take(&mut engine.inbox.has_bad_news) && !engine.inbox.ruins.revoked.is_empty() {
            self.grow_wary();
        }
        if !self.is_resilient() {
            self.face_losses(&mut engine.inbox.lost);
            return engine.tidy();
        }
        drop(engine);
        self.read_notices(lane) | self.review_losses(lane) | self.engine(lane).tidy()
    }

    /// Says whether there was any.
    pub(super) fn read_notices(&self, lane: usize) -> bool {
        let first = self.engine(lane).inbox.ruins.notices;
        let mut next = first;
        while let Some(notice) = self.job().notice(next) {
            match notice {
                Notice::Failed((job, rank)) => {
                    self.peer_named(Name { job, rank }).inspect(|&peer| self.engine(lane).bury(peer));
                }
                Notice::Revoked(context) => {
                    self.engine(lane).inbox.ruins.revoked.insert(Context(context));
                }
            }
            next += 1;
            self.engine(lane).inbox.ruins.notices = next;
        }
        next != first
    }

    /// A broken connection proves no death, and agreement needs proof. So the launcher must confirm it, or the job ends.
    fn review_losses(&self, lane: usize) -> bool {
        let mut engine = self.engine(lane);
        let lost = std::mem::take(&mut engine.inbox.lost);
        if !self.job().has_our_launcher() {
            lost.iter().for_each(|(peer, _)| engine.bury(*peer));
            return !lost.is_empty();
        }
        let (ruins, patience) = (&mut engine.inbox.ruins, Duration::from_secs(self.params().host_timeout.into()));
        ruins.missing.extend(lost.into_iter().map(|(peer, why)| (peer, why, Instant::now())));
        ruins.missing.retain(|(peer, ..)| !ruins.dead.contains(peer));
        let overdue = ruins.missing.extract_if(.., |(.., since)| since.elapsed() > patience);
        self.face_losses(&mut overdue.map(|(peer, why, _)| (peer, why)).collect());
        false
    }

    fn count_reasons_to_live(&self, change: isize) {
        let mut reasons = self.resilience.reasons_to_live.lock().unwrap();
        *reasons = reasons.wrapping_add_signed(change);
        self.job().set_dispensable(*reasons == 0);
    }
}

impl Drop for Indispensable {
    fn drop(&mut self) {
        self.0.iter().for_each(|process| process.count_reasons_to_live(-1));
    }
}

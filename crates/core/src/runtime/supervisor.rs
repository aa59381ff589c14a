//! What the engine asks of the layers above it.

use std::time::{Duration, Instant};

use ferry_boot::notices::Notice;
use ferry_engine::{Engine, FailureNotice, Receipt, Supervisor, Watch};
use ferry_transport::{Name, Peer};

use super::Runtime;
use crate::Context;
use crate::tools::Interest;

/// How long the launcher gets to see the end of a rank that a network has lost.
const LAUNCHER_FIRST: Duration = Duration::from_secs(1);

impl Supervisor for Runtime {
    fn engine(&self) -> &Engine {
        self.process.engine()
    }

    fn watch(&self, since: Instant) -> Box<dyn Watch> {
        self.watchdog.watch(since)
    }

    fn polled_in_vain(&self) {
        self.watchdog.watch_polling();
    }

    fn failure_notice(&self, index: usize) -> Option<FailureNotice> {
        Some(match self.process.job().notice(index)? {
            Notice::Failed((job, rank)) => {
                FailureNotice::Failed(self.process.peers.named(self.engine(), Name { job, rank }))
            }
            Notice::Revoked(context) => FailureNotice::Revoked(Context(context)),
        })
    }

    /// Ends the job, unless each peer is of a job that it has disconnected from, or has ended in the launcher's sight.
    /// The launcher then says how, and decides whether the job goes on.
    fn peers_lost(&self, lost: Vec<(Peer, String)>) {
        let (peers, job) = (&self.process.peers, self.process.job());
        let is_unexplained = |peer: Peer| peers.is_connected(peer) && !job.sees_end_of(peer.0, LAUNCHER_FIRST);
        if let Some((peer, why)) = lost.into_iter().find(|(peer, _)| is_unexplained(*peer)) {
            let what = if peer == self.process.me() { "its network".into() } else { peers.describe(peer) };
            job.abort(1, &format!("{} has lost {what}\n  {why}", job.speaker()));
        }
    }

    /// The inline send tests only the tools' flag, which must therefore stand for checked mode too.
    fn entered_checked_mode(&self) {
        self.process.tools().subscribe(Interest::Operations);
    }

    fn received_annotated(&self, receipt: Receipt) {
        self.process.tools().check_receipt(self.engine(), receipt);
    }
}

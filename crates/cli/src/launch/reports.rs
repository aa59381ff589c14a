//! Reports on a whole job. Each waits until the nodes have said where their ranks are.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use super::Head;
use super::ending::Cause;
use crate::inspect::{ProcTable, Report};
use crate::node::{RankCommand, RankId, Snapshot};

/// A node may have the source lines of a large program to read. One that takes longer is left out.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Reports {
    count: u64,
    pending: BTreeMap<u64, PendingReport>,
}

/// What becomes of a report.
pub enum Sequel {
    /// It ends the job, with this status.
    End(u8),
    Say,
    /// It answers `ferry status`.
    Answer(Sender<String>),
}

struct PendingReport {
    report: Report,
    sequel: Sequel,
    /// As it was when the report was called for.
    ranks: ProcTable,
    deadline: Instant,
}

impl Reports {
    pub fn deadline(&self) -> Option<Instant> {
        self.pending.values().map(|pending| pending.deadline).min()
    }

    pub fn will_end_job(&self) -> bool {
        self.pending.values().any(|pending| matches!(pending.sequel, Sequel::End(_)))
    }
}

impl Head {
    pub(super) fn report(&mut self, report: Report, sequel: Sequel) {
        let (ranks, deadline) = (self.inspector.proctable().clone(), Instant::now() + PATIENCE);
        self.reports.count += 1;
        self.reports.pending.insert(self.reports.count, PendingReport { report, sequel, ranks, deadline });
        self.tree.broadcast(RankCommand::Snapshot(self.reports.count));
    }

    pub(super) fn on_snapshots(&mut self, number: u64, snapshots: Vec<(RankId, Snapshot)>) {
        let Some(pending) = self.reports.pending.get_mut(&number) else { return };
        for (id, snapshot) in snapshots {
            pending.ranks.add_snapshot(id, &self.tree.hosts.all[self.jobs[id].host].name, snapshot);
        }
    }

    /// Gives out the reports that are complete or overdue.
    pub(super) fn deliver_reports(&mut self) {
        let is_ready = |_: &u64, pending: &mut PendingReport| {
            let is_known = |id| pending.ranks.ranks.get(&id).is_some_and(|rank| rank.snapshot.is_some());
            pending.deadline <= Instant::now()
                || self.jobs.ids().into_iter().all(|id| !self.jobs[id].running || is_known(id))
        };
        for (_, PendingReport { report, sequel, ranks, .. }) in self.reports.pending.extract_if(.., is_ready) {
            let text = report.with(&ranks);
            match sequel {
                Sequel::End(status) => {
                    self.ending.fail(Cause::Other, status, text);
                    self.ending.hurry();
                }
                Sequel::Say => self.output.say(&text),
                Sequel::Answer(asker) => drop(asker.send(text)),
            }
        }
    }
}

//! The launcher's part in `--with-ft`: it lets a job outlive its ranks and hosts, and spreads the news of deaths and revocations.
//!
//! It alone knows for certain that a process is gone, and it cannot die halfway through telling the others.

use std::collections::{HashMap, HashSet};

use ferry_boot::notices::{Notice, ProcessName};
use ferry_boot::protocol::Reply;
use serde::{Deserialize, Serialize};

use super::Head;
use super::jobs::Phase;
use crate::node::{NodeEvent, RankId};
use crate::process::Exit;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct FaultState {
    /// The ranks that have said that the job can do without them.
    pub dispensable: HashSet<RankId>,
    dead: Vec<RankId>,
    /// The status of the first rank to die.
    status: Option<u8>,
    /// For each rank, the contexts revoked.
    revoked: HashMap<RankId, HashSet<u64>>,
}

impl Head {
    /// Says whether the job goes on after a rank has left it, with this exit if the process is known to have ended.
    pub(super) fn survives(&mut self, id: RankId, exit: Option<Exit>) -> bool {
        if self.faults.dead.contains(&id) {
            return true;
        }
        if self.ending.has_begun() || self.jobs[id].phase != Phase::Joined || !self.faults.dispensable.remove(&id) {
            return false;
        }
        let (status, what) = match exit.and_then(Exit::status).zip(exit) {
            Some((status @ 1.., exit)) => (status, exit.to_string()),
            _ => (1, "ended without calling MPI_Finalize".into()),
        };
        let message = format!("ferry: {} {what}; the job goes on without it", self.describe(id));
        self.output.say(&self.inspector.with_last_words(id, &message));
        self.announce_death(id, status);
        true
    }

    /// Says whether the job goes on without these hosts. Their nodes kill their own ranks, after the same silence.
    pub(super) fn survives_loss_of(&mut self, hosts: &[usize], message: &str) -> bool {
        let is_there = |&id: &RankId| self.jobs[id].running && hosts.contains(&self.jobs[id].host);
        let mut ranks = Vec::from_iter(self.jobs.ids().into_iter().filter(is_there));
        ranks.retain(|&id| self.jobs[id].phase != Phase::Finalized && !self.faults.dead.contains(&id));
        let are_dispensable = ranks.iter().all(|id| self.faults.dispensable.contains(id));
        if !self.tree.params.mpi_ft_enable || self.ending.has_begun() || !are_dispensable {
            return false;
        }
        let plural = if ranks.len() == 1 { "" } else { "s" };
        self.output.say(&format!("{message}\n  the job goes on without its {} rank{plural}", ranks.len()));
        hosts.iter().for_each(|&host| self.tree.hosts.all[host].is_lost = true);
        for id in ranks {
            self.faults.dispensable.remove(&id);
            self.inspector.follow(&NodeEvent::Exited(id, Exit::Signal(libc::SIGKILL)));
            self.announce_death(id, 1);
        }
        true
    }

    fn announce_death(&mut self, id: RankId, status: u8) {
        self.faults.dead.push(id);
        self.faults.status.get_or_insert(status);
        let notice = Reply::Notice(Notice::Failed(self.jobs.member(id)));
        self.jobs.ids().into_iter().for_each(|other| self.reply(other, notice.clone()));
    }

    pub(super) fn revoke(&mut self, asker: RankId, context: u64, members: &[ProcessName]) {
        let Some(ids) = members.iter().map(|&member| self.jobs.find(member)).collect::<Option<Vec<_>>>() else {
            return self.reply(asker, Reply::Refused("some of its members belong to another mpirun".into()));
        };
        for id in ids {
            if self.faults.revoked.entry(id).or_default().insert(context) {
                self.reply(id, Reply::Notice(Notice::Revoked(context)));
            }
        }
        self.reply(asker, Reply::Done);
    }

    /// Tells a rank that has just joined what it has missed.
    pub(super) fn replay_notices(&mut self, id: RankId) {
        let deaths = self.faults.dead.iter().map(|&dead| Notice::Failed(self.jobs.member(dead)));
        let revocations = self.faults.revoked.get(&id).into_iter().flatten().copied().map(Notice::Revoked);
        for notice in deaths.chain(revocations).collect::<Vec<_>>() {
            self.reply(id, Reply::Notice(notice));
        }
    }

    /// A job succeeds in spite of deaths only if somebody lived to finish it.
    pub(super) fn require_survivors(&mut self) {
        if let Some(status) = self.faults.status
            && self.jobs.ids().into_iter().all(|id| self.jobs[id].phase != Phase::Finalized)
        {
            self.ending.remark(status, "ferry: no rank survived to call MPI_Finalize".into());
        }
    }
}

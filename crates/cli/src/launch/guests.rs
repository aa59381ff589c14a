//! Ranks that keep an MPI of their own, and join through PMI.

use std::collections::HashMap;

use ferry_params::Redirection;

use super::Head;
use crate::node::{Pairs, RankCommand, RankId};

/// For each job, how many ranks are in PMI's barrier, and what they have brought.
pub type Barriers = HashMap<u32, (usize, Pairs)>;

impl Head {
    /// Two MPIs cannot talk to each other, so each would wait for the other's ranks for ever.
    pub(super) fn require_one_mpi(&mut self, id: RankId, run: u32, is_guest: bool) {
        let (first, was_guest) = *self.first_to_join.entry((id.job, run)).or_insert((id, is_guest));
        let (guest, native) = if is_guest { (id, first) } else { (first, id) };
        if was_guest != is_guest {
            let (guest, native) = (self.describe(guest), self.describe(native));
            self.fail(1, format!("{guest} has loaded another MPI than Ferry, and {native} has loaded Ferry"));
        } else if is_guest && id.job > 0 {
            self.fail(1, format!("{} has loaded another MPI than Ferry, which its parent has", self.describe(id)));
        } else if is_guest && first == id && run == 0 && self.tree.params.redirection != Redirection::None {
            self.output.say(
                "ferry: the ranks have loaded an MPI of their own, and run on that\n  \
                 to run on Ferry, let them see its directory and their environment; if it is meant, use --mca redirection none",
            );
        }
    }

    pub(super) fn has_guests(&self) -> bool {
        self.first_to_join.values().any(|&(_, is_guest)| is_guest)
    }

    pub(super) fn on_pmi_barrier(&mut self, id: RankId, pairs: Pairs) {
        let (arrived, all) = self.pmi_barriers.entry(id.job).or_default();
        *arrived += 1;
        all.extend(pairs);
        if *arrived == self.jobs.size_of(id.job)
            && let Some((_, pairs)) = self.pmi_barriers.remove(&id.job)
        {
            self.tree.broadcast(RankCommand::LeavePmiBarrier { job: id.job, pairs });
        }
    }
}

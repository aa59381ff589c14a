//! Charges each long wait to the rank that was late, and to the call at which that one arrived.
//!
//! A wait ends because some rank has come back to MPI: the peer that was awaited if that is known, and otherwise the latest to
//! arrive. If that rank had itself been kept waiting meanwhile, the blame passes to whoever kept it.

use std::collections::{BTreeMap, HashMap};

use ferry_boot::profile::{Episode, EpisodeKind};

use super::format::Late;
use crate::node::RankId;

#[derive(Default)]
pub struct Lateness {
    /// Episodes that some rank's reports have yet to catch up with, by when they count as having ended.
    pending: BTreeMap<(u64, u64), (RankId, Episode)>,
    count: u64,
    ranks: HashMap<RankId, Recent>,
    /// For each job, the rank that has arrived last.
    latest: HashMap<u32, RankId>,
    /// By rank and site.
    totals: BTreeMap<(RankId, u32), Late>,
}

/// A rank's latest episodes.
#[derive(Clone, Copy, Default)]
struct Recent {
    arrival: Option<Arrival>,
    /// When it had left MPI before that.
    departure: u64,
    /// The longest wait that has been charged to that arrival.
    longest_caused: u64,
    /// Its start and end.
    wait: [u64; 2],
    waited_for: Option<Arrival>,
}

#[derive(Clone, Copy, PartialEq)]
struct Arrival {
    rank: RankId,
    time: u64,
    site: u32,
}

impl Lateness {
    pub fn add(&mut self, id: RankId, episode: Episode, skew: u64) {
        let delay = if let EpisodeKind::Wait { .. } = episode.kind { skew } else { 0 };
        self.count += 1;
        self.pending.insert((episode.end.saturating_add(delay), self.count), (id, episode));
    }

    /// Takes the episodes that have ended before `time`, in order.
    pub fn advance(&mut self, time: u64) {
        while let Some(entry) = self.pending.first_entry().filter(|entry| entry.key().0 < time) {
            let (id, Episode { end, length, kind }) = entry.remove();
            let start = end.saturating_sub(length);
            match kind {
                EpisodeKind::Arrival { site } => {
                    let recent = self.ranks.entry(id).or_default();
                    (recent.arrival, recent.departure, recent.longest_caused) =
                        (Some(Arrival { rank: id, time: end, site }), start, 0);
                    self.latest.insert(id.job, id);
                }
                EpisodeKind::Wait { peer } => {
                    let culprit = self.culprit(id, start, peer.map(|rank| RankId { rank, ..id }));
                    culprit.into_iter().for_each(|(arrival, length)| self.charge(arrival, length.min(end - start)));
                    let recent = self.ranks.entry(id).or_default();
                    (recent.wait, recent.waited_for) = ([start, end], culprit.map(|(arrival, _)| arrival));
                }
            }
        }
    }

    pub fn of(&self, id: RankId) -> Vec<Late> {
        self.totals.range((id, 0)..=(id, u32::MAX)).map(|(_, &late)| late).collect()
    }

    /// The arrival that a wait from `start` on is charged to, and how much of the wait.
    fn culprit(&self, waiter: RankId, start: u64, peer: Option<RankId>) -> Option<(Arrival, u64)> {
        let recent = |id| self.ranks.get(&id).copied().unwrap_or_default();
        let has_moved = |id: &RankId| recent(*id).wait[1].max(recent(*id).arrival.map_or(0, |it| it.time)) > start;
        let other = recent(peer.filter(has_moved).or(self.latest.get(&waiter.job).copied())?);
        let Some(arrival) = other.arrival.filter(|arrival| arrival.time > start && arrival.rank != waiter) else {
            // The peer has passed on at once what it was waiting for.
            let cause = other.waited_for.filter(|cause| other.wait[1] > start && cause.rank != waiter)?;
            return Some((cause, other.wait[1] - start));
        };
        let (length, in_step_since) = (arrival.time - start, recent(waiter).departure.max(recent(waiter).wait[1]));
        let kept_waiting = other.wait[1].min(arrival.time).saturating_sub(other.wait[0].max(in_step_since));
        Some((
            other.waited_for.filter(|cause| 2 * kept_waiting >= length && cause.rank != waiter).unwrap_or(arrival),
            length,
        ))
    }

    fn charge(&mut self, arrival: Arrival, length: u64) {
        let none = Late { site: arrival.site, times: 0, seconds: 0.0, caused: 0.0 };
        let total = self.totals.entry((arrival.rank, arrival.site)).or_insert(none);
        total.caused += length as f64 * 1e-9;
        if let Some(recent) = self.ranks.get_mut(&arrival.rank).filter(|recent| recent.arrival == Some(arrival)) {
            total.times += u64::from(recent.longest_caused == 0);
            total.seconds += length.saturating_sub(recent.longest_caused) as f64 * 1e-9;
            recent.longest_caused = recent.longest_caused.max(length);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MILLISECOND: u64 = 1_000_000;

    /// Runs steps in which each rank works and then waits for `awaited` ranks. Returns the waiting charged to each.
    fn charges(steps: &[Vec<u64>], awaited: impl Fn(usize) -> Vec<usize>, knows_peer: bool) -> Vec<f64> {
        let (mut lateness, ranks) = (Lateness::default(), 0..steps[0].len());
        let (id, mut times) = (|rank: usize| RankId { job: 0, rank: rank as u32 }, vec![MILLISECOND; ranks.len()]);
        for work in steps {
            let arrivals =
                Vec::from_iter(ranks.clone().map(|rank| times[rank] + work[rank] * MILLISECOND + rank as u64));
            for rank in ranks.clone() {
                let (arrival, last) =
                    (arrivals[rank], awaited(rank).into_iter().max_by_key(|&other| arrivals[other]).unwrap());
                let kind = EpisodeKind::Arrival { site: 0 };
                lateness.add(id(rank), Episode { end: arrival, length: arrival - times[rank], kind }, 0);
                times[rank] = arrival.max(arrivals[last]) + 100;
                if times[rank] - arrival > MILLISECOND / 2 {
                    let kind = EpisodeKind::Wait { peer: knows_peer.then_some(last as u32) };
                    lateness.add(id(rank), Episode { end: times[rank], length: times[rank] - arrival, kind }, 0);
                }
            }
        }
        lateness.advance(u64::MAX);
        ranks.map(|rank| lateness.of(id(rank)).iter().map(|late| late.caused).sum()).collect()
    }

    #[test]
    fn waits_that_spread_along_a_chain_are_charged_to_their_source() {
        let work = Vec::from_iter((0..9).map(|rank| if rank == 6 { 30 } else { 10 }));
        let caused = charges(&vec![work; 50], |rank| vec![rank.saturating_sub(1), (rank + 1).min(8)], true);
        assert!(caused[6] > 0.95 * caused.iter().sum::<f64>() && caused[6] > 6.0, "{caused:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn at_a_barrier_the_slowest_of_each_step_is_charged(steps in prop::collection::vec(prop::collection::vec(1..40_u64, 5), 1..9)) {
            let mut expected = [0.0; 5];
            for work in &steps {
                let slowest = (0..5).max_by_key(|&rank| work[rank]).unwrap();
                expected[slowest] += work.iter().map(|own| (work[slowest] - own) as f64 * 1e-3).sum::<f64>();
            }
            for (caused, expected) in charges(&steps, |_| (0..5).collect(), false).into_iter().zip(expected) {
                prop_assert!((caused - expected).abs() < 1e-4, "{caused} and not {expected}");
            }
        }
    }
}

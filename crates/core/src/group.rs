//! Groups: ordered sets of processes.

use std::sync::{Arc, OnceLock};

use ferry_transport::Peer;
use rustc_hash::FxHashMap;

use crate::{PROC_NULL, Result, ensure};

/// An ordered set of processes. Cloning one never copies its members.
#[derive(Clone, Debug)]
pub struct Group(PeerMap);

/// How alike two groups or communicators are, numbered as in the standard ABI, from most to least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Identical = 201,
    /// Communicators that differ only in their context.
    Congruent = 202,
    /// The same members in another order.
    Similar = 203,
    Unequal = 204,
}

impl Group {
    pub const EMPTY: Self = Self::range(0, 0);

    /// `count` consecutive peers.
    pub const fn range(first: u32, count: usize) -> Self {
        Self(PeerMap::Strided { first, step: 1, count: count as u32 })
    }

    /// A group of distinct peers, which allocates only if they are not evenly spaced.
    pub fn from_peers(peers: impl IntoIterator<Item = Peer>) -> Self {
        let mut peers = peers.into_iter();
        let Some(Peer(first)) = peers.next() else { return Self::EMPTY };
        let Some(Peer(second)) = peers.next() else { return Self::range(first, 1) };
        let step = second.wrapping_sub(first) as i32;
        let mut count = 2;
        while let Some(peer) = peers.next() {
            if peer != nth(first, step, count) {
                let peers = (0..count).map(|rank| nth(first, step, rank)).chain([peer]).chain(peers).collect();
                return Self(PeerMap::Listed(Arc::new(PeerTable { peers, ranks: OnceLock::new() })));
            }
            count += 1;
        }
        Self(PeerMap::Strided { first, step, count })
    }

    pub fn size(&self) -> usize {
        match &self.0 {
            PeerMap::Strided { count, .. } => *count as usize,
            PeerMap::Listed(table) => table.peers.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    /// The member of a rank, which must be below the size.
    pub fn peer(&self, rank: usize) -> Peer {
        debug_assert!(rank < self.size());
        match &self.0 {
            PeerMap::Strided { first, step, .. } => nth(*first, *step, rank as u32),
            PeerMap::Listed(table) => table.peers[rank],
        }
    }

    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        match &self.0 {
            &PeerMap::Strided { first, step, count } => {
                let (distance, step) = (i64::from(peer.0) - i64::from(first), i64::from(step));
                let rank = distance.checked_div(step)?;
                (rank * step == distance && (0..i64::from(count)).contains(&rank)).then_some(rank as usize)
            }
            PeerMap::Listed(table) => {
                let ranks = table.ranks.get_or_init(|| table.peers.iter().copied().zip(0..).collect());
                ranks.get(&peer).map(|&rank| rank as usize)
            }
        }
    }

    pub fn contains(&self, peer: Peer) -> bool {
        self.rank_of(peer).is_some()
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Peer> + DoubleEndedIterator + Clone + '_ {
        (0..self.size()).map(|rank| self.peer(rank))
    }

    /// The rank in `other` of this group's member `rank`, if it has one. [`PROC_NULL`] stays itself.
    pub fn translate(&self, rank: i32, other: &Self) -> Result<Option<i32>> {
        if rank == PROC_NULL {
            return Ok(Some(PROC_NULL));
        }
        Ok(other.rank_of(self.peer(self.check_rank(rank)?)).map(|rank| rank as i32))
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        if self == other {
            Likeness::Identical
        } else if self.size() == other.size() && self.iter().all(|peer| other.contains(peer)) {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::from_peers(self.iter().chain(other.iter().filter(|&peer| !self.contains(peer))))
    }

    pub fn intersection(&self, other: &Self) -> Self {
        Self::from_peers(self.iter().filter(|&peer| other.contains(peer)))
    }

    pub fn difference(&self, other: &Self) -> Self {
        Self::from_peers(self.iter().filter(|&peer| !other.contains(peer)))
    }

    /// The members with these ranks, in the order given.
    pub fn include(&self, ranks: &[i32]) -> Result<Self> {
        self.membership(ranks)?;
        Ok(Self::from_peers(ranks.iter().map(|&rank| self.peer(rank as usize))))
    }

    /// All members but those with these ranks.
    pub fn exclude(&self, ranks: &[i32]) -> Result<Self> {
        let named = self.membership(ranks)?;
        Ok(Self::from_peers(self.iter().zip(named).filter_map(|(peer, named)| (!named).then_some(peer))))
    }

    /// [`Self::include`], with ranks given as `[first, last, stride]`.
    pub fn include_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        self.include(&self.expand(ranges)?)
    }

    /// [`Self::exclude`], with ranks given as `[first, last, stride]`.
    pub fn exclude_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        self.exclude(&self.expand(ranges)?)
    }

    pub fn check_rank(&self, rank: i32) -> Result<usize> {
        let size = self.size();
        ensure!((rank as usize) < size, Rank, "there is no rank {rank} in a group of {size}");
        Ok(rank as usize)
    }

    /// Says for each member whether `ranks` names it.
    fn membership(&self, ranks: &[i32]) -> Result<Vec<bool>> {
        let mut named = vec![false; self.size()];
        for &rank in ranks {
            let twice = std::mem::replace(&mut named[self.check_rank(rank)?], true);
            ensure!(!twice, Rank, "rank {rank} is named twice");
        }
        Ok(named)
    }

    fn expand(&self, ranges: &[[i32; 3]]) -> Result<Vec<i32>> {
        let mut ranks = Vec::new();
        for &[first, last, stride] in ranges {
            self.check_rank(first)?;
            let (span, step) = (i64::from(last) - i64::from(first), i64::from(stride));
            ensure!(step != 0 && span * step >= 0, Arg, "a stride of {stride} does not lead from {first} to {last}");
            // `last` itself need not be a rank, as long as the strides stop short of it.
            let strides = (span / step) as i32;
            self.check_rank(first + strides * stride)?;
            ranks.extend((0..=strides).map(|index| first + index * stride));
            ensure!(ranks.len() <= self.size(), Rank, "the range ({first}, {last}, {stride}) overlaps an earlier one");
        }
        Ok(ranks)
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            _ if self.size() != other.size() => false,
            (PeerMap::Strided { .. }, PeerMap::Strided { .. }) => self.iter().take(2).eq(other.iter().take(2)),
            (PeerMap::Listed(this), PeerMap::Listed(other)) => Arc::ptr_eq(this, other) || this.peers == other.peers,
            _ => self.iter().eq(other.iter()),
        }
    }
}

impl Eq for Group {}

#[derive(Clone, Debug)]
enum PeerMap {
    Strided { first: u32, step: i32, count: u32 },
    Listed(Arc<PeerTable>),
}

#[derive(Debug)]
struct PeerTable {
    peers: Box<[Peer]>,
    ranks: OnceLock<FxHashMap<Peer, u32>>,
}

fn nth(first: u32, step: i32, rank: u32) -> Peer {
    Peer(first.wrapping_add(rank.wrapping_mul(step as u32)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::subsequence;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Class;

    fn peers() -> impl Strategy<Value = Vec<Peer>> {
        subsequence((0..7).map(Peer).collect::<Vec<_>>(), 0..=7).prop_shuffle()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn groups_behave_as_lists(a in peers(), b in peers()) {
            let (left, right) = (Group::from_peers(a.clone()), Group::from_peers(b.clone()));
            for peer in (0..9).map(Peer) {
                prop_assert_eq!(left.rank_of(peer), a.iter().position(|&member| member == peer));
            }
            prop_assert_eq!(left == right, a == b);
            let (both, only_left): (Vec<Peer>, Vec<Peer>) = a.iter().partition(|peer| b.contains(peer));
            prop_assert!(left.intersection(&right).iter().eq(both));
            prop_assert!(left.difference(&right).iter().eq(only_left.clone()));
            prop_assert!(right.union(&left).iter().eq([b, only_left].concat()));
        }
    }

    #[test]
    fn ranges_run_either_way_and_may_overshoot() {
        let picked = Group::range(10, 6).include_ranges(&[[5, 0, -2], [0, 7, 4]]).unwrap();
        assert!(picked.iter().eq([15, 13, 11, 10, 14].map(Peer)));
    }

    #[test]
    fn bad_ranks_and_strides_are_refused() {
        let group = Group::range(0, 4);
        assert_eq!(group.include(&[1, 1]).unwrap_err().class(), Class::Rank);
        assert_eq!(group.exclude(&[-1]).unwrap_err().class(), Class::Rank);
        assert_eq!(group.include_ranges(&[[0, i32::MAX, 1]]).unwrap_err().class(), Class::Rank);
        assert_eq!(group.include_ranges(&[[0, 3, 0]]).unwrap_err().class(), Class::Arg);
        assert_eq!(group.exclude_ranges(&[[0, 3, -1]]).unwrap_err().class(), Class::Arg);
    }
}

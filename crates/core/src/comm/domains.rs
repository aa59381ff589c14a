//! The tree of domains that collectives run along.
//!
//! On a host its levels are the sockets, NUMA nodes and L3 caches that the ranks are bound to. A domain with too many
//! children is cut into aligned blocks. Ranks are numbered here by their *position*, in which every domain is a range.

use std::ops::Range;

use ferry_system::topology::Locality;

/// The blocks that a wide domain is cut into have a power of this many of its children.
const BLOCK: usize = 8;

/// The tree as one rank sees it.
pub struct DomainTree {
    order: RankOrder,
    /// This rank's position.
    pub own: usize,
    /// The domains that hold this rank and others, from the smallest to the whole.
    pub path: Vec<Domain>,
    /// The length of the longest path of any rank.
    pub height: usize,
    /// The most that any rank holds of a vector that is shared out in every domain on its path, as a fraction.
    pub load: f64,
    pub sockets: Vec<Range<usize>>,
}

pub struct Domain {
    /// Where each child starts, and where the last ends.
    bounds: Vec<usize>,
    /// Which of them holds this rank.
    own: usize,
}

enum RankOrder {
    /// In the order of the ranks, less this one if there is such a rank.
    Without(usize),
    Listed {
        ranks: Box<[u32]>,
        positions: Box<[u32]>,
    },
}

/// How domains are divided.
struct Shape<'a> {
    /// By position, or empty if all ranks count as equally near.
    localities: &'a [Locality],
    widest: usize,
}

impl DomainTree {
    /// For the ranks of a host. No domain has more than `widest` children.
    pub fn of_host(localities: &[Locality], rank: usize, widest: usize) -> Self {
        let mut ranks: Box<[u32]> = (0..localities.len() as u32).collect();
        ranks.sort_by_key(|&rank| localities[rank as usize]);
        let mut positions = ranks.clone();
        ranks.iter().zip(0..).for_each(|(&rank, position)| positions[rank as usize] = position);
        let sorted: Vec<_> = ranks.iter().map(|&rank| localities[rank as usize]).collect();
        let (shape, all, own) = (Shape { localities: &sorted, widest }, 0..sorted.len(), positions[rank] as usize);
        let sockets = shape.bounds(&all, |it| it.package).windows(2).map(|ends| ends[0]..ends[1]).collect();
        let order =
            if ranks.is_sorted() { RankOrder::Without(usize::MAX) } else { RankOrder::Listed { ranks, positions } };
        let (height, load) = shape.extremes(&all);
        Self { order, own, path: shape.path(all, own), height, load, sockets }
    }

    /// For ranks that exchange messages, less the `excluded` one. It costs no more than the path, and has only that.
    pub fn of_network(size: usize, rank: usize, excluded: Option<usize>) -> Self {
        let (all, order) =
            (0..size - usize::from(excluded.is_some()), RankOrder::Without(excluded.unwrap_or(usize::MAX)));
        let mut tree = Self { order, own: 0, path: Vec::new(), height: 0, load: 0.0, sockets: Vec::new() };
        tree.own = tree.position(rank);
        tree.path = Shape { localities: &[], widest: 2 * BLOCK }.path(all, tree.own);
        tree
    }

    #[inline]
    pub fn rank(&self, position: usize) -> usize {
        match &self.order {
            RankOrder::Without(excluded) => position + usize::from(position >= *excluded),
            RankOrder::Listed { ranks, .. } => ranks[position] as usize,
        }
    }

    #[inline]
    pub fn position(&self, rank: usize) -> usize {
        match &self.order {
            RankOrder::Without(excluded) => rank - usize::from(rank > *excluded),
            RankOrder::Listed { positions, .. } => positions[rank] as usize,
        }
    }

    pub fn is_in_rank_order(&self) -> bool {
        matches!(self.order, RankOrder::Without(_))
    }
}

impl Domain {
    #[inline]
    pub fn members(&self) -> Range<usize> {
        self.bounds[0]..self.bounds[self.bounds.len() - 1]
    }

    #[inline]
    pub fn children(&self) -> impl ExactSizeIterator<Item = Range<usize>> + Clone {
        self.bounds.windows(2).map(|ends| ends[0]..ends[1])
    }

    #[inline]
    pub fn own_child(&self) -> Range<usize> {
        self.bounds[self.own]..self.bounds[self.own + 1]
    }
}

impl Shape<'_> {
    fn path(&self, mut members: Range<usize>, own: usize) -> Vec<Domain> {
        let mut path = Vec::new();
        while members.len() > 1 {
            let bounds = self.children(&members);
            let domain = Domain { own: bounds.partition_point(|&start| start <= own) - 1, bounds };
            members = domain.own_child();
            path.insert(0, domain);
        }
        path
    }

    /// The height and the load of a subtree.
    fn extremes(&self, members: &Range<usize>) -> (usize, f64) {
        if members.len() == 1 {
            return (0, 0.0);
        }
        let bounds = self.children(members);
        let below = bounds.windows(2).map(|ends| self.extremes(&(ends[0]..ends[1])));
        let (height, load) = below.fold((0, 0.0_f64), |most, child| (most.0.max(child.0), most.1.max(child.1)));
        (height + 1, load + 1.0 / members.len() as f64)
    }

    /// The bounds of a domain's children: its parts at the highest level of hardware that has several, or else its ranks.
    fn children(&self, members: &Range<usize>) -> Vec<usize> {
        let levels: [fn(&Locality) -> u32; 3] = [|it| it.package, |it| it.numa, |it| it.l3];
        let parts = levels.into_iter().map(|level| self.bounds(members, level)).find(|bounds| bounds.len() > 2);
        let count = parts.as_ref().map_or(members.len(), |bounds| bounds.len() - 1);
        let mut block = 1;
        while count.div_ceil(block) > self.widest {
            block *= BLOCK;
        }
        let start = |part: usize| parts.as_ref().map_or(members.start + part, |bounds| bounds[part]);
        (0..count).step_by(block).map(start).chain([members.end]).collect()
    }

    /// Where the runs of members that are in one object of this level start, and where the last ends.
    fn bounds(&self, members: &Range<usize>, level: fn(&Locality) -> u32) -> Vec<usize> {
        let runs = self.localities.get(members.clone()).unwrap_or(&[]).chunk_by(|one, next| level(one) == level(next));
        let ends = runs.scan(members.start, |end, run| {
            *end += run.len();
            Some(*end)
        });
        [members.start].into_iter().chain(ends).collect()
    }
}

//! Handing out cores so that each rank's lie in the smallest domain that has room for them.

use std::cmp::Reverse;
use std::mem;

use ferry_system::topology::{Cpus, DOMAINS, Hardware};

/// The domains, the core, and the unit itself.
const LEVELS: usize = DOMAINS.len() + 2;

/// Numbers the object that holds a unit at each level.
type Path = [usize; LEVELS];

/// Units to bind ranks to: cores, hardware threads or any other objects.
pub struct Pool {
    units: Vec<Cpus>,
    paths: Vec<Path>,
}

/// Which of the domains that could hold a rank it goes to.
#[derive(Clone, Copy, PartialEq)]
pub enum Policy {
    /// The first.
    Pack,
    /// The emptiest, which gives a job all of the host's caches and memory channels.
    Spread,
}

impl Pool {
    /// The units are in topological order.
    pub fn new(hardware: &Hardware, units: Vec<Cpus>) -> Self {
        let cpus = units.iter().flatten().copied().collect();
        let mut paths = Vec::from_iter((0..units.len()).map(|unit| [unit; LEVELS]));
        for (level, kind) in hardware.levels(&cpus).into_iter().enumerate() {
            let objects = hardware.split(kind, &cpus);
            for (path, unit) in paths.iter_mut().zip(&units) {
                path[level] = objects.iter().position(|object| !object.is_disjoint(unit)).unwrap_or_default();
            }
        }
        Self { units, paths }
    }

    /// Gives each rank as many units as it needs. Ranks that need equally many are laid out in order. If there are too
    /// few units, they are handed out again once all are taken.
    pub fn share_out(&self, needs: &[usize], policy: Policy) -> Vec<Cpus> {
        let fits = needs.iter().sum::<usize>() <= self.units.len();
        let (mut ranks, mut free) = (Vec::from_iter(0..needs.len()), Vec::new());
        ranks.sort_by_key(|&rank| Reverse(needs[rank]));
        let mut shares = vec![Cpus::new(); needs.len()];
        for equals in ranks.chunk_by(|&a, &b| needs[a] == needs[b]) {
            let mut chosen = Vec::from_iter(equals.iter().map(|&rank| self.take(&mut free, needs[rank], policy)));
            if fits {
                chosen.sort_by_key(|units| units.iter().copied().min());
            }
            for (&rank, units) in equals.iter().zip(chosen) {
                shares[rank] = units.into_iter().flat_map(|unit| &self.units[unit]).copied().collect();
            }
        }
        shares
    }

    fn take(&self, free: &mut Vec<Path>, need: usize, policy: Policy) -> Vec<usize> {
        let need = need.min(self.units.len());
        let taken = if need <= free.len() {
            take_together(free, need, policy)
        } else {
            // The rank gets what is left of this round, and the rest from a new one.
            let mut unused = Vec::from_iter(self.paths.iter().copied().filter(|path| !free.contains(path)));
            let fresh = take_together(&mut unused, need - free.len(), policy);
            let next_round = self.paths.iter().copied().filter(|path| !fresh.contains(path)).collect();
            [mem::replace(free, next_round), fresh].concat()
        };
        taken.iter().map(|path| path[LEVELS - 1]).collect()
    }
}

/// Finds the smallest object with enough free units, takes its emptiest part whole, and goes on within that object.
fn take_together(free: &mut Vec<Path>, need: usize, mut policy: Policy) -> Vec<Path> {
    let (mut taken, mut scope) = (Vec::new(), Vec::new());
    while taken.len() < need {
        let within = Vec::from_iter(free.iter().copied().filter(|path| path.starts_with(&scope)));
        let (depth, object) = smallest_with_room(&within, 0, need - taken.len(), policy);
        let part = parts(object, depth).min_by_key(|part| Reverse(part.len())).unwrap_or_default();
        free.retain(|path| !path.starts_with(&part[0][..=depth]));
        taken.extend(part);
        // What a rank still needs is packed, which leaves other domains whole for the ranks after it.
        (scope, policy) = (object[0][..depth].to_vec(), Policy::Pack);
    }
    taken
}

/// Searches an object whose units' paths agree in their first `depth` numbers. Returns such a depth too.
fn smallest_with_room(object: &[Path], depth: usize, need: usize, policy: Policy) -> (usize, &[Path]) {
    let roomy = parts(object, depth).filter(|part| depth + 1 < LEVELS && part.len() >= need);
    let found = roomy.map(|part| (part.len(), smallest_with_room(part, depth + 1, need, policy)));
    let best =
        found.min_by_key(|&(room, (depth, _))| Reverse((depth, if policy == Policy::Spread { room } else { 0 })));
    best.map_or((depth, object), |(_, smallest)| smallest)
}

fn parts(object: &[Path], depth: usize) -> impl Iterator<Item = &[Path]> {
    object.chunk_by(move |a, b| a[depth] == b[depth])
}

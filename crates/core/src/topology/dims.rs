//! The most even grid for a number of processes.

use crate::{Result, ensure};

/// Fills the zeros in `dims`, in falling order, so that the product is `nodes` and the new entries are as close as
/// they can be: the least difference between largest and smallest, and then the largest trailing entries.
pub fn dims_create(nodes: i32, dims: &mut [i32]) -> Result<()> {
    ensure!(nodes > 0, Arg, "the number of nodes is {nodes}");
    ensure!(dims.iter().all(|&len| len >= 0), Dims, "a dimension is negative in {dims:?}");
    let fixed = dims.iter().filter(|&&len| len > 0).fold(1_u64, |product, &len| product.saturating_mul(len as u64));
    let free = dims.iter().filter(|&&len| len == 0).count();
    let (rest, remainder) = (nodes as u64 / fixed, nodes as u64 % fixed);
    ensure!(remainder == 0 && (free > 0 || rest == 1), Dims, "no grid of the form {dims:?} has {nodes} nodes");

    let mut search = Search { divisors: divisors(rest), chosen: Vec::new(), best: Vec::new(), best_spread: u64::MAX };
    search.extend(rest, free.min(MAX_FACTORS) as u32);
    let mut factors = search.best.into_iter();
    dims.iter_mut().filter(|len| **len == 0).for_each(|len| *len = factors.next().unwrap_or(1) as i32);
    Ok(())
}

/// More than any `i32` has prime factors.
const MAX_FACTORS: usize = 32;

/// A branch-and-bound search over falling sequences of divisors, in lexicographic order.
struct Search {
    divisors: Vec<u64>,
    chosen: Vec<u64>,
    best: Vec<u64>,
    best_spread: u64,
}

impl Search {
    fn extend(&mut self, rest: u64, slots: u32) {
        let previous = self.chosen.last().copied();
        if rest == 1 {
            let smallest = previous.filter(|_| slots == 0).unwrap_or(1);
            let spread = self.chosen.first().map_or(0, |largest| largest - smallest);
            let evenness =
                || self.chosen.len().cmp(&self.best.len()).then(self.chosen.iter().rev().cmp(self.best.iter().rev()));
            if self.best_spread.cmp(&spread).then_with(evenness).is_gt() {
                self.best_spread = spread;
                self.best.clone_from(&self.chosen);
            }
            return;
        }
        let large_enough = self.divisors.partition_point(|factor| factor.saturating_pow(slots) < rest);
        for index in large_enough..self.divisors.len() {
            let factor = self.divisors[index];
            if factor > previous.unwrap_or(rest) || !self.can_match(factor, rest, slots) {
                break;
            }
            if rest.is_multiple_of(factor) {
                self.chosen.push(factor);
                self.extend(rest / factor, slots - 1);
                self.chosen.pop();
            }
        }
    }

    /// The bound of the search: whether, after `factor`, the remaining dimensions can still match the best spread so far.
    fn can_match(&self, factor: u64, rest: u64, slots: u32) -> bool {
        let largest = self.chosen.first().copied().unwrap_or(factor);
        let least = largest.saturating_sub(self.best_spread).max(1);
        least.saturating_pow(slots - 1) <= rest / factor
    }
}

/// In rising order.
fn divisors(number: u64) -> Vec<u64> {
    let small = (1..=number.isqrt()).filter(|&divisor| number.is_multiple_of(divisor));
    let mut all: Vec<_> = small.flat_map(|divisor| [divisor, number / divisor]).collect();
    all.sort_unstable();
    all.dedup();
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn created<const N: usize>(nodes: i32, mut dims: [i32; N]) -> [i32; N] {
        dims_create(nodes, &mut dims).unwrap();
        dims
    }

    #[test]
    fn three_dimensions_match_an_exhaustive_search() {
        for nodes in 1..800 {
            let pairs = (1..=nodes).filter(|a| nodes % a == 0).flat_map(|a| (1..=a).map(move |b| (a, b)));
            let grids = pairs.map(|(a, b)| [a, b, nodes / a / b]).filter(|[a, b, c]| a * b * c == nodes && c <= b);
            assert_eq!(Some(created(nodes, [0; 3])), grids.min_by_key(|&grid| (grid[0] - grid[2], -grid[2])));
        }
    }

    #[test]
    fn fixed_entries_stay_and_hard_numbers_finish() {
        assert_eq!(created(6, [0, 3, 0]), [2, 3, 1]);
        assert_eq!(created(i32::MAX, [0; 2]), [i32::MAX, 1]);
        assert_eq!(created(2_095_133_040, [0; 40]).iter().product::<i32>(), 2_095_133_040);
        assert_eq!(created(1, []), []);
        assert!(dims_create(7, &mut [0, 3, 0]).is_err());
    }
}

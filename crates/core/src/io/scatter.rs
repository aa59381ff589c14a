//! Writes of many short runs.
//!
//! A system call for each run is slow. Data sieving, which reads the whole range and writes it back, would undo
//! anybody's write to the gaps meanwhile unless every writer took a lock. So the runs are stored straight into the page
//! cache, through a mapping that lasts for one call. The kernel does the storing: where the disk is full or the file has
//! shrunk, it returns an error instead of raising `SIGBUS`.

use std::ops::Range;

use ferry_params::FastPath;
use ferry_system::SharedMapping;

use super::storage::Storage;
use crate::Result;

/// Fewer runs do not pay for a mapping.
const FEWEST_RUNS: usize = 16;
/// A page fault costs about as much as two system calls, so runs must be closer than this on average.
const WIDEST_PITCH: usize = 2048;

impl Storage {
    /// Writes `packed` to `runs`, which count from the position `origin`, and changes no other byte. They must ascend.
    pub fn scatter(&self, origin: u64, runs: impl Iterator<Item = Range<usize>> + Clone, packed: &[u8]) -> Result<()> {
        let (count, last) = runs.clone().fold((0, 0..0), |(count, _), run| (count + 1, run));
        let first = runs.clone().next().map_or(0, |run| run.start);
        let is_dense = count >= FEWEST_RUNS && (last.end - first) / count < WIDEST_PITCH;
        if let Some(file) = self.mappable().filter(|_| is_dense && FastPath::MappedWrites.is_on()) {
            // A mapping cannot extend a file, but this write does.
            self.write(origin + last.start as u64, &packed[packed.len() - last.len()..])?;
            let position = origin + first as u64 - (origin + first as u64) % rustix::param::page_size() as u64;
            let in_mapping = |offset: usize| (origin + offset as u64 - position) as usize;
            let mapping = SharedMapping::of_file(file, position, in_mapping(last.end));
            let runs = runs.clone().map(|run| in_mapping(run.start)..in_mapping(run.end));
            if mapping.is_ok_and(|mapping| mapping.store(runs, packed)) {
                return Ok(());
            }
        }
        // After a failed store, these calls find the cause.
        self.write_each(origin, runs, packed)
    }

    /// The same with a system call for each run, in any order.
    pub fn write_each(&self, origin: u64, runs: impl Iterator<Item = Range<usize>>, mut packed: &[u8]) -> Result<()> {
        for run in runs {
            self.write(origin + run.start as u64, packed.split_off(..run.len()).expect("the runs add up"))?;
        }
        Ok(())
    }
}

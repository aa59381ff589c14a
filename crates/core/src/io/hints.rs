//! The hints that a file takes.

use super::lustre::Striping;
use super::storage::{Creation, FileSystem, Storage};
use crate::info::Info;

#[derive(Clone, Copy)]
pub(super) struct Hints {
    pub collective_buffering: bool,
    /// The most bytes of the file that a rank holds in memory at a time.
    pub buffer_size: usize,
    /// How many ranks access the file on behalf of the others.
    pub aggregators: usize,
    pub striping: Option<Striping>,
}

const BUFFER_SIZES: std::ops::RangeInclusive<usize> = 64..=1 << 30;

impl Hints {
    pub fn new(&Storage { file_system, striping, .. }: &Storage, ranks: usize) -> Self {
        // A local file is copied through the processor's cache; a remote one pays for each request.
        let buffer_size = if file_system == FileSystem::Local { 256 << 10 } else { 16 << 20 };
        Self { collective_buffering: true, buffer_size, aggregators: ranks.min((ranks / 16).max(8)), striping }
    }

    /// Takes the hints that `info` has valid values for.
    pub fn update(&mut self, info: &Info, ranks: usize) {
        self.collective_buffering = info.hint("collective_buffering").unwrap_or(self.collective_buffering);
        self.buffer_size =
            info.hint("cb_buffer_size").filter(|size| BUFFER_SIZES.contains(size)).unwrap_or(self.buffer_size);
        self.aggregators = info.hint("cb_nodes").filter(|&nodes| nodes > 0).unwrap_or(self.aggregators).min(ranks);
    }

    /// The number of aggregators, and the size of their file domains if that is fixed.
    ///
    /// A Lustre client must get a lock from each target that it writes to. With a stripe for a domain, and a number of
    /// aggregators that is a multiple or a divisor of the number of targets, each keeps to the same few.
    pub fn domains(self) -> (usize, Option<usize>) {
        let Some(Striping { size, count }) = self.striping else { return (self.aggregators, None) };
        let targets = if count == u16::MAX { 1 } else { usize::from(count.max(1)) };
        let fits = |&number: &usize| number.is_multiple_of(targets) || targets.is_multiple_of(number);
        ((1..=self.aggregators).rfind(fits).unwrap_or(1), Some((size as usize).min(*BUFFER_SIZES.end())))
    }

    pub fn to_info(self) -> Info {
        let mut info = Info::new();
        info.insert("collective_buffering", self.collective_buffering);
        info.insert("cb_buffer_size", self.buffer_size);
        info.insert("cb_nodes", self.domains().0);
        if let Some(Striping { size, count }) = self.striping {
            info.insert("striping_unit", size);
            info.insert("striping_factor", count as i16);
        }
        info
    }
}

pub(super) fn creation(info: &Info, is_first: bool) -> Creation {
    let permissions = info.get("file_perm").and_then(|octal| u32::from_str_radix(octal.trim(), 8).ok());
    // A factor of -1 asks for all targets.
    let count = info.hint("striping_factor").filter(|&count: &i16| count >= -1).unwrap_or(0) as u16;
    let striping = Striping { size: info.hint("striping_unit").unwrap_or(0), count };
    Creation { permissions: permissions.unwrap_or(0o666) & 0o777, striping, is_first }
}

//! The hints that a file takes.

use super::storage::FileSystem;
use crate::info::Info;

#[derive(Clone, Copy)]
pub(super) struct Hints {
    pub collective_buffering: bool,
    /// The most bytes of the file that a rank holds in memory at a time.
    pub buffer_size: usize,
    /// How many ranks access the file on behalf of the others.
    pub aggregators: usize,
}

const BUFFER_SIZES: std::ops::RangeInclusive<usize> = 64..=1 << 30;

impl Hints {
    pub fn new(file_system: FileSystem, ranks: usize) -> Self {
        // A local file is copied through the processor's cache; a remote one pays for each request.
        let buffer_size = if file_system == FileSystem::Local { 256 << 10 } else { 16 << 20 };
        Self { collective_buffering: true, buffer_size, aggregators: ranks.min((ranks / 16).max(8)) }
    }

    /// Takes the hints that `info` has valid values for.
    pub fn update(&mut self, info: &Info, ranks: usize) {
        self.collective_buffering = info.hint("collective_buffering").unwrap_or(self.collective_buffering);
        self.buffer_size =
            info.hint("cb_buffer_size").filter(|size| BUFFER_SIZES.contains(size)).unwrap_or(self.buffer_size);
        self.aggregators = info.hint("cb_nodes").filter(|&nodes| nodes > 0).unwrap_or(self.aggregators).min(ranks);
    }

    pub fn to_info(self) -> Info {
        let mut info = Info::new();
        info.insert("collective_buffering", self.collective_buffering);
        info.insert("cb_buffer_size", self.buffer_size);
        info.insert("cb_nodes", self.aggregators);
        info
    }
}

/// What to create a file with, before the umask.
pub(super) fn permissions(info: &Info) -> u32 {
    info.get("file_perm").and_then(|octal| u32::from_str_radix(octal.trim(), 8).ok()).unwrap_or(0o666) & 0o777
}

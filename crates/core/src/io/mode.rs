//! The access mode that a file is opened with.

use crate::{Result, ensure};

/// A set of the `MPI_MODE_` flags, numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AccessMode(pub i32);

impl AccessMode {
    pub const APPEND: Self = Self(1);
    pub const CREATE: Self = Self(2);
    pub const DELETE_ON_CLOSE: Self = Self(4);
    pub const EXCL: Self = Self(8);
    pub const RDONLY: Self = Self(16);
    pub const RDWR: Self = Self(32);
    pub const SEQUENTIAL: Self = Self(64);
    pub const WRONLY: Self = Self(256);

    /// Whether any of `flags` is set.
    pub fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    /// The flags that all ranks must agree on. Other MPIs let them differ in the rest.
    pub(super) fn common_part(self) -> i32 {
        self.0 & Self::APPEND.0
    }

    pub(super) fn check(self) -> Result<()> {
        ensure!((0..2 * Self::WRONLY.0).contains(&self.0), Amode, "the mode {:#x} has unknown flags", self.0);
        let has_one = (self.0 & (Self::RDONLY | Self::RDWR | Self::WRONLY).0).count_ones() == 1;
        ensure!(has_one, Amode, "the mode needs exactly one of MPI_MODE_RDONLY, MPI_MODE_RDWR and MPI_MODE_WRONLY");
        let creates_read_only = self.has(Self::RDONLY) && self.has(Self::CREATE | Self::EXCL);
        ensure!(!creates_read_only, Amode, "MPI_MODE_RDONLY cannot go with MPI_MODE_CREATE or MPI_MODE_EXCL");
        let updates_a_stream = self.has(Self::RDWR) && self.has(Self::SEQUENTIAL);
        ensure!(!updates_a_stream, Amode, "MPI_MODE_RDWR cannot go with MPI_MODE_SEQUENTIAL");
        Ok(())
    }
}

impl std::ops::BitOr for AccessMode {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

//! The `assert` argument of the synchronisation calls.

use crate::{Result, error};

/// What the user promises about an epoch: the standard ABI's `MPI_MODE_` bits.
#[derive(Clone, Copy, Default)]
pub struct Assertions(pub i32);

pub const NO_CHECK: i32 = 1 << 10;
pub const NO_PRECEDE: i32 = 1 << 11;
pub const NO_PUT: i32 = 1 << 12;
pub const NO_STORE: i32 = 1 << 13;
pub const NO_SUCCEED: i32 = 1 << 14;

impl Assertions {
    pub(super) fn has(self, bit: i32) -> bool {
        self.0 & bit != 0
    }

    pub(super) fn allow(self, allowed: i32) -> Result<()> {
        const NAMES: [&str; 5] = ["NOCHECK", "NOPRECEDE", "NOPUT", "NOSTORE", "NOSUCCEED"];
        match (0..).zip(NAMES).find(|(shift, _)| self.has(NO_CHECK << shift & !allowed)) {
            Some((_, name)) => Err(error!(Assert, "MPI_MODE_{name} means nothing in this call")),
            None => Ok(()),
        }
    }
}

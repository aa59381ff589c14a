//! What every message of a collective says about its call, so that ranks which disagree find out.

use std::fmt;

use crate::op::Builtin;

const ROOT_BITS: u32 = 20;

/// The call, the operation and the root, in one word.
#[derive(Clone, Copy, PartialEq)]
pub struct Digest(pub u32);

#[derive(Clone, Copy)]
pub enum Call {
    Barrier,
    Bcast,
    Gather,
    Scatter,
    Reduce,
    Allgather,
    Alltoall,
    Allreduce,
    ReduceScatter,
    Neighbours,
    Scan,
    Exscan,
}

const NAMES: [&str; 12] = [
    "MPI_Barrier",
    "MPI_Bcast",
    "MPI_Gather",
    "MPI_Scatter",
    "MPI_Reduce",
    "MPI_Allgather",
    "MPI_Alltoall",
    "MPI_Allreduce",
    "MPI_Reduce_scatter",
    "a neighbourhood collective",
    "MPI_Scan",
    "MPI_Exscan",
];

impl Digest {
    /// In place of a call's: the sender has missed a contribution, so what it sends is worthless.
    pub const FAILED: Self = Self(u32::MAX);
    pub const REVOKED: Self = Self(u32::MAX - 1);
    pub const TRUNCATED: Self = Self(u32::MAX - 2);

    #[inline]
    pub fn new(call: Call, operation: u8, root: i32) -> Self {
        Self((call as u32) << 28 | u32::from(operation) << ROOT_BITS | (root as u32 % (1 << ROOT_BITS)))
    }

    /// Whether this stands for a failure, and not for a call.
    pub fn is_spoilt(self) -> bool {
        self.0 >= Self::TRUNCATED.0
    }

    /// One bit, which stands for the call.
    #[inline]
    pub fn call_bit(self) -> u16 {
        1 << (self.0 >> 28)
    }

    /// Whether ranks send and receive at the same time.
    #[inline]
    pub fn is_exchange(self) -> bool {
        (Call::Allgather as u32..=Call::Neighbours as u32).contains(&(self.0 >> 28))
    }

    /// The two sides of an inter-communicator name the root differently.
    #[inline]
    pub fn without_root(self) -> Self {
        Self(self.0 >> ROOT_BITS << ROOT_BITS)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (call, operation) = (self.0 >> 28, (self.0 >> ROOT_BITS) as u8);
        f.write_str(NAMES.get(call as usize).unwrap_or(&"an unknown call"))?;
        if operation != 0 {
            write!(f, " of {}", Builtin::from_value(operation.into()).map_or("a user's operation", Builtin::name))?;
        }
        if (Call::Bcast as u32..=Call::Reduce as u32).contains(&call) {
            write!(f, " with root {}", self.0 % (1 << ROOT_BITS))?;
        }
        Ok(())
    }
}

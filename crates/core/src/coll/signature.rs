//! What every message of a collective says about its call, so that ranks which disagree find out.

use std::fmt;

use bytemuck::Contiguous;

use crate::op::Builtin;

const ROOT_BITS: u32 = 20;
const OPERATION_BITS: u32 = 6;

/// Flags between the operation and the call. A failure has both set.
const CONTINUED: u32 = 1 << (ROOT_BITS + OPERATION_BITS);
const DISPUTED: u32 = CONTINUED << 1;

/// The call, the operation and the root, in one word.
#[derive(Clone, Copy, PartialEq)]
pub struct CallSignature(pub u32);

/// Ordered so that the rooted calls are adjacent, and so are the exchanges.
#[derive(Clone, Copy, Debug, Contiguous)]
#[repr(u32)]
pub enum CallKind {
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

impl CallSignature {
    /// These stand in for a call's signature once the sender has missed a contribution, so that its data is worthless.
    pub const FAILED: Self = Self(u32::MAX);
    pub const REVOKED: Self = Self(u32::MAX - 1);
    pub const TRUNCATED: Self = Self(u32::MAX - 2);
    pub const UNREADABLE: Self = Self(u32::MAX - 3);

    pub fn new(call: CallKind, operation: u8, root: i32) -> Self {
        debug_assert!(operation >> OPERATION_BITS == 0);
        Self((call as u32) << 28 | u32::from(operation) << ROOT_BITS | (root as u32 % (1 << ROOT_BITS)))
    }

    /// Whether this stands for a failure, and not for a call.
    pub fn is_failure(self) -> bool {
        self.0 >= Self::UNREADABLE.0
    }

    pub fn is_same_call(self, other: Self) -> bool {
        (self.0 ^ other.0) & !(CONTINUED | DISPUTED) == 0
    }

    /// Says whether another chunk of the vector follows. Vectors of different lengths may have chunks of one length.
    pub fn continued(self, is_continued: bool) -> Self {
        Self(if is_continued || self.is_failure() { self.0 | CONTINUED } else { self.0 & !CONTINUED })
    }

    /// Says that the sender has found that the ranks disagree, so that its data is worthless.
    pub fn disputed(self) -> Self {
        Self(self.0 | DISPUTED)
    }

    pub fn is_disputed(self) -> bool {
        self.0 & DISPUTED != 0
    }

    /// The kind of call, as a bit in a set of kinds.
    pub fn call_bit(self) -> u16 {
        1 << (self.0 >> 28)
    }

    /// Whether ranks send and receive at the same time.
    pub fn is_exchange(self) -> bool {
        (CallKind::Allgather as u32..=CallKind::Neighbours as u32).contains(&(self.0 >> 28))
    }

    /// The two sides of an inter-communicator name the root differently.
    pub fn without_root(self) -> Self {
        Self(self.0 >> ROOT_BITS << ROOT_BITS)
    }
}

impl fmt::Display for CallSignature {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (call, operation) = (self.0 >> 28, (self.0 >> ROOT_BITS) % (1 << OPERATION_BITS));
        match CallKind::from_integer(call) {
            None => f.write_str("an unknown call")?,
            Some(CallKind::Neighbours) => f.write_str("a neighbourhood collective")?,
            Some(CallKind::ReduceScatter) => f.write_str("MPI_Reduce_scatter")?,
            Some(kind) => write!(f, "MPI_{kind:?}")?,
        }
        if operation != 0 {
            write!(f, " of {}", Builtin::from_value(operation).map_or("a user's operation", Builtin::name))?;
        }
        if (CallKind::Bcast as u32..=CallKind::Reduce as u32).contains(&call) {
            write!(f, " with root {}", self.0 % (1 << ROOT_BITS))?;
        }
        Ok(())
    }
}

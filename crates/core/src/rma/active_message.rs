//! The wire format of RMA active messages.
//!
//! An active message is a header, then the target's layout and the operand if each fits. What does not fit follows in a
//! payload message of its own. A target handles one origin's active messages in the order sent.

use bytemuck::{CheckedBitPattern, NoUninit};

use super::operation::{OpType, Operation};
use crate::datatype::Named;
use crate::op::{Builtin, Kernel};

/// The most bytes in an active message, with its header.
pub const CAPACITY: usize = 4096;

/// The tags of a window's messages.
pub mod tag {
    pub const HEADER: i32 = 0;
    pub const PAYLOAD: i32 = 1;
    pub const REPLY: i32 = 2;
    /// Not `REPLY`, because a lock may be granted after later active messages have been answered.
    pub const LOCK_GRANTED: i32 = 3;
    pub const POSTED: i32 = 4;
    pub const COMPLETED: i32 = 5;
}

#[derive(Clone, Copy, Default, CheckedBitPattern, NoUninit)]
#[repr(C)]
pub struct AmHeader {
    pub kind: AmType,
    /// Whether the origin awaits the target's former contents.
    pub fetches: bool,
    /// The operation and the predefined datatype of an accumulate.
    builtin: u16,
    basic: u32,
    /// In bytes from the start of the target's segment.
    pub offset: isize,
    /// The number of elements of the layout, or of bytes if there is no layout.
    pub count: usize,
    pub layout_len: usize,
    pub operand_len: usize,
}

#[derive(Clone, Copy, Default, CheckedBitPattern, NoUninit)]
#[repr(u8)]
pub enum AmType {
    #[default]
    Put,
    Get,
    Accumulate,
    CompareAndSwap,
    /// Answered with the text of the first error in this origin's operations since its last flush, if any.
    Flush,
    LockShared,
    LockExclusive,
    /// Answered as a flush is.
    Unlock,
    Stop,
}

impl AmHeader {
    pub fn control(kind: AmType) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn access(Operation { op_type, operand, result }: Operation, offset: isize, count: usize) -> Self {
        let header = match op_type {
            OpType::Put => Self::control(AmType::Put),
            OpType::Get => Self::control(AmType::Get),
            OpType::Accumulate(kernel, basic) => {
                Self { builtin: kernel.code().into(), basic: basic as u32, ..Self::control(AmType::Accumulate) }
            }
            OpType::CompareAndSwap => Self::control(AmType::CompareAndSwap),
        };
        Self { fetches: !result.is_empty(), offset, count, operand_len: operand.len(), ..header }
    }

    pub fn op_type(&self) -> Option<OpType> {
        Some(match self.kind {
            AmType::Put => OpType::Put,
            AmType::Get => OpType::Get,
            AmType::Accumulate => {
                let basic = Named::from_value(self.basic)?;
                OpType::Accumulate(Kernel::new(Builtin::from_value(self.builtin.into())?, basic)?, basic)
            }
            AmType::CompareAndSwap => OpType::CompareAndSwap,
            _ => return None,
        })
    }

    /// How many bytes of the layout and of the operand follow the header inline: of each, all or none.
    pub fn inline_lens(&self) -> (usize, usize) {
        let within = |len, room| if len <= room { len } else { 0 };
        let room = CAPACITY - size_of::<Self>();
        let layout = within(self.layout_len, room / 2);
        (layout, within(self.operand_len, room - layout))
    }
}

//! What an origin asks of a target's server.
//!
//! An order is one message: this header, then the target's layout and the operand as far as each fits. What does not
//! fit follows in a message of its own. A server takes one origin's orders in the order sent.

use bytemuck::{Pod, Zeroable};

use super::operation::{Action, Operation};
use crate::datatype::Named;
use crate::op::{Builtin, Kernel};

/// The size of the largest order.
pub const CAPACITY: usize = 4096;

/// The tags of a window's messages.
pub mod tag {
    pub const ORDER: i32 = 0;
    pub const SEQUEL: i32 = 1;
    pub const REPLY: i32 = 2;
    /// Apart from other replies, because a lock may be granted after later orders have been served.
    pub const GRANT: i32 = 3;
    pub const POSTED: i32 = 4;
    pub const COMPLETED: i32 = 5;
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    kind: u8,
    builtin: u8,
    /// Whether the origin awaits the target's former contents.
    fetches: u16,
    basic: u32,
    /// In bytes from the start of the target's share.
    pub offset: isize,
    /// Of elements of the layout; of bytes where there is none.
    pub count: usize,
    pub layout_len: usize,
    pub operand_len: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Put,
    Get,
    Combine,
    CompareAndSwap,
    /// Answered with the text of the first complaint about this origin's orders, if there is any.
    Flush,
    LockShared,
    LockExclusive,
    /// Answered as a flush is.
    Unlock,
    Stop,
}

impl Order {
    pub fn control(kind: Kind) -> Self {
        Self { kind: kind as u8, ..Self::default() }
    }

    pub fn access(Operation { action, operand, result }: Operation, offset: isize, count: usize) -> Self {
        let order = match action {
            Action::Put => Self::control(Kind::Put),
            Action::Get => Self::control(Kind::Get),
            Action::Combine(kernel, basic) => {
                Self { builtin: kernel.code(), basic: basic as u32, ..Self::control(Kind::Combine) }
            }
            Action::CompareAndSwap => Self::control(Kind::CompareAndSwap),
        };
        Self { fetches: (!result.is_empty()).into(), offset, count, operand_len: operand.len(), ..order }
    }

    pub fn kind(&self) -> Option<Kind> {
        use Kind::*;
        [Put, Get, Combine, CompareAndSwap, Flush, LockShared, LockExclusive, Unlock, Stop]
            .get(usize::from(self.kind))
            .copied()
    }

    pub fn action(&self) -> Option<Action> {
        Some(match self.kind()? {
            Kind::Put => Action::Put,
            Kind::Get => Action::Get,
            Kind::Combine => {
                let basic = Named::from_value(self.basic)?;
                Action::Combine(Kernel::new(Builtin::from_value(self.builtin.into())?, basic)?, basic)
            }
            Kind::CompareAndSwap => Action::CompareAndSwap,
            _ => return None,
        })
    }

    pub fn fetches(&self) -> bool {
        self.fetches != 0
    }

    /// How many bytes of the layout and of the operand are in the order itself: of each, all or none.
    pub fn enclosed(&self) -> (usize, usize) {
        let within = |len, room| if len <= room { len } else { 0 };
        let room = CAPACITY - size_of::<Self>();
        let layout = within(self.layout_len, room / 2);
        (layout, within(self.operand_len, room - layout))
    }
}

//! Under `--check`, a message bears the mark of its basic type, in the top byte of its sender's rank.

use std::cell::{Cell, RefCell};

use crate::datatype::{Datatype, Named};
use crate::engine::Delivery;

const SHIFT: u32 = 24;
/// The handles of the predefined types differ only in their low byte.
const FIRST_HANDLE: u32 = Named::Int as u32 & !0xff;
/// The mark of a message that any type may receive.
const UNTYPED: u32 = Named::Byte as u32 & 0xff;

/// A message that this thread has been handed.
#[derive(Clone, Copy)]
pub struct Receipt {
    /// `None` if any type may receive it.
    pub basic: Option<Named>,
    pub source: u32,
    pub tag: i32,
    /// That of the receive's buffer.
    pub capacity: usize,
}

/// The one type that all elements have, unless there is none or it matches every other.
pub fn basic_type(datatype: &Datatype) -> Option<Named> {
    datatype.basic().filter(|&basic| !matches!(basic, Named::Byte | Named::Packed) && basic.members().is_none())
}

/// Says what this thread's next sends consist of.
pub fn declare(basic: Option<Named>) {
    DECLARED.set(basic);
}

/// Those since the last call.
pub fn take_receipts() -> Vec<Receipt> {
    RECEIPTS.try_with(RefCell::take).unwrap_or_default()
}

#[inline(always)]
pub(crate) fn is_marked(delivery: Delivery) -> bool {
    delivery.source >> SHIFT != 0
}

/// The sender's rank, without the mark.
#[inline(always)]
pub(crate) fn source_of(delivery: Delivery, capacity: usize) -> u32 {
    if !is_marked(delivery) {
        return delivery.source;
    }
    keep_receipt(delivery.source, delivery.tag, delivery.len == 0, capacity)
}

pub(super) fn outgoing() -> u32 {
    DECLARED.get().map_or(UNTYPED, |basic| basic as u32 & 0xff) << SHIFT
}

thread_local! {
    static DECLARED: Cell<Option<Named>> = const { Cell::new(None) };
    static RECEIPTS: RefCell<Vec<Receipt>> = const { RefCell::new(Vec::new()) };
}

#[cold]
#[inline(never)]
fn keep_receipt(marked: u32, tag: i32, is_empty: bool, capacity: usize) -> u32 {
    /// In a thread that nobody takes them from.
    const MOST_KEPT: usize = 1 << 22;
    let (mark, source) = (marked >> SHIFT, marked % (1 << SHIFT));
    let basic = Named::from_value(FIRST_HANDLE | mark).filter(|_| mark != UNTYPED && !is_empty);
    let _ = RECEIPTS.try_with(|receipts| {
        let mut receipts = receipts.borrow_mut();
        if receipts.len() < MOST_KEPT {
            receipts.push(Receipt { basic, source, tag, capacity });
        }
    });
    source
}

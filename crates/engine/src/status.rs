//! The outcome of an operation.

use ferry_error::{Error, Result, error};

use crate::{ANY_TAG, Delivery};

pub const ANY_SOURCE: i32 = -1;
pub const PROC_NULL: i32 = -3;

#[derive(Clone, Debug)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub bytes: u64,
    pub cancelled: bool,
    pub error: Option<Error>,
}

impl Status {
    pub const EMPTY: Self = Self::of(ANY_SOURCE, false);
    pub const CANCELLED: Self = Self::of(ANY_SOURCE, true);
    pub const FROM_NOBODY: Self = Self::of(PROC_NULL, false);

    pub fn failed(error: Error) -> Self {
        Self { error: Some(error), ..Self::EMPTY }
    }

    #[inline]
    pub fn into_result(mut self) -> Result<Self> {
        self.error.take().map_or(Ok(self), Err)
    }

    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self { source: ANY_SOURCE, tag: ANY_TAG, bytes: 0, cancelled: false, error: None })
    }

    /// The status of a receive into a buffer of `capacity` bytes.
    #[inline]
    pub fn received(delivery: Delivery, capacity: usize) -> Self {
        let (source, Delivery { tag, len, .. }) = (delivery.rank(), delivery);
        let error = (len > capacity).then(|| truncated(source, tag, len, capacity));
        Self { source: source as i32, tag, bytes: len.min(capacity) as u64, cancelled: false, error }
    }

    const fn of(source: i32, cancelled: bool) -> Self {
        Self { source, tag: ANY_TAG, bytes: 0, cancelled, error: None }
    }
}

impl Default for Status {
    fn default() -> Self {
        Self::EMPTY
    }
}

#[cold]
fn truncated(source: u32, tag: i32, len: usize, capacity: usize) -> Error {
    error!(Truncate, "the message from rank {source} (tag {tag}) has {len} bytes; the buffer holds {capacity}")
}

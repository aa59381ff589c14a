//! A buffer for each rank.

use crate::datatype::{Buffer, Datatype};
use crate::{Result, ensure};

pub enum Blocks {
    /// All of one length, which every rank knows, and `stride` bytes apart.
    Regular { first: Buffer, stride: isize },
    /// Those of a `v` or `w` form.
    Listed(Vec<Buffer>),
}

impl Blocks {
    /// For a rank where the argument does not matter, and for messages that carry nothing.
    pub const EMPTY: Self = Self::Regular { first: Buffer::EMPTY, stride: 0 };
    /// For a rank where the argument of a `v` form does not matter.
    pub const UNLISTED: Self = Self::Listed(Vec::new());

    /// `blocks` blocks of `count` elements, one after the other.
    ///
    /// # Safety
    /// As for [`Buffer::new`], for all of them.
    #[inline]
    pub unsafe fn regular(address: *const u8, count: usize, datatype: &Datatype, blocks: usize) -> Result<Self> {
        let stride = datatype.extent().checked_mul(count as isize);
        let fits = stride.is_some_and(|stride| stride.checked_mul(blocks as isize).is_some());
        ensure!(fits, Count, "{blocks} blocks of {count} elements overflow an address");
        // SAFETY: the caller's promise.
        Ok(Self::Regular { first: unsafe { Buffer::new(address, count, datatype) }?, stride: stride.unwrap_or(0) })
    }

    /// Cuts a contiguous buffer into blocks of `len` bytes.
    pub fn within(whole: &Buffer, len: usize) -> Self {
        Self::Regular { first: whole.part(0..len.min(whole.len())), stride: len as isize }
    }

    /// Cuts a contiguous buffer into blocks of these lengths.
    pub fn cut(whole: &Buffer, lens: &[usize]) -> Self {
        let ranges = lens.iter().scan(0, |end, len| Some(std::mem::replace(end, *end + len)..*end));
        Self::Listed(ranges.map(|range| whole.part(range)).collect())
    }

    /// The first `count` blocks as one contiguous buffer, if each starts where the one before it ends.
    pub fn joined(&self, count: usize) -> Option<Buffer> {
        let (start, mut len) = (self.first_nonempty()?.contiguous()?, 0);
        match self {
            Self::Regular { first, stride } => len = (*stride as usize == first.len()).then(|| count * first.len())?,
            Self::Listed(buffers) => {
                for block in buffers[..count].iter().filter(|block| !block.is_empty()) {
                    len += (block.contiguous() == Some(start.wrapping_add(len))).then(|| block.len())?;
                }
            }
        }
        // SAFETY: these are the bytes of the blocks, for each of which their maker vouched.
        Some(unsafe { Buffer::from_raw(start, len) })
    }

    /// Whether there is a block for `rank`. [`Self::UNLISTED`] has none.
    pub fn has(&self, rank: usize) -> bool {
        !matches!(self, Self::Listed(buffers) if rank >= buffers.len())
    }

    pub fn get(&self, rank: usize) -> Buffer {
        match self {
            // SAFETY: whoever made the blocks vouched for each of them.
            Self::Regular { first, stride } => unsafe { first.shifted(stride * rank as isize) },
            Self::Listed(buffers) => buffers[rank].clone(),
        }
    }

    pub fn are_empty(&self) -> bool {
        self.first_nonempty().is_none()
    }

    /// Whether the data of both begins at the same byte, as it does when a program passes one array for both.
    pub fn start_with(&self, other: &Self) -> bool {
        self.first_nonempty().zip(other.first_nonempty()).is_some_and(|(ours, theirs)| ours.starts_with(theirs))
    }

    pub fn first_nonempty(&self) -> Option<&Buffer> {
        match self {
            Self::Regular { first, .. } => Some(first).filter(|first| !first.is_empty()),
            Self::Listed(buffers) => buffers.iter().find(|buffer| !buffer.is_empty()),
        }
    }

    /// The bytes of a rank's block, or 0 if there is none.
    pub fn len_of(&self, rank: usize) -> usize {
        match self {
            Self::Regular { first, .. } => first.len(),
            Self::Listed(buffers) => buffers.get(rank).map_or(0, Buffer::len),
        }
    }

    /// The length of every block, if all ranks know it to be the same.
    pub fn common_len(&self) -> Option<usize> {
        match self {
            Self::Regular { first, .. } => Some(first.len()),
            Self::Listed(_) => None,
        }
    }
}

//! Where the bytes of a message go.

use crate::datatype::Buffer;
use crate::op::Kernel;

/// A buffer, which either stores what arrives or a reduction of it, straight from the transport's memory.
#[derive(Clone, Default)]
pub struct Sink {
    pub buffer: Buffer,
    fold: Option<Fold>,
}

#[derive(Clone, Copy)]
struct Fold {
    kernel: Kernel,
    /// The address of the other operand.
    other: usize,
    arrives_on_left: bool,
}

/// Messages are cut into pieces only at multiples of this.
pub const PIECE_ALIGNMENT: usize = 64;

impl Sink {
    /// Stores `arriving op other`, or `other op arriving`, in `out`, which may be `other`.
    /// `None` if a piece could end in the middle of an element, or a buffer is not contiguous.
    #[inline(always)]
    pub fn folding(kernel: Kernel, other: &Buffer, out: &Buffer, arrives_on_left: bool) -> Option<Self> {
        let fits = kernel.unit().is_power_of_two() && kernel.unit() <= PIECE_ALIGNMENT && other.len() == out.len();
        let other = out.contiguous().and(other.contiguous()).filter(|_| fits)?.expose_provenance();
        Some(Self { buffer: out.clone(), fold: Some(Fold { kernel, other, arrives_on_left }) })
    }

    /// Takes the bytes of the message from `offset` on, and drops those that there is no room for.
    #[inline(always)]
    pub fn put(&self, offset: usize, bytes: &[u8]) {
        let Some(room) = self.buffer.len().checked_sub(offset) else { return };
        let bytes = &bytes[..bytes.len().min(room)];
        let (Some(fold), Some(out)) = (&self.fold, self.buffer.contiguous()) else {
            return self.buffer.unpack(offset, bytes);
        };
        let other = std::ptr::with_exposed_provenance::<u8>(fold.other + offset);
        let (left, right) = if fold.arrives_on_left { (bytes.as_ptr(), other) } else { (other, bytes.as_ptr()) };
        // SAFETY: `folding` saw that both buffers are contiguous and equally long, and `bytes` is cut to fit.
        unsafe { fold.kernel.apply(left, right, out.add(offset), bytes.len() & !(fold.kernel.unit() - 1)) }
    }

    /// Where the message may be copied to by other means than [`Self::put`].
    #[inline]
    pub fn address(&self) -> Option<*mut u8> {
        self.buffer.contiguous().filter(|_| self.fold.is_none())
    }
}

impl From<Buffer> for Sink {
    #[inline(always)]
    fn from(buffer: Buffer) -> Self {
        Self { buffer, fold: None }
    }
}

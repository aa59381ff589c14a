//! Where the bytes of a message go.

use ferry_datatype::Buffer;
use ferry_datatype::op::Kernel;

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

/// Messages are cut into fragments only at multiples of this.
pub const FRAGMENT_ALIGNMENT: usize = 64;

impl Sink {
    /// Stores `arriving op other`, or `other op arriving`, in `out`, which may be `other`.
    /// `None` if a fragment could end in the middle of an element, or a buffer is not contiguous.
    #[inline]
    pub fn folding(kernel: Kernel, other: &Buffer, out: &Buffer, arrives_on_left: bool) -> Option<Self> {
        let fits = kernel.unit().is_power_of_two() && kernel.unit() <= FRAGMENT_ALIGNMENT && other.len() == out.len();
        let other = out.contiguous().and(other.contiguous()).filter(|_| fits)?.expose_provenance();
        Some(Self { buffer: out.clone(), fold: Some(Fold { kernel, other, arrives_on_left }) })
    }

    /// Takes the bytes of the message from `offset` on, and drops those that there is no room for.
    #[inline(always)]
    pub fn put(&self, offset: usize, bytes: &[u8]) {
        let Some(room) = self.buffer.len().checked_sub(offset) else { return };
        let bytes = &bytes[..bytes.len().min(room)];
        match self.fold {
            // SAFETY: `bytes` is cut to fit, and lies in the transport's memory.
            Some(fold) => unsafe { self.combine(fold, offset, bytes.as_ptr(), bytes.len()) },
            None => self.buffer.unpack(offset, bytes),
        }
    }

    /// Where a network may read `len` bytes of the message to, in place of a [`Self::put`]. Call [`Self::received_directly`] next.
    pub fn direct_buffer(&self, offset: usize, len: usize) -> Option<*mut u8> {
        let out = self.buffer.contiguous()?;
        let spares_operand = self.fold.is_none_or(|fold| fold.other.abs_diff(out.addr()) >= self.buffer.len());
        (spares_operand && offset.checked_add(len)? <= self.buffer.len()).then(|| out.wrapping_add(offset))
    }

    pub fn received_directly(&self, offset: usize, len: usize) {
        if let Some((fold, place)) = self.fold.zip(self.direct_buffer(offset, len)) {
            // SAFETY: the direct buffer is the output itself, and fits.
            unsafe { self.combine(fold, offset, place, len) }
        }
    }

    /// Where the message may be copied to by other means than [`Self::put`].
    pub fn address(&self) -> Option<*mut u8> {
        self.buffer.contiguous().filter(|_| self.fold.is_none())
    }

    /// # Safety
    /// `offset + len` lies within the buffer, and `arriving` is the output at `offset` or does not overlap it.
    #[inline]
    unsafe fn combine(&self, fold: Fold, offset: usize, arriving: *const u8, len: usize) {
        let Some(out) = self.buffer.contiguous() else { return };
        let other = std::ptr::with_exposed_provenance::<u8>(fold.other + offset);
        let (left, right) = if fold.arrives_on_left { (arriving, other) } else { (other, arriving) };
        // SAFETY: `folding` saw that both buffers are contiguous and equally long; the rest is the caller's promise.
        unsafe { fold.kernel.apply(left, right, out.add(offset), len & !(fold.kernel.unit() - 1)) }
    }
}

impl From<Buffer> for Sink {
    fn from(buffer: Buffer) -> Self {
        Self { buffer, fold: None }
    }
}

//! The user's memory, seen as a stream of packed bytes.

mod device;
mod staging;

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance_mut};
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Pod;
use ferry_error::{Result, ensure, error};
use ferry_params::{FastPath, copies};

pub use self::device::look_for_gpus;
pub use self::staging::{Download, Upload};
use crate::long_copy::{self, LONG, UNCACHED};
use crate::strided::{self, Runs};
use crate::{Datatype, Layout, Named, Strip};

/// `count` elements of a datatype at an address. Any range of its packed bytes can be read or written, in any order.
///
/// It may lie on a GPU. Then it hands out no pointer, and its bytes are reached only by its own methods, which stage them.
/// Those that return no error leave the driver's to [`ferry_gpu::take_error`].
#[derive(Clone, Debug, Default)]
pub struct Buffer {
    /// An address rather than a pointer, since displacements from `MPI_BOTTOM` reach into many allocations.
    base: usize,
    len: usize,
    layout: Scatter,
}

/// `None` when the bytes are contiguous, and in the host's memory.
#[derive(Clone, Debug, Default)]
struct Scatter(Option<Arc<Layout>>);

/// Dropping an `Arc` in place hands out its address, and so would keep every buffer on the stack and out of registers.
impl Drop for Scatter {
    #[inline]
    fn drop(&mut self) {
        #[inline(never)]
        fn release(_: Arc<Layout>) {}
        if let Some(layout) = self.0.take() {
            release(layout);
        }
    }
}

/// No data lies this close to address zero, so a displacement below it from `MPI_BOTTOM` means a null pointer.
const FIRST_PAGE: isize = 4096;

/// What is unpacked comes from another core. From this length on, that core's distance decides the speed.
const LONG_PAYLOAD: usize = 8 << 10;

/// By a predefined type's value, its size if that is also its extent, and otherwise 0. All are 0 once there is a GPU's
/// driver, so that every buffer is made by the slow path, which asks where it lies.
static DENSE_SIZES: [AtomicU8; 768] = {
    let (mut sizes, mut value) = ([const { AtomicU8::new(0) }; 768], 0);
    while value < sizes.len() {
        if let Some(named) = Named::from_value(value as u32)
            && named.size() == named.extent()
        {
            sizes[value] = AtomicU8::new(named.size() as u8);
        }
        value += 1;
    }
    sizes
};

impl Buffer {
    pub const EMPTY: Self = Self { base: 0, len: 0, layout: Scatter(None) };

    /// # Safety
    /// For as long as the buffer or a clone of it is used, the memory described stays valid for that use, and
    /// nothing else writes to it, or reads what is being unpacked.
    pub unsafe fn new(address: *const u8, count: usize, datatype: &Datatype) -> Result<Self> {
        // SAFETY: the caller's promise.
        if let Some(buffer) = datatype.as_named().and_then(|named| unsafe { Self::dense(address, count, named as u32) })
        {
            return Ok(buffer);
        }
        // SAFETY: the caller's promise.
        let Self { base, len, layout } = unsafe { Self::of_any_type(address, count, datatype) }?;
        // Returning the call's result as it is would force the fast path's result through memory too.
        Ok(Self { base, len, layout })
    }

    /// The usual case: `value` is that of a predefined type without padding, and nothing is amiss.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn dense(address: *const u8, count: usize, value: u32) -> Option<Self> {
        let size = usize::from(DENSE_SIZES.get(value as usize)?.load(Relaxed));
        // The limit on the count keeps the largest such type, of 32 bytes, from overflowing.
        let usual = FastPath::DenseTypes.is_on() && size > 0 && count <= isize::MAX as usize / 32 && !address.is_null();
        usual.then(|| Self { base: address.expose_provenance(), len: count * size, layout: Scatter(None) })
    }

    /// Bytes of the host's memory, unless the result is [`located`](Self::located).
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn from_raw(address: *mut u8, len: usize) -> Self {
        Self { base: address.expose_provenance(), len, layout: Scatter(None) }
    }

    /// # Safety
    /// As for [`Buffer::new`], and the buffer is only read.
    pub unsafe fn of<T: Pod>(values: &[T]) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::from_raw(values.as_ptr().cast_mut().cast(), size_of_val(values)) }
    }

    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn of_mut<T: Pod>(values: &mut [T]) -> Self {
        // SAFETY: the caller's promise, and any bytes make a valid `T`.
        unsafe { Self::from_raw(values.as_mut_ptr().cast(), size_of_val(values)) }
    }

    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn with_layout(address: *const u8, count: usize, layout: &Arc<Layout>) -> Result<Self> {
        let len = layout.size().checked_mul(count).filter(|&len| len <= isize::MAX as usize);
        let (Some(len), Some(span)) = (len, layout.span(count)) else {
            let (size, extent) = (layout.size(), layout.extent());
            return Err(error!(Count, "{count} elements of size {size} and extent {extent} overflow an address"));
        };
        let is_absolute = len == 0 || layout.bounds.start >= FIRST_PAGE;
        ensure!(!address.is_null() || is_absolute, Buffer, "the buffer for {len} bytes is a null pointer");
        let base = address.expose_provenance();
        Ok(if layout.is_contiguous(count) {
            Self { base: base.wrapping_add_signed(span.start), len, layout: Scatter(None) }
        } else {
            Self { base, len, layout: Scatter(Some(layout.clone())) }
        })
    }

    /// The number of packed bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where the bytes start, if they are all in a row in the host's memory. An empty buffer's address may be null.
    pub fn contiguous(&self) -> Option<*mut u8> {
        self.layout.0.is_none().then(|| self.at(0))
    }

    /// The bytes of a contiguous buffer.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        let start = NonNull::new(self.contiguous()?).unwrap_or(NonNull::dangling());
        // SAFETY: the promise that made the buffer; only an empty one is null.
        Some(unsafe { std::slice::from_raw_parts(start.as_ptr(), self.len) })
    }

    /// Lets `fill` write to some of the bytes of a contiguous buffer.
    pub fn fill_with<T>(&self, range: Range<usize>, fill: impl FnOnce(&mut [u8]) -> T) -> T {
        let part = self.part(range);
        let start = NonNull::new(part.at(0)).unwrap_or(NonNull::dangling());
        // SAFETY: the promise that made the buffer: nothing else reads what is being unpacked.
        fill(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), part.len) })
    }

    /// Whether both have data, and it begins at the same byte.
    pub fn starts_with(&self, other: &Self) -> bool {
        let is_alike = || match (&self.layout.0, &other.layout.0) {
            // A buffer on a GPU has its own copy of its layout.
            (Some(ours), Some(theirs)) if ours.device.is_some() => ours.bounds == theirs.bounds,
            (Some(ours), Some(theirs)) => Arc::ptr_eq(ours, theirs),
            (ours, theirs) => ours.is_none() && theirs.is_none(),
        };
        self.base == other.base && self.len > 0 && other.len > 0 && is_alike()
    }

    /// Some of the bytes of a contiguous buffer.
    pub fn part(&self, range: Range<usize>) -> Self {
        assert!(self.layout.0.is_none() && range.start <= range.end && range.end <= self.len);
        Self { base: self.base + range.start, len: range.end - range.start, layout: Scatter(None) }
    }

    /// The same elements at another address.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    pub unsafe fn shifted(&self, distance: isize) -> Self {
        Self { base: self.base.wrapping_add_signed(distance), ..self.clone() }
    }

    /// Fills `into` with the packed bytes from `offset` on.
    pub fn pack(&self, offset: usize, into: &mut [u8]) {
        // SAFETY: the slice is writable.
        unsafe { self.transfer::<true>(offset, into.as_mut_ptr(), into.len()) }
    }

    /// Stores `from` as the packed bytes from `offset` on.
    #[inline(always)]
    pub fn unpack(&self, offset: usize, from: &[u8]) {
        // SAFETY: the slice is readable, and unpacking does not write to it.
        unsafe { self.transfer::<false>(offset, from.as_ptr().cast_mut(), from.len()) }
    }

    /// Copies as many packed bytes as both buffers have.
    #[inline(always)]
    pub fn copy_from(&self, source: &Self) {
        let len = self.len.min(source.len);
        // SAFETY: a contiguous buffer has `len` valid bytes, by the promise that made it.
        unsafe {
            match (source.contiguous(), self.contiguous()) {
                (Some(from), Some(to)) => copy(from, to, len, len >= UNCACHED),
                (Some(from), None) => self.transfer::<false>(0, from, len),
                (None, Some(to)) => source.transfer::<true>(0, to, len),
                (None, None) => self.copy_scattered(source, len),
            }
        }
    }

    /// Stores the bytes of this contiguous buffer as the packed bytes of `target` from `offset` on, as far as those go.
    #[inline]
    pub fn copy_to(&self, target: &Self, offset: usize) {
        let (bytes, offset) = (self.as_bytes().expect("the source is contiguous"), offset.min(target.len));
        target.unpack(offset, &bytes[..bytes.len().min(target.len - offset)]);
    }

    /// Visits, in order, the addresses of each run.
    pub fn ranges(&self, mut visit: impl FnMut(Range<usize>)) {
        let mut visit = |displacement, len| visit(self.at(displacement).addr()..self.at(displacement).addr() + len);
        match &self.layout.0 {
            Some(layout) => layout.runs(0, self.len, visit),
            None if self.len > 0 => visit(0, self.len),
            None => {}
        }
    }

    /// The same for the start and length of each run, unless the buffer is on a GPU.
    pub fn host_runs(&self, mut visit: impl FnMut(*mut u8, usize)) {
        if self.device().is_none() {
            self.ranges(|run| visit(with_exposed_provenance_mut(run.start), run.len()));
        }
    }

    fn at(&self, displacement: isize) -> *mut u8 {
        with_exposed_provenance_mut(self.base.wrapping_add_signed(displacement))
    }

    #[inline]
    fn check_range(&self, offset: usize, len: usize) {
        assert!(len <= self.len && offset <= self.len - len, "a transfer reaches past the end of its buffer");
    }

    /// Moves `len` bytes to `packed` if `PACK`, and from it otherwise.
    #[inline(always)]
    unsafe fn transfer<const PACK: bool>(&self, offset: usize, packed: *mut u8, len: usize) {
        self.check_range(offset, len);
        // SAFETY: the range lies in the buffer, and the caller vouches for `packed`.
        unsafe {
            match &self.layout.0 {
                None if PACK => copy(self.at(offset as isize), packed, len, self.len >= UNCACHED),
                None => copy(packed, self.at(offset as isize), len, len >= LONG_PAYLOAD),
                Some(layout) => copy_strips::<PACK>(self.at(0), layout, offset, packed, len),
            }
        }
    }

    #[inline(never)]
    fn copy_scattered(&self, source: &Self, len: usize) {
        const CHUNK: usize = 8 << 10;
        if self.device().or(source.device()).is_some() {
            return staging::copy(source, self, len).unwrap_or_else(ferry_gpu::keep_error);
        } else if let (Some(layout), Some(other)) = (&self.layout.0, &source.layout.0)
            && Arc::ptr_eq(layout, other)
            && self.base != source.base
        {
            copies::count(len);
            return layout.walk::<true>(0, len, |Strip { displacement, stride, len, count, .. }| {
                let [from, to] = [source, self].map(|buffer| Runs { first: buffer.at(displacement), stride });
                // SAFETY: the walk keeps to the bytes of each buffer.
                unsafe { strided::copy(from, to, len, count) }
            });
        }
        let mut chunk = MaybeUninit::<[u8; CHUNK]>::uninit();
        for offset in (0..len).step_by(CHUNK) {
            let (chunk, len) = (chunk.as_mut_ptr().cast(), CHUNK.min(len - offset));
            // SAFETY: the chunk holds `len` bytes, which are written before they are read.
            unsafe {
                source.transfer::<true>(offset, chunk, len);
                self.transfer::<false>(offset, chunk, len);
            }
        }
    }
}

#[inline(never)]
unsafe fn copy_strips<const PACK: bool>(
    base: *mut u8,
    layout: &Arc<Layout>,
    offset: usize,
    packed: *mut u8,
    len: usize,
) {
    if layout.device.is_some() {
        // SAFETY: the caller's promise.
        return unsafe { staging::transfer::<PACK>(base, layout, offset, packed, len) };
    }
    copies::count(len);
    layout.walk::<true>(offset, len, |strip: Strip| {
        let memory = Runs { first: base.wrapping_offset(strip.displacement), stride: strip.stride };
        let stream = Runs { first: packed.wrapping_add(strip.packed), stride: strip.packed_stride as isize };
        let (from, to) = if PACK { (memory, stream) } else { (stream, memory) };
        // SAFETY: the walk keeps to the buffer's own bytes and to the `len` bytes at `packed`.
        unsafe { strided::copy(from, to, strip.len, strip.count) }
    });
}

/// `copy_from_slice`, without a call for a word or two.
#[inline]
pub fn copy_bytes(from: &[u8], to: &mut [u8]) {
    assert!(from.len() == to.len());
    // SAFETY: both are that long.
    unsafe { copy(from.as_ptr(), to.as_mut_ptr(), from.len(), false) }
}

/// A copy that the simulator counts. See [`long_copy::copy`] for `misses`.
#[inline(always)]
unsafe fn copy(from: *const u8, to: *mut u8, len: usize, misses: bool) {
    copies::count(len);
    // SAFETY: the caller's promise.
    unsafe { copy_uncounted(from, to, len, misses) }
}

#[inline(always)]
pub(crate) unsafe fn copy_uncounted(from: *const u8, to: *mut u8, len: usize, misses: bool) {
    /// The first and the last `T`, which overlap unless `len` is twice its size.
    unsafe fn ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both lie within `len` bytes.
        unsafe {
            let (from, to) = (from.cast::<MaybeUninit<T>>(), to.cast::<MaybeUninit<T>>());
            let (front, back) = (from.read_unaligned(), from.byte_add(last).read_unaligned());
            to.write_unaligned(front);
            to.byte_add(last).write_unaligned(back);
        }
    }
    // SAFETY: the caller's promise that both have `len` bytes.
    unsafe {
        match len {
            8..=16 => ends::<u64>(from, to, len),
            4..8 => ends::<u32>(from, to, len),
            0 => {}
            _ if len > LONG => long_copy::copy(from, to, len, misses),
            _ => to.copy_from(from, len),
        }
    }
}

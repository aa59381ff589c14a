//! The packed bytes of a buffer on a GPU, on their way through pinned host memory.
//!
//! Each direction alternates between two chunks, so that the device works on one while the processor works on the other.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use ferry_error::Result;
use ferry_gpu::{Block, CHUNK, Device, Pinned, Pitched, SHORTEST_UNSTAGED, Stream, keep_error};

use super::{Buffer, Scatter};
use crate::{Layout, Strip};

/// Reads ahead. The buffer must not change while this exists.
pub struct Download {
    buffer: Buffer,
    end: usize,
    /// With the packed bytes that each holds, or is being filled with. The first is the one being read.
    chunks: Vec<(Chunk, Range<usize>)>,
}

/// Writes behind. The bytes are in the buffer once this is finished or dropped.
pub struct Upload {
    buffer: Buffer,
    /// The first is the one being filled.
    chunks: Vec<Chunk>,
    used: usize,
}

struct Chunk {
    /// It is dropped first, and waits for the copies that use the memory.
    stream: Stream,
    memory: Pinned,
}

impl Buffer {
    /// Fills a contiguous buffer with the packed bytes of one on a device, from `offset` on.
    #[cold]
    pub fn download(&self, offset: usize, into: &Self) -> Result<()> {
        self.check_range(offset, into.len);
        let to = into.contiguous().expect("the target is contiguous");
        // SAFETY: the promise that made the target.
        unsafe { download(self, offset..offset + into.len, to) }
    }

    /// [`Self::pack`] for bytes that are passed on, and so must not be wrong: it returns a GPU's error instead of keeping it.
    #[inline(always)]
    pub fn try_pack(&self, offset: usize, into: &mut [u8]) -> Result<()> {
        if self.device().is_some() {
            // SAFETY: the slice outlasts the copy.
            return self.download(offset, &unsafe { Self::of_mut(into) });
        }
        self.pack(offset, into);
        Ok(())
    }

    /// The same for [`Self::copy_from`].
    #[inline(always)]
    pub fn try_copy_from(&self, source: &Self) -> Result<()> {
        if source.device().is_some() {
            return copy(source, self, self.len.min(source.len));
        }
        self.copy_from(source);
        Ok(())
    }

    /// All of the packed bytes.
    pub fn to_vec(&self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.len];
        self.try_pack(0, &mut bytes).map(|()| bytes)
    }

    /// Starts to copy some of the packed bytes of a buffer on a device to an address.
    ///
    /// # Safety
    /// That many bytes there are left to the stream until it has been waited for.
    pub unsafe fn start_packing(&self, stream: &mut Stream, range: Range<usize>, to: usize) {
        // SAFETY: the caller's promise, and that which made the buffer.
        unsafe { stream.start(|copy| blocks(self, range, to, copy)) }
    }

    /// The reverse.
    ///
    /// # Safety
    /// As for [`Self::start_packing`].
    pub unsafe fn start_unpacking(&self, stream: &mut Stream, range: Range<usize>, from: usize) {
        // SAFETY: the caller's promise, and that which made the buffer.
        unsafe {
            stream.start(|copy| blocks(self, range, from, &mut |it| copy(Block { from: it.to, to: it.from, ..it })))
        }
    }

    fn own_device(&self) -> &Arc<Device> {
        self.device().expect("only a device's buffers are staged")
    }
}

impl Download {
    /// For a buffer on a device, whose bytes are wanted as far as `end`.
    pub fn new(buffer: &Buffer, end: usize) -> Self {
        Self { buffer: buffer.clone(), end, chunks: Vec::new() }
    }

    /// Some of the packed bytes from `offset` on. They end at a multiple of a chunk from where the reading began. After an
    /// error it is of no more use.
    pub fn bytes_from(&mut self, offset: usize) -> Result<&[u8]> {
        if !self.chunks.first().is_some_and(|(_, held)| held.contains(&offset)) {
            match self.chunks.get(1).is_some_and(|(_, held)| held.contains(&offset)) {
                true => self.chunks.swap(0, 1),
                false => self.fetch(0, offset),
            }
            self.fetch(1, self.chunks[0].1.end);
        }
        let (Chunk { stream, memory }, held) = &mut self.chunks[0];
        stream.finish()?;
        // SAFETY: the stream is idle, and has filled that much of the chunk.
        Ok(unsafe { slice::from_raw_parts(memory.start().add(offset - held.start), held.end - offset) })
    }

    /// Hands `take` the offset and the bytes of each piece from `offset` to the end.
    fn drain(mut self, mut offset: usize, mut take: impl FnMut(usize, &[u8])) -> Result<()> {
        while offset < self.end {
            let bytes = self.bytes_from(offset)?;
            take(offset, bytes);
            offset += bytes.len();
        }
        Ok(())
    }

    fn fetch(&mut self, chunk: usize, offset: usize) {
        let wanted = offset..self.end.min(offset + CHUNK);
        if wanted.is_empty() {
            return;
        } else if chunk == self.chunks.len() {
            self.chunks.push((Chunk::new(&self.buffer), 0..0));
        }
        let (Chunk { stream, memory }, held) = &mut self.chunks[chunk];
        *held = wanted.clone();
        // SAFETY: the chunk is read only after a wait.
        unsafe { self.buffer.start_packing(stream, wanted, memory.start().expose_provenance()) };
    }
}

impl Upload {
    /// For a buffer on a device.
    pub fn new(buffer: &Buffer) -> Self {
        Self { buffer: buffer.clone(), chunks: vec![Chunk::new(buffer)], used: 0 }
    }

    /// Stores the packed bytes from `offset` on, and drops those that there is no room for.
    pub fn put(&mut self, offset: usize, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.buffer.len().saturating_sub(offset))];
        for (offset, piece) in (offset..).step_by(CHUNK).zip(bytes.chunks(CHUNK)) {
            if self.used + piece.len() > CHUNK {
                self.turn();
            }
            let Chunk { stream, memory } = &mut self.chunks[0];
            // SAFETY: the piece fits, and the copies under way use only what lies before its place.
            unsafe {
                let place = memory.start().add(self.used);
                place.copy_from(piece.as_ptr(), piece.len());
                self.buffer.start_unpacking(stream, offset..offset + piece.len(), place.expose_provenance());
            }
            self.used += piece.len();
        }
    }

    pub fn finish(mut self) -> Result<()> {
        self.chunks.iter_mut().map(|chunk| chunk.stream.finish()).fold(Ok(()), Result::and)
    }

    fn turn(&mut self) {
        if self.chunks.len() == 1 {
            self.chunks.push(Chunk::new(&self.buffer));
        }
        self.chunks.swap(0, 1);
        self.chunks[0].stream.wait();
        self.used = 0;
    }
}

impl Chunk {
    fn new(buffer: &Buffer) -> Self {
        Self { stream: Stream::new(buffer.own_device()), memory: Pinned::chunk(buffer.own_device()) }
    }
}

/// [`Buffer::transfer`] for a buffer on a device.
#[cold]
#[inline(never)]
pub(super) unsafe fn transfer<const PACK: bool>(
    base: *mut u8,
    layout: &Arc<Layout>,
    offset: usize,
    packed: *mut u8,
    len: usize,
) {
    let buffer = Buffer { base: base.addr(), len: offset + len, layout: Scatter(Some(layout.clone())) };
    // SAFETY: the caller vouches for `len` bytes at `packed`.
    unsafe {
        if PACK {
            download(&buffer, offset..buffer.len, packed).unwrap_or_else(keep_error);
        } else if let Some(mut stream) = unstaged(&buffer, len) {
            buffer.start_unpacking(&mut stream, offset..buffer.len, packed.expose_provenance());
        } else if len > 0 {
            Upload::new(&buffer).put(offset, slice::from_raw_parts(packed, len));
        }
    }
}

/// Copies `len` packed bytes between two buffers, of which at least one is on a device. Only a source on one may go with a
/// contiguous target.
#[cold]
pub(super) fn copy(source: &Buffer, target: &Buffer, len: usize) -> Result<()> {
    let [from, to] = [source, target].map(|buffer| buffer.device_run().map(|(_, start)| start));
    let on_device = |device, start: &dyn Fn(&mut Stream)| {
        let mut stream = Stream::new(device);
        start(&mut stream);
        stream.finish()
    };
    match (source.device(), target.device(), from, to) {
        _ if len == 0 || from.is_some() && from == to => Ok(()),
        (_, Some(device), Some(from), _) => {
            // SAFETY: the promises that made the buffers, and the stream is waited for.
            on_device(device, &|it| unsafe { target.start_unpacking(it, 0..len, from) })
        }
        // SAFETY: as above.
        (Some(device), _, _, Some(to)) => on_device(device, &|it| unsafe { source.start_packing(it, 0..len, to) }),
        (None, ..) => {
            let (mut upload, mut piece) = (Upload::new(target), vec![0; len.min(CHUNK)]);
            for offset in (0..len).step_by(CHUNK) {
                let piece = &mut piece[..CHUNK.min(len - offset)];
                source.pack(offset, piece);
                upload.put(offset, piece);
            }
            upload.finish()
        }
        _ if target.contiguous().is_some() => source.download(0, &target.part(0..len)),
        (_, None, ..) => Download::new(source, len).drain(0, |offset, bytes| target.unpack(offset, bytes)),
        _ => {
            let mut upload = Upload::new(target);
            Download::new(source, len).drain(0, |offset, bytes| upload.put(offset, bytes)).and(upload.finish())
        }
    }
}

/// # Safety
/// `to` has room for the range.
unsafe fn download(buffer: &Buffer, range: Range<usize>, to: *mut u8) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        if let Some(mut stream) = unstaged(buffer, range.len()) {
            buffer.start_packing(&mut stream, range, to.expose_provenance());
            return stream.finish();
        }
        let store = |at, bytes: &[u8]| to.add(at - range.start).copy_from(bytes.as_ptr(), bytes.len());
        Download::new(buffer, range.end).drain(range.start, store)
    }
}

/// A stream to copy `len` bytes on, if they are better given to the driver whole.
fn unstaged(buffer: &Buffer, len: usize) -> Option<Stream> {
    buffer.device_run().filter(|_| len >= SHORTEST_UNSTAGED).map(|(device, _)| Stream::new(device))
}

/// Passes on the copies that pack this range of a buffer at the address `packed`. There are as few as the drivers' rows and
/// planes allow, since each costs microseconds.
fn blocks(buffer: &Buffer, range: Range<usize>, packed: usize, copy: &mut dyn FnMut(Block)) {
    let mut growing = None::<Block>;
    let mut add = |next: Block| match growing.and_then(|block| stacked(block, next)) {
        Some(both) => growing = Some(both),
        None => growing.replace(next).into_iter().for_each(&mut *copy),
    };
    let (base, layout) = (buffer.base, buffer.layout.0.as_ref().expect("a device's buffer has a layout"));
    layout.walk::<true>(range.start, range.len(), |strip: Strip| {
        let (from, to) =
            (|run| base.wrapping_add_signed(strip.at(run)), |run| packed + strip.packed + run * strip.packed_stride);
        let pitch = strip.stride as usize;
        if strip.count > 1 && (strip.len..=Block::WIDEST_PITCH).contains(&pitch) {
            let (from, to) = (Pitched { start: from(0), pitch, height: strip.count }, to(0));
            let to = Pitched { start: to, pitch: strip.packed_stride, ..from };
            add(Block { from, to, width: strip.len, rows: strip.count, planes: 1 });
        } else {
            (0..strip.count).for_each(|run| add(Block::run(from(run), to(run), strip.len)));
        }
    });
    growing.into_iter().for_each(copy);
}

/// The block with `next` as a further plane, if that has its shape and lies where the next plane would.
fn stacked(block: Block, next: Block) -> Option<Block> {
    let side = |ours: Pitched, theirs: Pitched| {
        let (distance, unit) = (theirs.start.checked_sub(ours.start)?, ours.pitch * block.planes);
        let height = distance / unit;
        let fits = if block.planes == 1 {
            (block.rows..=Block::WIDEST_PITCH).contains(&height)
        } else {
            height == ours.height
        };
        (fits && ours.pitch == theirs.pitch && distance.is_multiple_of(unit)).then_some(Pitched { height, ..ours })
    };
    let is_alike = block.rows > 1 && (block.width, block.rows) == (next.width, next.rows);
    let (from, to) = side(block.from, next.from).zip(side(block.to, next.to)).filter(|_| is_alike)?;
    Some(Block { from, to, planes: block.planes + 1, ..block })
}

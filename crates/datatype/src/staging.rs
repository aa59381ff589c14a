//! The packed bytes of a buffer on a GPU, on their way through pinned host memory.
//!
//! Each direction alternates between two chunks, so that the device works on one while the processor works on the other.

use std::ops::Range;

use ferry_gpu::{Block, CHUNK, Channel, Pitched};

use crate::{Buffer, Strip};

/// Reads ahead. The buffer must not change while this exists.
pub struct Download {
    buffer: Buffer,
    end: usize,
    /// With the packed bytes that each holds, or is being filled with. The first is the one being read.
    chunks: Vec<(Channel, Range<usize>)>,
}

/// Writes behind. The bytes are in the buffer once this is dropped.
pub struct Upload {
    buffer: Buffer,
    /// The first is the one being filled.
    chunks: Vec<Channel>,
    used: usize,
}

impl Download {
    /// For a buffer on a device, whose bytes are wanted as far as `end`.
    pub fn new(buffer: &Buffer, end: usize) -> Self {
        Self { buffer: buffer.clone(), end, chunks: Vec::new() }
    }

    /// Some of the packed bytes from `offset` on. They end at a multiple of a chunk from where the reading began.
    pub fn bytes_from(&mut self, offset: usize) -> &[u8] {
        if !self.chunks.first().is_some_and(|(_, held)| held.contains(&offset)) {
            match self.chunks.get(1).is_some_and(|(_, held)| held.contains(&offset)) {
                true => self.chunks.swap(0, 1),
                false => self.fetch(0, offset),
            }
            self.fetch(1, self.chunks[0].1.end);
        }
        let (channel, held) = &mut self.chunks[0];
        channel.wait();
        // SAFETY: the channel is idle.
        unsafe { channel.chunk(offset - held.start..held.len()) }
    }

    /// Hands `take` the offset and the bytes of each piece from `offset` to the end.
    pub(crate) fn drain(mut self, mut offset: usize, mut take: impl FnMut(usize, &[u8])) {
        while offset < self.end {
            let bytes = self.bytes_from(offset);
            take(offset, bytes);
            offset += bytes.len();
        }
    }

    fn fetch(&mut self, chunk: usize, offset: usize) {
        let wanted = offset..self.end.min(offset + CHUNK);
        if wanted.is_empty() {
            return;
        } else if chunk == self.chunks.len() {
            self.chunks.push((channel_for(&self.buffer), 0..0));
        }
        let (channel, held) = &mut self.chunks[chunk];
        *held = wanted.clone();
        let packed = channel.chunk_address();
        // SAFETY: the promise that made the buffer, and the chunk is read only after a wait.
        unsafe { channel.start(|copy| blocks(&self.buffer, wanted, packed, copy)) };
    }
}

impl Upload {
    /// For a buffer on a device.
    pub fn new(buffer: &Buffer) -> Self {
        Self { buffer: buffer.clone(), chunks: vec![channel_for(buffer)], used: 0 }
    }

    /// Stores the packed bytes from `offset` on, and drops those that there is no room for.
    pub fn put(&mut self, offset: usize, bytes: &[u8]) {
        let bytes = &bytes[..bytes.len().min(self.buffer.len().saturating_sub(offset))];
        for (offset, piece) in (offset..).step_by(CHUNK).zip(bytes.chunks(CHUNK)) {
            if self.used + piece.len() > CHUNK {
                self.turn();
            }
            let (channel, place) = (&mut self.chunks[0], self.used..self.used + piece.len());
            let (packed, range) = (channel.chunk_address() + place.start, offset..offset + piece.len());
            self.used = place.end;
            // SAFETY: the copies under way use only what lies before this place, and the rest is the buffer's promise.
            unsafe {
                channel.chunk(place).copy_from_slice(piece);
                channel.start(|copy| {
                    blocks(&self.buffer, range, packed, &mut |it| copy(Block { from: it.to, to: it.from, ..it }))
                });
            }
        }
    }

    fn turn(&mut self) {
        if self.chunks.len() == 1 {
            self.chunks.push(channel_for(&self.buffer));
        }
        self.chunks.swap(0, 1);
        self.chunks[0].wait();
        self.used = 0;
    }
}

/// Copies `len` packed bytes between two buffers, of which at least one is on a device.
#[cold]
pub(crate) fn copy(source: &Buffer, target: &Buffer, len: usize) {
    if len == 0 {
    } else if let Some(((_, from), (device, to))) = source.device_run().zip(target.device_run()) {
        if from != to {
            // SAFETY: the promises that made the buffers, and the channel waits as it is dropped.
            unsafe { Channel::new(device).start(|copy| copy(Block::run(from, to, len))) };
        }
    } else if source.device().is_none() {
        let (mut upload, mut piece) = (Upload::new(target), vec![0; len.min(CHUNK)]);
        for offset in (0..len).step_by(CHUNK) {
            let piece = &mut piece[..CHUNK.min(len - offset)];
            source.pack(offset, piece);
            upload.put(offset, piece);
        }
    } else if target.device().is_none() {
        Download::new(source, len).drain(0, |offset, bytes| target.unpack(offset, bytes));
    } else {
        let mut upload = Upload::new(target);
        Download::new(source, len).drain(0, |offset, bytes| upload.put(offset, bytes));
    }
}

fn channel_for(buffer: &Buffer) -> Channel {
    Channel::new(buffer.device().expect("only a device's buffers are staged"))
}

/// Passes on the copies that pack this range of a buffer at the address `packed`. There are as few as the drivers' rows and
/// planes allow, since each costs microseconds.
fn blocks(buffer: &Buffer, range: Range<usize>, packed: usize, copy: &mut dyn FnMut(Block)) {
    let mut growing = None::<Block>;
    let mut add = |next: Block| match growing.and_then(|block| stacked(block, next)) {
        Some(both) => growing = Some(both),
        None => growing.replace(next).into_iter().for_each(&mut *copy),
    };
    buffer.strips(range, |base, strip: Strip| {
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

//! A schedule's copies within one rank. Those from the user's buffers fail the call if a GPU cannot be read.

use super::{LengthRule, Schedule};
use crate::coll::Blocks;
use crate::coll::temp::store;
use crate::datatype::Buffer;

impl Schedule<'_> {
    /// The buffer itself if it is contiguous, and otherwise a packed copy.
    pub fn reading(&mut self, buffer: &Buffer) -> Buffer {
        if buffer.contiguous().is_some() { buffer.clone() } else { self.packed(buffer) }
    }

    pub fn copy_of(&mut self, buffer: &Buffer) -> Buffer {
        let copy = self.temp.alloc(buffer.len());
        self.pack(buffer, &copy);
        copy
    }

    /// Copies of the first `count` blocks of `input`, if receiving into `output` would overwrite them.
    pub fn copy_if_aliased(&mut self, input: &Blocks, count: usize, output: &Blocks) -> Option<Blocks> {
        input.start_with(output).then(|| self.copy_blocks(input, count))
    }

    /// Copies as many packed bytes as both buffers have, unless they are there already.
    #[inline(always)]
    pub fn pack(&mut self, from: &Buffer, to: &Buffer) {
        if from.device().is_some() {
            std::hint::cold_path();
            return to.try_copy_from(from).unwrap_or_else(|error| self.fail(error));
        }
        store(from, to);
    }

    /// Fills a contiguous buffer from one on a GPU. If that fails, so does the call, on every rank that the data would reach.
    #[cold]
    pub fn download(&mut self, from: &Buffer, offset: usize, into: &Buffer) {
        from.download(offset, into).unwrap_or_else(|error| self.fail(error));
    }

    /// This rank's message to itself.
    #[inline(always)]
    pub fn copy(&mut self, from: &Buffer, to: &Buffer) {
        if from.len() > to.len() {
            self.check_mismatch(self.rank(), self.signature, from.len(), to.len(), LengthRule::Exact);
        }
        if self.pending.is_empty() { self.pack(from, to) } else { self.copy_while_sending(from, to) }
    }

    /// Copies this rank's own block into the output, unless the call is in place and so has no input.
    #[inline(always)]
    pub fn copy_own(&mut self, input: Option<&Buffer>, output: &Buffer) {
        if let Some(input) = input {
            self.copy(input, output);
        }
    }

    /// Stores what `sender` has sent, and this rank has received elsewhere, in the buffer that the user gave for it.
    pub fn deliver(&mut self, sender: usize, data: &Buffer, buffer: &Buffer) {
        self.check_user_buffer(sender, data.len(), buffer);
        store(data, buffer);
    }

    /// A receiver that took this rank to be away computing would have the kernel fetch its message, which is slower than waiting.
    #[inline(never)]
    fn copy_while_sending(&mut self, from: &Buffer, to: &Buffer) {
        self.comm.engine().host().while_paused(|| self.pack(from, to));
    }

    #[inline(never)]
    fn packed(&mut self, buffer: &Buffer) -> Buffer {
        let copy = self.temp.writing(buffer);
        self.pack(buffer, &copy);
        copy
    }

    #[cold]
    fn copy_blocks(&mut self, blocks: &Blocks, count: usize) -> Blocks {
        Blocks::Listed((0..count).map(|index| self.copy_of(&blocks.get(index))).collect())
    }
}

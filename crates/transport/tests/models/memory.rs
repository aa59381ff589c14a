//! Shared memory whose races loom can see.

use std::ptr::NonNull;

use crate::slot::Stamped;
use crate::sync::UnsafeCell;

/// Plain bytes, which loom knows nothing of. Each block has a cell that is written and read along with it.
pub struct Watched {
    bytes: NonNull<[u8]>,
    block: usize,
    cells: Vec<UnsafeCell<()>>,
}

impl Watched {
    pub fn new(blocks: usize, block: usize) -> Self {
        let bytes = NonNull::from(vec![0; blocks * block].leak());
        Self { bytes, block, cells: (0..blocks).map(|_| UnsafeCell::new(())).collect() }
    }

    pub fn start(&self) -> NonNull<u8> {
        self.bytes.cast()
    }

    pub fn fill(&self, room: &mut [u8], value: u8) {
        self.cells_of(room).for_each(|cell| cell.with_mut(|_| ()));
        room.fill(value);
    }

    pub fn check(&self, data: &[u8], value: u8, len: usize) {
        self.cells_of(data).for_each(|cell| cell.with(|_| ()));
        assert!(data == vec![value; len], "the data numbered {value} is damaged");
    }

    /// There are none for data inside a slot, whose body is a cell already.
    fn cells_of(&self, data: &[u8]) -> impl Iterator<Item = &UnsafeCell<()>> + use<'_> {
        let offset = data.as_ptr().addr().wrapping_sub(self.start().addr().get());
        let len = if offset < self.bytes.len() { data.len() } else { 0 };
        (0..len).step_by(self.block).map(move |at| &self.cells[(offset + at) / self.block])
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box.
        drop(unsafe { Box::from_raw(self.bytes.as_ptr()) });
    }
}

pub fn slot<Body>(body: Body) -> Stamped<Body> {
    Stamped { stamp: Default::default(), body: UnsafeCell::new(body) }
}

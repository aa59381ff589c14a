//! What an operation needs while the driver has it: a slot, with a registered bounce buffer. All peers share the slots.

use std::io;
use std::ptr::NonNull;

use ferry_system::Pages;

use super::driver::{Access, Driver, Local, Properties};
use super::rails::{Rails, Region};
use crate::Peer;

pub const SMALL_PACKET: usize = 4 << 10;

/// Of small slots and of large ones: how many are made at a time, and how many may be in use.
const SLAB: [usize; 2] = [32, 8];
const MOST: [usize; 2] = [256, 64];

pub struct Slots<D: Driver> {
    all: Vec<Slot>,
    slabs: Vec<(Option<Region<D>>, Pages)>,
    /// These three are for the small slots and the large. The free ones are a stack, so that few buffers are ever touched.
    free: [Vec<usize>; 2],
    in_use: [usize; 2],
    sizes: [usize; 2],
    pins: bool,
}

struct Slot {
    bytes: NonNull<[u8]>,
    slab: usize,
    user: Option<(Peer, Purpose)>,
}

#[derive(Clone, Copy)]
pub enum Purpose {
    Send {
        has_tail: bool,
    },
    /// A piece of the transfer of this number. If it brings bytes into the bounce buffer, this says where they belong.
    Piece(u64, Option<NonNull<[u8]>>),
}

// SAFETY: the buffers are the slots' own, and a transfer's memory is valid for whichever thread polls.
unsafe impl<D: Driver> Send for Slots<D> {}

impl<D: Driver> Slots<D> {
    /// Makes the first slots at once, so that a limit on locked memory shows while another network can still be chosen.
    pub fn new(driver: &mut Rails<D>, properties: &Properties) -> io::Result<Self> {
        let (all, slabs, free, in_use) = Default::default();
        let (sizes, pins) = ([SMALL_PACKET, properties.max_packet], properties.pins);
        let mut slots = Self { all, slabs, free, in_use, sizes, pins };
        slots.grow(driver, 0).and_then(|()| slots.grow(driver, 1)).map(|()| slots)
    }

    /// The slot that the next operation on so many bytes is to use. `None` until one has ended.
    pub fn next_free(&mut self, driver: &mut Rails<D>, len: usize) -> Option<usize> {
        let class = class_of(len);
        if self.free[class].is_empty() && self.in_use[class] < MOST[class] {
            self.grow(driver, class).ok()?;
        }
        self.free[class].last().copied()
    }

    /// The first bytes of a slot's bounce buffer.
    pub fn buffer(&self, slot: usize, len: usize) -> Local<'_, Region<D>> {
        let Slot { bytes, slab, .. } = self.all[slot];
        assert!(len <= bytes.len());
        Local { bytes: NonNull::slice_from_raw_parts(bytes.cast(), len), region: self.slabs[slab].0.as_ref() }
    }

    /// The same, of a slot that is free.
    pub fn bytes(&mut self, slot: usize, len: usize) -> &mut [u8] {
        // SAFETY: the driver does not have the slot.
        unsafe { self.buffer(slot, len).bytes.as_mut() }
    }

    /// The slot must be the [next](Self::next_free) of its size.
    pub fn occupy(&mut self, slot: usize, peer: Peer, purpose: Purpose) {
        let class = class_of(self.all[slot].bytes.len());
        self.free[class].pop();
        self.in_use[class] += 1;
        self.all[slot].user = Some((peer, purpose));
    }

    /// Returns what the slot was doing, unless that was abandoned.
    pub fn vacate(&mut self, slot: usize) -> Option<(Peer, Purpose)> {
        let (class, user) = (class_of(self.all[slot].bytes.len()), self.all[slot].user.take());
        self.free[class].push(slot);
        self.in_use[class] -= usize::from(user.is_some());
        user
    }

    /// A driver may try a dead peer for ever, so the slots that it has for one no longer count.
    pub fn abandon(&mut self, peer: Peer) {
        for slot in &mut self.all {
            let was_in_use = slot.user.take_if(|(user, _)| *user == peer).is_some();
            self.in_use[class_of(slot.bytes.len())] -= usize::from(was_in_use);
        }
    }

    fn grow(&mut self, driver: &mut Rails<D>, class: usize) -> io::Result<()> {
        let (size, slab) = (self.sizes[class], self.slabs.len());
        let pages = Pages::new(SLAB[class] * size)?;
        let region = self.pins.then(|| driver.register(pages.bytes(), Access::Buffer)).transpose()?;
        self.free[class].extend((self.all.len()..self.all.len() + SLAB[class]).rev());
        self.all.extend(pages.chunks(size).take(SLAB[class]).map(|bytes| Slot { bytes, slab, user: None }));
        self.slabs.push((region.map(|registered| registered.region), pages));
        Ok(())
    }
}

fn class_of(len: usize) -> usize {
    usize::from(len > SMALL_PACKET)
}

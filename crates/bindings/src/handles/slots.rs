//! The slot that each id stands for, and which ids are free.
//!
//! Below its top two bits, an id has one of two forms. The first two million slots are a static array, which the short
//! paths index directly. Only a program with more live handles than that, as a rule one that leaks them, reaches the
//! overflow, which is allocated in chunks and trades bits of the generation for bits of the slot.
//!
//! ```text
//! direct    1 1 0  generation: 8  slot: 21
//! overflow  1 1 1  generation: 1  slot: 28
//! ```

use std::collections::VecDeque;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, AtomicU64};

use ferry_core::{Result, ensure};

use super::{Object, PREDEFINED_SLOTS, USER_BITS};

pub struct HandleSlot {
    /// The kind and id of the object, or 0.
    pub tag: AtomicU64,
    pub object: AtomicPtr<Object>,
}

pub struct Ids {
    /// The ids that freed slots had last, the oldest first.
    freed: VecDeque<u32>,
    /// How many slots have ever been used, counting the direct ones first.
    used: u32,
}

impl HandleSlot {
    /// The slot of a direct id. For an id of the overflow, it is one whose tag cannot match.
    pub fn direct(id: u32) -> &'static Self {
        &DIRECT[(id % DIRECT_SLOTS) as usize]
    }

    /// The slot of any id. For garbage, it is one whose tag cannot match.
    pub fn of(id: u32) -> &'static Self {
        let index = (id % OVERFLOW_SLOTS) as usize;
        match OVERFLOW[index / CHUNK].get() {
            Some(chunk) if id & IN_OVERFLOW != 0 => &chunk[index % CHUNK],
            _ => Self::direct(id),
        }
    }

    const fn vacant() -> Self {
        Self { tag: AtomicU64::new(0), object: AtomicPtr::new(ptr::null_mut()) }
    }
}

impl Ids {
    pub const fn new() -> Self {
        Self { freed: VecDeque::new(), used: PREDEFINED_SLOTS }
    }

    pub fn take(&mut self) -> Result<u32> {
        const SLOTS: u32 = DIRECT_SLOTS + OVERFLOW_SLOTS;
        if (self.freed.len() > QUARANTINE || self.used == SLOTS)
            && let Some(last) = self.freed.pop_front()
        {
            return Ok(next_generation(last));
        }
        ensure!(self.used < SLOTS, NoMem, "{SLOTS} objects have handles, which is the limit; free some");
        let slot = self.used;
        self.used += 1;
        let Some(index) = slot.checked_sub(DIRECT_SLOTS) else { return Ok(USER_BITS | slot) };
        OVERFLOW[index as usize / CHUNK].get_or_init(|| (0..CHUNK).map(|_| HandleSlot::vacant()).collect());
        Ok(USER_BITS | IN_OVERFLOW | index)
    }

    pub fn give_back(&mut self, id: u32) {
        self.freed.extend((id >= PREDEFINED_SLOTS).then_some(id));
    }

    /// The slots that have ever been used.
    pub fn slots(&self) -> impl Iterator<Item = &'static HandleSlot> {
        let overflow = OVERFLOW.iter().map_while(OnceLock::get).flatten();
        DIRECT.iter().chain(overflow).take(self.used as usize)
    }
}

const DIRECT_SLOTS: u32 = 1 << 21;
const OVERFLOW_SLOTS: u32 = 1 << 28;
const IN_OVERFLOW: u32 = 1 << 29;
const CHUNK: usize = 1 << 18;

/// A freed slot waits behind this many others. With 256 generations, a direct id then comes back after two million frees.
const QUARANTINE: usize = 8192;

/// Only the pages in use cost memory.
static DIRECT: [HandleSlot; DIRECT_SLOTS as usize] = [const { HandleSlot::vacant() }; _];
static OVERFLOW: [OnceLock<Box<[HandleSlot]>>; OVERFLOW_SLOTS as usize / CHUNK] = [const { OnceLock::new() }; _];

fn next_generation(id: u32) -> u32 {
    if id & IN_OVERFLOW == 0 { USER_BITS | ((id + DIRECT_SLOTS) % IN_OVERFLOW) } else { id ^ OVERFLOW_SLOTS }
}

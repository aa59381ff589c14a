//! The table of the objects that the user has handles to.
//!
//! A handle's *id* has 32 bits. A predefined handle's is its value in the standard ABI, which is also its slot. Any other
//! has the top two bits set, which keeps it clear of MPICH's values and, sign-extended, of all addresses; then come a
//! generation, so that a stale handle is noticed, and the slot. Looking one up takes no lock.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ferry_core::{Result, ensure};

use crate::abi::Kind;
use crate::attributes::Attributes;
use crate::handlers::HandlerSlot;

pub const PREDEFINED_SLOTS: u32 = 1 << 10;
pub const USER_BITS: u32 = 0b11 << 30;
pub const FIRST_USER_VALUE: i64 = USER_BITS as i32 as i64;

/// A type that handles of one kind refer to. No two types have the same kind.
pub trait Stored: Sized + 'static {
    const KIND: Kind;

    /// Learns its handle, before anyone can look it up.
    fn adopt(&self, _object: &Object) {}
}

/// What every object has, whatever its kind.
pub struct Object {
    pub id: u32,
    pub kind: Kind,
    pub handler: HandlerSlot,
    pub attributes: Attributes,
    pub name: Mutex<Option<OsString>>,
    /// The id of the session that it derives from, or 0.
    pub session: AtomicU32,
}

/// An object with its value, to which it dereferences.
#[repr(C)]
pub struct Entry<T> {
    pub object: Object,
    pub value: T,
}

/// A handle to be returned as it is.
pub struct Handle<T> {
    pub id: u32,
    kind: PhantomData<T>,
}

/// The object with this id and kind.
///
/// The reference lasts until the user frees the handle. The standard forbids that while another call is using it.
#[inline(always)]
pub fn find(kind: Kind, id: u32) -> Option<&'static Object> {
    let slot = slot(id);
    // SAFETY: the tag is set after the object and cleared before it is freed.
    (slot.tag.load(Ordering::Acquire) == tag(kind, id)).then(|| unsafe { &*slot.object.load(Ordering::Relaxed) })
}

/// The object with this id, of whichever kind.
pub fn find_any(id: u32) -> Option<&'static Object> {
    [Kind::Comm, Kind::Win, Kind::File, Kind::Session].into_iter().find_map(|kind| find(kind, id))
}

/// What `pick` takes from each object of a kind. No other thread can drop one meanwhile.
pub fn collect<T: Stored, U>(pick: impl Fn(&Entry<T>) -> Option<U>) -> Vec<U> {
    let vacant = lock(&VACANT);
    let ids = SLOTS[..vacant.never_used as usize].iter().map(|slot| slot.tag.load(Ordering::Relaxed) as u32);
    ids.filter_map(Entry::find).filter_map(pick).collect()
}

/// Gives a value a new handle.
pub fn insert<T: Stored>(value: T) -> Result<&'static Entry<T>> {
    Ok(fill(new_id()?, value))
}

/// Puts a value behind a predefined handle, unless another thread just did.
pub fn define<T: Stored>(id: u32, value: T) -> &'static Entry<T> {
    let _one_at_a_time = lock(&VACANT);
    Entry::find(id).unwrap_or_else(|| fill(id, value))
}

/// Gives a handle another value.
///
/// # Safety
/// Nothing refers to its value yet.
pub unsafe fn replace<T: Stored>(id: u32, value: T) {
    if Entry::<T>::find(id).is_some() {
        // SAFETY: `fill` boxed an `Entry<T>`, and the rest is the caller's promise.
        unsafe { (*slot(id).object.load(Ordering::Relaxed).cast::<Entry<T>>()).value = value };
    }
}

/// Ends a handle's life. References to its entry must not be used again.
pub fn remove<T: Stored>(id: u32) -> Option<T> {
    let slot = slot(id);
    slot.tag.compare_exchange(tag(T::KIND, id), 0, Ordering::Acquire, Ordering::Relaxed).ok()?;
    // SAFETY: the tag says that `fill` boxed an `Entry<T>`, and only one thread can clear it.
    let entry = unsafe { Box::from_raw(slot.object.load(Ordering::Relaxed).cast::<Entry<T>>()) };
    lock(&VACANT).freed.extend((id >= PREDEFINED_SLOTS).then_some(id));
    Some(entry.value)
}

/// Ends the life of every handle of a kind that derives from this session, or with 0 from the world model.
pub fn remove_derived<T: Stored>(session: u32) -> impl Iterator<Item = T> {
    let ids =
        collect(|Entry::<T> { object, .. }| (object.session.load(Ordering::Relaxed) == session).then_some(object.id));
    ids.into_iter().filter_map(remove)
}

/// A panic ends the job, so no lock is ever left poisoned.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<T: Stored> Entry<T> {
    #[inline(always)]
    pub fn find(id: u32) -> Option<&'static Self> {
        // SAFETY: an object of this kind is the first field of an `Entry<T>`.
        find(T::KIND, id).map(|object| unsafe { &*ptr::from_ref(object).cast::<Self>() })
    }

    pub fn handle(&self) -> Handle<T> {
        Handle::new(self.object.id)
    }
}

impl<T> Deref for Entry<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> Handle<T> {
    pub const fn new(id: u32) -> Self {
        Self { id, kind: PhantomData }
    }
}

const SLOT_COUNT: u32 = 1 << 21;
/// A freed slot waits behind this many others. With 512 generations, an id then comes back after two million frees.
const RESTING: usize = 4096;

struct Slot {
    tag: AtomicU64,
    object: AtomicPtr<Object>,
}

/// Only the pages in use cost memory.
static SLOTS: [Slot; SLOT_COUNT as usize] =
    [const { Slot { tag: AtomicU64::new(0), object: AtomicPtr::new(ptr::null_mut()) } }; _];

struct Vacant {
    /// The ids that freed slots had last, the oldest first.
    freed: VecDeque<u32>,
    never_used: u32,
}

static VACANT: Mutex<Vacant> = Mutex::new(Vacant { freed: VecDeque::new(), never_used: PREDEFINED_SLOTS });

#[inline(always)]
fn slot(id: u32) -> &'static Slot {
    &SLOTS[(id % SLOT_COUNT) as usize]
}

/// Never 0, which marks a vacant slot.
#[inline(always)]
fn tag(kind: Kind, id: u32) -> u64 {
    (kind as u64 + 1) << 32 | u64::from(id)
}

fn new_id() -> Result<u32> {
    let mut vacant = lock(&VACANT);
    if (vacant.freed.len() > RESTING || vacant.never_used == SLOT_COUNT)
        && let Some(last) = vacant.freed.pop_front()
    {
        return Ok(last.wrapping_add(SLOT_COUNT) | USER_BITS);
    }
    ensure!(vacant.never_used < SLOT_COUNT, NoMem, "{SLOT_COUNT} objects have handles, which is the limit; free some");
    vacant.never_used += 1;
    Ok((vacant.never_used - 1) | USER_BITS)
}

fn fill<T: Stored>(id: u32, value: T) -> &'static Entry<T> {
    let (handler, attributes, name, session) = Default::default();
    let object = Object { id, kind: T::KIND, handler, attributes, name, session };
    value.adopt(&object);
    let entry = Box::into_raw(Box::new(Entry { object, value }));
    slot(id).object.store(entry.cast(), Ordering::Relaxed);
    slot(id).tag.store(tag(T::KIND, id), Ordering::Release);
    // SAFETY: it lives until `remove`.
    unsafe { &*entry }
}

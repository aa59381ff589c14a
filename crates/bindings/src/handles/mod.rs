//! The table of the objects that the user has handles to.
//!
//! A handle's *id* has 32 bits. A predefined handle's is its value in the standard ABI, which is also its slot. Any other
//! has the top two bits set, which keeps it clear of MPICH's values and, sign-extended, of all addresses; then come a
//! generation, so that a stale handle is noticed, and the slot. Looking one up takes no lock.
//!
//! An entry is a leaked box, so a reference to it is `'static`. What frees one is `unsafe`, as `Box::from_raw` is.

mod references;
mod slots;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering};

use ferry_core::{Result, locked};

use self::references::References;
pub use self::references::{free, release};
use self::slots::{HandleSlot, Ids};
use crate::abi::ObjectKind;
use crate::attributes::Attributes;
use crate::handlers::HandlerSlot;

pub const PREDEFINED_SLOTS: u32 = 1 << 10;
pub const USER_BITS: u32 = 0b11 << 30;
pub const FIRST_USER_VALUE: i64 = USER_BITS as i32 as i64;

/// A type that handles of one kind refer to. No two types have the same kind.
pub trait HandleTarget: Sized + 'static {
    const KIND: ObjectKind;

    /// Called when the value gets its handle, before any thread can look that up.
    fn adopt(&self, _object: &Object) {}
}

/// What every object has, whatever its kind.
pub struct Object {
    pub id: u32,
    pub kind: ObjectKind,
    pub handler: HandlerSlot,
    pub attributes: Attributes,
    pub name: Mutex<Option<OsString>>,
    /// The id of the session that it derives from, or 0. Set by [`Self::derive_from`].
    pub session: AtomicU32,
    references: References,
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
pub fn find(kind: ObjectKind, id: u32) -> Option<&'static Object> {
    occupant(HandleSlot::of(id), kind, id)
}

/// The same for the fast paths. It misses the objects in the overflow, which [`find`] then finds.
pub fn find_direct(kind: ObjectKind, id: u32) -> Option<&'static Object> {
    occupant(HandleSlot::direct(id), kind, id)
}

/// The object with this id, of whichever kind.
pub fn find_any(id: u32) -> Option<&'static Object> {
    [ObjectKind::Comm, ObjectKind::Win, ObjectKind::File, ObjectKind::Session]
        .into_iter()
        .find_map(|kind| find(kind, id))
}

/// What `pick` takes from each object of a kind. No other thread can drop one meanwhile.
pub fn collect<T: HandleTarget, U>(pick: impl Fn(&Entry<T>) -> Option<U>) -> Vec<U> {
    let ids = locked(&IDS);
    ids.slots().filter_map(|slot| Entry::find(slot.tag.load(Ordering::Relaxed) as u32)).filter_map(pick).collect()
}

/// Gives a value a new handle.
pub fn insert<T: HandleTarget>(value: T) -> Result<&'static Entry<T>> {
    let id = locked(&IDS).take()?;
    Ok(fill(id, value))
}

/// Puts a value behind a predefined handle, unless another thread just did.
pub fn define<T: HandleTarget>(id: u32, value: T) -> &'static Entry<T> {
    let _one_at_a_time = locked(&IDS);
    Entry::find(id).unwrap_or_else(|| fill(id, value))
}

/// Gives a handle another value.
///
/// # Safety
/// Nothing refers to its value yet.
pub unsafe fn replace<T: HandleTarget>(id: u32, value: T) {
    if Entry::<T>::find(id).is_some() {
        // SAFETY: `fill` boxed an `Entry<T>`, and the rest is the caller's promise.
        unsafe { (*HandleSlot::of(id).object.load(Ordering::Relaxed).cast::<Entry<T>>()).value = value };
    }
}

/// Ends a handle's life.
///
/// # Safety
/// No reference to its entry is used again, and no other thread is looking the handle up.
pub unsafe fn take<T: HandleTarget>(id: u32) -> Option<T> {
    let slot = HandleSlot::of(id);
    slot.tag.compare_exchange(tag(T::KIND, id), 0, Ordering::Acquire, Ordering::Relaxed).ok()?;
    let entry = slot.object.load(Ordering::Relaxed).cast::<Entry<T>>();
    // Taking the lock also waits for a `collect` that has seen the tag.
    locked(&IDS).give_back(id);
    // SAFETY: the tag says that `fill` boxed an `Entry<T>`, only one thread can clear it, and nothing else refers to it.
    let Entry { object, value } = *unsafe { Box::from_raw(entry) };
    if let session @ 1.. = object.session.load(Ordering::Relaxed) {
        locked(&DERIVED).remove(&(session, T::KIND as u8, id));
    }
    Some(value)
}

/// Ends the life of every handle of a kind that derives from this session, or with 0 from the world model.
///
/// # Safety
/// As for [`take`], for each of them.
pub unsafe fn take_derived<T: HandleTarget>(session: u32) -> impl Iterator<Item = T> {
    let kind = T::KIND as u8;
    let ids = if session == 0 {
        collect(|Entry::<T> { object, .. }| (object.session.load(Ordering::Relaxed) == 0).then_some(object.id))
    } else {
        locked(&DERIVED).range((session, kind, 0)..=(session, kind, u32::MAX)).map(|&(.., id)| id).collect()
    };
    // SAFETY: the caller's promise.
    ids.into_iter().filter_map(|id| unsafe { take(id) })
}

impl Object {
    /// Ties a new object to a session, or with 0 to the world model.
    pub fn derive_from(&self, session: u32) {
        self.session.store(session, Ordering::Relaxed);
        if session != 0 {
            locked(&DERIVED).insert((session, self.kind as u8, self.id));
        }
    }
}

impl<T: HandleTarget> Entry<T> {
    pub fn find(id: u32) -> Option<&'static Self> {
        Self::in_slot(HandleSlot::of(id), id)
    }

    /// As [`find_direct`].
    pub fn find_direct(id: u32) -> Option<&'static Self> {
        Self::in_slot(HandleSlot::direct(id), id)
    }

    fn in_slot(slot: &HandleSlot, id: u32) -> Option<&'static Self> {
        // SAFETY: an object of this kind is the first field of an `Entry<T>`.
        occupant(slot, T::KIND, id).map(|object| unsafe { &*ptr::from_ref(object).cast::<Self>() })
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

static IDS: Mutex<Ids> = Mutex::new(Ids::new());

/// The session, kind and id of each object that derives from a session, so that finalizing one visits only its own.
static DERIVED: Mutex<BTreeSet<(u32, u8, u32)>> = Mutex::new(BTreeSet::new());

fn occupant(slot: &HandleSlot, kind: ObjectKind, id: u32) -> Option<&'static Object> {
    // SAFETY: the tag is set after the object, which lives until a `take` whose caller vouches that nobody uses it.
    (slot.tag.load(Ordering::Acquire) == tag(kind, id)).then(|| unsafe { &*slot.object.load(Ordering::Relaxed) })
}

/// Never 0, which marks a vacant slot.
fn tag(kind: ObjectKind, id: u32) -> u64 {
    (kind as u64 + 1) << 32 | u64::from(id)
}

fn fill<T: HandleTarget>(id: u32, value: T) -> &'static Entry<T> {
    let (handler, attributes, name, session, references) = Default::default();
    let object = Object { id, kind: T::KIND, handler, attributes, name, session, references };
    value.adopt(&object);
    let entry = Box::into_raw(Box::new(Entry { object, value }));
    let slot = HandleSlot::of(id);
    slot.object.store(entry.cast(), Ordering::Relaxed);
    slot.tag.store(tag(T::KIND, id), Ordering::Release);
    // SAFETY: it lives until `take`.
    unsafe { &*entry }
}

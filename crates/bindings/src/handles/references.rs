//! Reference counts, for the handles that outlive the call that frees them: groups, datatypes and error handlers.
//!
//! In Open MPI and MPICH such a handle works for as long as another object uses it, and a communicator gives the same
//! handle for its group each time. Programs count on both.

use std::mem;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use ferry_core::datatype::Datatype;
use ferry_core::group::Group;
use ferry_core::locked;

use super::{Entry, Object, PREDEFINED_SLOTS, find, take};
use crate::abi::ObjectKind;
use crate::handlers::Errhandler;

pub struct References {
    /// The copies of the handle that the user has been given and has not freed.
    users: AtomicUsize,
    /// The user's copies plus the objects that use this one.
    all: AtomicUsize,
    /// The objects that this one uses.
    parts: Mutex<Vec<(ObjectKind, u32)>>,
}

impl Object {
    /// Counts one more copy of the handle, which the user will free.
    pub fn share(&self) {
        self.references.users.fetch_add(1, Relaxed);
        self.retain();
    }

    /// Whether the user has been given its handle, and has yet to free that.
    pub fn is_held_by_user(&self) -> bool {
        self.id >= PREDEFINED_SLOTS && self.references.users.load(Relaxed) > 0
    }

    /// Counts one more object that uses this one, and will [`release`] it.
    pub fn retain(&self) {
        self.references.all.fetch_add(1, Relaxed);
    }

    /// Keeps the handle of `part` valid for as long as this object lives.
    pub fn keep(&self, part: &Self) {
        if part.id >= PREDEFINED_SLOTS {
            part.retain();
            locked(&self.references.parts).push((part.kind, part.id));
        }
    }

    /// The entry of a group that this object keeps, if one is equal to `group`.
    pub fn kept_group(&self, group: &Group) -> Option<&Entry<Group>> {
        let parts = locked(&self.references.parts);
        parts.iter().filter_map(|&(_, id)| Entry::<Group>::find(id)).find(|kept| kept.value == *group)
    }
}

/// Frees one of the user's copies of a handle. Freeing more than there are takes nothing from the objects that use it.
///
/// # Safety
/// As for [`release`].
pub unsafe fn free(kind: ObjectKind, id: u32) {
    let count_down = |users: &AtomicUsize| users.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1)).is_ok();
    if find(kind, id).is_some_and(|object| count_down(&object.references.users)) {
        // SAFETY: the caller's promise.
        unsafe { release(kind, id) };
    }
}

/// Drops a reference. The last one ends the handle's life, and then its parts are released: in a loop, since datatypes
/// nest to any depth.
///
/// # Safety
/// The caller has the reference, and no longer uses what it looked up on the strength of it.
pub unsafe fn release(kind: ObjectKind, id: u32) {
    let (mut first, mut parts) = (Some((kind, id)), Vec::new());
    while let Some((kind, id)) = first.take().or_else(|| parts.pop()) {
        if id >= PREDEFINED_SLOTS
            && let Some(Object { references, .. }) = find(kind, id)
            && references.all.fetch_sub(1, AcqRel) == 1
        {
            parts.append(&mut locked(&references.parts));
            // SAFETY: that was the last reference.
            unsafe {
                match kind {
                    ObjectKind::Datatype => drop(take::<Datatype>(id)),
                    ObjectKind::Errhandler => drop(take::<Errhandler>(id)),
                    ObjectKind::Group => drop(take::<Group>(id)),
                    _ => unreachable!("an MPI_{kind:?} is not counted"),
                }
            }
        }
    }
}

/// A new object starts with one reference, the user's.
impl Default for References {
    fn default() -> Self {
        Self { users: 1.into(), all: 1.into(), parts: Mutex::default() }
    }
}

impl Drop for References {
    fn drop(&mut self) {
        for (kind, id) in mem::take(&mut *locked(&self.parts)) {
            // SAFETY: `keep` took the reference for this object, which is gone.
            unsafe { release(kind, id) };
        }
    }
}

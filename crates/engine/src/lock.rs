//! A lock that costs a lone thread two plain stores.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};

/// While the lock is *private*, the user's thread only marks that it is inside. A thread that wants in as well makes
/// the lock *shared*, and pays for both with a `membarrier`; from then on it is a spin lock.
#[repr(align(128))]
pub struct Lock<T> {
    shared: AtomicBool,
    inside: AtomicBool,
    taken: AtomicBool,
    value: UnsafeCell<T>,
}

pub struct Guard<'a, T> {
    lock: &'a Lock<T>,
    held: &'a AtomicBool,
}

// SAFETY: the lock admits one thread at a time, given the contract of `new`.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// # Safety
    /// While the lock is private, threads must not use it at the same time.
    pub unsafe fn new(value: T, shared: bool) -> Self {
        Self { shared: shared.into(), inside: false.into(), taken: false.into(), value: value.into() }
    }

    #[inline(always)]
    pub fn lock(&self) -> Guard<'_, T> {
        if !self.shared.load(Ordering::Relaxed) {
            self.inside.store(true, Ordering::Relaxed);
            // With the barrier in `share`: either that thread sees `inside`, or we see `shared`.
            compiler_fence(Ordering::SeqCst);
            if !self.shared.load(Ordering::Acquire) {
                return Guard { lock: self, held: &self.inside };
            }
            std::hint::cold_path();
            self.inside.store(false, Ordering::Relaxed);
        }
        if self.taken.swap(true, Ordering::Acquire) {
            self.contend();
        }
        Guard { lock: self, held: &self.taken }
    }

    /// Lets any thread lock. `barrier` must act as a memory fence on every thread that may be using the lock.
    pub fn share(&self, barrier: impl FnOnce()) {
        if self.taken.swap(true, Ordering::Acquire) {
            self.contend();
        }
        self.shared.store(true, Ordering::Relaxed);
        barrier();
        wait_while(|| self.inside.load(Ordering::Acquire));
        self.taken.store(false, Ordering::Release);
    }

    /// # Safety
    /// As for [`Self::new`].
    pub unsafe fn make_private(&self) {
        self.shared.store(false, Ordering::Release);
    }

    #[cold]
    fn contend(&self) {
        wait_while(|| self.taken.load(Ordering::Relaxed) || self.taken.swap(true, Ordering::Acquire));
    }
}

fn wait_while(mut busy: impl FnMut() -> bool) {
    let mut turns = 0_u32;
    while busy() {
        turns = turns.saturating_add(1);
        if turns < 64 {
            std::hint::spin_loop();
        } else {
            // After a restart, the holder needs the help of a thread that is going to use the network.
            ferry_system::Delegate::volunteer();
            std::thread::yield_now();
        }
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: we hold the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: we hold the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        self.held.store(false, Ordering::Release);
    }
}

//! The primitives under the queue, the channel, the board and the event count. The loom models compile those files over loom's versions.

pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

pub use ferry_system::cache::{prefetch_for_read, prefetch_for_write};
pub use ferry_system::futex::{wait as futex_wait, wake_all as futex_wake};

#[repr(transparent)]
pub struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

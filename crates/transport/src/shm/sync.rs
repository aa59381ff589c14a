//! The primitives under `channel`, `slot` and `event_count`. The loom models compile those files over loom's versions.

pub use std::sync::atomic::{AtomicU32, AtomicU64, Ordering, fence};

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

/// Asks for a cache line that this core is about to write.
pub fn prefetch_for_write<T>(address: *const T) {
    // SAFETY: a prefetch has no effect on the program, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetchw [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
    }
}

/// Asks for a cache line that this core is about to read.
pub fn prefetch_for_read<T>(address: *const T) {
    // SAFETY: a prefetch has no effect on the program, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("prefetcht0 [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address.addr(), options(nostack, nomem, preserves_flags));
    }
}

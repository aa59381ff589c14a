//! An event count on a futex: sleeping until another thread or process changes a condition.

use std::time::Duration;

use super::sync::{AtomicU32, Ordering, fence, futex_wait, futex_wake};

/// Counts notifications. The low bit is set while someone waits, so that notifying nobody costs one load.
#[derive(Default)]
#[repr(transparent)]
pub struct EventCount(AtomicU32);

/// Comes from [`EventCount::prepare_wait`]. Check the condition once more between that and [`EventCount::wait`].
#[derive(Clone, Copy, PartialEq)]
pub struct WaitToken(u32);

impl EventCount {
    pub fn prepare_wait(&self) -> WaitToken {
        let state = self.0.fetch_or(1, Ordering::Relaxed) | 1;
        // Pairs with the fence in `notify`: either the notifier sees the bit, or we see its change.
        fence(Ordering::SeqCst);
        WaitToken(state)
    }

    /// Returns after a notification that is later than `token`, after `limit`, or spuriously.
    pub fn wait(&self, token: WaitToken, limit: Duration) {
        futex_wait(&self.0, token.0, limit);
    }

    /// Wakes every waiter. Change the condition first.
    pub fn notify(&self) {
        fence(Ordering::SeqCst);
        self.notify_unfenced();
    }

    /// Like [`Self::notify`], without the fence. It may miss a waiter that is just preparing, unless the condition is
    /// changed and checked under a lock.
    pub fn notify_unfenced(&self) {
        let state = self.0.load(Ordering::Relaxed);
        if state & 1 == 1 {
            self.wake(state);
        }
    }

    #[cold]
    fn wake(&self, state: u32) {
        if self.0.compare_exchange(state, state.wrapping_add(1), Ordering::Relaxed, Ordering::Relaxed).is_ok() {
            futex_wake(&self.0);
        }
    }
}

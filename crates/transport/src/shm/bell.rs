//! Sleeping until another thread or process has news.

use std::time::Duration;

use super::sync::{AtomicU32, Ordering, fence, futex_wait, futex_wake};

/// A count of rings, with the low bit set while someone listens. Ringing is one load when nobody does.
#[derive(Default)]
#[repr(transparent)]
pub struct Bell(AtomicU32);

/// Proof that [`Bell::listen`] came first. Look for news once more between that and [`Bell::sleep`].
#[derive(Clone, Copy)]
pub struct Listening(u32);

impl Bell {
    pub fn listen(&self) -> Listening {
        let state = self.0.fetch_or(1, Ordering::Relaxed) | 1;
        // Pairs with the fence in `ring`: either the ringer sees the bit, or we see its news.
        fence(Ordering::SeqCst);
        Listening(state)
    }

    /// Returns when the bell has rung since `listening` began, after `limit`, or for no reason.
    pub fn sleep(&self, listening: Listening, limit: Duration) {
        futex_wait(&self.0, listening.0, limit);
    }

    /// Wakes every listener. Publish the news first.
    pub fn ring(&self) {
        fence(Ordering::SeqCst);
        self.ring_unfenced();
    }

    /// For news published under a lock that listeners take when they look.
    #[inline]
    pub fn ring_unfenced(&self) {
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

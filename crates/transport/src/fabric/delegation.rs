//! Which thread calls a driver: the caller's own, except that after a restart only one of the user's may use an adapter.

use ferry_system::{Delegate, is_library_thread};

use super::Warn;

pub struct Delegation {
    delegate: Option<Delegate>,
    warn: Option<Warn>,
}

impl Delegation {
    pub fn new(delegate: Option<Delegate>, warn: Warn) -> Self {
        Self { delegate, warn: Some(warn) }
    }

    #[inline(always)]
    pub fn call<T>(&mut self, work: impl FnOnce() -> T) -> T {
        if !self.delegate.as_ref().is_some_and(Delegate::is_needed_by_this_thread) {
            return work();
        }
        let (mut work, mut outcome) = (Some(work), None);
        self.delegate(&mut || outcome = work.take().map(|work| work()));
        outcome.expect("the delegate has made the call")
    }

    #[cold]
    fn delegate(&mut self, call: &mut dyn FnMut()) {
        if let Some(warn) = self.warn.take_if(|_| !is_library_thread()) {
            warn(
                "messages are slower since the restart, for Linux lets only one restored thread use an adapter\n  \
                 that is the first to call MPI after a restart or a checkpoint, if it does so within a second"
                    .into(),
            );
        }
        // SAFETY: the calls use a driver and a receiver, and any thread may use those, one at a time.
        self.delegate.iter().for_each(|delegate| unsafe { delegate.run(call) });
    }
}

//! What the launcher of a fault-tolerant job tells its ranks unasked.

use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

/// A job's id, and a rank in it.
pub type ProcessName = (u64, u32);

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Notice {
    /// The process is gone, so it will touch no memory again.
    Failed(ProcessName),
    /// The communicator with this context is revoked.
    Revoked(u64),
}

/// Every notice so far, in order.
#[derive(Default)]
pub struct Notices {
    all: Mutex<Vec<Notice>>,
    count: AtomicUsize,
}

impl Notices {
    /// One load, if there is no such notice yet.
    pub fn get(&self, index: usize) -> Option<Notice> {
        (index < self.count.load(Relaxed)).then(|| self.all.lock().unwrap()[index])
    }

    pub(crate) fn add(&self, notice: Notice) {
        let mut all = self.all.lock().unwrap();
        all.push(notice);
        self.count.store(all.len(), Relaxed);
    }
}

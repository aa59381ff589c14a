//! The event count.

use std::time::Duration;

use loom::sync::Arc;
use loom::thread;

use crate::event_count::EventCount;
use crate::model;
use crate::sync::{AtomicU32, Ordering};

/// A lost wake-up shows as a deadlock, since the model's sleep has no time limit.
#[test]
fn no_waiter_misses_a_notification() {
    model(3, || {
        let shared = Arc::new((EventCount::default(), AtomicU32::new(0)));
        let sleepers = [1, 2].map(|awaited| {
            let shared = shared.clone();
            thread::spawn(move || {
                loop {
                    let token = shared.0.prepare_wait();
                    if shared.1.load(Ordering::Relaxed) >= awaited {
                        return;
                    }
                    shared.0.wait(token, Duration::MAX);
                }
            })
        });
        for value in [1, 2] {
            shared.1.store(value, Ordering::Relaxed);
            shared.0.notify();
        }
        sleepers.into_iter().for_each(|sleeper| sleeper.join().unwrap());
    });
}

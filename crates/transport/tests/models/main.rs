//! loom models of the shared-memory channel and the wake-up: the real source files, over loom's primitives.

#[allow(dead_code)]
#[path = "../../src/shm/channel.rs"]
mod channel;
#[allow(dead_code)]
#[path = "../../src/shm/event_count.rs"]
mod event_count;
#[allow(dead_code)]
#[path = "../../src/shm/slot.rs"]
mod slot;
mod sync;

use std::ptr::NonNull;
use std::time::Duration;

use channel::{CachePadded, Channel, ChannelHeader, Rings, Shuttles};
use event_count::EventCount;
use ferry_transport::Header;
use loom::sync::Arc;
use loom::thread;
use slot::{RingSlot, Stamped};
use sync::{AtomicU32, Ordering, UnsafeCell};

#[test]
fn frames_keep_their_order_across_routes_and_wraps() {
    model(2, || {
        let [mut near, mut far] = channel();
        let lens = [8, 64, 24, 64, 0, 50, 8];
        let sender = thread::spawn(move || (1..).zip(lens).for_each(|(number, len)| send(&mut far, number, len)));
        (1..).zip(lens).for_each(|(number, len)| expect(&mut near, number, len));
        sender.join().unwrap();
    });
}

#[test]
fn an_express_slot_is_reused_only_after_its_ack() {
    model(2, || swap(8));
}

#[test]
fn a_shuttle_has_one_owner_at_a_time() {
    model(2, || swap(64));
}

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

fn model(preemptions: usize, body: fn()) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(preemptions);
    builder.max_branches = 100_000;
    builder.check(body);
}

fn swap(len: usize) {
    let swap = move |mut end: Channel| {
        for number in 1..=4 {
            send(&mut end, number, len);
            expect(&mut end, number, len);
        }
    };
    let [near, far] = channel();
    let other = thread::spawn(move || swap(far));
    swap(near);
    other.join().unwrap();
}

/// Both ends, with rings so small that they fill and wrap.
fn channel() -> [Channel; 2] {
    fn slot<Body>(body: Body) -> Stamped<Body> {
        Stamped { stamp: Default::default(), body: UnsafeCell::new(body) }
    }
    fn leak<T>(value: T) -> NonNull<T> {
        Box::leak(Box::new(value)).into()
    }
    let common = leak(ChannelHeader {
        express: CachePadded([(); 2].map(|()| [[0; _]; 2].map(slot))),
        freed: std::array::from_fn(|_| CachePadded(Default::default())),
    });
    let rings = [(); 2].map(|()| Rings {
        slots: leak::<[RingSlot; 2]>([([0; 2], [0; _]); 2].map(slot)).cast(),
        slot_count: 2,
        bytes: leak([0_u8; 256]).cast(),
        byte_count: 256,
    });
    let shuttles = Shuttles { first: leak([0_u8; 128]).cast(), count: 2, len: 64 };
    // SAFETY: the memory is zeroed, never freed, and used by these two ends alone.
    [0, 1].map(|side| unsafe { Channel::new(common.as_ref(), rings, shuttles, side) })
}

fn header(number: u8) -> Header {
    Header { kind: number, words: [(number / 5).into(), number.into()] }
}

fn send(end: &mut Channel, number: u8, len: usize) {
    while !end.send(header(number), len, true, |room| room.fill(number)) {
        thread::yield_now();
    }
}

fn expect(end: &mut Channel, number: u8, len: usize) {
    let check = |seen: Header, payload: &[u8]| {
        assert_eq!((seen, payload), (header(number), &vec![number; len][..]));
        true
    };
    while end.receive(check).is_none() {
        thread::yield_now();
    }
}

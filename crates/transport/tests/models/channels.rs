//! A pair's channel.

use std::ptr::NonNull;
use std::rc::Rc;

use ferry_transport::Header;
use loom::thread;

use crate::channel::{CachePadded, Channel, ChannelHeader, LINE, Rings, Shuttles};
use crate::memory::{Watched, slot};
use crate::model;
use crate::slot::RingSlot;

/// With the bytes of both rings, and the shuttles.
type End = (Channel, Rc<Watched>);

#[test]
fn frames_keep_their_order_across_routes_and_wraps() {
    model(2, || stream::<2>(&[8, 64, 24, 64, 0, 50, 8]));
}

#[test]
fn a_channels_bytes_are_reused_only_once_they_are_freed() {
    model(2, || stream::<8>(&[64; 6]));
}

#[test]
fn an_express_slot_is_reused_only_after_its_ack() {
    model(2, || swap(8));
}

#[test]
fn a_shuttle_has_one_owner_at_a_time() {
    model(2, || swap(64));
}

fn stream<const SLOTS: usize>(lens: &'static [usize]) {
    let [mut near, mut far] = channel::<SLOTS>();
    let sender = thread::spawn(move || (1..).zip(lens).for_each(|(number, &len)| send(&mut far, number, len)));
    (1..).zip(lens).for_each(|(number, &len)| expect(&mut near, number, len));
    sender.join().unwrap();
}

fn swap(len: usize) {
    let swap = move |mut end: End| {
        for number in 1..=4 {
            send(&mut end, number, len);
            expect(&mut end, number, len);
        }
    };
    let [near, far] = channel::<2>();
    let other = thread::spawn(move || swap(far));
    swap(near);
    other.join().unwrap();
}

/// Both ends, with rings so small that they fill and wrap.
fn channel<const SLOTS: usize>() -> [End; 2] {
    fn leak<T>(value: T) -> NonNull<T> {
        Box::leak(Box::new(value)).into()
    }
    let common = leak(ChannelHeader {
        express: CachePadded([(); 2].map(|()| [[0; _]; 2].map(slot))),
        freed: std::array::from_fn(|_| CachePadded(Default::default())),
    });
    let bytes = Rc::new(Watched::new(10, LINE));
    let at = |offset| bytes.start().map_addr(|start| start.saturating_add(offset));
    let rings = [0, 256].map(|offset| Rings {
        slots: leak::<[RingSlot; SLOTS]>([([0; 2], [0; _]); SLOTS].map(slot)).cast(),
        slot_count: SLOTS as u64,
        bytes: at(offset),
        byte_count: 256,
    });
    let shuttles = Shuttles { first: at(512), count: 2, len: 64 };
    // SAFETY: the memory is zeroed, outlives them, and is used by these two ends alone.
    [0, 1].map(|side| (unsafe { Channel::new(common.as_ref(), rings, shuttles, side) }, bytes.clone()))
}

fn header(number: u8) -> Header {
    Header { kind: number, words: [(number / 5).into(), number.into()] }
}

fn send((end, bytes): &mut End, number: u8, len: usize) {
    while !end.send(header(number), len, true, |room| bytes.fill(room, number)) {
        thread::yield_now();
    }
}

fn expect((end, bytes): &mut End, number: u8, len: usize) {
    let check = |seen: Header, payload: &[u8]| {
        assert_eq!(seen, header(number));
        bytes.check(payload, number, len);
        true
    };
    while end.receive(check).is_none() {
        thread::yield_now();
    }
}

//! A rank's receive queue.
//!
//! Nothing here waits, since loom cannot finish a model in which two threads spin. Each thread makes a fixed number of
//! attempts, and at the end the reader must have had exactly the frames that went.

use std::cell::Cell;
use std::ptr::NonNull;
use std::rc::Rc;

use ferry_transport::Header;
use loom::thread::{self, JoinHandle};

use crate::channel::{CachePadded, LINE, Rings};
use crate::memory::{Watched, slot};
use crate::model;
use crate::queue::{Queue, QueueHeader, QueueReader, WritingTo};
use crate::slot::RingSlot;

const SENDERS: usize = 2;
/// The ring of bytes holds this many of the longest payloads.
const BLOCKS: usize = 4;

#[test]
fn each_senders_frames_keep_their_order() {
    model(2, || {
        let mut reader = Reader::new(4, LINE);
        let senders = [reader.start_sender(0, &[8, LINE]), reader.start_sender(1, &[50, 0])];
        reader.receive(2);
        assert_eq!(reader.finish(senders), [2, 2]);
    });
}

#[test]
fn a_slot_is_reused_only_once_it_is_freed() {
    model(2, || race_for_room(2, 8, 2));
}

#[test]
fn bytes_are_reused_only_once_they_are_freed() {
    model(2, || race_for_room(8, LINE - 1, BLOCKS));
}

#[test]
fn a_rewind_loses_no_claim_and_frees_only_what_is_read() {
    model(3, || {
        // The queue rewinds from 32 KiB on. Unless it has, these fill the ring without a wrap.
        const LEN: usize = (16 << 10) - 1;
        let mut reader = Reader::new(8, LEN + 1);
        assert_eq!(reader.memory.send(0, &[LEN; 2]), 2);
        let sender = reader.start_sender(1, &[LEN; 2]);
        reader.receive(2);
        reader.queue.rewind();
        reader.receive(1);
        assert_eq!(reader.received[0], 2);
        reader.finish([sender]);
        assert_eq!(reader.memory.send(0, &[LEN; BLOCKS + 1]), BLOCKS);
    });
}

#[test]
fn only_the_dead_senders_slot_is_skipped() {
    model(3, || {
        let mut reader = Reader::new(4, LINE);
        let (for_dead, for_living, elsewhere) = (reader.memory.clone(), reader.memory.clone(), Memory::new(1, 2, LINE));
        let living = thread::spawn(move || {
            assert_eq!(for_living.send(1, &[LINE]), 1);
            assert!(elsewhere.queue().send(1, &for_living.writing_to[1], Header::default(), 0, |_| ()));
        });
        thread::spawn(move || for_dead.queue().claim(&for_dead.writing_to[0], LINE).unwrap()).join().unwrap();
        reader.skip_abandoned(2);
        living.join().unwrap();
        reader.skip_abandoned(3);
        assert_eq!(reader.received, [0, 1]);
        assert_eq!(reader.memory.send(1, &[LINE; BLOCKS + 1]), BLOCKS);
    });
}

/// Senders that try a full queue again and again must not hold up the skip that would give them room.
#[test]
fn a_refused_sender_does_not_count_as_writing() {
    model(3, || {
        let mut reader = Reader::new(1, LINE);
        reader.memory.queue().claim(&reader.memory.writing_to[0], 0).unwrap();
        let sender = reader.start_sender(1, &[0]);
        assert!(reader.queue.skip_abandoned(reader.memory.writing_to[1..].iter()));
        reader.finish([sender]);
    });
}

/// Two senders find the queue full with `capacity` frames of this length, while the reader takes two.
fn race_for_room(slots: usize, len: usize, capacity: usize) {
    let mut reader = Reader::new(slots, LINE);
    assert_eq!(reader.memory.send(0, &vec![len; capacity + 1]), capacity);
    let senders = [0, 1].map(|from| reader.start_sender(from, &[len]));
    reader.receive(2);
    reader.finish(senders);
    assert_eq!(reader.memory.send(1, &vec![len; capacity + 1]), capacity);
}

struct Memory {
    owner: usize,
    header: QueueHeader,
    slots: Vec<RingSlot>,
    bytes: Watched,
    block: usize,
    writing_to: [WritingTo; SENDERS],
    /// By sender. loom runs all its threads on one.
    sent: [Cell<u8>; SENDERS],
}

impl Memory {
    fn new(owner: usize, slots: usize, block: usize) -> Rc<Self> {
        Rc::new(Self {
            owner,
            header: QueueHeader { tail: CachePadded(Default::default()), freed: CachePadded(Default::default()) },
            slots: (0..slots).map(|_| slot(([0; 2], [0; _]))).collect(),
            bytes: Watched::new(BLOCKS, block),
            block,
            writing_to: Default::default(),
            sent: Default::default(),
        })
    }

    fn queue(&self) -> Queue {
        let (slots, slot_count) = (NonNull::from(&self.slots[..]).cast(), self.slots.len() as u64);
        let rings = Rings { slots, slot_count, bytes: self.bytes.start(), byte_count: (BLOCKS * self.block) as u64 };
        // SAFETY: the memory starts zeroed, and whoever uses the queue keeps it.
        unsafe { Queue::new(&self.header, rings, self.owner) }
    }

    /// Tries each frame once, and says how many went.
    fn send(&self, from: usize, lens: &[usize]) -> usize {
        let send = |&&len: &&usize| {
            let number = self.sent[from].get();
            let fill = |room: &mut [u8]| self.bytes.fill(room, value(from, number));
            let header = Header { kind: number, words: [from as u64, len as u64] };
            let has_gone = self.queue().send(from, &self.writing_to[from], header, len, fill);
            self.sent[from].set(number + u8::from(has_gone));
            has_gone
        };
        lens.iter().filter(send).count()
    }
}

struct Reader {
    queue: QueueReader,
    memory: Rc<Memory>,
    received: [u8; SENDERS],
}

impl Reader {
    fn new(slots: usize, block: usize) -> Self {
        let memory = Memory::new(0, slots, block);
        // SAFETY: the queue is new.
        Self { queue: unsafe { QueueReader::new(memory.queue()) }, memory, received: [0; _] }
    }

    fn start_sender(&self, from: usize, lens: &[usize]) -> JoinHandle<()> {
        let (memory, lens) = (self.memory.clone(), lens.to_vec());
        thread::spawn(move || _ = memory.send(from, &lens))
    }

    fn receive(&mut self, attempts: usize) {
        for _ in 0..attempts {
            let Some(from) = self.queue.next_sender() else { continue };
            let taken = self.queue.receive(|header, payload| {
                assert_eq!((header.kind, header.words[0]), (self.received[from], from as u64));
                self.memory.bytes.check(payload, value(from, header.kind), header.words[1] as usize);
                true
            });
            assert_eq!(taken, Some(true));
            self.received[from] += 1;
        }
    }

    /// Sender 0 is the dead one.
    fn skip_abandoned(&mut self, attempts: usize) {
        for _ in 0..attempts {
            self.queue.skip_abandoned(self.memory.writing_to[1..].iter());
            self.receive(1);
        }
    }

    /// Takes the rest of the frames, and returns how many have come from each sender.
    fn finish<const N: usize>(&mut self, senders: [JoinHandle<()>; N]) -> [u8; SENDERS] {
        senders.into_iter().for_each(|sender| sender.join().unwrap());
        while self.queue.next_sender().is_some() {
            self.receive(1);
        }
        assert_eq!(self.received, self.memory.sent.each_ref().map(|sent| sent.get()));
        self.received
    }
}

fn value(from: usize, number: u8) -> u8 {
    100 * from as u8 + number + 1
}

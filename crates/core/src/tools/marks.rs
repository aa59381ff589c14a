//! How `--check` compares the type of a message with that of its receive.
//!
//! The language binding [`declare`]s a call's types. A sender numbers the signatures that it uses with each peer, sends
//! each one ahead of its first use, and *marks* a message with that number, in the top byte of the sender's rank.

use std::cell::RefCell;
use std::sync::{Arc, Mutex};

use bytemuck::{bytes_of, pod_read_unaligned};
use ferry_transport::Peer;
use rustc_hash::FxHashMap;

use super::Signature;
use crate::comm::{Context, Traffic};
use crate::datatype::Buffer;
use crate::engine::{Delivery, Manner};
use crate::request::{Progress, Starter};
use crate::{Envelope, Key, Message, Process, Request};

const SHIFT: u32 = 24;
const MOST_MARKS: usize = 255;

pub type Types = Vec<Arc<Signature>>;

/// The types of a call. A `w` collective has one for each block, and any other call at most one each way.
#[derive(Clone, Default)]
pub struct Declaration {
    pub call: &'static str,
    pub sent: Types,
    pub expected: Types,
}

#[derive(Default)]
pub(super) struct Marks {
    /// For each lane and peer. A signature's mark is its index plus one.
    sent: Mutex<FxHashMap<(usize, Peer), Types>>,
    heard: Mutex<FxHashMap<(usize, Key), Heard>>,
    /// The call and the type of each receive, by its bits.
    expected: Mutex<FxHashMap<u32, (&'static str, Arc<Signature>)>>,
}

/// A peer's definition of a mark.
struct Heard {
    signature: Vec<u8>,
    /// The receive that fills it, until that is complete.
    receive: Option<Request>,
}

/// Says what the next operations that this thread starts consist of. Each uses up its part.
pub fn declare(declaration: Declaration) {
    let _ = DECLARED.try_with(|declared| declared.replace(declaration));
}

impl Process {
    /// Checks a message from a matched probe against the declared type.
    pub fn check_matched(&self, message: Message) {
        let message = Request::from_bits(message.to_bits());
        let found = self.engine(message.lane()).slots().find(message).map(|it| (it.envelope.key.peer, it.delivery()));
        self.expect_declared(message);
        if let Some((sender, delivery)) = found {
            self.check_receipt(message, sender, delivery);
        }
    }

    pub(crate) fn expect_declared(&self, receive: Request) {
        if self.params().check {
            let mut expected = self.tools.marks.expected.lock().unwrap();
            match with_declared(|declared| Some((declared.call, declared.expected.pop()?))) {
                Some(expectation) => expected.insert(receive.to_bits(), expectation),
                None => expected.remove(&receive.to_bits()),
            };
        }
    }

    /// The mark of the declared type, in its place. It is 0 if the message must go unchecked.
    pub(super) fn mark_declared(&self, lane: usize, to: Peer) -> u32 {
        let Some(signature) = with_declared(|declared| declared.sent.pop()) else { return 0 };
        let mut sent = self.tools.marks.sent.lock().unwrap();
        let known = sent.entry((lane, to)).or_default();
        let index = known.iter().position(|it| *it == signature).unwrap_or(known.len());
        let mark = index as u32 + 1;
        if index == known.len() {
            if index == MOST_MARKS {
                return 0;
            }
            let envelope = Envelope { key: definition(to, mark), source: 0 };
            // SAFETY: the signature is kept below, unchanged, for as long as the process lasts.
            let buffer = unsafe { Buffer::of(bytes_of(&*signature)) };
            let send = self.engine(lane).send(envelope, &buffer, Manner::Plain, 0);
            self.free_request(send).expect("the request is our own");
            self.after_sending();
            known.push(signature);
        }
        mark << SHIFT
    }

    /// Has every round of a persistent request use the types that were declared when it was made.
    pub(crate) fn keeping_declaration(&self, mut start: Starter) -> Starter {
        if !self.params().check {
            return start;
        }
        let declaration = take_declared();
        Box::new(move || {
            declare(declaration.clone());
            let round = start();
            take_declared();
            round
        })
    }

    /// A message has met its receive. One without a mark has no signature behind it, and passes.
    #[cold]
    pub(crate) fn check_receipt(&self, receive: Request, sender: Peer, delivery: Delivery) {
        let Some((call, expected)) = self.tools.marks.expected.lock().unwrap().remove(&receive.to_bits()) else {
            return;
        };
        if is_marked(delivery)
            && let Some(sent) = self.signature_behind(receive.lane(), definition(sender, delivery.source >> SHIFT))
            && let Some(mismatch) = sent.mismatch(&expected, delivery.len)
        {
            let (source, tag) = (source_of(delivery), delivery.tag);
            self.fail_check(call, &format!("the message from rank {source} (tag {tag}) {mismatch}"));
        }
    }

    /// The definition has come before any message that bears its mark, but flow control may have held back its data.
    /// This does not wait for that, since it may be running within a task.
    fn signature_behind(&self, lane: usize, definition: Key) -> Option<Signature> {
        let mut all = self.tools.marks.heard.lock().unwrap();
        let heard = all.entry((lane, definition)).or_insert_with(|| {
            let mut signature = vec![0; size_of::<Signature>()];
            // SAFETY: the bytes are kept for as long as the process lasts, and not read before the receive is complete.
            let receive = self.receive_on(lane, definition, unsafe { Buffer::of_mut(&mut signature) });
            Heard { signature, receive: Some(receive) }
        });
        if let Some(receive) = heard.receive {
            if matches!(self.progress_of(receive), Ok(Progress::Pending)) {
                return None;
            }
            self.free_request(receive).expect("the request is our own");
            heard.receive = None;
        }
        Some(pod_read_unaligned(&heard.signature))
    }
}

pub(super) fn take_declared() -> Declaration {
    with_declared(std::mem::take)
}

#[inline(always)]
pub(crate) fn is_marked(delivery: Delivery) -> bool {
    delivery.source >> SHIFT != 0
}

/// The sender's rank, without the mark.
#[inline(always)]
pub(crate) fn source_of(delivery: Delivery) -> u32 {
    delivery.source % (1 << SHIFT)
}

thread_local! {
    static DECLARED: RefCell<Declaration> = RefCell::default();
}

/// Nothing is declared in a thread that is ending.
fn with_declared<T: Default>(work: impl FnOnce(&mut Declaration) -> T) -> T {
    DECLARED.try_with(|declared| work(&mut declared.borrow_mut())).unwrap_or_default()
}

/// Of the message that says what a mark stands for.
fn definition(peer: Peer, mark: u32) -> Key {
    Key { context: Context(0).derive_from("marks").of(Traffic::Internal), peer, tag: mark as i32 }
}

//! How `--check` compares the type of a message with that of its receive.
//!
//! The language binding [`declare`]s a call's types. A sender numbers the signatures that it uses with each peer, sends
//! each one ahead of its first use, and annotates a message's envelope with that number.

use std::cell::RefCell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytemuck::{bytes_of, pod_read_unaligned};
use ferry_engine::{Engine, Receipt, SendHints, Starter};
use ferry_params::CheckKind;
use ferry_transport::Peer;
use rustc_hash::FxHashMap;

use super::Mistake;
use crate::datatype::{Buffer, TypeSignature};
use crate::tools::{Site, Tools};
use crate::traffic::Traffic;
use crate::{Context, Envelope, Key, Message, Request, error};

const FEWEST_TO_SWEEP: usize = 64;

pub type Types = Vec<Arc<TypeSignature>>;

/// The types of a call. A `w` collective has one for each block, and any other call at most one each way.
#[derive(Clone, Default)]
pub struct Declaration {
    pub call: &'static str,
    pub sent: Types,
    pub expected: Types,
}

#[derive(Default)]
pub struct TypeCheck {
    /// For each lane and peer. A signature's number is its index plus one.
    sent: Mutex<FxHashMap<(usize, Peer), Types>>,
    received: Mutex<FxHashMap<(usize, Key), RemoteSignature>>,
    /// For each posted receive, keyed by [`Request::to_bits`].
    expected: Mutex<FxHashMap<u32, Expectation>>,
    /// How many of those were left when the ended ones were last dropped.
    expected_after_sweep: AtomicUsize,
}

struct Expectation {
    call: &'static str,
    site: Arc<Site>,
    types: Arc<TypeSignature>,
}

/// The type signature that a peer has sent for one of its numbers.
struct RemoteSignature {
    signature: Vec<u8>,
    /// The receive that fills it, until that is complete.
    receive: Option<Request>,
}

/// Declares the types of the operations that this thread starts next. A send or a receive consumes its own part.
pub fn declare(declaration: Declaration) {
    let _ = DECLARED.try_with(|declared| declared.replace(declaration));
}

/// Has every round of a persistent request use the types that were declared when it was made.
pub(crate) fn keeping_declaration(mut start: Starter) -> Starter {
    let declaration = take_declared();
    Box::new(move || {
        declare(declaration.clone());
        let round = start();
        take_declared();
        round
    })
}

impl Tools {
    /// Checks a message from a matched probe against the declared type.
    pub fn check_matched(&self, engine: &Engine, message: Message) {
        if let Some(receipt) = engine.receipt_of(message) {
            self.expect_declared(receipt.receive);
            self.check_receipt(engine, receipt);
        }
    }

    /// Checks the type of a matched message against its receive. A message with no annotation passes unchecked.
    pub(crate) fn check_receipt(&self, engine: &Engine, Receipt { receive, sender, delivery, .. }: Receipt) {
        let expectation = self.checker.types.expected.lock().unwrap().remove(&receive.to_bits());
        let Some(Expectation { call, site, types: expected }) = expectation else { return };
        if delivery.annotation() != 0
            && let Some(sent) =
                self.checker.types.defined(engine, receive.lane(), definition(sender, delivery.annotation()))
            && let Some(mismatch) = sent.mismatch(&expected, delivery.len)
        {
            let (source, tag) = (delivery.rank(), delivery.tag);
            let error = error!(Type, "the message from rank {source} (tag {tag}) {mismatch}");
            self.judge_later(Mistake { kind: CheckKind::Types, call, site: &site, error });
        }
    }

    /// A receive that is cancelled or freed, or whose message has no annotation, ends with no receipt. Its expectation is
    /// dropped here, each time that their number has doubled.
    pub fn forget_ended_receives(&self, engine: &Engine) {
        let TypeCheck { expected, expected_after_sweep, .. } = &self.checker.types;
        let mut expected = expected.lock().unwrap();
        if expected.len() > 2 * expected_after_sweep.load(Relaxed) {
            expected.retain(|&bits, _| engine.progress_of(Request::from_bits(bits)).is_ok());
            expected_after_sweep.store(expected.len().max(FEWEST_TO_SWEEP / 2), Relaxed);
        }
    }

    pub(crate) fn expect_declared(&self, receive: Request) {
        let declared = with_declared(|declared| Some((declared.call, declared.expected.pop()?)));
        let expectation = declared.map(|(call, types)| Expectation { call, site: self.site(), types });
        let mut expected = self.checker.types.expected.lock().unwrap();
        match expectation {
            Some(expectation) => expected.insert(receive.to_bits(), expectation),
            None => expected.remove(&receive.to_bits()),
        };
    }
}

impl TypeCheck {
    /// The annotation for a message of the declared type, or 0 if it must go unchecked.
    pub fn number_declared(&self, engine: &Engine, lane: usize, to: Peer) -> u8 {
        let Some(signature) = with_declared(|declared| declared.sent.pop()) else { return 0 };
        let mut sent = self.sent.lock().unwrap();
        let known = sent.entry((lane, to)).or_default();
        let index = known.iter().position(|it| *it == signature).unwrap_or(known.len());
        let Ok(number) = u8::try_from(index + 1) else { return 0 };
        if index == known.len() {
            // SAFETY: the signature is kept below, unchanged, for as long as the process lasts.
            let buffer = unsafe { Buffer::of(bytes_of(&*signature)) };
            let send =
                engine.send(lane, Envelope { key: definition(to, number), source: 0 }, &buffer, SendHints::default());
            engine.free_request(send).expect("the request is our own");
            known.push(signature);
        }
        number
    }

    /// The signature that a peer's number stands for. It is sent ahead of the number's first use, but flow control may
    /// have held its data back. That gives `None`, since this may run within a task and cannot wait.
    fn defined(&self, engine: &Engine, lane: usize, definition: Key) -> Option<TypeSignature> {
        let mut all = self.received.lock().unwrap();
        let received = all.entry((lane, definition)).or_insert_with(|| {
            let mut signature = vec![0; size_of::<TypeSignature>()];
            // SAFETY: the bytes are kept for as long as the process lasts, and not read before the receive is complete.
            let receive = engine.receive(lane, definition, unsafe { Buffer::of_mut(&mut signature) });
            RemoteSignature { signature, receive: Some(receive) }
        });
        if let Some(receive) = received.receive.take_if(|receive| !engine.is_pending(*receive)) {
            engine.free_request(receive).expect("the request is our own");
        }
        received.receive.is_none().then(|| pod_read_unaligned(&received.signature))
    }
}

pub(crate) fn take_declared() -> Declaration {
    with_declared(std::mem::take)
}

thread_local! {
    static DECLARED: RefCell<Declaration> = RefCell::default();
}

/// Nothing is declared in a thread that is ending.
fn with_declared<T: Default>(work: impl FnOnce(&mut Declaration) -> T) -> T {
    DECLARED.try_with(|declared| work(&mut declared.borrow_mut())).unwrap_or_default()
}

/// The key of the message that says what a number stands for.
fn definition(peer: Peer, number: u8) -> Key {
    Key { context: Context::of_name("type signatures").of(Traffic::Internal), peer, tag: number.into() }
}

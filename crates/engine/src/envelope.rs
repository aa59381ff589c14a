//! What a message is matched by.

use std::hash::{BuildHasher, Hash};

use ferry_transport::Peer;
use rustc_hash::FxBuildHasher;

pub const ANY_PEER: Peer = Peer(u32::MAX);
pub const ANY_TAG: i32 = -2;

/// The bits of [`Envelope::source`] that reach a status.
const SOURCE_BITS: u32 = 24;

/// A context id, which keeps one set of messages from all others.
///
/// Each process works a new context out by itself, as a hash of its parent and of what tells it from its siblings. So
/// agreeing on one takes no message, and there is no limit to their number. Two of the 2⁶² values are as unlikely to
/// collide as two random ones. The lowest two bits are left for kinds of traffic within the context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Context(pub u64);

/// What matching compares. A receive's may hold [`ANY_PEER`] and [`ANY_TAG`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    /// From [`Context::of`].
    pub context: u64,
    pub peer: Peer,
    pub tag: i32,
}

/// A key, and a word that travels with it but takes no part in matching.
#[derive(Clone, Copy, Debug)]
pub struct Envelope {
    pub key: Key,
    /// The source for the receive's status, which may be [annotated](Self::annotated). A receiver that asks for the
    /// [`Delivery`] and not for a status can give all 32 bits a meaning of its own.
    pub source: u32,
}

/// A message that has been received, or found by a probe.
#[derive(Clone, Copy)]
pub struct Delivery {
    pub source: u32,
    pub tag: i32,
    /// As sent, which may be more than the buffer holds.
    pub len: usize,
}

impl Context {
    pub fn derive(self, distinction: u64) -> Self {
        Self(mix(mix(self.0) ^ distinction) & !3)
    }

    pub fn derive_from(self, distinction: impl Hash) -> Self {
        self.derive(FxBuildHasher.hash_one(distinction))
    }

    pub fn of_name(name: &str) -> Self {
        name.bytes().fold(Self(0), |context, byte| context.derive(byte.into()))
    }

    /// The word that stands in a [`Key`], for one of four kinds of traffic.
    pub fn of(self, traffic: impl Into<u64>) -> u64 {
        self.0 | traffic.into()
    }

    /// Undoes [`Self::of`].
    pub fn within(word: u64) -> Self {
        Self(word & !3)
    }
}

impl Key {
    /// Whether a receive with this key takes a message with that one.
    pub fn matches(self, message: Self) -> bool {
        self.context == message.context
            && (self.tag == message.tag || self.tag == ANY_TAG)
            && (self.peer == message.peer || self.peer == ANY_PEER)
    }
}

impl Envelope {
    /// A message whose annotation is not 0 is shown to the receiver's [`Supervisor`](crate::Supervisor).
    pub fn annotated(self, annotation: u8) -> Self {
        Self { source: self.source | u32::from(annotation) << SOURCE_BITS, ..self }
    }
}

impl Delivery {
    pub(crate) fn new(envelope: Envelope, len: usize) -> Self {
        Self { source: envelope.source, tag: envelope.key.tag, len }
    }

    pub fn annotation(self) -> u8 {
        (self.source >> SOURCE_BITS) as u8
    }

    /// The source without its annotation.
    pub fn rank(self) -> u32 {
        self.source % (1 << SOURCE_BITS)
    }
}

/// A bijection that spreads every bit over all the others.
fn mix(mut value: u64) -> u64 {
    for multiplier in [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb] {
        value = (value ^ value >> 31).wrapping_add(0x9e37_79b9_7f4a_7c15).wrapping_mul(multiplier);
    }
    value ^ value >> 31
}

//! What a rank that cannot go on has pending, and what has come for it in vain.

use std::sync::Arc;

use ferry_boot::inspection::{Frames, Operation, Wait};
use ferry_transport::Peer;

use super::{Awaited, Comms, wakers};
use crate::coll::{Digest, Sequence, Turn};
use crate::comm::Traffic;
use crate::engine::{Role, Slot};
use crate::{ANY_PEER, ANY_TAG, Comm, Envelope, Error, Key, Process, error};

const MOST_OPERATIONS: usize = 4;
const MOST_STRAYS: usize = 3;
/// Of each queue, how much is searched for near matches.
const SEARCHED: usize = 1024;

impl Process {
    /// A message of a collective that this rank has been through without needing it, and that collective's communicator.
    pub fn stray_collective(&self) -> Option<(Arc<Comm>, Error)> {
        self.keep_up();
        let comms = self.tools.communicators_by_context();
        self.unmatched(|key| Traffic::within(key.context) == Traffic::Collective).into_iter().find_map(|message| {
            let comm = comms.find(message.key)?;
            let (theirs, me) = (self.describe_stray(message, &comms), self.job().rank());
            let error = error!(NotSame, "{theirs}, where rank {me} made another call or named another root");
            (comm.has_missed(Turn(message.key.tag), Digest(message.source)) && comm.revocation().is_none())
                .then(|| (comm.clone(), error))
        })
    }

    /// Sentences about the first few messages that the user never received.
    pub fn unreceived(&self) -> Vec<String> {
        let (comms, messages) = (self.tools.communicators_by_context(), self.unmatched(|_| true));
        messages.into_iter().take(MOST_STRAYS).map(|message| self.describe_stray(message, &comms)).collect()
    }

    /// Nothing is `awaited` in a loop of tests.
    pub(super) fn survey(&self, awaited: Option<Awaited>) -> Wait {
        let is_polling = awaited.is_none();
        let call = self.tools.frontend.get().and_then(|frontend| frontend.current_call()).unwrap_or("a call of MPI");
        let (comms, is_probe) =
            (self.tools.communicators_by_context(), awaited == Some(Awaited::Message) || call.ends_with("robe"));
        let (mut receives, mut sends) = (Vec::new(), Vec::new());
        for lane in self.lanes() {
            let engine = self.engine(lane);
            receives.extend(engine.sought.filter(|_| is_probe));
            for (_, slot) in engine.inbox.slots.pending().filter(|(_, slot)| is_users(slot.envelope.key)) {
                match slot.role {
                    Role::Receive => receives.push(slot.envelope.key),
                    Role::Send { .. } => sends.push(slot.envelope.key),
                    _ => {}
                }
            }
        }
        let pending = receives.iter().map(|&key| (key, false)).chain(sends.iter().map(|&key| (key, true)));
        let (mut shown, mut operations_left_out) = (Vec::new(), 0);
        for (key, is_send) in pending {
            // The messages of a collective are one operation.
            let is_collective = Traffic::within(key.context) == Traffic::Collective;
            let operation = if is_collective { (Key { peer: ANY_PEER, ..key }, false) } else { (key, is_send) };
            match shown.len() {
                _ if shown.contains(&operation) => {}
                MOST_OPERATIONS => operations_left_out += 1,
                _ => shown.push(operation),
            }
        }
        Wait {
            call: call.into(),
            stack: self.tools.callers(),
            operations: shown.into_iter().map(|(key, is_send)| operation(key, is_send, &comms)).collect(),
            operations_left_out,
            strays: self.near_matches(&receives[..receives.len().min(SEARCHED)], &comms),
            doubt: if is_polling { Some("it polls, and may give up".into()) } else { self.doubt().map(Into::into) },
            is_polling,
            prospects: awaited.map(|awaited| self.prospects(awaited, &comms)).unwrap_or_default(),
            frames: self.network_frames(),
        }
    }

    /// Changes whenever any thread sends a frame or completes a request. `None` while a task is being run.
    pub(super) fn activity(&self) -> Option<u64> {
        let is_running = |slot: &Slot| matches!(&slot.role, Role::Task(task) if task.is_being_polled());
        self.lanes().try_fold(0_u64, |sum, lane| {
            let engine = self.engine(lane);
            let (slots, frames) = (&engine.inbox.slots, engine.links.frames.total());
            let is_busy = slots.pending().any(|(_, slot)| is_running(slot));
            (!is_busy).then(|| sum.wrapping_add(frames).wrapping_add(slots.completed.into()))
        })
    }

    pub(super) fn network_frames(&self) -> Vec<Frames> {
        self.engine(0).links.frames.by_peer()
    }

    /// What might end a wait without any other rank's doing.
    pub(super) fn doubt(&self) -> Option<&'static str> {
        let is_generalized = |slot: &Slot| matches!(slot.role, Role::Generalized(_));
        let has_generalized = self.engine(0).inbox.slots.pending().any(|(_, slot)| is_generalized(slot));
        let is_held_up = self.engine(0).links.is_held_up();
        let reasons = [
            (has_generalized, "it has a generalized request"),
            (self.ports.any_open(), "it has an open port"),
            (self.guests.any_met(), "it has met another job"),
            (is_held_up, "the network has yet to take a message"),
        ];
        reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason)).or_else(wakers::find)
    }

    /// The messages that differ from a pending receive in one thing only, and those of collectives that are over here.
    fn near_matches(&self, receives: &[Key], comms: &Comms) -> Vec<String> {
        let remark = |message: Key| match Traffic::within(message.context) {
            Traffic::Collective => {
                comms.find(message)?.has_taken(Turn(message.tag)).then_some("which does not fit the call here".into())
            }
            _ => receives.iter().filter(|key| Traffic::within(key.context) == Traffic::PointToPoint).find_map(
                |&receive| {
                    let amended = [
                        (Key { tag: message.tag, ..receive }, "tag"),
                        (Key { peer: message.peer, ..receive }, "source"),
                        (Key { context: message.context, ..receive }, "communicator"),
                    ];
                    let (_, field) = amended.into_iter().find(|(receive, _)| receive.matches(message))?;
                    Some(format!("which would match but for its {field}"))
                },
            ),
        };
        let sentence =
            |message: Envelope| Some(format!("{}, {}", self.describe_stray(message, comms), remark(message.key)?));
        self.unmatched(|_| true).into_iter().filter_map(sentence).take(MOST_STRAYS).collect()
    }

    fn unmatched(&self, wanted: impl Fn(Key) -> bool) -> Vec<Envelope> {
        let mut found = Vec::new();
        for lane in self.lanes() {
            self.engine(lane).inbox.unexpected.position(|key, arrival| {
                found.extend((is_users(key) && wanted(key)).then_some(Envelope { key, source: arrival.source }));
                found.len() >= SEARCHED
            });
        }
        found
    }

    fn describe_stray(&self, Envelope { key, source }: Envelope, comms: &Comms) -> String {
        let (sender, comm) = (self.describe_peer(key.peer), name(comms, key));
        match Traffic::within(key.context) {
            Traffic::Collective => {
                format!("{sender} called {} as {} on {comm}", Digest(source), turn(key))
            }
            _ => format!("{sender} sent a message with tag {} on {comm}", key.tag),
        }
    }

    fn describe_peer(&self, peer: Peer) -> String {
        if peer.0 < self.job().size() { format!("rank {}", peer.0) } else { self.name_of(peer).to_string() }
    }
}

fn operation(key: Key, is_send: bool, comms: &Comms) -> Operation {
    let comm = name(comms, key);
    match Traffic::within(key.context) {
        Traffic::Collective => Operation::Collective { turn: turn(key), comm },
        _ if is_send => Operation::Send { to: key.peer.0, tag: key.tag, comm },
        _ => {
            let (from, tag) = ((key.peer != ANY_PEER).then_some(key.peer.0), (key.tag != ANY_TAG).then_some(key.tag));
            Operation::Receive { from, tag, comm }
        }
    }
}

/// A collective's tag is its turn. People count from 1.
fn turn(key: Key) -> String {
    let kind = match Turn(key.tag).sequence() {
        Some(Sequence::Nonblocking) => "nonblocking ",
        Some(Sequence::Check) => "the check of ",
        _ => "",
    };
    format!("{kind}collective {}", Turn(key.tag).number() + 1)
}

/// The barrier that ends `MPI_Finalize` is not.
fn is_users(key: Key) -> bool {
    match Traffic::within(key.context) {
        Traffic::PointToPoint => true,
        Traffic::Collective => key.tag != Turn::LAST.0,
        Traffic::Internal => false,
    }
}

/// Without a name, the start of its context tells a communicator from others, and is the same on every rank.
fn name(comms: &Comms, key: Key) -> String {
    let name = comms.find(key).map(|comm| comm.name()).filter(|name| !name.is_empty());
    name.unwrap_or_else(|| format!("communicator {:04x}", key.context >> 48))
}

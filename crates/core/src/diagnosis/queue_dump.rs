//! The message queue dump: a blocked rank's pending sends and receives, and its unexpected messages.

use std::sync::Arc;

use ferry_boot::inspection::{Frames, QueuedOperation, Wait};
use ferry_boot::protocol::ADDRESS_VARIABLE;
use ferry_engine::{ANY_PEER, Awaited, FrameCount};
use ferry_system::wakeups::{self, Depth};

use super::Inspection;
use crate::coll::CallSignature;
use crate::comm::{Sequence, SequenceNumber};
use crate::traffic::Traffic;
use crate::{ANY_TAG, Comm, Envelope, Error, Key, Process, error};

const MAX_OPERATIONS: usize = 4;
const MAX_UNEXPECTED: usize = 3;
/// Of each queue, how much is searched for near matches.
const SEARCHED: usize = 1024;

impl Inspection<'_> {
    /// Finds an unexpected message of a collective that this rank has already finished, which shows that the ranks made
    /// different calls. Returns its communicator and the error.
    pub fn unmatched_collective(&self) -> Option<(Arc<Comm>, Error)> {
        self.process.engine().keep_up();
        self.unexpected(|_| true).into_iter().find_map(|message| {
            let comm = self.comm_that_missed(message)?;
            let (theirs, me) = (self.describe_unexpected(message), self.process.job().rank());
            let error = error!(NotSame, "{theirs}, where rank {me} made another call or named another root");
            comm.revocation().is_none().then(|| (comm.clone(), error))
        })
    }

    fn comm_that_missed(&self, message: Envelope) -> Option<&Arc<Comm>> {
        let (number, call) = (SequenceNumber::of_tag(message.key.tag), CallSignature(message.source).call_bit());
        let comm = self.comm_of(message.key).filter(|_| Traffic::within(message.key.context) == Traffic::Collective);
        comm.filter(|comm| comm.has_missed(number, call))
    }

    /// Sentences about the first few messages that the user never received, other than those of a collective that was disputed.
    pub fn unreceived(&self) -> Vec<String> {
        let messages = self.unexpected(|_| true).into_iter().filter(|&it| self.comm_that_missed(it).is_none());
        messages.take(MAX_UNEXPECTED).map(|it| self.describe_unexpected(it)).collect()
    }

    /// The report on a wait. `awaited` is `None` if the rank is not blocked, but polls with `MPI_Test` or the like.
    /// `waiters` are the threads that are blocked in MPI.
    pub(super) fn queue_dump(&self, awaited: Option<Awaited>, waiters: &[u32]) -> Wait {
        let (engine, frontend) = (self.process.engine(), self.process.tools().frontend);
        let call = self.process.tools().current_call();
        let is_probe = awaited == Some(Awaited::Message) || call.ends_with("robe");
        let (mut receives, mut sends) = (if is_probe { engine.probed_keys() } else { Vec::new() }, Vec::new());
        let messages = engine.pending_messages();
        for message in messages.iter().filter(|message| is_user_traffic(message.key)) {
            if message.is_send { &mut sends } else { &mut receives }.push(message.key);
        }
        let pending = receives.iter().map(|&key| (key, false)).chain(sends.iter().map(|&key| (key, true)));
        let (mut shown, mut operations_left_out) = (Vec::new(), 0);
        for (key, is_send) in pending {
            // The messages of a collective are one operation.
            let is_collective = Traffic::within(key.context) == Traffic::Collective;
            let operation = if is_collective { (Key { peer: ANY_PEER, ..key }, false) } else { (key, is_send) };
            match shown.len() {
                _ if shown.contains(&operation) => {}
                MAX_OPERATIONS => operations_left_out += 1,
                _ => shown.push(operation),
            }
        }
        let leeway = self.process.leeway(awaited);
        Wait {
            leeway,
            call: call.into(),
            stack: frontend.call_site().stack(),
            operations: shown.into_iter().map(|(key, is_send)| self.operation(key, is_send)).collect(),
            operations_left_out,
            near_matches: self.near_matches(&receives[..receives.len().min(SEARCHED)]),
            doubt: awaited
                .map_or(Some("it polls, and may give up"), |_| doubt(self.process, Depth::Wrapper, waiters))
                .map(Into::into),
            is_polling: awaited.is_none(),
            // With several threads in MPI, any of them may be the one to go on.
            wait_for: awaited
                .filter(|_| waiters.len() == 1)
                .map(|awaited| self.wait_for_set(awaited, leeway, &messages))
                .unwrap_or_default(),
            frames: network_frames(self.process),
        }
    }

    /// Describes the unexpected messages that differ from a posted receive in only one of tag, source and communicator,
    /// and those of collectives that this rank has already called.
    fn near_matches(&self, receives: &[Key]) -> Vec<String> {
        let remark = |message: Key| {
            if Traffic::within(message.context) == Traffic::Collective {
                let is_past = self.comm_of(message)?.has_reached(SequenceNumber::of_tag(message.tag));
                return is_past.then_some("which does not fit the call here".into());
            }
            let receives = receives.iter().filter(|key| Traffic::within(key.context) == Traffic::PointToPoint);
            let mut amended = receives.flat_map(|&receive| {
                [
                    (Key { tag: message.tag, ..receive }, "tag"),
                    (Key { peer: message.peer, ..receive }, "source"),
                    (Key { context: message.context, ..receive }, "communicator"),
                ]
            });
            let (_, field) = amended.find(|(receive, _)| receive.matches(message))?;
            Some(format!("which would match but for its {field}"))
        };
        let sentence =
            |message: Envelope| Some(format!("{}, {}", self.describe_unexpected(message), remark(message.key)?));
        self.unexpected(|_| true).into_iter().filter_map(sentence).take(MAX_UNEXPECTED).collect()
    }

    fn unexpected(&self, wanted: impl Fn(Key) -> bool) -> Vec<Envelope> {
        self.process.engine().unexpected_messages(SEARCHED, |key| is_user_traffic(key) && wanted(key))
    }

    fn describe_unexpected(&self, Envelope { key, source }: Envelope) -> String {
        let (sender, comm) = (self.process.peers.describe(key.peer), self.comm_name(key));
        match Traffic::within(key.context) {
            Traffic::Collective => format!("{sender} called {} as {} on {comm}", CallSignature(source), ordinal(key)),
            _ => format!("{sender} sent a message with tag {} on {comm}", key.tag),
        }
    }

    fn operation(&self, key: Key, is_send: bool) -> QueuedOperation {
        let (Key { peer, tag, .. }, comm) = (key, self.comm_name(key));
        let (from, wanted_tag) = ((peer != ANY_PEER).then_some(peer.0), (tag != ANY_TAG).then_some(tag));
        match Traffic::within(key.context) {
            Traffic::Collective => QueuedOperation::Collective { turn: ordinal(key), comm },
            _ if is_send => QueuedOperation::Send { to: peer.0, tag, comm },
            _ => QueuedOperation::Receive { from, tag: wanted_tag, comm },
        }
    }

    /// A communicator's name, or else the first digits of its context id, which are the same on every rank.
    fn comm_name(&self, key: Key) -> String {
        let name = self.comm_of(key).map(|comm| comm.name()).filter(|name| !name.is_empty());
        name.unwrap_or_else(|| format!("communicator {:04x}", key.context >> 48))
    }
}

/// What the networks have carried, by which the launcher knows that no frame is still on its way.
pub fn network_frames(process: &Process) -> Vec<Frames> {
    let frames = |FrameCount { peer, sent, received }| Frames { peer: peer.0, sent, received };
    process.engine().network_frames().into_iter().map(frames).collect()
}

/// Why a wait may be no deadlock: something that could end it without any other rank's doing.
pub(super) fn doubt(process: &Process, depth: Depth, waiters: &[u32]) -> Option<&'static str> {
    let reasons = [
        (process.engine().has_generalized_request(), "it has a generalized request"),
        (process.ports.any_open(), "it has an open port"),
        (process.peers.has_met_another_job(), "it has met another job"),
        (process.engine().is_network_held_up(), "the network has yet to take a message"),
    ];
    reasons
        .into_iter()
        .find_map(|(applies, reason)| applies.then_some(reason))
        .or_else(|| wakeups::find(depth, waiters, ADDRESS_VARIABLE))
}

/// Names a collective by its place among the communicator's calls, counted from 1. The tag is its sequence number.
fn ordinal(key: Key) -> String {
    let kind = match SequenceNumber::of_tag(key.tag).sequence() {
        Some(Sequence::Nonblocking) => "nonblocking ",
        Some(Sequence::Check) => "the check of ",
        _ => "",
    };
    format!("{kind}collective {}", SequenceNumber::of_tag(key.tag).place() + 1)
}

/// Whether a message is the user's own or of a collective that the user called, and not the library's.
fn is_user_traffic(key: Key) -> bool {
    match Traffic::within(key.context) {
        Traffic::PointToPoint => true,
        Traffic::Collective => key.tag != SequenceNumber::LAST.tag,
        Traffic::Internal => false,
    }
}

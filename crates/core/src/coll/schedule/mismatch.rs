//! What happens when data has another length or signature than its receiver expects.

use ferry_engine::Delivery;
use ferry_params::DIAGNOSES;

use super::Schedule;
use crate::coll::CallSignature;
use crate::datatype::Buffer;
use crate::{Class, Error, error};

/// Whether a message may be shorter than the buffer that receives it.
#[derive(Clone, Copy, PartialEq)]
pub enum LengthRule {
    /// No: the algorithm has worked out how long it must be.
    Exact,
    /// Yes, except under `--check`: programs pass larger receive counts than they need.
    UserBuffer,
    /// Yes: only the sender knows the length.
    Any,
}

impl Schedule<'_> {
    #[inline]
    pub fn check_user_buffer(&mut self, sender: usize, sent: usize, buffer: &Buffer) {
        self.check_len(sender, sent, buffer.len(), LengthRule::UserBuffer);
    }

    /// Checks the length of data that has come by other means than a receive.
    #[inline]
    pub fn check_len(&mut self, sender: usize, sent: usize, expected: usize, rule: LengthRule) {
        if sent != expected {
            self.check_mismatch(sender, self.signature, sent, expected, rule);
        }
    }

    /// Checks the signature that such data has come with, and says whether it belongs to this call.
    #[inline]
    pub fn check_signature(&mut self, sender: usize, signature: u32) -> bool {
        let (ours, theirs) = (self.signature, CallSignature(signature));
        if DIAGNOSES && theirs != ours {
            self.check_mismatch(sender, theirs, 0, 0, LengthRule::Exact);
            return theirs.is_same_call(ours) || theirs.is_failure() || ours.is_failure();
        }
        true
    }

    /// Whether this rank has found, or heard, that the ranks disagree on the call or its counts.
    #[inline]
    pub fn is_disputed(&self) -> bool {
        self.error.as_ref().is_some_and(|error| matches!(error.class(), Class::NotSame | Class::Truncate))
    }

    /// Whether this rank has found, or heard, that a GPU has failed.
    pub fn is_unreadable(&self) -> bool {
        self.signature == CallSignature::UNREADABLE
    }

    /// Says whether another chunk of the vector follows the one that the next steps move. All ranks must agree.
    pub fn set_continued(&mut self, is_continued: bool) {
        self.signature = self.signature.continued(is_continued);
    }

    /// Keeps the first error. Later messages from this rank carry a failure in place of the call's signature, so that
    /// their receivers do not take wrong data for a result (as with MPICH's error bits in the tag).
    #[cold]
    pub fn fail(&mut self, error: Error) {
        match error.class() {
            Class::ProcFailed => self.signature = CallSignature::FAILED,
            Class::Revoked => self.signature = CallSignature::REVOKED,
            Class::Truncate if !self.signature.is_failure() => self.signature = CallSignature::TRUNCATED,
            Class::Other if !self.signature.is_failure() => self.signature = CallSignature::UNREADABLE,
            Class::NotSame => self.signature = self.signature.disputed(),
            _ => {}
        }
        self.error.get_or_insert(error);
    }

    pub(super) fn check(&mut self, from: usize, delivery: Delivery, expected: usize) {
        if (DIAGNOSES && delivery.source != self.signature.0) || delivery.len != expected {
            self.check_mismatch(from, CallSignature(delivery.source), delivery.len, expected, self.length_rule);
        }
    }

    /// Decides whether a message of another length or signature than expected is an error, and which.
    #[cold]
    pub(super) fn check_mismatch(
        &mut self,
        from: usize,
        theirs: CallSignature,
        sent: usize,
        expected: usize,
        rule: LengthRule,
    ) {
        self.sent_len = Some(sent);
        let is_only_shorter = theirs == self.signature && sent < expected;
        if is_only_shorter && rule == LengthRule::Any {
            return;
        } else if theirs == CallSignature::REVOKED {
            return self.fail(self.comm.note_revoked());
        } else if theirs == CallSignature::FAILED {
            return self.fail(error!(ProcFailed, "a member of {} has failed", self.comm.describe()));
        }
        let (peer, groups) = (self.ranks.peer(from), [self.comm.group(), self.comm.partners()]);
        let other = groups.iter().find_map(|group| group.rank_of(peer)).unwrap_or(from);
        let (me, ours) = (self.comm.rank(), self.signature);
        let sizes = format_args!("in {ours}, rank {other} sends {sent} bytes where rank {me} expects {expected}");
        if is_only_shorter && rule == LengthRule::UserBuffer {
            let verdict = self.comm.process().tolerate(|| error!(NotSame, "{sizes}"));
            return verdict.unwrap_or_else(|error| self.fail(error));
        }
        self.fail(match theirs {
            CallSignature::TRUNCATED => {
                error!(Truncate, "in {ours}, rank {other} passes on data that has been truncated")
            }
            CallSignature::UNREADABLE => {
                error!(Other, "in {ours}, rank {other} lacks data that a GPU has failed to deliver")
            }
            _ if !theirs.is_same_call(ours) => {
                error!(NotSame, "rank {me} called {ours} where rank {other} called {theirs}")
            }
            _ if theirs.is_disputed() => {
                error!(NotSame, "in {ours}, rank {other} has found that the ranks' calls or counts differ")
            }
            _ if theirs != ours => error!(NotSame, "in {ours}, ranks {me} and {other} pass different counts"),
            _ if sent > expected => error!(Truncate, "{sizes}"),
            _ => error!(NotSame, "{sizes}"),
        });
        self.is_message_lost |= !theirs.is_same_call(ours) && !theirs.is_failure() && !ours.is_failure();
    }
}

//! What the end of a rank means for its job.
//!
//! After a rank has left without `MPI_Finalize` the others go on, since they may have results to write. They may also
//! wait for it in vain, in a way that is no certain deadlock, as with threads or polling. So the job is ended once all
//! of them have been waiting for a while, unless the user has allowed such exits and one of them may yet go on.

use std::mem;
use std::time::{Duration, Instant};

use ferry_boot::protocol::Reply;
use ferry_boot::tripwires;

use super::Head;
use super::ending::Cause;
use super::jobs::Phase;
use super::reports::Sequel;
use crate::inspect::Report;
use crate::node::{RankId, Stream};
use crate::process::Exit;

/// From the start of a wait, which a rank reports half a second in.
const STALL_LIMIT: Duration = Duration::from_millis(3500);
/// What other MPIs print when they meet a tripwire.
const TRIPWIRE_MESSAGES: [&str; 3] = [tripwires::VALUE, "PMIx_Init failed", "MPIR_pmi_init"];
const ANOTHER_MPI: &str = "\n  it has loaded another MPI than Ferry, and would have run as a job of its own\n  \
    let it see Ferry's directory, LD_AUDIT and LD_LIBRARY_PATH; or put `ferry exec` before it, or use --mca redirection audit\n  \
    if each process is to be a job of its own, use --mca singleton 1";

impl Head {
    /// Once a rank has finalized, nobody waits for it, so the others may finish whatever becomes of it.
    pub(super) fn on_exit(&mut self, id: RankId, exit: Exit) {
        if !self.jobs.exited(id, exit, &mut self.tree) || self.survives(id, Some(exit)) {
            return;
        }
        let Some(status) = exit.status() else { return };
        if status == 0 {
            self.require_finalized(id);
            return self.require_all_to_join(id.job);
        }
        let phase = self.jobs[id].phase;
        let cause = if let Exit::Signal(_) = exit { Cause::Crash } else { Cause::Other };
        let how = if phase == Phase::Joined && cause != Cause::Crash { " without calling MPI_Finalize" } else { "" };
        let message = self.inspector.with_last_words(id, &format!("ferry: {} {exit}{how}", self.describe(id)));
        let is_fatal = cause == Cause::Crash || self.tree.params.abort_on_non_zero_status;
        match phase {
            Phase::Finalized => self.ending.remark(status, message),
            Phase::Started if self.jobs[id].has_tripped => self.ending.fail(cause, status, message + ANOTHER_MPI),
            _ if is_fatal => self.ending.fail(cause, status, message),
            _ => {
                self.early_exits.insert(id);
                self.fail_later(status, &message);
                self.require_all_to_join(id.job);
            }
        }
    }

    pub(super) fn require_finalized(&mut self, id: RankId) {
        if self.jobs[id].phase == Phase::Joined {
            self.early_exits.insert(id);
            if !self.tree.params.allowed_exit_without_sync {
                let message = format!("ferry: {} ended without calling MPI_Finalize", self.describe(id));
                self.fail_later(1, &self.inspector.with_last_words(id, &message));
            }
        }
    }

    /// Ends the waits for a rank that has left early, if all the others are waiting. Returns when to call again.
    pub(super) fn end_vain_waits(&mut self) -> Option<Instant> {
        let first = *self.early_exits.first().filter(|_| !self.jobs.options.debugging.gdb)?;
        let proctable = self.inspector.proctable();
        let others = self.jobs.ids().into_iter().filter(|id| self.jobs[*id].running && !self.early_exits.contains(id));
        let waits: Vec<_> = others.map(|id| proctable.ranks.get(&id)?.wait()).collect::<Option<_>>()?;
        let shortest = waits.iter().map(|(_, length)| *length).min()?;
        let all_finalize = waits.iter().all(|(wait, _)| wait.call == "MPI_Finalize");
        let may_go_on = waits.iter().any(|(wait, _)| wait.call != "MPI_Finalize" && wait.doubt.is_some());
        drop(proctable);
        if all_finalize {
            // `MPI_Finalize` can do without the ranks that have left.
            for id in self.jobs.ids() {
                if !self.early_exits.contains(&id) && !mem::replace(&mut self.jobs[id].is_excused, true) {
                    self.reply(id, Reply::Excused);
                }
            }
        } else if !(self.is_ending() || (may_go_on && self.tree.params.allowed_exit_without_sync)) {
            if shortest < STALL_LIMIT {
                return Some(Instant::now() + (STALL_LIMIT - shortest));
            }
            let who = self.describe(first);
            let heading = format!("ferry: every rank that is left has been waiting since {who} ended unfinalized");
            self.report(Report::new(heading), Sequel::End(1));
        }
        None
    }

    /// Tells of the job's first failure now, and lets the ranks go on.
    fn fail_later(&mut self, status: u8, message: &str) {
        if self.ending.is_well() {
            self.output.say(message);
            self.ending.remark(status, String::new());
        }
    }

    /// Programs without MPI may be launched, but not beside ranks that would wait for them.
    pub(super) fn require_all_to_join(&mut self, job: u32) {
        if let Some(id) = self.jobs.missing_rank(job) {
            self.fail(1, format!("{} ended without calling MPI_Init, which other ranks did call", self.describe(id)));
        }
    }

    /// Notes what will explain the exit of a rank that has loaded another MPI.
    pub(super) fn look_for_tripping(&mut self, id: RankId, stream: Stream, printed: &[u8]) {
        if stream == Stream::Err && self.jobs[id].phase == Phase::Started {
            let text = String::from_utf8_lossy(printed);
            self.jobs[id].has_tripped |= TRIPWIRE_MESSAGES.iter().any(|report| text.contains(report));
        }
    }
}

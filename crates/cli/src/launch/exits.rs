//! What the end of a rank means for its job.

use ferry_boot::protocol::Reply;
use ferry_boot::tripwires;

use super::Head;
use super::ending::Cause;
use super::jobs::Phase;
use crate::node::{Exit, RankId, Stream, describe_signal};

/// What other MPIs print when they meet a tripwire.
const SIGNS_OF_TRIPPING: [&str; 3] = [tripwires::VALUE, "PMIx_Init failed", "MPIR_pmi_init"];
const ANOTHER_MPI: &str = "it has loaded another MPI than Ferry, and would have run as a job of its own\n  \
    let it see Ferry's directory, LD_AUDIT and LD_LIBRARY_PATH, or put `ferry exec` before it\n  \
    if each process is to be a job of its own, use --mca singleton 1";

impl Head {
    /// Once a rank has finalized, nobody waits for it, so the others may finish whatever becomes of it.
    pub(super) fn on_exit(&mut self, id: RankId, exit: Exit) {
        self.desertion.exited(id);
        if !self.jobs.exited(id, exit, &mut self.tree) || self.survives(id, Some(&exit)) {
            return;
        }
        let (who, phase) = (self.describe(id), self.jobs[id].phase);
        let (cause, status, what) = match exit {
            Exit::NeverStarted => return,
            Exit::Status(0) => {
                self.require_finalized(id);
                return self.require_all_to_join(id.job);
            }
            Exit::Signal(signal) => {
                (Cause::Crash, 128 + signal as u8, format!("was killed by {}", describe_signal(signal)))
            }
            Exit::Status(status) if phase == Phase::Joined => {
                (Cause::Other, status, format!("exited with status {status} without calling MPI_Finalize"))
            }
            Exit::Status(status) => (Cause::Other, status, format!("exited with status {status}")),
        };
        let message = format!("ferry: {who} {what}");
        match phase {
            Phase::Finalized => self.ending.remark(status, message),
            Phase::Started if self.jobs[id].has_tripped => {
                self.ending.fail(cause, status, format!("{message}\n  {ANOTHER_MPI}"))
            }
            _ if cause == Cause::Crash || self.tree.params.abort_on_non_zero_status => {
                self.ending.fail(cause, status, message)
            }
            _ => {
                self.desertion.add(id, false);
                self.fail_later(status, &message);
                self.require_all_to_join(id.job);
            }
        }
    }

    pub(super) fn require_finalized(&mut self, id: RankId) {
        if self.jobs[id].phase == Phase::Joined {
            self.desertion.add(id, self.jobs[id].running);
            if !self.tree.params.allowed_exit_without_sync {
                self.fail_later(1, &format!("ferry: {} ended without calling MPI_Finalize", self.describe(id)));
            }
        }
    }

    pub(super) fn end_vain_waits(&mut self) {
        self.desertion.excuse(self.jobs.running()).into_iter().for_each(|id| self.reply(id, Reply::Excused));
        if !self.ending.has_begun()
            && let Some(id) = self.desertion.awaited_in_vain(self.jobs.running())
        {
            let (who, ranks) = (self.describe(id), self.inspector.describe());
            self.fail(1, format!("every rank that is left has been waiting since {who} ended unfinalized\n{ranks}"));
        }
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
        if let Some(id) = self.jobs.absentee(job) {
            self.fail(1, format!("{} ended without calling MPI_Init, which other ranks did call", self.describe(id)));
        }
    }

    /// Notes what will explain the exit of a rank that has loaded another MPI.
    pub(super) fn look_for_tripping(&mut self, id: RankId, stream: Stream, printed: &[u8]) {
        if stream == Stream::Err && self.jobs[id].phase == Phase::Started {
            let text = String::from_utf8_lossy(printed);
            self.jobs[id].has_tripped |= SIGNS_OF_TRIPPING.iter().any(|sign| text.contains(sign));
        }
    }
}

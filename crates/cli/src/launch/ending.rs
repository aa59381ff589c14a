//! Ending a job early, and saying why.
//!
//! After a failure the ranks get a moment to finish what they were printing, then `SIGTERM`, then `SIGKILL`.

use std::time::{Duration, Instant};

use libc::{SIGKILL, SIGPIPE, SIGTERM};

use crate::node::describe_signal;

const GRACE: Duration = Duration::from_millis(100);
/// How long killed ranks are waited for; one that is stuck in the kernel must not hold the launcher.
const LAST_WAIT: Duration = Duration::from_secs(10);

pub struct Ending {
    kill_delay: Duration,
    stage: Stage,
    cause: Option<Cause>,
    status: u8,
    messages: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    Abort,
    /// A rank or a host died.
    Crash,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Running,
    /// This signal is to be sent at this time.
    Before(i32, Instant),
    Killed(Instant),
}

impl Ending {
    pub fn new(kill_delay: Duration) -> Self {
        Self { kill_delay, stage: Stage::Running, cause: None, status: 0, messages: Vec::new() }
    }

    /// Only the first failure counts, as the rest follow from it. But news of a crash may be overtaken by the abort of
    /// a rank that noticed it, so until we have sent a signal ourselves a crash goes before an abort.
    pub fn fail(&mut self, cause: Cause, status: u8, message: String) {
        match self.stage {
            Stage::Running => {
                self.stage = Stage::Before(SIGTERM, Instant::now() + GRACE);
                self.messages.clear();
            }
            Stage::Before(SIGTERM, _) if cause == Cause::Crash && self.cause == Some(Cause::Abort) => {}
            _ => return,
        }
        (self.cause, self.status) = (Some(cause), status);
        self.messages.insert(0, message);
    }

    /// A failure that lets the job run on.
    pub fn remark(&mut self, status: u8, message: String) {
        if !self.has_begun() && self.status == 0 {
            (self.status, self.messages) = (status, vec![message]);
        }
    }

    /// The ranks get the signal that the launcher got; a second one kills them, and a third ends the wait for them.
    pub fn interrupt(&mut self, signal: i32) {
        if let Stage::Killed(limit) = &mut self.stage {
            *limit = Instant::now();
            return;
        }
        let next = if self.has_begun() { SIGKILL } else { signal };
        self.fail(Cause::Other, 128 + signal as u8, format!("ferry: ended the job on {}", describe_signal(signal)));
        self.stage = Stage::Before(next, Instant::now());
    }

    /// Whoever read the output has had enough, as `head` does, and needs no explanation.
    pub fn lose_reader(&mut self) {
        self.fail(Cause::Other, 128 + SIGPIPE as u8, String::new());
    }

    /// Output is still arriving, so the delay is its reader's and not a stuck rank's.
    pub fn keep_waiting(&mut self) {
        if let Stage::Killed(limit) = &mut self.stage {
            *limit = Instant::now() + LAST_WAIT;
        }
    }

    pub fn has_begun(&self) -> bool {
        self.stage != Stage::Running
    }

    pub fn has_given_up(&self) -> bool {
        matches!(self.stage, Stage::Killed(limit) if limit <= Instant::now())
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.stage {
            Stage::Running => None,
            Stage::Before(_, time) | Stage::Killed(time) => Some(time),
        }
    }

    /// The signal that every rank is to be sent now.
    pub fn signal_due(&mut self) -> Option<i32> {
        let Stage::Before(signal, time) = self.stage else { return None };
        let now = Instant::now();
        (time <= now).then(|| {
            self.stage = match signal {
                SIGKILL => Stage::Killed(now + LAST_WAIT),
                _ => Stage::Before(SIGKILL, now + self.kill_delay),
            };
            signal
        })
    }

    /// The launcher's exit status and last words.
    pub fn verdict(self) -> (u8, Vec<String>) {
        (self.status, self.messages.into_iter().filter(|message| !message.is_empty()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_prolongs_the_last_wait_and_a_signal_ends_it() {
        let mut ending = Ending { stage: Stage::Killed(Instant::now()), ..Ending::new(Duration::ZERO) };
        ending.keep_waiting();
        assert!(!ending.has_given_up());
        ending.interrupt(libc::SIGINT);
        assert!(ending.has_given_up());
    }
}

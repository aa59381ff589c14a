//! Ending a job early, and saying why.
//!
//! After a failure the ranks get a moment to finish what they were printing, then `SIGTERM`, then `SIGKILL`.
//! After a signal they get that signal, and much longer: it may be their cue to save their state.

use std::time::{Duration, Instant};

use ferry_params::Params;
use libc::{SIGKILL, SIGPIPE, SIGTERM};

use crate::process::describe_signal;

const GRACE: Duration = Duration::from_millis(100);
/// How long killed ranks are waited for; one that is stuck in the kernel must not hold the launcher.
const LAST_WAIT: Duration = Duration::from_secs(10);
/// Signals that come this close together are one, as when `timeout` signals both its child and its group.
const ECHO: Duration = Duration::from_millis(100);
/// Signals this close together are one if the first came from another host, as a batch system signals host by host.
const DISTANT_ECHO: Duration = Duration::from_secs(5);
/// How long ranks may take to obey a signal before the user is told what the launcher waits for.
const REMINDER: Duration = Duration::from_secs(1);

pub struct Ending {
    kill_delay: Duration,
    signal_grace: Duration,
    /// What the ranks get between the first signal and `SIGKILL`: `kill_delay`, or `signal_grace` if interrupted.
    delay: Duration,
    /// Until when another signal is taken for the first one again.
    echo: Option<Instant>,
    reminder: Option<Instant>,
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
    pub fn new(params: &Params) -> Self {
        let [kill_delay, signal_grace] =
            [params.kill_delay, params.signal_grace].map(|it| Duration::from_secs(it.into()));
        let (echo, reminder, cause, status, messages) = Default::default();
        let (delay, stage) = (kill_delay, Stage::Running);
        Self { kill_delay, signal_grace, delay, echo, reminder, stage, cause, status, messages }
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
        if self.is_well() {
            (self.status, self.messages) = (status, vec![message]);
        }
    }

    /// The ranks get the signal that the launcher got; a second one kills them, and a third ends the wait for them.
    pub fn interrupt(&mut self, signal: i32) {
        let now = Instant::now();
        match self.stage {
            Stage::Running => {
                let message = format!("ferry: ended the job on {}", describe_signal(signal));
                self.fail(Cause::Other, 128 + signal as u8, message);
                (self.stage, self.delay) = (Stage::Before(signal, now), self.signal_grace);
                (self.echo, self.reminder) = (Some(now + ECHO), Some(now + REMINDER));
            }
            _ if self.echo.is_some_and(|until| now < until) => {}
            Stage::Before(..) => self.kill(),
            Stage::Killed(_) => self.stage = Stage::Killed(now),
        }
    }

    /// Another host's agent has got the signal, and the launcher may be about to.
    pub fn interrupt_from_afar(&mut self, signal: i32) {
        if !self.has_begun() {
            self.interrupt(signal);
            self.echo = Some(Instant::now() + DISTANT_ECHO);
        }
    }

    /// The ranks of a job that is ending get no more time.
    pub fn kill(&mut self) {
        (self.stage, self.reminder) = (Stage::Before(SIGKILL, Instant::now()), None);
    }

    /// The ranks of an interrupted job get no more time than after a failure.
    pub fn hurry(&mut self) {
        (self.delay, self.reminder) = (self.kill_delay, None);
        if let Stage::Before(SIGKILL, time) = &mut self.stage {
            *time = (*time).min(Instant::now() + self.kill_delay);
        }
    }

    /// What to tell a user whose signal has not ended the job yet.
    pub fn reminder_due(&mut self) -> Option<String> {
        self.reminder.take_if(|time| *time <= Instant::now()).filter(|_| self.delay > REMINDER)?;
        Some(format!("ferry: the ranks have {} s to end; a second signal kills them", self.delay.as_secs()))
    }

    /// Whether nothing has failed so far.
    pub fn is_well(&self) -> bool {
        !self.has_begun() && self.status == 0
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
            Stage::Before(_, time) | Stage::Killed(time) => Some(self.reminder.map_or(time, |sooner| sooner.min(time))),
        }
    }

    /// The signal that every rank is to be sent now.
    pub fn signal_due(&mut self) -> Option<i32> {
        let Stage::Before(signal, time) = self.stage else { return None };
        let now = Instant::now();
        (time <= now).then(|| {
            self.stage = match signal {
                SIGKILL => Stage::Killed(now + LAST_WAIT),
                _ => Stage::Before(SIGKILL, now + self.delay),
            };
            signal
        })
    }

    /// The launcher's exit status, and the messages that explain it.
    pub fn verdict(self) -> (u8, Vec<String>) {
        (self.status, self.messages.into_iter().filter(|message| !message.is_empty()).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_prolongs_the_last_wait_and_a_signal_ends_it() {
        let mut ending = Ending { stage: Stage::Killed(Instant::now()), ..Ending::new(&Params::default()) };
        ending.keep_waiting();
        assert!(!ending.has_given_up());
        ending.interrupt(libc::SIGINT);
        assert!(ending.has_given_up());
    }
}

//! Leaving the job, whatever the program has left unfinished.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use ferry_boot::inspection::RankReport;
use ferry_boot::python;
use ferry_engine::SendHints;
use ferry_params::CheckKind;
use ferry_system::BlockingPool;

use super::Runtime;
use crate::coll::Exchange;
use crate::comm::SequenceNumber;
use crate::datatype::Buffer;
use crate::{Comm, Result, diagnosis, error, ulfm};

const LONGEST_COMPARISON: Duration = Duration::from_secs(3);

impl Runtime {
    /// A Python program that has died of an exception is about to exit with status 1, which ends a job. It would first wait
    /// in `MPI_Finalize` for ranks that may never come.
    pub fn end_job_after_exception(&self) {
        let (process, job) = (&self.process, self.process.job());
        let is_fatal = process.params().abort_on_non_zero_status && !process.is_resilient();
        if python::has_uncaught_exception() && is_fatal {
            process.tools().send_profile(true);
            job.abort(1, &format!("{} has died of the Python exception above", job.speaker()));
        }
    }

    /// Collective over the job. Keeps a rank from exiting while another may still need it: to take a message for a freed
    /// receive, to answer a cancellation, or just to accept a connection.
    ///
    /// Once all ranks are here no receive will be posted any more, so `list_leftovers` sees all that never matches. The
    /// sends among that are then cancelled, unless this rank `has_sessions` that they may belong to.
    pub fn finalize_barrier(&self, has_sessions: bool, list_leftovers: impl FnOnce()) -> Result<()> {
        let (process, engine) = (&self.process, self.process.engine());
        engine.flush();
        // A context of its own, since the world's may have been revoked.
        let context = self.world.context().derive_from("finalize");
        let everyone = Arc::new(Comm::new(process, context, self.world.group().clone(), None));
        if process.is_checking() {
            let [has_anyone_sessions] = any_survivor(&everyone, [has_sessions])?;
            // A rank with a session may yet make the call that another has made.
            if !has_sessions && !self.finish_comparisons() && !has_anyone_sessions {
                let error = error!(NotSame, "this rank has made a collective call that another has not");
                process.tools().judge_here_later(CheckKind::Collectives, error);
            }
        }
        let has_sends = !has_sessions && !engine.is_drained();
        let facts = [has_sends, !engine.unread_notices().is_empty(), has_sessions || engine.has_work_under_way()];
        let [has_anyone_sends, has_anyone_notices, may_anyone_read_on] = any_survivor(&everyone, facts)?;
        if has_anyone_notices && !may_anyone_read_on {
            // A notice that is still unread now becomes a leftover like any other, for its reader to judge.
            for (lane, envelope) in engine.unread_notices() {
                engine.free_request(engine.send(lane, envelope, &Buffer::EMPTY, SendHints::default()))?;
            }
            engine.flush();
            any_survivor(&everyone, [false])?;
        }
        list_leftovers();
        if has_anyone_sends {
            any_survivor(&everyone, [false])?;
            if has_sends {
                // Another job may yet post its receives.
                engine.cancel_sends(|peer| process.peers.is_in_job(peer));
            }
            any_survivor(&everyone, [false])?;
        }
        Ok(())
    }

    /// Says whether all have ended. One that has not lacks some rank's part.
    fn finish_comparisons(&self) -> bool {
        let (tools, engine) = (self.process.tools(), self.process.engine());
        let (deadline, mut is_open) = (Instant::now() + LONGEST_COMPARISON + engine.patience(), true);
        while is_open && Instant::now() < deadline {
            engine.keep_up();
            is_open = tools.checker.open_comparisons.load(Relaxed) > 0;
            thread::sleep(Duration::from_millis(is_open.into()));
        }
        !is_open
    }

    /// Sees all that was sent on its way, and lets the process exit. It has no threads afterwards.
    pub fn finalize(&self) {
        let process = &self.process;
        process.engine().suspend();
        self.services.lock().unwrap().clear();
        process.ports.close_all();
        process.tools().monitor.write_prof_at_finalize();
        process.tools().send_profile(true);
        let frames = diagnosis::network_frames(process);
        if !frames.is_empty() {
            process.job().report(RankReport::Leaving(frames));
        }
        process.job().set_finalized(true);
    }

    /// For a process that exits unfinalized: sends that have completed may still be in the network's queues.
    ///
    /// Another thread does it, since the exit may come from a signal handler that has interrupted the engine.
    pub fn flush_before_exit(&self) {
        let (process, (done, outcome)) = (self.process.clone(), mpsc::channel());
        let flush = move || {
            process.engine().flush_from_outside();
            let _ = done.send(());
        };
        if self.network.is_some() && BlockingPool::default().run(flush).is_ok() {
            let _ = outcome.recv_timeout(Duration::from_secs(2));
        }
    }

    /// Undoes [`Self::finalize`], for a new session.
    pub fn resume(&self) -> Result<()> {
        self.process.job().set_finalized(false);
        self.process.tools().resume_profile();
        self.process
            .engine()
            .resume()
            .map_err(|cause| error!(Other, "cannot start a thread for the network: {cause}"))?;
        self.start_services()
    }
}

/// Returns once every member has called this or died, and says of each question whether any said yes.
fn any_survivor<const N: usize>(everyone: &Arc<Comm>, yes: [bool; N]) -> Result<[bool; N]> {
    if everyone.process().is_resilient() {
        // The flag holds whether or not all have acknowledged the deaths.
        let noes = (0..N).filter(|&question| !yes[question]).map(|question| 1 << question).sum();
        let (all_say_no, _) = everyone.engine().block_on(0, ulfm::agreement(everyone)?.on_flag(noes));
        return Ok(std::array::from_fn(|question| all_say_no & 1 << question == 0));
    }
    let exchange = Exchange { comm: everyone, number: SequenceNumber::LAST };
    let mut vote = Box::pin(exchange.least(yes.map(|yes| (!yes).into()).into()));
    // The vote cannot end if a rank has exited without coming here.
    let vote_or_excuse = poll_fn(|context| match everyone.process().job().is_excused() {
        true => Poll::Ready(None),
        false => vote.as_mut().poll(context).map(Some),
    });
    let Some(least) = everyone.engine().block_on(0, vote_or_excuse) else {
        // Its receives are still posted, into memory that it owns.
        std::mem::forget(vote);
        return Ok(yes);
    };
    least.map(|least| std::array::from_fn(|question| least[question] == 0))
}

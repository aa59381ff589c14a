//! Leaving the job, whatever the program has left unfinished.

use std::future::poll_fn;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use super::Process;
use crate::coll::{Collective, Reduction, Turn};
use crate::datatype::{Buffer, Datatype, Named};
use crate::engine::Engine;
use crate::op::{Builtin, Op, Reducer};
use crate::{Comm, Result, error};

impl Process {
    /// Collective over the job. Keeps a rank from exiting while another may still need it: to take a message for a freed
    /// receive, to answer a cancellation, or just to accept a connection.
    ///
    /// Once all ranks are here no receive will be posted any more, so `list_leftovers` sees all that never matches. The
    /// sends among that are then withdrawn, unless this rank `has_sessions` that they may belong to.
    pub fn await_last_callers(&self, has_sessions: bool, list_leftovers: impl FnOnce()) -> Result<()> {
        self.await_engines(Engine::is_flushed);
        self.await_checks();
        let world = self.world();
        // A context of its own, since the world's may have been revoked.
        let context = world.context().derive_from("finalize");
        let everyone = Arc::new(Comm::new(world.process(), context, world.group().clone(), None));
        let has_sends = !has_sessions && !self.lanes().all(|lane| self.engine(lane).is_drained());
        let has_anyone_sends = any_survivor(&everyone, has_sends)?;
        list_leftovers();
        if has_anyone_sends {
            any_survivor(&everyone, false)?;
            if has_sends {
                self.withdraw_sends();
            }
            any_survivor(&everyone, false)?;
        }
        Ok(())
    }

    /// Sees all that was sent on its way, and lets the process exit. It has no threads afterwards.
    pub fn finalize(&self) -> Result<()> {
        self.await_engines(Engine::is_drained);
        self.release_predefined();
        while !self.engine(0).links.leave() {
            std::thread::sleep(Duration::from_micros(50));
            self.keep_up();
        }
        self.stop_helper();
        self.services.lock().unwrap().clear();
        self.network_watcher.lock().unwrap().take();
        self.ports.close_all();
        self.engine(0).links.suspend();
        self.close_tools();
        self.job.finalized();
        Ok(())
    }

    /// For a process that exits unfinalized: sends that have completed may still be in the network's queues.
    ///
    /// Another thread does it, since the exit may come from a signal handler that has interrupted the engine.
    pub fn flush_before_exit(&self) {
        const PATIENCE: Duration = Duration::from_secs(2);
        if !crate::network::is_needed(&self.job, &self.params) {
            return;
        }
        let (process, (done, outcome)) = (self.this(), mpsc::channel());
        let flush = move || {
            process.seize_engine(|engine| {
                let Ok(engine) = engine else { return };
                while !(engine.is_flushed() && engine.links.leave()) {
                    std::thread::sleep(Duration::from_micros(50));
                    engine.poll();
                }
            });
            let _ = done.send(());
        };
        if std::thread::Builder::new().spawn(flush).is_ok() {
            let _ = outcome.recv_timeout(PATIENCE);
        }
    }

    /// Undoes [`Self::finalize`], for a new session.
    pub fn resume(&self) -> Result<()> {
        self.job.resumed();
        self.engine(0)
            .links
            .resume()
            .map_err(|cause| error!(Other, "cannot start a thread for the network: {cause}"))?;
        self.start_services()
    }

    /// Sends that have matched run to their end. So do those to other jobs, which may yet post their receives.
    fn withdraw_sends(&self) {
        let mut seen = None;
        self.wait_until(0, || {
            // A nonblocking collective that was left unfinished starts more sends as its earlier ones end.
            if self.lanes().all(|lane| self.engine(lane).is_flushed())
                && seen.replace(self.sends_started()) != Some(self.sends_started())
            {
                self.lanes().for_each(|lane| self.engine(lane).retract_sends(|peer| peer.0 < self.job.size()));
            }
            self.lanes().all(|lane| self.engine(lane).is_drained()).then_some(())
        });
    }

    fn sends_started(&self) -> u64 {
        self.lanes().map(|lane| self.engine(lane).sends_started()).sum()
    }

    fn await_engines(&self, is_ready: fn(&Engine) -> bool) {
        self.wait_until(0, || self.lanes().all(|lane| is_ready(&self.engine(lane))).then_some(()));
    }
}

/// Returns once every member has called this or died, and says whether any said yes.
fn any_survivor(everyone: &Arc<Comm>, yes: bool) -> Result<bool> {
    let process = everyone.process();
    if process.is_resilient() {
        // The flag holds whether or not all have acknowledged the deaths.
        let (all_say_no, _) = process.block_on(0, everyone.agreement()?.on_flag((!yes).into()));
        return Ok(all_say_no == 0);
    }
    let mut vote = Box::pin(async {
        let mut any = [u8::from(yes)];
        let reducer = Reducer::new(&Op::Builtin(Builtin::Max), &Datatype::named(Named::Uint8), 0)?;
        // SAFETY: the reduction is over before the borrow ends, or else this future is never freed.
        let reduction = Reduction { input: None, output: unsafe { Buffer::of_mut(&mut any) }, reducer };
        everyone.perform(&Collective::Allreduce(reduction), Turn::LAST).await?;
        Ok(any == [1])
    });
    // The vote cannot end if a rank has exited without coming here.
    let vote_or_excuse = poll_fn(|context| match process.job.is_excused() {
        true => Poll::Ready(None),
        false => vote.as_mut().poll(context).map(Some),
    });
    process.block_on(0, vote_or_excuse).unwrap_or_else(|| {
        std::mem::forget(vote);
        Ok(yes)
    })
}

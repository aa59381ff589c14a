//! Closing a fabric for a checkpoint, and opening it again.
//!
//! Each channel stops sending, and asks its peer for a receipt for what it has sent. Frames that have come wait in their
//! channels, and those that have not left wait in the backlog, so the numbering goes on afterwards where it stopped.

use std::time::Duration;
use std::{io, thread};

use ferry_system::Delegate;

use super::driver::Driver;
use super::endpoint::Endpoint;
use super::{Fabric, open};
use crate::{Closable, Frame, Peer, Receiver};

/// A rank that stays out of MPI for longer gains little from making its own calls to the driver.
const RECRUITING_TIME: Duration = Duration::from_secs(1);

/// Leaves every frame where it is.
struct Refusal;

impl Receiver for Refusal {
    fn accept(&mut self, _: Frame) -> bool {
        false
    }

    fn lost(&mut self, _: Peer, _: &str) {}
}

impl<D: Driver> Closable for Fabric<D> {
    fn quiesce(&mut self) -> io::Result<bool> {
        if self.has_announced_exit {
            return Err(failure!("it has begun to finalize"));
        }
        let (endpoint, mut is_quiet) = (open(&mut self.endpoint), true);
        while self.channels.poll(endpoint, &mut Refusal) {}
        for channel in self.channels.all.values_mut() {
            if !channel.quiesce(endpoint) {
                is_quiet = false;
                channel
                    .failure
                    .as_ref()
                    .map_or(Ok(()), |why| Err(failure!("it cannot reach {}: {why}", channel.host)))?;
            }
        }
        self.channels.failures.first().map_or(Ok(is_quiet), |why| Err(failure!("{why}")))
    }

    fn close(&mut self) -> io::Result<()> {
        while self.channels.pool.is_running() {
            thread::sleep(Duration::from_millis(1));
        }
        // Whatever has failed since all were quiet is due to the peers that have closed first.
        self.channels.poll(open(&mut self.endpoint), &mut Refusal);
        self.channels.failures.clear();
        self.channels.all.values_mut().for_each(|channel| channel.detach());
        self.registrations.clear();
        self.endpoint = None;
        D::release_adapters(&self.settings);
        self.generation += 1;
        Ok(())
    }

    fn reopen(&mut self) -> io::Result<()> {
        let is_restored = ferry_system::process_start() != self.process_start;
        let needs_delegate = is_restored && !self.settings.adapter.candidates().is_empty();
        let delegate = needs_delegate.then(|| Delegate::recruit(RECRUITING_TIME)).transpose()?;
        self.endpoint = Some(Endpoint::open(&self.settings, delegate)?);
        self.channels.busy.clone().into_iter().for_each(|peer| self.channels.with(peer, |_| ()));
        Ok(())
    }
}

//! Letting a process that calls the node join its job as a rank.

use std::io::{self, ErrorKind};
use std::os::fd::AsFd;

use anyhow::{Context, Result, bail};
use ferry_boot::protocol::{self, Description, Identity, RankRequest, Reply};
use ferry_boot::wire;
use rustix::process::{Pid, getpid};

use super::Ranks;
use crate::node::local_process::{Client, SlotChannel};
use crate::node::{NodeEvent, ProcessInfo};
use crate::process::Lifeline;

impl Ranks {
    pub(super) fn admit_callers(&mut self, events: &mut Vec<NodeEvent>) -> io::Result<()> {
        loop {
            let (socket, _) = match self.listener.accept() {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
                accepted => accepted?,
            };
            let number = self.new_number();
            self.callers.extend(Client::new(socket).map(|caller| (number, caller)));
            self.hear(number, events);
        }
    }

    /// Answers a caller, once it has said hello.
    pub(super) fn hear(&mut self, number: u32, events: &mut Vec<NodeEvent>) {
        let Some(mut caller) = self.callers.remove(&number) else { return };
        match caller.next_request() {
            Ok(None) => drop(self.callers.insert(number, caller)),
            Ok(Some(RankRequest::Hello { version, slot })) => match self.welcome(&mut caller, version, slot, events) {
                Ok(true) => self.slots.get_mut(&slot).expect("it was welcomed there").admit(caller),
                Ok(false) => drop(wire::send(&caller.socket, &Reply::Taken, &[])),
                Err(error) => drop(wire::send(&caller.socket, &Reply::Refused(format!("{error:#}")), &[])),
            },
            Ok(Some(RankRequest::Crashed { slot, fault })) => events.extend(self.examine_crash(caller, slot, fault)),
            Ok(Some(_)) | Err(_) => {}
        }
    }

    /// Returns false if another process has the caller's slot.
    fn welcome(&mut self, caller: &mut Client, version: u32, slot: u32, events: &mut Vec<NodeEvent>) -> Result<bool> {
        if version != protocol::VERSION {
            bail!("the library speaks version {version} of Ferry's protocol, and mpirun version {}", protocol::VERSION);
        }
        self.serve_slot(slot, SlotChannel::Requests, events);
        let slot = self.slots.get_mut(&slot).context("the rank that started this process has already ended")?;
        let (None, Some(job)) = (&slot.client, self.jobs.get_mut(&slot.id.job)) else { return Ok(false) };

        let below_script = caller.pid.filter(|&pid| Some(pid) != slot.leader());
        let (our_end, lifeline) = below_script.map(Lifeline::to).transpose()?.unzip();
        caller.lifeline = our_end;
        let (memory, holders) =
            job.memories.remove(&slot.runs).map_or_else(|| wire::new_shared_memory().map(|new| (new, 0)), Ok)?;
        let identity = Identity {
            job: Description { id: job.description.id.wrapping_add(slot.runs.into()), ..job.description.clone() },
            rank: slot.id.rank,
            app_number: slot.app,
            oversubscribed: job.oversubscribed,
            bindings: job.bindings.clone(),
            ancestor: Some(getpid().as_raw_pid()),
        };
        let descriptors: Vec<_> = [memory.as_fd()].into_iter().chain(lifeline.as_ref().map(AsFd::as_fd)).collect();
        // If the caller has died, that is noticed when its socket is next read.
        let _ = wire::send(&caller.socket, &Reply::Welcome(identity), &descriptors);
        if holders + 1 < job.local_size {
            job.memories.insert(slot.runs, (memory, holders + 1));
        }
        let process = ProcessInfo::of(caller.pid.map(Pid::as_raw_pid));
        events.push(NodeEvent::Joined { id: slot.id, run: slot.runs, is_guest: false, process });
        Ok(true)
    }
}

//! What a node finds out about where its ranks are. Only their own host is sure to have their programs.

use std::fs::File;

use ferry_boot::crash::Fault;
use ferry_boot::inspection::{Finding, RankReport};
use ferry_boot::protocol::RankRequest;
use ferry_boot::python::PythonThread;
use ferry_boot::stack::Stack;
use serde::{Deserialize, Serialize};

use super::local_process::{Client, LocalProcess};
use super::{NodeEvent, RankId, Ranks};
use crate::stacks::{Sample, Subject, Symbols, describe_fault};

/// What a rank has said of its stack.
#[derive(Default)]
pub struct Whereabouts {
    python: Option<(i32, PythonThread)>,
    /// That of its latest long wait. Few waits are ever shown, so its source lines are looked up only then.
    wait: Stack,
    is_blocked: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub pid: i32,
    /// Where the rank has last reported a wait.
    pub wait: Stack,
    /// Those of its threads that are at work, and first the main one unless the rank is blocked in MPI.
    pub threads: Sample,
    pub is_blocked: bool,
}

impl Whereabouts {
    /// Takes from a report on its way to the head what is for the node, and gives its stacks their source lines.
    pub fn follow(&mut self, report: &mut RankReport, symbols: &mut Symbols, pid: Option<i32>) {
        match report {
            RankReport::Waiting(wait) => {
                (self.wait, self.is_blocked) = (std::mem::take(&mut wait.stack), !wait.is_polling)
            }
            RankReport::Awake => self.is_blocked = false,
            RankReport::Python(id, thread) => self.python = Some((*id, *thread)),
            RankReport::Failing(_, stack) | RankReport::Site(_, stack) | RankReport::Finding(Finding { stack, .. }) => {
                *stack = symbols.resolve(stack, pid)
            }
            _ => {}
        }
    }
}

impl Ranks {
    pub(super) fn snapshots(&mut self) -> Vec<(RankId, Snapshot)> {
        let subject = |slot: &LocalProcess| {
            let Whereabouts { python, is_blocked, .. } = slot.whereabouts;
            let is_joined = slot.client.is_some();
            Some(Subject {
                pid: slot.pid()?,
                python: python.filter(|_| is_joined),
                is_waiting: is_blocked && is_joined,
            })
        };
        let (slots, subjects): (Vec<_>, Vec<_>) = self.slots.values().filter_map(|it| Some((it, subject(it)?))).unzip();
        let samples = self.stacks.sample(&subjects);
        let snapshot = |((slot, subject), threads): ((&LocalProcess, Subject), _)| {
            let wait = self.stacks.symbols.resolve(&slot.whereabouts.wait, Some(subject.pid));
            (slot.id, Snapshot { pid: subject.pid, wait, threads, is_blocked: subject.is_waiting })
        };
        slots.into_iter().zip(subjects).zip(samples).map(snapshot).collect()
    }

    /// The caller waits in its signal handler until it is dropped.
    pub(super) fn examine_crash(&mut self, caller: Client, slot: u32, fault: Fault) -> Option<NodeEvent> {
        let (id, pid, memory) = (self.slots.get(&slot)?.id, caller.pid?.as_raw_pid(), File::from(caller.passed?));
        let (cause, stack) = describe_fault(&mut self.stacks, pid, &memory, fault);
        Some(NodeEvent::Request(id, RankRequest::RankReport(RankReport::Crashed(cause, stack))))
    }
}

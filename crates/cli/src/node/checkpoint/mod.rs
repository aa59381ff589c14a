//! One host's part in a checkpoint or a restart.
//!
//! All ranks are stopped, and CRIU saves each one's tree of processes. What they share with each other or with the node
//! is left out: the node saves the shared memory once, and gives restored ranks new pipes and sockets. The slow work
//! runs on a thread, so that the node goes on serving.

mod checkpointer;
mod memory;
mod open_files;
mod processes;
mod restore;
mod save;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ferry_boot::checkpoint::{NetworkCommand, socket_name};
use ferry_boot::protocol::Description;
use ferry_system::topology::{Claims, Cpus};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use self::checkpointer::Checkpointer;
use self::open_files::ExternalFd;
use self::restore::Restored;
use super::link::MailSender;
use super::local_process::LocalProcess;
use super::ranks::LocalJob;
use super::{NodeEvent, RankId, Ranks};
use crate::checkpoint::{Checksum, KeptFile};
use crate::process::{Exit, comes_true};

/// The head sends a step once every host has reported the one before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum CheckpointStep {
    /// Find whatever would stand in the way, and touch nothing.
    Prepare(Box<StepSetup>),
    /// Pass this command on to each rank's checkpoint thread.
    Network(NetworkCommand),
    Stop,
    /// Pass on all that the stopped ranks have said, printed and written.
    Drain,
    Save,
    /// Take back what was written to the job's files.
    Rewind,
    /// Bring the ranks back, stopped.
    Restore,
    /// Let the ranks go on, however far the other steps have come.
    Resume,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StepSetup {
    pub criu: String,
    pub images: PathBuf,
    pub has_network: bool,
    /// What to restart from.
    pub image: Option<HostImage>,
    /// Whether to restart even on overwritten files that cannot be put back.
    pub is_forced: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum StepReport {
    /// `ferry checkpoint` has connected to the head, which is to wake and look.
    Called,
    /// So much more has been saved.
    Progress { ranks: u32, bytes: u64 },
    /// This host's ranks are all on disk.
    Saved(Box<HostImage>),
    /// A step is over.
    Done(Result<(), String>),
}

/// All that is known of one host's ranks, apart from the files.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostImage {
    pub description: Description,
    pub ranks: Vec<RankImage>,
    pub highest_pid: i32,
    /// The files of the checkpoint, by their paths below the folder of images.
    pub stored: BTreeMap<PathBuf, Checksum>,
    /// A file that several hosts write is listed by only one.
    pub written: Vec<KeptFile>,
    /// The programs, libraries and other files that the ranks map and only read.
    mapped: BTreeMap<PathBuf, Checksum>,
    /// The node's socket, which the ranks' environment names.
    socket_name: String,
    oversubscribed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RankImage {
    pub id: RankId,
    pub runs: u32,
    slot: u32,
    app: u32,
    leader: i32,
    client: i32,
    /// The start of a request that it was sending.
    partial_request: Vec<u8>,
    /// Replies that it had yet to read.
    unread_replies: Vec<u8>,
    cpus: Cpus,
    /// The descriptors that are not saved, by CRIU's name for each.
    external_fds: BTreeMap<String, ExternalFd>,
}

/// The node's handle on its checkpoint thread. That thread never ends: restored ranks are its children, and would die.
pub struct CheckpointThread {
    tasks: Sender<CheckpointTask>,
    exits: Sender<(Pid, Exit)>,
    restored: Receiver<Restored>,
}

type CheckpointTask = Box<dyn FnOnce(&mut Checkpointer) -> Result<()> + Send>;

impl CheckpointThread {
    pub fn new(host: String, sender: MailSender) -> Self {
        let ((tasks, task_queue), (exits, exit_queue)) = (mpsc::channel::<CheckpointTask>(), mpsc::channel());
        let (restored_ranks, restored) = mpsc::channel();
        let work = move || {
            let mut checkpointer = Checkpointer::new(sender, exit_queue, restored_ranks);
            for task in task_queue {
                let outcome = task(&mut checkpointer).map_err(|error| format!("on {host}, {error:#}"));
                checkpointer.report(StepReport::Done(outcome));
            }
        };
        ferry_system::spawn("checkpoint", work).expect("a thread can be started");
        Self { tasks, exits, restored }
    }

    pub fn obey(&self, step: CheckpointStep, ranks: &mut Ranks, events: &mut Vec<NodeEvent>) {
        let task = self.begin(step, ranks, events).unwrap_or_else(|error| Box::new(|_| Err(error)));
        let _ = self.tasks.send(task);
    }

    /// The node reaps every child, so it passes on the exits that the checkpoint thread waits for.
    pub fn exited(&self, pid: Pid, exit: Exit) {
        let _ = self.exits.send((pid, exit));
    }

    /// Does what needs the node's own state, and returns the rest as a task for the thread.
    fn begin(&self, step: CheckpointStep, ranks: &mut Ranks, events: &mut Vec<NodeEvent>) -> Result<CheckpointTask> {
        Ok(match step {
            CheckpointStep::Prepare(setup) => {
                let image = setup.image.clone().map_or_else(|| outline(ranks), Ok)?;
                if setup.image.is_some() {
                    // The job's former node may have been killed only a moment ago, and still hold the name.
                    let is_free =
                        comes_true(Duration::from_secs(2), || ranks.listen_as(image.socket_name.clone()).is_ok());
                    ensure!(is_free, "the job is still running; end it before you restart it");
                }
                Box::new(move |checkpointer| checkpointer.prepare(*setup, &image))
            }
            CheckpointStep::Network(command) => Box::new(move |checkpointer| checkpointer.tell_ranks(command)),
            CheckpointStep::Stop => Box::new(Checkpointer::stop),
            CheckpointStep::Drain => {
                ranks.slots.values_mut().for_each(|slot| slot.drain(events));
                let image = outline(ranks)?;
                Box::new(move |checkpointer| checkpointer.flush_files(image))
            }
            CheckpointStep::Save => {
                let (image, known) = (outline(ranks)?, open_files::known_ends(ranks));
                Box::new(move |checkpointer| checkpointer.save(image, known))
            }
            CheckpointStep::Rewind => Box::new(Checkpointer::rewind),
            CheckpointStep::Restore => Box::new(Checkpointer::restore),
            CheckpointStep::Resume => {
                self.restored.try_iter().for_each(|restored| restored.install(ranks));
                Box::new(Checkpointer::resume)
            }
        })
    }
}

impl HostImage {
    /// Whether a rank here reads standard input from the launcher.
    pub fn reads_input(&self) -> bool {
        self.ranks.iter().flat_map(|rank| rank.external_fds.values()).any(|&fd| fd == ExternalFd::Input)
    }

    /// This host's part of the folder of images.
    fn folder(&self) -> PathBuf {
        format!("host-{}", self.description.layout.host_of(self.ranks[0].id.rank)).into()
    }

    fn checkpoint_socket_of(&self, rank: &RankImage) -> String {
        socket_name(self.description.id.wrapping_add((rank.runs - 1).into()), rank.id.rank)
    }

    fn job(&self, claims: Arc<Claims>) -> LocalJob {
        let (description, local_size) = (self.description.clone(), self.ranks.len());
        let (bindings, memories) = Default::default();
        LocalJob {
            description,
            oversubscribed: self.oversubscribed,
            bindings,
            _claims: claims,
            local_size,
            memories,
            pmi_values: Default::default(),
        }
    }
}

impl RankImage {
    fn folder(&self) -> String {
        format!("rank-{}", self.id.rank)
    }
}

/// The part of this host's image that the node knows without looking into the ranks.
fn outline(ranks: &Ranks) -> Result<HostImage> {
    let job = ranks.jobs.get(&0).filter(|job| job.local_size == ranks.slots.len()).context("a rank has ended")?;
    let outline_rank = |(&number, slot): (&u32, &LocalProcess)| {
        let client = slot.client.as_ref()?;
        Some(RankImage {
            id: slot.id,
            runs: slot.runs,
            slot: number,
            app: slot.app,
            leader: slot.leader()?.as_raw_pid(),
            client: client.pid?.as_raw_pid(),
            partial_request: client.received.clone(),
            ..RankImage::default()
        })
    };
    Ok(HostImage {
        description: job.description.clone(),
        ranks: ranks.slots.iter().map(outline_rank).collect::<Option<_>>().context("a rank has ended")?,
        highest_pid: 0,
        stored: BTreeMap::new(),
        written: Vec::new(),
        mapped: BTreeMap::new(),
        socket_name: ranks.socket_name.clone(),
        oversubscribed: job.oversubscribed,
    })
}

//! One host's part in a checkpoint or a restart.
//!
//! All ranks are stopped, and CRIU saves each one's tree of processes. What they share with each other or with the node
//! is left out: the node saves the shared memory once, and gives restored ranks new pipes and sockets. The slow work
//! runs on a thread, so that the node goes on serving.

mod memory;
mod processes;
mod restore;
mod save;
mod survey;
mod worker;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ferry_boot::checkpoint::{Order, socket_name};
use ferry_boot::protocol::Description;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use self::restore::Restored;
use self::survey::Tie;
use self::worker::Worker;
use super::link::Postman;
use super::ranks::Job;
use super::seat::Seat;
use super::{Event, Exit, RankId, Ranks};
use crate::checkpoint::{Sum, WrittenFile};

/// The head orders a step once every host has reported the one before.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Find whatever would stand in the way, and touch nothing.
    Prepare(Box<Site>),
    /// Pass this on to the ranks.
    Network(Order),
    Stop,
    /// Pass on all that the stopped ranks have said, printed and written.
    Drain,
    Save,
    /// Take back what was added to the job's files.
    Rewind,
    /// Bring the ranks back, stopped.
    Restore,
    /// Let the ranks go on, however far the other steps have come.
    Resume,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Site {
    pub criu: String,
    pub images: PathBuf,
    pub has_network: bool,
    /// What to restart from.
    pub image: Option<HostImage>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    /// A user has called the head.
    Called,
    /// So much more has been saved.
    Progress {
        ranks: u32,
        bytes: u64,
    },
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
    pub stored: BTreeMap<PathBuf, Sum>,
    pub written: Vec<WrittenFile>,
    /// The programs, libraries and other files that the ranks map and only read.
    mapped: BTreeMap<PathBuf, Sum>,
    /// The node's socket, which the ranks' environment names.
    socket_name: String,
    crowded: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankImage {
    pub id: RankId,
    pub runs: u32,
    seat: u32,
    app: u32,
    leader: i32,
    tenant: i32,
    /// The start of a request that it was sending.
    half_said: Vec<u8>,
    /// Replies that it had yet to read.
    unheard: Vec<u8>,
    cpus: Vec<usize>,
    /// By CRIU's name for each.
    ties: BTreeMap<String, Tie>,
}

/// The node's handle on its worker. The thread lasts, since restored ranks would die with it.
pub struct Keeper {
    tasks: Sender<Task>,
    exits: Sender<(Pid, Exit)>,
    restored: Receiver<Restored>,
}

type Task = Box<dyn FnOnce(&mut Worker) -> Result<()> + Send>;

impl Keeper {
    pub fn new(host: String, postman: Postman) -> Self {
        let ((tasks, agenda), (exits, obituaries)) = (mpsc::channel::<Task>(), mpsc::channel());
        let (nursery, restored) = mpsc::channel();
        thread::spawn(move || {
            let mut worker = Worker::new(postman, obituaries, nursery);
            for task in agenda {
                let outcome = task(&mut worker).map_err(|error| format!("on {host}, {error:#}"));
                worker.report(Report::Done(outcome));
            }
        });
        Self { tasks, exits, restored }
    }

    pub fn obey(&self, step: Step, ranks: &mut Ranks, events: &mut Vec<Event>) {
        let task = self.begin(step, ranks, events).unwrap_or_else(|error| Box::new(|_| Err(error)));
        let _ = self.tasks.send(task);
    }

    /// The node reaps every child, those of the worker too.
    pub fn exited(&self, pid: Pid, exit: Exit) {
        let _ = self.exits.send((pid, exit));
    }

    /// Does what needs the node's own state, and returns the rest.
    fn begin(&self, step: Step, ranks: &mut Ranks, events: &mut Vec<Event>) -> Result<Task> {
        Ok(match step {
            Step::Prepare(site) => {
                let image = site.image.clone().map_or_else(|| outline(ranks), Ok)?;
                if site.image.is_some() {
                    succeed(&image.socket_name, ranks)?;
                }
                Box::new(move |worker| worker.prepare(*site, &image))
            }
            Step::Network(order) => Box::new(move |worker| worker.tell_ranks(order)),
            Step::Stop => Box::new(Worker::stop),
            Step::Drain => {
                ranks.seats.values_mut().for_each(|seat| seat.drain(events));
                let image = outline(ranks)?;
                Box::new(move |worker| worker.flush_files(image))
            }
            Step::Save => {
                let (image, known) = (outline(ranks)?, survey::known_ends(ranks));
                Box::new(move |worker| worker.save(image, known))
            }
            Step::Rewind => Box::new(Worker::rewind),
            Step::Restore => Box::new(Worker::restore),
            Step::Resume => {
                self.restored.try_iter().for_each(|restored| restored.take_seat(ranks));
                Box::new(Worker::resume)
            }
        })
    }
}

impl HostImage {
    /// Whether a rank here reads standard input from the launcher.
    pub fn reads_input(&self) -> bool {
        self.ranks.iter().flat_map(|rank| rank.ties.values()).any(|&tie| tie == Tie::Input)
    }

    /// Its own part of the folder of images.
    fn folder(&self) -> PathBuf {
        format!("host-{}", self.description.layout.host_of(self.ranks[0].id.rank)).into()
    }

    fn steward_of(&self, rank: &RankImage) -> String {
        socket_name(self.description.id.wrapping_add((rank.runs - 1).into()), rank.id.rank)
    }

    fn job(&self) -> Job {
        let (description, local_size) = (self.description.clone(), self.ranks.len());
        Job { description, crowded: self.crowded, local_size, memories: Default::default() }
    }
}

impl RankImage {
    fn folder(&self) -> String {
        format!("rank-{}", self.id.rank)
    }
}

/// Takes the place of the job's former node, which may have been killed only a moment ago.
fn succeed(socket_name: &str, ranks: &mut Ranks) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(2);
    while ranks.listen_as(socket_name.into()).is_err() {
        ensure!(Instant::now() < deadline, "the job is still running; end it before you restart it");
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// What the node itself knows.
fn outline(ranks: &Ranks) -> Result<HostImage> {
    let job = ranks.jobs.get(&0).filter(|job| job.local_size == ranks.seats.len()).context("a rank has ended")?;
    let outline_rank = |(&number, seat): (&u32, &Seat)| {
        let tenant = seat.tenant.as_ref()?;
        Some(RankImage {
            id: seat.id,
            runs: seat.runs,
            seat: number,
            app: seat.app,
            leader: seat.leader()?.as_raw_pid(),
            tenant: tenant.pid?.as_raw_pid(),
            half_said: tenant.received.clone(),
            unheard: Vec::new(),
            cpus: Vec::new(),
            ties: BTreeMap::new(),
        })
    };
    Ok(HostImage {
        description: job.description.clone(),
        ranks: ranks.seats.iter().map(outline_rank).collect::<Option<_>>().context("a rank has ended")?,
        highest_pid: 0,
        stored: BTreeMap::new(),
        written: Vec::new(),
        mapped: BTreeMap::new(),
        socket_name: ranks.socket_name.clone(),
        crowded: job.crowded,
    })
}

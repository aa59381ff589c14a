//! Finding ranks whose environment has been cleared, as by `env -i` or a container, and which so cannot join their job.
//!
//! Ferry's own library connects here before it runs alone. Another MPI does not, and has lost its
//! [tripwires](ferry_boot::tripwires) too, so the processes of ranks that have yet to join are searched for one.

use std::iter;
use std::os::unix::net::UnixListener;
use std::time::{Duration, Instant};

use ferry_abi::MpiLibrary;
use ferry_boot::protocol::{ADDRESS_VARIABLE, Reply, lost_rank_socket};
use ferry_boot::{CONTACT_VARIABLES, wire};
use ferry_system::procfs::{family, has_variable, mappings, parent_of};
use rustix::process::{Pid, getpid};

use super::{NodeEvent, RankId};

/// The pause between searches grows from the first to the longest.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const REMEDY: &str = "pass the environment on to it. If each process is to be a job of its own, use --mca singleton 1";

pub struct LostRanks {
    /// None if a launcher in another PID namespace has the name.
    pub listener: Option<UnixListener>,
    started: Instant,
    pub next_search: Option<Instant>,
}

impl LostRanks {
    pub fn new() -> Self {
        let listener = wire::listen(&lost_rank_socket(getpid().as_raw_pid())).ok();
        let listener = listener.filter(|listener| listener.set_nonblocking(true).is_ok());
        Self { listener, started: Instant::now(), next_search: None }
    }

    /// Restarts the searches, since ranks have been started.
    pub fn begin(&mut self) {
        self.started = Instant::now();
        self.next_search = Some(self.started + FIRST_PAUSE);
    }

    /// `awaited` has the first process of each rank that must join and has not.
    pub fn answer(&self, awaited: &[(RankId, Pid)], events: &mut Vec<NodeEvent>) {
        while let Some(Ok((socket, _))) = self.listener.as_ref().map(UnixListener::accept) {
            let mut lineage = iter::successors(wire::trusted_peer(&socket).ok().flatten(), |pid| {
                Pid::from_raw(parent_of(pid.as_raw_pid())?)
            });
            let reply = match lineage.find_map(|pid| awaited.iter().find(|(_, leader)| *leader == pid)) {
                Some(&(id, _)) => {
                    events.push(NodeEvent::CannotJoin(id, format!("it has lost its environment; {REMEDY}")));
                    Reply::Refused(format!("mpirun started this process as a rank, but {ADDRESS_VARIABLE} is gone"))
                }
                None => Reply::Taken,
            };
            let _ = wire::send(&socket, &reply, &[]);
        }
    }

    pub fn search(&mut self, awaited: &[(RankId, Pid)], events: &mut Vec<NodeEvent>) {
        let found = awaited.iter().find_map(|&(id, leader)| {
            // Twice, since a process shows no environment while it starts a program or ends.
            let library = |pid| unlaunched_library(pid).and_then(|_| unlaunched_library(pid));
            Some((id, family(leader.as_raw_pid()).into_iter().find_map(library)?))
        });
        let pause = (self.started.elapsed() / 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        self.next_search = (found.is_none() && !awaited.is_empty()).then(|| Instant::now() + pause);
        if let Some((id, library)) = found {
            let reason = format!("it has lost its environment, and loaded {library}; {REMEDY}");
            events.push(NodeEvent::CannotJoin(id, reason));
        }
    }
}

/// The other MPI that a process has loaded, if its environment tells of no launcher at all.
fn unlaunched_library(pid: i32) -> Option<String> {
    if has_variable(pid, &[&CONTACT_VARIABLES[..], &["FERRY_SINGLETON"]].concat()) {
        return None;
    }
    let mut paths = mappings(pid).ok()?.into_iter().map(|mapping| mapping.name.to_string_lossy().into_owned());
    let may_be_ours = |path: &str| path.contains("/lib/ferry/") || path.contains("libmpi_abi.");
    paths.find(|path| path.rsplit('/').next().and_then(MpiLibrary::named).is_some() && !may_be_ours(path))
}

//! A server for version 1 of PMI's wire protocol, by which a rank that keeps its own MPICH joins the job, as in a container.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use ferry_boot::protocol::Description;
use ferry_boot::wire;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

/// Clients are told to keep to 1 KiB.
const LONGEST_COMMAND: usize = 8 << 10;
const LONGEST_VALUE: usize = 1024;

/// Keys, each with its value.
pub type Pairs = Vec<(String, String)>;

/// The connection to one rank.
pub struct PmiConnection {
    socket: UnixStream,
    received: Vec<u8>,
    /// What it has put since the last barrier.
    unshared: Pairs,
}

/// What a command asks of the launcher.
pub enum PmiRequest {
    Join,
    /// Waits for [`PmiConnection::leave_barrier`].
    Barrier(Pairs),
    Finalize,
    Abort(i32),
    /// The rank has said this, which is not served.
    Unsupported(String),
}

/// What a rank can be told.
pub struct PmiFacts<'a> {
    pub job: &'a Description,
    pub app: u32,
    pub shared: &'a HashMap<String, String>,
}

impl PmiConnection {
    /// Also returns the rank's end.
    pub fn new() -> io::Result<(Self, OwnedFd)> {
        let (socket, theirs) = UnixStream::pair()?;
        Ok((Self { socket, received: Vec::new(), unshared: Vec::new() }, theirs.into()))
    }

    pub fn socket(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    /// Answers what has come, and says whether the connection is still open. Never waits.
    pub fn serve(&mut self, facts: &PmiFacts, requests: &mut Vec<PmiRequest>) -> bool {
        loop {
            while let Some(end) = self.received.iter().position(|&byte| byte == b'\n') {
                let line = Vec::from_iter(self.received.drain(..=end));
                requests.extend(self.obey(String::from_utf8_lossy(&line).trim_end(), facts));
            }
            if self.received.len() > LONGEST_COMMAND {
                requests.push(PmiRequest::Unsupported(format!("a line of over {LONGEST_COMMAND} bytes")));
                return false;
            }
            self.received.reserve(2 * LONGEST_VALUE);
            match recv(&self.socket, spare_capacity(&mut self.received), RecvFlags::DONTWAIT) {
                Ok((1.., _)) => {}
                outcome => return outcome == Err(Errno::AGAIN),
            }
        }
    }

    pub fn leave_barrier(&self) {
        self.answer("barrier_out");
    }

    fn obey(&mut self, line: &str, PmiFacts { job, app, shared }: &PmiFacts) -> Option<PmiRequest> {
        let field =
            |name| line.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).unwrap_or_default();
        let (answer, request) = match field("cmd") {
            "init" if field("pmi_version") == "1" => {
                ("response_to_init pmi_version=1 pmi_subversion=1 rc=0".into(), Some(PmiRequest::Join))
            }
            "get_maxes" => (format!("maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max={LONGEST_VALUE}"), None),
            "get_appnum" => (format!("appnum rc=0 appnum={app}"), None),
            "get_my_kvsname" => (format!("my_kvsname rc=0 kvsname=ferry_{:x}", job.id), None),
            "get_universe_size" => (format!("universe_size rc=0 size={}", job.universe_size), None),
            "put" => {
                self.unshared.push((field("key").into(), field("value").into()));
                ("put_result rc=0 msg=success".into(), None)
            }
            "get" => {
                let mapping = (field("key") == "PMI_process_mapping").then(|| process_mapping(job)).flatten();
                match mapping.as_ref().or(shared.get(field("key"))) {
                    Some(value) => (format!("get_result rc=0 msg=success value={value}"), None),
                    None => ("get_result rc=-1 msg=key_not_found value=unknown".into(), None),
                }
            }
            "barrier_in" => return Some(PmiRequest::Barrier(std::mem::take(&mut self.unshared))),
            "finalize" => ("finalize_ack rc=0".into(), Some(PmiRequest::Finalize)),
            "abort" => return Some(PmiRequest::Abort(field("exitcode").parse().unwrap_or(1))),
            _ => return Some(PmiRequest::Unsupported(format!("{line:?}"))),
        };
        self.answer(&answer);
        request
    }

    /// A rank that has gone needs none.
    fn answer(&self, text: &str) {
        let _ = wire::send_bytes(&self.socket, format!("cmd={text}\n").as_bytes());
    }
}

/// Blocks of a first host, a number of hosts and the ranks on each. Without it, MPICH exchanges the hosts' names.
fn process_mapping(Description { layout, .. }: &Description) -> Option<String> {
    let hosts = Vec::from_iter((0..layout.size()).map(|rank| layout.host_of(rank)));
    let runs = Vec::from_iter(hosts.chunk_by(|a, b| a == b).map(|run| (run[0], run.len())));
    let blocks = runs
        .chunk_by(|a, b| *b == (a.0 + 1, a.1))
        .map(|block| format!(",({},{},{})", block[0].0, block.len(), block[0].1));
    Some(format!("(vector{})", String::from_iter(blocks))).filter(|text| text.len() < LONGEST_VALUE)
}

#[cfg(test)]
mod tests {
    use std::fs::File;
    use std::io::Write;

    use ferry_boot::RankMap;

    use super::*;

    #[test]
    fn hosts_with_as_many_ranks_share_a_block() {
        let mapping = |hosts: &[u32]| process_mapping(&Description::new(RankMap::from_names(hosts)));
        assert_eq!(mapping(&[0, 0, 1, 1, 2]).unwrap(), "(vector,(0,2,2),(2,1,1))");
        assert_eq!(mapping(&[0, 1, 0, 1]).unwrap(), "(vector,(0,2,1),(0,2,1))");
        assert_eq!(mapping(&[0, 1].repeat(500)), None);
    }

    #[test]
    fn fuzz_a_ranks_commands() {
        let sample = "cmd=init pmi_version=1\ncmd=put kvsname=a key=b value=c\ncmd=barrier_in\ncmd=get key=b\ncmd=abort exitcode=3\n";
        ferry_fuzz::fuzz(&[sample], |commands| {
            let job = &Description::new(RankMap::from_names([0, 0]));
            let ((mut connection, theirs), mut requests) = (PmiConnection::new().unwrap(), Vec::new());
            rustix::io::ioctl_fionbio(&theirs, true).unwrap();
            let _as_much_as_fits = File::from(theirs).write(commands);
            connection.serve(&PmiFacts { job, app: 0, shared: &HashMap::new() }, &mut requests);
            !requests.iter().any(|request| matches!(request, PmiRequest::Unsupported(_)))
        });
    }
}

//! Version 1 of PMI's wire protocol, which Hydra and `srun --mpi=pmi2` both speak: lines of `key=value` words.

use std::fs::File;
use std::io::{BufRead, BufReader, ErrorKind, Read};
use std::net::TcpStream;
use std::os::fd::{BorrowedFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use ferry_system::locked;
use rustix::io::{FdFlags, fcntl_setfd};

use super::{Connected, ProcessManager, RankInfo, number};
use crate::{Error, Result, wire};

/// A value travels in hexadecimal, in pieces of this many bytes; each but the last ends in [`MORE`].
const PIECE: usize = 120;
const MORE: &str = "+";
/// Servers keep to 1 KiB, but for the map of an irregular job.
const LONGEST_ANSWER: usize = 1 << 20;

pub struct Pmi {
    socket: Arc<File>,
    /// Held from a command to its answer.
    answers: Mutex<BufReader<Arc<File>>>,
    space: String,
    rank: u32,
    size: u32,
}

struct PmiResponse(String);

impl Pmi {
    /// Takes over the socket in `PMI_FD`.
    pub fn inherit(descriptor: i32) -> Result<Connected> {
        let closed =
            |cause| format!("PMI_FD={descriptor} is not the launcher's socket ({cause}); has a script closed it?");
        // SAFETY: the launcher opened this descriptor for the MPI library; it is owned only once it proves a socket.
        let socket = unsafe {
            rustix::net::sockopt::socket_type(BorrowedFd::borrow_raw(descriptor))
                .map_err(closed)
                .map_err(Error::Refused)?;
            OwnedFd::from_raw_fd(descriptor)
        };
        fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
        let place = number("PMI_RANK").zip(number("PMI_SIZE"));
        let (rank, size) =
            place.ok_or_else(|| Error::Refused("PMI_FD comes without a valid PMI_RANK and PMI_SIZE".into()))?;
        Self { rank, size, ..Self::over(socket) }.begin()
    }

    /// Connects to the `host:port` in `PMI_PORT`, where the launcher says which rank this is.
    pub fn dial(port: &str) -> Result<Connected> {
        let id = number("PMI_ID").ok_or_else(|| Error::Refused("PMI_PORT comes without a valid PMI_ID".into()))?;
        let stream = TcpStream::connect(port)
            .map_err(|cause| Error::Refused(format!("cannot reach the launcher at PMI_PORT={port}: {cause}")))?;
        stream.set_nodelay(true)?;
        let pmi = Self::over(stream.into());
        pmi.call(&format!("initack pmiid={id}"))?;
        let [size, rank, _debug] = ["size", "rank", "debug"].map(|name| {
            let answer = PmiResponse::read(&mut *locked(&pmi.answers))?;
            answer.field(name)?.parse::<u32>().map_err(|_| answer.refusal())
        });
        Self { rank: rank?, size: size?, ..pmi }.begin()
    }

    fn over(socket: OwnedFd) -> Self {
        let socket = Arc::new(File::from(socket));
        Self { answers: BufReader::new(socket.clone()).into(), socket, space: String::new(), rank: 0, size: 0 }
    }

    fn begin(mut self) -> Result<Connected> {
        let Self { rank, size, .. } = self;
        if rank >= size {
            return Err(Error::Refused(format!("the launcher calls this process rank {rank} of {size}")));
        }
        self.call("init pmi_version=1 pmi_subversion=1")?;
        self.space = self.call("get_my_kvsname")?.field("kvsname")?.into();
        let app_number = self.call("get_appnum")?.field("appnum")?.parse().unwrap_or(0);
        let universe_size = self.call("get_universe_size")?.field("size")?.parse().unwrap_or(size);
        Ok((Box::new(self), RankInfo { rank, size, app_number, universe_size }))
    }

    fn call(&self, command: &str) -> Result<PmiResponse> {
        let mut answers = locked(&self.answers);
        wire::send_bytes(&self.socket, format!("cmd={command}\n").as_bytes())?;
        let answer = PmiResponse::read(&mut *answers)?;
        if answer.field("rc").is_ok_and(|code| code != "0") || answer.field("info").is_ok_and(|info| info != "ok") {
            return Err(answer.refusal());
        }
        Ok(answer)
    }

    fn get_text(&self, key: &str) -> Result<String> {
        Ok(self.call(&format!("get kvsname={} key={key}", self.space))?.field("value")?.into())
    }
}

impl ProcessManager for Pmi {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let mut pieces = value.chunks(PIECE);
        for index in 0..pieces.len().max(1) {
            let piece = hex::encode(pieces.next().unwrap_or_default());
            let end = if pieces.len() > 0 { MORE } else { "." };
            self.call(&format!("put kvsname={} key={key}-{}-{index} value={piece}{end}", self.space, self.rank))?;
        }
        Ok(())
    }

    fn fence(&self) -> Result<()> {
        self.call("barrier_in").map(drop)
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        let mut text = String::new();
        for index in 0.. {
            text += &self.get_text(&format!("{key}-{rank}-{index}"))?;
            if !text.pop().is_some_and(|end| MORE.contains(end)) {
                break;
            }
        }
        decode(&text)
    }

    fn hosts(&self) -> Option<Vec<u32>> {
        parse_mapping(&self.get_text("PMI_process_mapping").ok()?, self.size)
    }

    fn publish_name(&self, service: &str, port: &str) -> Result<()> {
        self.call(&format!("publish_name service={} port={}", hex::encode(service), hex::encode(port))).map(drop)
    }

    fn lookup_name(&self, service: &str) -> Result<String> {
        let answer = self.call(&format!("lookup_name service={}", hex::encode(service)))?;
        Ok(String::from_utf8_lossy(&decode(answer.field("port")?)?).into())
    }

    fn unpublish_name(&self, service: &str) -> Result<()> {
        self.call(&format!("unpublish_name service={}", hex::encode(service))).map(drop)
    }

    fn abort(&self, status: u8) {
        let _ = wire::send_bytes(&self.socket, format!("cmd=abort exitcode={status}\n").as_bytes());
    }

    fn finalize(&self) {
        let _ = self.call("finalize");
    }
}

impl PmiResponse {
    fn read(answers: &mut impl BufRead) -> Result<Self> {
        let mut line = String::new();
        if answers.take(LONGEST_ANSWER as u64).read_line(&mut line)? == LONGEST_ANSWER {
            return Err(Error::Refused(format!("the launcher's answer is over {LONGEST_ANSWER} bytes long")));
        } else if !line.ends_with('\n') {
            return Err(Error::Contact(ErrorKind::UnexpectedEof.into()));
        }
        Ok(Self(line.trim_end().into()))
    }

    fn field(&self, name: &str) -> Result<&str> {
        self.0.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('=')).ok_or_else(|| self.refusal())
    }

    fn refusal(&self) -> Error {
        Error::Refused(format!("the launcher answered {:?}", self.0))
    }
}

fn decode(text: &str) -> Result<Vec<u8>> {
    hex::decode(text).map_err(|_| Error::Refused(format!("the launcher has damaged a value: {text:?}")))
}

/// Reads `(vector,(0,2,4),...)`: blocks of a first host, a number of hosts and the ranks on each, repeated as needed.
fn parse_mapping(text: &str, size: u32) -> Option<Vec<u32>> {
    let words = text.strip_prefix("(vector,")?.split(['(', ')', ',']).filter(|word| !word.is_empty());
    let numbers = words.map(|word| word.parse::<u32>().ok()).collect::<Option<Vec<_>>>()?;
    let (blocks, []) = numbers.as_chunks() else { return None };
    let round = blocks.iter().filter(|[_, _, each]| *each > 0).flat_map(|&[first, hosts, each]| {
        (first..first.saturating_add(hosts)).flat_map(move |host| std::iter::repeat_n(host, each as usize))
    });
    Some(round.cycle().take(size as usize).collect()).filter(|hosts: &Vec<_>| !hosts.is_empty())
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::Shutdown;
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn mappings_are_expanded_and_repeated() {
        assert_eq!(parse_mapping("(vector,(0,2,2),(2,1,1))", 7).unwrap(), [0, 0, 1, 1, 2, 0, 0]);
        for bad in
            ["", "(vector,)", "(vector,(0,2))", "(vector,(0,0,4))", "(vector,(0,4294967295,0))", "(vector,(a,1,1))"]
        {
            assert_eq!(parse_mapping(bad, 4), None, "{bad}");
        }
    }

    #[test]
    fn fuzz_a_launchers_answers() {
        let sample = "cmd=response_to_init pmi_version=1 rc=0\ncmd=my_kvsname kvsname=job\ncmd=appnum appnum=0\n\
            cmd=universe_size size=4\ncmd=get_result rc=0 value=(vector,(0,2,1),(2,1,2))\n\
            cmd=get_result rc=0 value=6869+\ncmd=get_result rc=0 value=21.\ncmd=lookup_result info=ok port=70\n";
        ferry_fuzz::fuzz(&[sample], |answers| {
            let (ours, mut launcher) = UnixStream::pair().unwrap();
            launcher.set_nonblocking(true).unwrap();
            let _as_much_as_fits = launcher.write(answers);
            launcher.shutdown(Shutdown::Write).unwrap();
            let Ok((pmi, _)) = Pmi { size: 4, ..Pmi::over(ours.into()) }.begin() else { return false };
            let hosts = pmi.hosts().inspect(|hosts| assert_eq!(hosts.len(), 4));
            hosts.is_some() & pmi.get(1, "key").is_ok() & pmi.lookup_name("service").is_ok()
        });
    }
}

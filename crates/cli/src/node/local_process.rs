//! A process slot: one started process, and the MPI program that runs as it or below it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use ferry_boot::protocol::{RankRequest, Reply};
use ferry_boot::wire;
use rustix::event::PollFlags;
use rustix::net::RecvFlags;
use rustix::process::{Pid, getpgid};

use super::pmi::{PmiConnection, PmiFacts, PmiRequest};
use super::snapshots::Whereabouts;
use super::{NodeEvent, ProcessInfo, RankId, Stream};
use crate::process::{Exit, INTERRUPTIONS, Lifeline, ProcessGroup, is_ready, send_signal};

/// How long the rest of a line is waited for. After that it may be a prompt.
const LINE_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_LINE: usize = 1 << 20;
const READ_SIZE: usize = 64 << 10;
/// Enough to empty any pipe or terminal, and a limit for a leftover process that keeps filling it.
const LAST_READS: usize = 64;
/// How long a script and the processes below it may outlive each other before that counts.
const LINGER: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct LocalProcess {
    pub id: RankId,
    pub app: u32,
    /// How many MPI programs have joined from here.
    pub runs: u32,
    /// An adopted process has none.
    group: Option<ProcessGroup>,
    pub client: Option<Client>,
    /// On offer until Ferry's library joins from here.
    pub pmi: Option<PmiConnection>,
    outputs: [OutputPipe; 2],
    exit: Option<Exit>,
    /// When to stop waiting: for a script to follow its MPI program, or for leftover processes to follow the script.
    linger: Option<Instant>,
    /// Whether the rank has been asked to end. A wrapper script may then exit long before the MPI program under it has
    /// saved its state.
    is_interrupted: bool,
    /// Whether an MPI program here must not run as a job of its own.
    pub must_join: bool,
    pub whereabouts: Whereabouts,
    /// The standard input of its debugger.
    pub keyboard: Option<io::PipeWriter>,
}

/// An MPI process that has connected to its node.
pub struct Client {
    pub socket: UnixStream,
    pub pid: Option<Pid>,
    pub lifeline: Option<Lifeline>,
    pub received: Vec<u8>,
    /// The descriptor that has come with a request.
    pub passed: Option<OwnedFd>,
}

#[derive(Clone, Copy)]
pub enum SlotChannel {
    Requests,
    Output(Stream),
}

/// One output stream.
#[derive(Default)]
struct OutputPipe {
    pipe: Option<OwnedFd>,
    unfinished: Vec<u8>,
    release: Option<Instant>,
}

impl LocalProcess {
    pub fn new(id: RankId, app: u32, group: ProcessGroup, pipes: [OwnedFd; 2]) -> Self {
        let outputs = pipes.map(|pipe| OutputPipe { pipe: Some(pipe), ..OutputPipe::default() });
        Self { id, app, group: Some(group), outputs, ..Self::default() }
    }

    pub fn adopted(id: RankId, client: Client) -> Self {
        Self { id, runs: 1, client: Some(client), ..Self::default() }
    }

    pub fn leader(&self) -> Option<Pid> {
        self.group.as_ref().map(|group| group.leader)
    }

    /// That of the MPI program, or else of the process that was started.
    pub fn pid(&self) -> Option<i32> {
        self.client.as_ref().and_then(|client| client.pid).or(self.leader()).map(Pid::as_raw_pid)
    }

    pub fn watched(&self) -> impl Iterator<Item = (BorrowedFd<'_>, SlotChannel)> {
        let outputs = self.outputs.iter().zip([Stream::Out, Stream::Err]);
        let pipes =
            outputs.filter_map(|(output, stream)| Some((output.pipe.as_ref()?.as_fd(), SlotChannel::Output(stream))));
        pipes.chain(self.client.as_ref().map(|client| (client.socket.as_fd(), SlotChannel::Requests)))
    }

    pub fn deadline(&self) -> Option<Instant> {
        [self.linger, self.outputs[0].release, self.outputs[1].release].into_iter().flatten().min()
    }

    pub fn serve(&mut self, channel: SlotChannel, events: &mut Vec<NodeEvent>) {
        let SlotChannel::Output(stream) = channel else { return self.read_requests(events) };
        events.extend(self.outputs[stream as usize].read().map(|lines| NodeEvent::Output(self.id, stream, lines)));
    }

    pub fn serve_pmi(&mut self, facts: &PmiFacts, events: &mut Vec<NodeEvent>) {
        let (id, mut requests) = (self.id, Vec::new());
        self.pmi.take_if(|pmi| !pmi.serve(facts, &mut requests));
        events.extend(requests.into_iter().map(|request| match request {
            PmiRequest::Join => {
                self.runs += 1;
                NodeEvent::Joined { id, run: self.runs - 1, is_guest: true, process: ProcessInfo::of(self.pid()) }
            }
            PmiRequest::Barrier(pairs) => NodeEvent::PmiBarrier(id, pairs),
            PmiRequest::Finalize => NodeEvent::Request(id, RankRequest::Finalized),
            PmiRequest::Abort(code) => {
                let message = format!("ferry: rank {} has aborted with code {code}", id.rank);
                NodeEvent::Request(id, RankRequest::Abort { code, message })
            }
            PmiRequest::Unsupported(what) => {
                let remedy = "mpirun serves version 1 of PMI, without spawning or published names";
                NodeEvent::CannotJoin(id, format!("its own MPI has said {what}, and {remedy}"))
            }
        }));
    }

    pub fn admit(&mut self, client: Client) {
        (self.pmi, self.whereabouts) = Default::default();
        self.runs += 1;
        self.client = Some(client);
        self.linger = self.linger.filter(|_| self.exit.is_some());
    }

    /// A rank that has gone needs no reply.
    pub fn reply(&self, reply: &Reply) {
        if let Some(client) = &self.client {
            let _ = wire::send(&client.socket, reply, &[]);
        }
    }

    pub fn signal(&mut self, signal: i32) {
        self.is_interrupted = INTERRUPTIONS.contains(&signal) || (self.is_interrupted && signal != libc::SIGKILL);
        if let Some(group) = &self.group {
            group.signal(signal);
        }
        let client = self.client.as_ref().and_then(|client| client.pid);
        if let Some(orphan) = client.filter(|&pid| getpgid(Some(pid)).is_ok_and(|group| Some(group) != self.leader())) {
            send_signal(orphan.as_raw_pid(), signal);
        }
    }

    /// Passes on all that a stopped rank has said and printed.
    pub fn drain(&mut self, events: &mut Vec<NodeEvent>) {
        self.read_requests(events);
        self.flush_output(true, Instant::now(), events);
    }

    pub fn exited(&mut self, exit: Exit) {
        (self.exit, self.linger) = (Some(exit), Some(Instant::now() + LINGER));
    }

    /// Acts on deadlines, and returns whether the slot is finished with.
    pub fn settle(&mut self, now: Instant, events: &mut Vec<NodeEvent>) -> bool {
        if self.is_interrupted && self.exit.is_some() && self.client.is_some() && self.group.is_some() {
            self.linger = Some(now + LINGER);
        }
        let lingered = self.linger.take_if(|until| *until <= now).is_some();
        let finished = self.exit.filter(|_| lingered || self.watched().next().is_none());
        self.flush_output(finished.is_some(), now, events);
        match finished {
            Some(exit) => events.push(NodeEvent::Exited(self.id, exit)),
            None if lingered => events.push(NodeEvent::Left(self.id)),
            None => {}
        }
        finished.is_some()
    }

    /// The group of a rank that ended well, if what is left in it has let go of the job's output, as after `nohup`.
    pub fn into_detached(self) -> Option<ProcessGroup> {
        let has_let_go = self.outputs.iter().all(|output| output.pipe.is_none());
        self.group.filter(|group| self.exit == Some(Exit::Status(0)) && has_let_go && !group.is_empty())
    }

    /// Passes on the unfinished lines that have been held long enough, or with `everything`, all that was printed.
    fn flush_output(&mut self, everything: bool, now: Instant, events: &mut Vec<NodeEvent>) {
        for (output, stream) in self.outputs.iter_mut().zip([Stream::Out, Stream::Err]) {
            let event = |bytes| NodeEvent::Output(self.id, stream, bytes);
            if everything {
                events.extend(output.drain().map(event));
            }
            if everything || output.release.is_some_and(|release| release <= now) {
                events.extend(output.take(output.unfinished.len()).map(event));
            }
        }
    }

    fn read_requests(&mut self, events: &mut Vec<NodeEvent>) {
        let Some(client) = &mut self.client else { return };
        loop {
            match client.next_request() {
                Ok(Some(request)) => events.push(NodeEvent::Request(self.id, request)),
                Ok(None) => return,
                Err(_) => break,
            }
        }
        let below_script = self.client.take().is_some_and(|client| client.pid != self.leader());
        if self.group.is_none() {
            self.exited(Exit::Status(0));
        } else if below_script {
            self.linger.get_or_insert(Instant::now() + LINGER);
        }
    }
}

impl Client {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        Ok(Self { pid: wire::trusted_peer(&socket)?, socket, lifeline: None, received: Vec::new(), passed: None })
    }

    /// Never waits. The end of the connection is an error.
    pub fn next_request(&mut self) -> io::Result<Option<RankRequest>> {
        loop {
            if let Some(request) = wire::take(&mut self.received)? {
                return Ok(Some(request));
            }
            let mut bytes = [0; 8 << 10];
            match wire::receive_bytes(&self.socket, &mut bytes, RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok((len, mut descriptors)) => {
                    self.received.extend_from_slice(&bytes[..len]);
                    self.passed = descriptors.pop().or(self.passed.take());
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
                Err(error) => return Err(error),
            }
        }
    }
}

impl OutputPipe {
    /// Returns what is ready to be passed on.
    fn read(&mut self) -> Option<Vec<u8>> {
        let mut buffer = [const { std::mem::MaybeUninit::uninit() }; READ_SIZE];
        let (pipe, held) = (self.pipe.as_ref()?, self.unfinished.len());
        // A terminal reports its end as an error.
        let fresh = rustix::io::read(pipe, &mut buffer).map_or(&[][..], |(fresh, _)| fresh);
        self.unfinished.extend_from_slice(fresh);
        if fresh.is_empty() {
            self.pipe = None;
        }
        let ready = match fresh.iter().rposition(|&byte| byte == b'\n') {
            Some(last) => held + last + 1,
            None if fresh.is_empty() || held >= LONGEST_LINE => self.unfinished.len(),
            None => 0,
        };
        self.take(ready)
    }

    /// Reads what is still there, which a slow reader of the job's output may have left no time for.
    fn drain(&mut self) -> impl Iterator<Item = Vec<u8>> {
        let has_input = |pipe: &OwnedFd| is_ready(pipe, PollFlags::IN, Duration::ZERO);
        (0..LAST_READS).map_while(move |_| self.pipe.as_ref().is_some_and(has_input).then(|| self.read())).flatten()
    }

    /// The pause runs from the oldest byte held, so that a row of dots that keeps growing is shown too.
    fn take(&mut self, length: usize) -> Option<Vec<u8>> {
        let rest = self.unfinished.split_off(length);
        let taken = std::mem::replace(&mut self.unfinished, rest);
        let running = self.release.filter(|_| taken.is_empty());
        self.release = running.or_else(|| (!self.unfinished.is_empty()).then(|| Instant::now() + LINE_PAUSE));
        Some(taken).filter(|taken| !taken.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_slot_that_has_lingered_still_gives_all_of_its_output() {
        let (reader, mut leftover) = io::pipe().unwrap();
        let (id, mut events) = (RankId { job: 0, rank: 0 }, Vec::new());
        let mut slot = LocalProcess::adopted(id, Client::new(UnixStream::pair().unwrap().0).unwrap());
        slot.outputs[0].pipe = Some(reader.into());
        leftover.write_all(b"last\nwords").unwrap();
        slot.exited(Exit::Status(0));
        assert!(slot.settle(Instant::now() + LINGER, &mut events));
        let [NodeEvent::Output(.., line), NodeEvent::Output(.., rest), NodeEvent::Exited(..)] = &events[..] else {
            panic!("{events:?}")
        };
        assert_eq!([&line[..], rest].concat(), b"last\nwords");
    }
}

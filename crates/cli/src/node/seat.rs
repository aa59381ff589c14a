//! One started process, and the MPI program that runs as it or below it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use ferry_boot::protocol::{Reply, Request};
use ferry_boot::wire;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use rustix::process::{Pid, getpgid};

use super::process::{Group, Lifeline, send_signal};
use super::{Event, Exit, INTERRUPTIONS, RankId, Stream};

/// How long the rest of a line is waited for. After that it may be a prompt.
const LINE_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_LINE: usize = 1 << 20;
const READ_SIZE: usize = 64 << 10;
/// Enough to empty any pipe or terminal, and a limit for a leftover process that keeps filling it.
const LAST_READS: usize = 64;
/// How long a script and the processes below it may outlive each other before that counts.
const LINGER: Duration = Duration::from_millis(500);

pub struct Seat {
    pub id: RankId,
    pub app: u32,
    /// How many MPI programs have joined from here.
    pub runs: u32,
    /// An adopted process has none.
    group: Option<Group>,
    pub tenant: Option<Tenant>,
    outlets: [Outlet; 2],
    exit: Option<Exit>,
    /// When to stop waiting: for a script to follow its MPI program, or for leftover processes to follow the script.
    linger: Option<Instant>,
    /// Whether the rank has been asked to end. A script may then be gone long before its program has saved its state.
    is_interrupted: bool,
    /// Whether an MPI program here must not run as a job of its own.
    pub must_join: bool,
}

/// A process that has connected.
pub struct Tenant {
    pub socket: UnixStream,
    pub pid: Option<Pid>,
    pub lifeline: Option<Lifeline>,
    pub received: Vec<u8>,
}

#[derive(Clone, Copy)]
pub enum Channel {
    Requests,
    Output(Stream),
}

/// One output stream.
#[derive(Default)]
struct Outlet {
    pipe: Option<OwnedFd>,
    unfinished: Vec<u8>,
    release: Option<Instant>,
}

impl Seat {
    pub fn new(id: RankId, app: u32, group: Group, pipes: [OwnedFd; 2]) -> Self {
        let outlets = pipes.map(|pipe| Outlet { pipe: Some(pipe), ..Outlet::default() });
        Self { app, group: Some(group), outlets, ..Self::vacant(id) }
    }

    pub fn adopted(id: RankId, tenant: Tenant) -> Self {
        Self { runs: 1, tenant: Some(tenant), ..Self::vacant(id) }
    }

    pub fn leader(&self) -> Option<Pid> {
        self.group.as_ref().map(|group| group.leader)
    }

    pub fn watched(&self) -> impl Iterator<Item = (BorrowedFd<'_>, Channel)> {
        let outlets = self.outlets.iter().zip([Stream::Out, Stream::Err]);
        let pipes =
            outlets.filter_map(|(outlet, stream)| Some((outlet.pipe.as_ref()?.as_fd(), Channel::Output(stream))));
        pipes.chain(self.tenant.as_ref().map(|tenant| (tenant.socket.as_fd(), Channel::Requests)))
    }

    pub fn deadline(&self) -> Option<Instant> {
        [self.linger, self.outlets[0].release, self.outlets[1].release].into_iter().flatten().min()
    }

    pub fn attend(&mut self, channel: Channel, events: &mut Vec<Event>) {
        match channel {
            Channel::Output(stream) => {
                events.extend(self.outlets[stream as usize].read().map(|lines| Event::Output(self.id, stream, lines)));
            }
            Channel::Requests => self.read_requests(events),
        }
    }

    pub fn admit(&mut self, tenant: Tenant) {
        self.runs += 1;
        self.tenant = Some(tenant);
        self.linger = self.linger.filter(|_| self.exit.is_some());
    }

    /// A rank that has gone needs no reply.
    pub fn reply(&self, reply: &Reply) {
        if let Some(tenant) = &self.tenant {
            let _ = wire::send(&tenant.socket, reply, &[]);
        }
    }

    pub fn signal(&mut self, signal: i32) {
        self.is_interrupted = INTERRUPTIONS.contains(&signal) || (self.is_interrupted && signal != libc::SIGKILL);
        if let Some(group) = &self.group {
            group.signal(signal);
        }
        let tenant = self.tenant.as_ref().and_then(|tenant| tenant.pid);
        if let Some(stray) = tenant.filter(|&pid| getpgid(Some(pid)).is_ok_and(|group| Some(group) != self.leader())) {
            send_signal(stray.as_raw_pid(), signal);
        }
    }

    /// Passes on all that a stopped rank has said and printed.
    pub fn drain(&mut self, events: &mut Vec<Event>) {
        self.read_requests(events);
        for (outlet, stream) in self.outlets.iter_mut().zip([Stream::Out, Stream::Err]) {
            events.extend(outlet.drain().map(|lines| Event::Output(self.id, stream, lines)));
            events.extend(outlet.take(outlet.unfinished.len()).map(|rest| Event::Output(self.id, stream, rest)));
        }
    }

    pub fn exited(&mut self, exit: Exit) {
        (self.exit, self.linger) = (Some(exit), Some(Instant::now() + LINGER));
    }

    /// Acts on deadlines, and returns whether the seat is finished with.
    pub fn settle(&mut self, now: Instant, events: &mut Vec<Event>) -> bool {
        if self.is_interrupted && self.exit.is_some() && self.tenant.is_some() && self.group.is_some() {
            self.linger = Some(now + LINGER);
        }
        let lingered = self.linger.take_if(|until| *until <= now).is_some();
        let finished = self.exit.filter(|_| lingered || self.watched().next().is_none());
        for (outlet, stream) in self.outlets.iter_mut().zip([Stream::Out, Stream::Err]) {
            if finished.is_some() {
                events.extend(outlet.drain().map(|lines| Event::Output(self.id, stream, lines)));
            }
            if finished.is_some() || outlet.release.is_some_and(|release| release <= now) {
                events.extend(outlet.take(outlet.unfinished.len()).map(|rest| Event::Output(self.id, stream, rest)));
            }
        }
        match finished {
            Some(exit) => events.push(Event::Exited(self.id, exit)),
            None if lingered => events.push(Event::Left(self.id)),
            None => {}
        }
        finished.is_some()
    }

    /// The group of a rank that ended well, if what is left in it has let go of the job's output, as after `nohup`.
    pub fn into_detached(self) -> Option<Group> {
        let has_let_go = self.outlets.iter().all(|outlet| outlet.pipe.is_none());
        self.group.filter(|group| self.exit == Some(Exit::Status(0)) && has_let_go && !group.is_empty())
    }

    fn vacant(id: RankId) -> Self {
        let (app, runs, group, tenant, outlets, exit, linger) = Default::default();
        Self { id, app, runs, group, tenant, outlets, exit, linger, is_interrupted: false, must_join: false }
    }

    fn read_requests(&mut self, events: &mut Vec<Event>) {
        let Some(tenant) = &mut self.tenant else { return };
        loop {
            match tenant.next_request() {
                Ok(Some(request)) => events.push(Event::Request(self.id, request)),
                Ok(None) => return,
                Err(_) => break,
            }
        }
        let below_script = self.tenant.take().is_some_and(|tenant| tenant.pid != self.leader());
        if self.group.is_none() {
            self.exited(Exit::Status(0));
        } else if below_script {
            self.linger.get_or_insert(Instant::now() + LINGER);
        }
    }
}

impl Tenant {
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        Ok(Self { pid: wire::trusted_peer(&socket)?, socket, lifeline: None, received: Vec::new() })
    }

    /// Never waits. The end of the connection is an error.
    pub fn next_request(&mut self) -> io::Result<Option<Request>> {
        loop {
            if let Some(request) = wire::take(&mut self.received)? {
                return Ok(Some(request));
            }
            self.received.reserve(512);
            match recv(&self.socket, spare_capacity(&mut self.received), RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) => {}
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }
}

impl Outlet {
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

fn has_input(pipe: &OwnedFd) -> bool {
    poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_seat_that_has_lingered_still_gives_all_of_its_output() {
        let (reader, mut leftover) = io::pipe().unwrap();
        let (id, mut events) = (RankId { job: 0, rank: 0 }, Vec::new());
        let mut seat = Seat::adopted(id, Tenant::new(UnixStream::pair().unwrap().0).unwrap());
        seat.outlets[0].pipe = Some(reader.into());
        leftover.write_all(b"last\nwords").unwrap();
        seat.exited(Exit::Status(0));
        assert!(seat.settle(Instant::now() + LINGER, &mut events));
        let [Event::Output(.., line), Event::Output(.., rest), Event::Exited(..)] = &events[..] else {
            panic!("{events:?}")
        };
        assert_eq!([&line[..], rest].concat(), b"last\nwords");
    }
}

//! The connecting side: finds the address at which the right process answers.
//!
//! A stopped process says nothing, but its kernel still takes connections and acknowledges what is sent. So only the
//! silence of the host is a sign of loss.

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use self::DialStage::{Connecting, Greeted, Offered};
use super::address::{self, TcpAddress};
use super::handshake::{ANSWER, Handshake, VERDICT};
use super::socket;
use crate::{AuthKey, Name};

/// How long an address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(200);

/// A listener's kernel keeps a connection that finds the accept queue full for at least this long.
const HALF_OPEN_LIFE: Duration = Duration::from_secs(30);

pub struct Dialer {
    pub me: Name,
    /// The listener's key.
    pub key: AuthKey,
    /// How long the listener's host may stay silent.
    pub timeout: Duration,
    /// How long the listener may stay silent on a host that answers.
    pub handshake_timeout: Duration,
    /// How many processes may be connecting to the same listener.
    pub callers: u32,
}

impl Dialer {
    /// Connects to the holder of the key. The routes are tried in order, without waiting for one to fail.
    ///
    /// `wanted` is asked whenever the listener has authenticated itself. The result is `None` if either end has no use
    /// for the connection; an error names the host, and what became of each address.
    pub fn dial(&self, address: &TcpAddress, mut wanted: impl FnMut() -> bool) -> io::Result<Option<TcpStream>> {
        let cannot_reach = |why: String| failure!("cannot reach host {}: {why}", address.host);
        let no_answer = || io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {:?}", self.timeout));
        let mut routes = VecDeque::from(address.routes().map_err(|error| cannot_reach(error.to_string()))?);
        if routes.is_empty() {
            return Err(cannot_reach("it offers no interface but loopback".into()));
        }
        let (start, route_count) = (Instant::now(), routes.len() as u32);
        let head_start = HEAD_START.min(self.timeout / (2 * route_count));
        let (mut attempts, mut failures) = (Vec::<Attempt>::new(), Vec::new());
        while attempts.len() + routes.len() > 0 {
            if attempts.last().is_none_or(|latest| latest.since.elapsed() >= head_start)
                && let Some(place) = routes.pop_front()
            {
                match Attempt::start(place, self.key) {
                    Ok(attempt) => attempts.push(attempt),
                    Err(error) => failures.push(format!("{place}: {error}")),
                }
                continue;
            }
            let pause = if routes.is_empty() { self.timeout / 50 } else { head_start / 10 };
            let Some((at, is_ready)) = self.next_event(&attempts, pause) else { continue };
            let mut attempt = attempts.remove(at);
            let outcome = if is_ready { self.advance(&mut attempt, &mut wanted) } else { Err(no_answer()) };
            let has_time = start.elapsed() < self.handshake_timeout;
            match outcome {
                Ok(Some(accepted)) => return Ok(accepted.then_some(attempt.handshake.stream)),
                Ok(None) if attempt.stage == Offered => (attempts, routes) = (vec![attempt], VecDeque::new()),
                Ok(None) => attempts.insert(at, attempt),
                Err(error) if has_time && self.may_be_stopped(&attempt, &error, route_count) => {
                    routes.push_back(attempt.place);
                }
                Err(error) => failures.push(format!("{}: {error}", attempt.place)),
            }
        }
        Err(cannot_reach(failures.join("; ")))
    }

    /// The first attempt that is ready (true), or else the first that is overdue.
    fn next_event(&self, attempts: &[Attempt], pause: Duration) -> Option<(usize, bool)> {
        // Judged before the wait, so that an answer that came while this process was stopped is heard first.
        let overdue = attempts.iter().position(|Attempt { stage, since, handshake, .. }| match stage {
            Connecting => since.elapsed() >= self.timeout,
            _ => since.elapsed() >= self.handshake_timeout || socket::silence(&handshake.stream) >= self.timeout,
        });
        let ready = ferry_system::poll(&mut attempts.iter().map(Attempt::awaits).collect::<Vec<_>>(), pause);
        ready.iter().position(|&ready| ready).map(|at| (at, true)).or(overdue.map(|at| (at, false)))
    }

    /// Takes a ready attempt's handshake one step on. Returns the listener's verdict once it has come.
    fn advance(&self, attempt: &mut Attempt, wanted: &mut impl FnMut() -> bool) -> io::Result<Option<bool>> {
        let Attempt { handshake, stage, .. } = attempt;
        match stage {
            Connecting => {
                handshake.send_hello(self.me)?;
                *stage = Greeted;
                socket::tune(&handshake.stream, self.timeout)?;
            }
            Greeted if handshake.receive::<ANSWER>()?.is_some() => {
                *stage = Offered;
                handshake.send(&[wanted().into()])?;
            }
            Greeted => {}
            Offered => return Ok(handshake.receive::<VERDICT>()?.map(|[accepted]| accepted == 1)),
        }
        Ok(None)
    }

    /// Whether an attempt may have failed only because one of the two processes was stopped.
    fn may_be_stopped(&self, attempt: &Attempt, error: &io::Error, route_count: u32) -> bool {
        if error.kind() == io::ErrorKind::TimedOut {
            // A full accept queue makes the kernel ignore callers, just as a dead host or a firewall does.
            return self.callers.saturating_mul(route_count) > accept_queue_limit()
                && host_answers(attempt.place, self.timeout);
        }
        // A listener hangs up on a handshake that takes too long.
        !matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::HostUnreachable)
            && attempt.since.elapsed() >= self.timeout.min(HALF_OPEN_LIFE)
    }
}

struct Attempt {
    place: SocketAddr,
    handshake: Handshake,
    stage: DialStage,
    since: Instant,
}

#[derive(PartialEq)]
enum DialStage {
    Connecting,
    Greeted,
    /// The listener is authenticated, and has been told whether the connection is wanted.
    Offered,
}

impl Attempt {
    /// Starts to connect. The stream is writable once that has succeeded or failed.
    fn start(place: SocketAddr, key: AuthKey) -> io::Result<Self> {
        let handshake = Handshake::new(address::socket_for(place)?.into(), key);
        match rustix::net::connect(&handshake.stream, &place) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(Self { place, handshake, stage: Connecting, since: Instant::now() }),
            Err(error) => Err(error.into()),
        }
    }

    fn awaits(&self) -> PollFd<'_> {
        let event = if self.stage == Connecting { PollFlags::OUT } else { PollFlags::IN };
        PollFd::new(&self.handshake.stream, event)
    }
}

/// The length of an accept queue. This host's limit stands in for the listener's, which cannot be known.
fn accept_queue_limit() -> u32 {
    let limit = fs::read_to_string("/proc/sys/net/core/somaxconn").ok().and_then(|text| text.trim().parse().ok());
    limit.unwrap_or(libc::SOMAXCONN as u32)
}

/// Nothing can listen on port 0, so a host that is up refuses a connection to it.
fn host_answers(place: SocketAddr, timeout: Duration) -> bool {
    let probe = TcpStream::connect_timeout(&SocketAddr::new(place.ip(), 0), timeout);
    probe.is_err_and(|error| error.kind() == io::ErrorKind::ConnectionRefused)
}

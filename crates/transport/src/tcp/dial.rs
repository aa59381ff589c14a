//! The calling side: finds the address at which the right process answers.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::address::{self, Address};
use super::handshake::{ANSWER, Handshake, VERDICT};
use crate::{Key, Name, background};

/// How long an address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(200);

/// Connects to the holder of `key`, blocking for at most `timeout`.
///
/// `wanted` is asked once the listener is proved. The result is `None` if either end has no use for the connection;
/// an error names the host, and what became of each address.
pub fn dial(
    me: Name,
    address: &Address,
    key: Key,
    timeout: Duration,
    wanted: impl FnOnce() -> bool,
) -> Result<Option<TcpStream>, String> {
    let deadline = Instant::now() + timeout;
    let cannot_reach = |why: String| format!("cannot reach host {}: {why}", address.host);
    let routes = address.routes().map_err(|error| cannot_reach(error.to_string()))?;
    if routes.is_empty() {
        return Err(cannot_reach("it offers no interface but loopback".into()));
    }
    let Attempt { place, handshake, .. } = race(me, routes, key, timeout).map_err(cannot_reach)?;
    conclude(handshake, wanted(), deadline).map_err(|error| cannot_reach(format!("{place}: {error}")))
}

struct Attempt {
    place: SocketAddr,
    handshake: Handshake,
    connected: bool,
}

impl Attempt {
    fn start(place: SocketAddr, key: Key) -> io::Result<Self> {
        let socket = address::socket_for(place)?;
        match rustix::net::connect(&socket, &place) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(Self { place, handshake: Handshake::new(socket.into(), key), connected: false })
    }

    fn awaits(&self) -> PollFd<'_> {
        PollFd::new(&self.handshake.stream, if self.connected { PollFlags::IN } else { PollFlags::OUT })
    }

    /// Acts on what was awaited, and says whether the listener is now proved.
    fn advance(&mut self, me: Name) -> io::Result<bool> {
        if self.connected {
            return Ok(self.handshake.hear::<ANSWER>()?.is_some());
        }
        self.connected = true;
        self.handshake.say_hello(me).map(|()| false)
    }
}

/// Tries the routes in order without waiting for one to fail, and returns the first at which the key is proved.
fn race(me: Name, routes: Vec<SocketAddr>, key: Key, timeout: Duration) -> Result<Attempt, String> {
    let start = Instant::now();
    let head_start = HEAD_START.min(timeout / (2 * routes.len() as u32));
    let mut routes = routes.into_iter();
    let (mut attempts, mut failures) = (Vec::<Attempt>::new(), Vec::new());
    while start.elapsed() < timeout && attempts.len() + routes.len() > 0 {
        if let Some(place) = routes.next() {
            match Attempt::start(place, key) {
                Ok(attempt) => attempts.push(attempt),
                Err(error) => failures.push(format!("{place}: {error}")),
            }
        }
        let until = if routes.len() > 0 { start.elapsed() + head_start } else { timeout };
        while !attempts.is_empty() && start.elapsed() < until {
            let mut fds: Vec<PollFd> = attempts.iter().map(Attempt::awaits).collect();
            let ready = background::wait(&mut fds, until.saturating_sub(start.elapsed()));
            let Some(at) = ready.iter().position(|&ready| ready) else { continue };
            match attempts[at].advance(me) {
                Ok(true) => return Ok(attempts.remove(at)),
                Ok(false) => {}
                Err(error) => failures.push(format!("{}: {error}", attempts.remove(at).place)),
            }
        }
    }
    failures.extend(attempts.iter().map(|attempt| format!("{}: no answer in {timeout:?}", attempt.place)));
    Err(failures.join("; "))
}

fn conclude(mut handshake: Handshake, wanted: bool, deadline: Instant) -> io::Result<Option<TcpStream>> {
    handshake.say(&[wanted.into()])?;
    loop {
        if let Some([stands]) = handshake.hear::<VERDICT>()? {
            return Ok((stands == 1).then_some(handshake.stream));
        }
        let left = deadline.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        background::wait(&mut [PollFd::new(&handshake.stream, PollFlags::IN)], left);
    }
}

//! The listening side. A thread of its own answers callers, so that a rank that computes can still be reached and
//! strangers never cost it a turn.

use std::io;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::address::{self, Address, Settings};
use super::handshake::{Handshake, OFFER};
use crate::background::{self, Stop, Worker};
use crate::{Key, Name};

/// The most descriptors that callers who have proved nothing may hold. The oldest makes way.
const STRANGERS: usize = 32;

/// Whoever lives behind a door. Its methods run on the door's thread.
pub trait Resident: Send + Sync + 'static {
    /// Whether to keep a proved connection from `caller`.
    fn wants(&self, _caller: Name) -> bool {
        true
    }

    fn welcome(&self, caller: Name, host: &str, stream: TcpStream);

    /// Called ten times in each timeout.
    fn tick(&self) {}
}

/// Listens until dropped.
pub struct Door {
    address: Address,
    thread: Option<Worker<Porter>>,
    /// Here while it has no thread.
    porter: Option<Porter>,
}

impl Door {
    pub fn open(settings: &Settings, key: Key, resident: Arc<dyn Resident>) -> io::Result<Self> {
        let (listener, address) = address::listen(settings)?;
        let porter = Porter { listener, key, resident, timeout: settings.timeout, callers: Vec::new() };
        let mut door = Self { address, thread: None, porter: Some(porter) };
        door.resume().map(|()| door)
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Ends the thread, but keeps the address.
    pub fn suspend(&mut self) {
        if let Some(mut thread) = self.thread.take() {
            self.porter = thread.stop();
        }
    }

    pub fn resume(&mut self) -> io::Result<()> {
        if let Some(porter) = self.porter.take() {
            self.thread = Some(Worker::start("ferry-door", |stop| porter.serve(stop))?);
        }
        Ok(())
    }
}

struct Porter {
    listener: TcpListener,
    key: Key,
    resident: Arc<dyn Resident>,
    timeout: Duration,
    callers: Vec<Caller>,
}

struct Caller {
    handshake: Handshake,
    /// With its host's, known once its hello is proved.
    name: Option<(Name, String)>,
    since: Instant,
}

impl Porter {
    fn serve(mut self, stop: &Stop) -> Self {
        let tick = self.timeout / 10;
        let mut ticked = Instant::now();
        loop {
            let mut fds = vec![PollFd::new(stop, PollFlags::IN), PollFd::new(&self.listener, PollFlags::IN)];
            fds.extend(self.callers.iter().map(|caller| PollFd::new(&caller.handshake.stream, PollFlags::IN)));
            let ready = background::wait(&mut fds, tick.saturating_sub(ticked.elapsed()));
            if ready[0] {
                return self;
            }
            for (caller, &ready) in std::mem::take(&mut self.callers).into_iter().zip(&ready[2..]) {
                if ready {
                    self.attend(caller);
                } else if caller.since.elapsed() < self.timeout {
                    self.callers.push(caller);
                }
            }
            if ready[1] {
                self.admit();
            }
            if ticked.elapsed() >= tick {
                self.resident.tick();
                ticked = Instant::now();
            }
        }
    }

    fn admit(&mut self) {
        match self.listener.accept().and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream)) {
            Ok(stream) => {
                self.attend(Caller { handshake: Handshake::new(stream, self.key), name: None, since: Instant::now() });
            }
            // Out of descriptors, most likely. The caller stays in the queue, and reports it if this lasts.
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
        let mut strangers = (0..self.callers.len()).filter(|&at| self.callers[at].name.is_none());
        if let (Some(oldest), Some(_)) = (strangers.next(), strangers.nth(STRANGERS - 1)) {
            self.callers.remove(oldest);
        }
    }

    /// Takes a caller's handshake one step on. A caller that fails it is dropped without a word.
    fn attend(&mut self, mut caller: Caller) {
        let Some((name, host)) = &caller.name else {
            if let Ok(name) = caller.handshake.answer_hello() {
                self.callers.push(Caller { name, ..caller });
            }
            return;
        };
        match caller.handshake.hear::<OFFER>() {
            Ok(Some([offered])) => {
                let stands = offered == 1 && self.resident.wants(*name);
                // If the caller has just died, the resident learns that from the stream.
                _ = caller.handshake.say(&[stands.into()]);
                if stands {
                    self.resident.welcome(*name, host, caller.handshake.stream);
                }
            }
            Ok(None) => self.callers.push(caller),
            Err(_) => {}
        }
    }
}

//! The listening side. An accept thread runs the handshakes, so that a rank that computes can still be reached and
//! unauthenticated connections cost it no time.

use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use ferry_system::{Stop, Worker};
use rustix::event::{PollFd, PollFlags};

use super::address::{self, Settings, TcpAddress};
use super::handshake::{Handshake, OFFER};
use crate::{AuthKey, Name};

/// The most connections that may be waiting to authenticate. A further one evicts the oldest.
const MAX_UNAUTHENTICATED: usize = 32;

/// Receives a listener's authenticated connections. Its methods run on the accept thread.
pub trait AcceptHandler: Send + Sync + 'static {
    /// Whether to keep an authenticated connection from `caller`.
    fn wants(&self, _caller: Name) -> bool {
        true
    }

    fn on_connection(&self, caller: Name, host: &str, stream: TcpStream);

    /// Called ten times in each timeout.
    fn tick(&self) {}
}

/// Listens until dropped.
pub struct Listener {
    address: TcpAddress,
    thread: Option<Worker<AcceptLoop>>,
    /// The accept thread's state, kept here while the listener is suspended.
    accept_loop: Option<AcceptLoop>,
}

impl Listener {
    pub fn open(settings: &Settings, key: AuthKey, handler: Arc<dyn AcceptHandler>) -> io::Result<Self> {
        let (socket, address) = address::listen(settings)?;
        let accept_loop = AcceptLoop { socket, key, handler, timeout: settings.timeout, callers: Vec::new() };
        let mut listener = Self { address, thread: None, accept_loop: Some(accept_loop) };
        listener.resume().map(|()| listener)
    }

    pub fn address(&self) -> &TcpAddress {
        &self.address
    }

    /// Ends the thread, but keeps the address.
    pub fn suspend(&mut self) {
        if let Some(mut thread) = self.thread.take() {
            self.accept_loop = thread.stop();
        }
    }

    pub fn resume(&mut self) -> io::Result<()> {
        if let Some(accept_loop) = self.accept_loop.take() {
            self.thread = Some(Worker::start("ferry-accept", |stop| accept_loop.serve(stop))?);
        }
        Ok(())
    }
}

struct AcceptLoop {
    socket: TcpListener,
    key: AuthKey,
    handler: Arc<dyn AcceptHandler>,
    timeout: Duration,
    callers: Vec<PendingAccept>,
}

struct PendingAccept {
    handshake: Handshake,
    /// The caller's name and host, known once its hello is authenticated.
    name: Option<(Name, String)>,
    since: Instant,
}

impl AcceptLoop {
    fn serve(mut self, stop: &Stop) -> Self {
        let tick = self.timeout / 10;
        let mut ticked = Instant::now();
        loop {
            let mut fds = vec![PollFd::new(stop, PollFlags::IN), PollFd::new(&self.socket, PollFlags::IN)];
            fds.extend(self.callers.iter().map(|caller| PollFd::new(&caller.handshake.stream, PollFlags::IN)));
            let ready = ferry_system::poll(&mut fds, tick.saturating_sub(ticked.elapsed()));
            if ready[0] {
                return self;
            }
            for (caller, &ready) in std::mem::take(&mut self.callers).into_iter().zip(&ready[2..]) {
                if ready {
                    self.advance(caller);
                } else if caller.since.elapsed() < self.timeout {
                    self.callers.push(caller);
                }
            }
            if ready[1] {
                self.accept();
            }
            if ticked.elapsed() >= tick {
                self.handler.tick();
                ticked = Instant::now();
            }
        }
    }

    fn accept(&mut self) {
        match self.socket.accept().and_then(|(stream, _)| stream.set_nonblocking(true).map(|()| stream)) {
            Ok(stream) => {
                let handshake = Handshake::new(stream, self.key);
                self.advance(PendingAccept { handshake, name: None, since: Instant::now() });
            }
            // Out of descriptors, most likely. The caller stays in the queue, and reports it if this lasts.
            Err(_) => thread::sleep(Duration::from_millis(10)),
        }
        let mut unauthenticated = (0..self.callers.len()).filter(|&at| self.callers[at].name.is_none());
        if let (Some(oldest), Some(_)) = (unauthenticated.next(), unauthenticated.nth(MAX_UNAUTHENTICATED - 1)) {
            self.callers.remove(oldest);
        }
    }

    /// Takes a caller's handshake one step on. A caller that fails it is dropped without a word.
    fn advance(&mut self, mut caller: PendingAccept) {
        let Some((name, host)) = &caller.name else {
            if let Ok(name) = caller.handshake.answer_hello() {
                self.callers.push(PendingAccept { name, ..caller });
            }
            return;
        };
        match caller.handshake.receive::<OFFER>() {
            Ok(Some([offered])) => {
                let accepted = offered == 1 && self.handler.wants(*name);
                // If the caller has just died, the handler learns that from the stream.
                _ = caller.handshake.send(&[accepted.into()]);
                if accepted {
                    self.handler.on_connection(*name, host, caller.handshake.stream);
                }
            }
            Ok(None) => self.callers.push(caller),
            Err(_) => {}
        }
    }
}

//! Ports. Each is a listener with a key of its own, so a port's name gives no access to its job beyond an accept.

mod socket;

use std::collections::HashMap;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use ferry_transport::tcp::{AcceptHandler, Dialer, Listener, Settings, TcpAddress};
use ferry_transport::{AuthKey, Name};

pub use self::socket::HandshakeSocket;
use self::socket::POLL_INTERVAL;
use crate::{Result, error};

const SCHEME: &str = "ferry:";

/// What fits the smallest `MPI_MAX_PORT_NAME` of all ABIs.
const MAX_NAME: usize = 255;

pub struct Port {
    name: String,
    clients: Mutex<mpsc::Receiver<TcpStream>>,
    timeout: Duration,
    _listener: Listener,
}

/// The ports that the user has open.
#[derive(Default)]
pub struct Ports(Mutex<HashMap<String, Arc<Port>>>);

impl Ports {
    pub fn any_open(&self) -> bool {
        !self.0.lock().unwrap().is_empty()
    }

    pub fn keep(&self, port: Port) -> String {
        let name = port.name.clone();
        self.0.lock().unwrap().insert(name.clone(), port.into());
        name
    }

    pub fn find(&self, name: &str) -> Result<Arc<Port>> {
        let port = self.0.lock().unwrap().get(name.trim()).cloned();
        port.ok_or_else(|| error!(Port, "{name:?} is not a port that this process has open"))
    }

    pub fn close_all(&self) {
        self.0.lock().unwrap().clear();
    }

    pub fn close(&self, name: &str) -> Result<()> {
        let port = self.find(name)?;
        self.0.lock().unwrap().remove(&port.name);
        Ok(())
    }
}

impl Port {
    pub fn open(settings: &Settings) -> Result<Self> {
        let (key, (queue, clients)) = (AuthKey::random(), mpsc::channel());
        let listener = Listener::open(settings, key, Arc::new(AcceptQueue(queue)));
        let listener = listener.map_err(|cause| error!(Other, "cannot open a port: {cause}"))?;
        let name = name_of(key, listener.address().clone());
        Ok(Self { name, clients: clients.into(), timeout: settings.timeout, _listener: listener })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for a client, sends it `ours`, and returns its message. Clients that have given up are skipped.
    pub fn accept(&self, ours: &[u8], progress: &dyn Fn()) -> Vec<u8> {
        loop {
            progress();
            let client = self.clients.lock().unwrap().recv_timeout(POLL_INTERVAL);
            let Ok(stream) = client else { continue };
            let deadline = Some(Instant::now() + self.timeout);
            let socket = HandshakeSocket { socket: stream.as_fd(), deadline, progress };
            if let Ok(theirs) = socket.send(ours).and_then(|()| socket.receive()) {
                return theirs;
            }
        }
    }
}

/// Connects to a port, waits at most `timeout` for it to accept, sends it `ours`, and returns its message.
pub fn connect(
    port: &str,
    me: Name,
    settings: &Settings,
    timeout: Duration,
    ours: &[u8],
    progress: &dyn Fn(),
) -> Result<Vec<u8>> {
    let (key, address) = parse(port).ok_or_else(|| error!(Port, "{port:?} is not a name that MPI_Open_port gave"))?;
    let dialer =
        Dialer { me, key, timeout: settings.timeout, handshake_timeout: timeout.max(settings.timeout), callers: 1 };
    let out_of_reach = |why: String| error!(Port, "the port is closed or out of reach: {why}");
    let stream = dialer.dial(&address, || true).map_err(|why| out_of_reach(why.to_string()))?;
    let stream = stream.ok_or_else(|| out_of_reach("refused".into()))?;
    let mut socket =
        HandshakeSocket { socket: stream.as_fd(), deadline: Instant::now().checked_add(timeout), progress };
    let not_accepted =
        |why| error!(Port, "the port on {} accepted no connection (limit {timeout:?}): {why}", address.host);
    let theirs = socket.receive().map_err(not_accepted)?;
    // The server takes our message to mean that the connection stands. So it is sent only after the server has
    // accepted, when we can no longer time out.
    socket.deadline = Some(Instant::now() + settings.timeout);
    socket.send(ours).map_err(not_accepted)?;
    Ok(theirs)
}

struct AcceptQueue(mpsc::Sender<TcpStream>);

impl AcceptHandler for AcceptQueue {
    fn on_connection(&self, _: Name, _: &str, stream: TcpStream) {
        _ = self.0.send(stream);
    }
}

fn name_of(key: AuthKey, address: TcpAddress) -> String {
    let start = format!("{SCHEME}{:032x}@", u128::from_le_bytes(key.0));
    format!("{start}{}", address.abridged(MAX_NAME - start.len()))
}

/// A name may have been read from a file, so a byte-order mark and surrounding white space are ignored.
fn parse(name: &str) -> Option<(AuthKey, TcpAddress)> {
    let (key, address) = name.trim_start_matches('\u{feff}').trim().strip_prefix(SCHEME)?.split_once('@')?;
    Some((AuthKey(u128::from_str_radix(key, 16).ok()?.to_le_bytes()), address.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    #[test]
    fn a_name_fits_every_abi_and_keeps_the_ipv4_address() {
        let mut ips: Vec<_> = (0..20).map(|n| Ipv6Addr::from_bits(u128::MAX - n).into()).collect();
        ips.push([10, 0, 0, 7].into());
        let (key, address) =
            (AuthKey::random(), TcpAddress { host: "h".repeat(64), stack: u64::MAX, port: 65535, ips });
        let name = name_of(key, address);
        assert!(name.len() <= MAX_NAME);
        let (parsed_key, parsed) = parse(&format!("\u{feff}{name}\r\n")).unwrap();
        assert!(parsed_key == key && parsed.ips[0].to_string() == "10.0.0.7");
    }
}

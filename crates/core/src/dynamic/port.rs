//! Ports. Each is a listener with a key of its own, so a port's name gives no access to its job beyond an accept.

use std::collections::HashMap;
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use ferry_transport::tcp::{Address, Dialer, Door, Resident, Settings};
use ferry_transport::{Key, Name};

use super::line::{Line, NAP};
use crate::{Result, error};

const SCHEME: &str = "ferry:";

/// What fits the smallest `MPI_MAX_PORT_NAME` of all ABIs.
const LONGEST_NAME: usize = 255;

pub struct Port {
    name: String,
    callers: Mutex<mpsc::Receiver<TcpStream>>,
    timeout: Duration,
    _door: Door,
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
        let (key, (queue, callers)) = (Key::random(), mpsc::channel());
        let door = Door::open(settings, key, Arc::new(Queue(queue)));
        let door = door.map_err(|cause| error!(Other, "cannot open a port: {cause}"))?;
        Ok(Self {
            name: name_of(key, door.address().clone()),
            callers: callers.into(),
            timeout: settings.timeout,
            _door: door,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Waits for a caller, and trades `ours` for its message. Callers that have given up are passed over.
    pub fn accept(&self, ours: &[u8], progress: &dyn Fn()) -> Vec<u8> {
        loop {
            progress();
            let caller = self.callers.lock().unwrap().recv_timeout(NAP);
            let Ok(stream) = caller else { continue };
            let line = Line { socket: stream.as_fd(), deadline: Some(Instant::now() + self.timeout), progress };
            if let Ok(theirs) = line.send(ours).and_then(|()| line.receive()) {
                return theirs;
            }
        }
    }
}

/// Calls a port, waits at most `patience` for it to accept, and trades `ours` for its message.
pub fn connect(
    port: &str,
    me: Name,
    settings: &Settings,
    patience: Duration,
    ours: &[u8],
    progress: &dyn Fn(),
) -> Result<Vec<u8>> {
    let (key, address) = parse(port).ok_or_else(|| error!(Port, "{port:?} is not a name that MPI_Open_port gave"))?;
    let dialer = Dialer { me, key, timeout: settings.timeout, patience: patience.max(settings.timeout), callers: 1 };
    let stream = dialer.dial(&address, || true).and_then(|stream| stream.ok_or("refused".into()));
    let stream = stream.map_err(|why| error!(Port, "the port is closed or out of reach: {why}"))?;
    let mut line = Line { socket: stream.as_fd(), deadline: Instant::now().checked_add(patience), progress };
    let not_accepted =
        |why| error!(Port, "the port on {} accepted no connection (limit {patience:?}): {why}", address.host);
    let theirs = line.receive().map_err(not_accepted)?;
    // Once the other side has this message it counts on us, so we answer only after it has accepted.
    line.deadline = Some(Instant::now() + settings.timeout);
    line.send(ours).map_err(not_accepted)?;
    Ok(theirs)
}

struct Queue(mpsc::Sender<TcpStream>);

impl Resident for Queue {
    fn welcome(&self, _: Name, _: &str, stream: TcpStream) {
        _ = self.0.send(stream);
    }
}

fn name_of(key: Key, address: Address) -> String {
    let start = format!("{SCHEME}{:032x}@", u128::from_le_bytes(key.0));
    format!("{start}{}", address.abridged(LONGEST_NAME - start.len()))
}

/// A name may come from a file, with the blanks and marks that files have.
fn parse(name: &str) -> Option<(Key, Address)> {
    let (key, address) = name.trim_start_matches('\u{feff}').trim().strip_prefix(SCHEME)?.split_once('@')?;
    Some((Key(u128::from_str_radix(key, 16).ok()?.to_le_bytes()), address.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;

    #[test]
    fn a_name_fits_every_abi_and_keeps_the_ipv4_address() {
        let mut ips: Vec<_> = (0..20).map(|n| Ipv6Addr::from_bits(u128::MAX - n).into()).collect();
        ips.push([10, 0, 0, 7].into());
        let (key, address) = (Key::random(), Address { host: "h".repeat(64), stack: u64::MAX, port: 65535, ips });
        let name = name_of(key, address);
        assert!(name.len() <= LONGEST_NAME);
        let (parsed_key, parsed) = parse(&format!("\u{feff}{name}\r\n")).unwrap();
        assert!(parsed_key == key && parsed.ips[0].to_string() == "10.0.0.7");
    }
}

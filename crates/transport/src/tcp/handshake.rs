//! How two ends prove to each other that they know the listener's key.
//!
//! ```text
//! caller    HELLO    version, nonce, its name, its host's name
//! listener  ANSWER   nonce
//! caller    OFFER    whether it wants this connection
//! listener  VERDICT  whether the connection stands
//! ```
//!
//! Each message has a fixed length and ends in an HMAC of all that went before it, so nothing is used before it is
//! authenticated, and a replay fails.

use std::io::{self, Read};
use std::net::TcpStream;

use rustix::net::SendFlags;

use crate::{AuthKey, Name};

const VERSION: &[u8; 8] = b"ferry/t1";
const NONCE: usize = size_of::<AuthKey>();
const HOST: usize = 64;

const HELLO: usize = VERSION.len() + NONCE + Name::BYTES + HOST;
pub const ANSWER: usize = NONCE;
pub const OFFER: usize = 1;
pub const VERDICT: usize = 1;

/// One end of a handshake, on a nonblocking socket.
pub struct Handshake {
    pub stream: TcpStream,
    key: AuthKey,
    transcript: Vec<u8>,
    /// Where the message being read starts in the transcript.
    proved: usize,
}

impl Handshake {
    pub fn new(stream: TcpStream, key: AuthKey) -> Self {
        Self { stream, key, transcript: Vec::new(), proved: 0 }
    }

    pub fn send_hello(&mut self, me: Name) -> io::Result<()> {
        let mut hello =
            [&VERSION[..], &AuthKey::random().0, &me.to_bytes(), ferry_system::host_name().as_bytes()].concat();
        hello.resize(HELLO, 0);
        self.send(&hello)
    }

    /// Reads the hello, if all of it has come, and answers it. Returns the caller's name and host.
    pub fn answer_hello(&mut self) -> io::Result<Option<(Name, String)>> {
        let Some(hello) = self.receive::<HELLO>()? else { return Ok(None) };
        if !hello.starts_with(VERSION) {
            return Err(failure!("it runs another version of Ferry"));
        }
        self.send(&AuthKey::random().0)?;
        let caller = hello[VERSION.len() + NONCE..].split_first_chunk();
        Ok(caller.map(|(name, host)| (Name::from_bytes(*name), String::from_utf8_lossy(host).replace('\0', ""))))
    }

    pub fn send(&mut self, message: &[u8]) -> io::Result<()> {
        self.transcript.extend(message);
        let proof = self.key.prove(&self.transcript);
        self.transcript.extend(proof);
        // A new connection always has room for these few bytes.
        rustix::net::send(&self.stream, &self.transcript[self.proved..], SendFlags::NOSIGNAL)?;
        self.proved = self.transcript.len();
        Ok(())
    }

    /// Returns the next message once all of it has come and its proof holds.
    pub fn receive<const LEN: usize>(&mut self) -> io::Result<Option<[u8; LEN]>> {
        let end = self.proved + LEN + AuthKey::PROOF_BYTES;
        let missing = end - self.transcript.len();
        match (&self.stream).take(missing as u64).read_to_end(&mut self.transcript) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            outcome => outcome?,
        };
        if self.transcript.len() < end || !self.key.signed(&self.transcript) {
            return Err(failure!("what listens there is not the process sought, or runs another version"));
        }
        let start = std::mem::replace(&mut self.proved, end);
        Ok(self.transcript[start..].first_chunk().copied())
    }
}

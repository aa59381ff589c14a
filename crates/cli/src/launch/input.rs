//! Standard input for a rank that cannot read it itself: one on another host, or one kept from the terminal.

use std::io;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::process::getpgrp;
use rustix::termios::tcgetpgrp;

use super::tree::Tree;
use crate::node::RankCommand;

const CHUNK: usize = 64 << 10;
/// No signal tells a running job that it has been brought to the foreground.
const FOREGROUND_CHECK: Duration = Duration::from_millis(250);

/// Keeps one chunk in flight, so that a rank that does not read costs no memory.
pub struct Forwarder {
    host: usize,
    in_flight: bool,
}

impl Forwarder {
    pub fn to(host: usize) -> Self {
        Self { host, in_flight: false }
    }

    /// Whether to read now, and when to ask again. Reading the terminal from the background would stop the launcher.
    pub fn interest(&self) -> (bool, Option<Instant>) {
        if self.in_flight {
            (false, None)
        } else if in_background() {
            (false, Some(Instant::now() + FOREGROUND_CHECK))
        } else {
            (true, None)
        }
    }

    pub fn forward(&mut self, tree: &mut Tree) {
        if let Some(chunk) = read_chunk() {
            self.in_flight = true;
            tree.send(self.host, RankCommand::Input(chunk));
        }
    }

    pub fn taken(&mut self) {
        self.in_flight = false;
    }
}

/// Empty at the end of the input, and after any error.
pub fn read_chunk() -> Option<Vec<u8>> {
    let mut chunk = Vec::with_capacity(CHUNK);
    let has_read = !in_background() && rustix::io::read(io::stdin(), spare_capacity(&mut chunk)) != Err(Errno::AGAIN);
    has_read.then_some(chunk)
}

pub fn in_background() -> bool {
    tcgetpgrp(io::stdin()).is_ok_and(|foreground| foreground != getpgrp())
}

//! `ferry agent`: a node on a host other than `mpirun`'s.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::fd::AsFd;
use std::process::{self, ExitCode};
use std::sync::mpsc;
use std::thread;

use anyhow::{Context, Result};
use ferry_boot::wire;

use super::link::{self, Impatient, Mail, Postman};
use super::{Event, INTERRUPTIONS, Node, Order, RankOrder, Station, isolate};

pub fn serve_as_agent() -> Result<ExitCode> {
    let mut upward = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    upward.write_all(link::greeting().as_bytes())?;
    let mut downward = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let station: Station = wire::read(&mut downward).context("only mpirun starts an agent")?;
    let patience = station.patience;
    station.reserved_pids.map(isolate).transpose()?;
    let mut node = Node::new(station)?;

    let (outbox, queue) = mpsc::sync_channel(link::BACKLOG);
    link::write_in_background(upward, queue, patience);
    let postman = node.mailbox.postman();
    thread::spawn(move || relay_orders(Impatient { stream: downward, patience: Some(patience) }, &postman));
    loop {
        let mut turn = node.turn(None, None)?;
        let interruptions = turn.signals.into_iter().filter(|signal| INTERRUPTIONS.contains(signal));
        // First, since ranks may have died of the same signal.
        turn.events.splice(..0, interruptions.map(Event::Interrupted));
        if turn.dismissed || turn.events.iter().any(|event| outbox.send(wire::encode(&Some(event))).is_err()) {
            node.close();
            return Ok(ExitCode::SUCCESS);
        }
    }
}

fn relay_orders(stream: Impatient, postman: &Postman) {
    let patience = stream.patience;
    let mut stream = BufReader::new(stream);
    loop {
        match wire::read(&mut stream) {
            Ok(None) => {}
            Ok(Some((to, order))) => {
                // An mpirun that has been suspended is silent without being dead.
                if let Order::Ranks(RankOrder::Signal { signal, .. }) = order {
                    stream.get_mut().patience = patience.filter(|_| signal != libc::SIGSTOP);
                }
                postman.post(Mail::Order(to, order));
            }
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => return postman.post(Mail::Dismissed),
            // The main thread may be stuck writing to a dead link. The ranks' lifelines take them along.
            Err(_) => process::exit(1),
        }
    }
}

//! A rank's part in a checkpoint.
//!
//! The launcher saves processes and shared memory just as they are, at any instruction, so a rank without a network has
//! no part at all. One with a network has a thread that sleeps until the launcher wants the sockets closed.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};

use ferry_boot::checkpoint::{self, NetworkAck, NetworkCommand};
use ferry_boot::{Job, wire};
use ferry_system::Stop;
use ferry_transport::Closable;

use crate::{Process, network};

pub fn listen(job: &Job) -> io::Result<UnixListener> {
    wire::listen(&checkpoint::socket_name(job.id(), job.rank()))
}

pub fn serve(process: &Process, listener: &UnixListener, stop: &Stop) {
    while stop.await_input(listener)
        && let Ok((caller, _)) = listener.accept()
    {
        match read_order(caller) {
            Some((NetworkCommand::Hold, caller)) => hold(process, caller, listener),
            Some((NetworkCommand::Close | NetworkCommand::Release, caller)) => answer(caller, Ok(())),
            None => {}
        }
    }
}

/// Keeps every other thread from the network until the launcher releases it, in this life or after a restart.
fn hold(process: &Process, caller: UnixStream, listener: &UnixListener) {
    process.engine().seize_network(|network| {
        match network.and_then(|network| network.quiesce().map(|()| network).map_err(|cause| cause.to_string())) {
            Ok(network) => {
                answer(caller, Ok(()));
                if let Err(cause) = obey(process, network, listener) {
                    let job = process.job();
                    job.abort(1, &format!("{} has lost its network in a checkpoint\n  {cause}", job.speaker()));
                }
            }
            Err(reason) => answer(caller, Err(reason)),
        }
    });
}

fn obey(process: &Process, network: &mut dyn Closable, listener: &UnixListener) -> io::Result<()> {
    let mut is_closed = false;
    while let Some((order, caller)) = next_order(listener) {
        match order {
            NetworkCommand::Close => is_closed = network.close().map(|()| true)?,
            NetworkCommand::Release if is_closed => {
                network.reopen()?;
                network::publish(process.job(), "tcp", network).map_err(io::Error::other)?;
            }
            NetworkCommand::Hold | NetworkCommand::Release => {}
        }
        answer(caller, Ok(()));
        if order == NetworkCommand::Release {
            return Ok(());
        }
    }
    Err(io::Error::other("it cannot hear its launcher"))
}

fn next_order(listener: &UnixListener) -> Option<(NetworkCommand, UnixStream)> {
    listener.incoming().map_while(Result::ok).find_map(read_order)
}

fn read_order(caller: UnixStream) -> Option<(NetworkCommand, UnixStream)> {
    wire::trusted_peer(&caller).ok()?;
    Some((wire::read(&mut &caller).ok()?, caller))
}

/// A launcher that cannot be told is gone, and this process is about to follow it.
fn answer(caller: UnixStream, answer: NetworkAck) {
    let _ = wire::send(&caller, &answer, &[]);
}

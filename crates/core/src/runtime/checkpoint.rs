//! A rank's part in a checkpoint.
//!
//! The launcher saves processes and shared memory just as they are, at any instruction, so a rank without a network has
//! no part at all. One with a network has a thread that sleeps until the launcher wants the network closed.

use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};
use std::{io, thread};

use ferry_boot::checkpoint::{self, NetworkAck, NetworkCommand};
use ferry_boot::{Job, wire};
use ferry_system::Stop;
use ferry_transport::Closable;
use rustix::event::{PollFd, PollFlags};

use crate::Process;
use crate::network::{self, NetworkKind};

const BETWEEN_POLLS: Duration = Duration::from_millis(1);

/// Each lane's network.
type Lanes<'a> = Vec<&'a mut dyn Closable>;

pub fn listen(job: &Job) -> io::Result<UnixListener> {
    wire::listen(&checkpoint::socket_name(job.id(), job.rank()))
}

pub fn serve(process: &Process, kind: NetworkKind, listener: &UnixListener, stop: &Stop) {
    while stop.await_input(listener)
        && let Ok((caller, _)) = listener.accept()
    {
        match read_order(caller) {
            Some((NetworkCommand::Hold, caller)) => hold(process, kind, caller, listener),
            Some((NetworkCommand::Close | NetworkCommand::Release, caller)) => answer(caller, Ok(())),
            None => {}
        }
    }
}

/// Keeps every other thread from the network until the launcher releases it, in this life or after a restart.
fn hold(process: &Process, kind: NetworkKind, caller: UnixStream, listener: &UnixListener) {
    process.engine().seize_networks(|lanes| {
        let mut lanes = match lanes {
            Ok(lanes) => lanes,
            Err(reason) => return answer(caller, Err(reason)),
        };
        let (start, patience) = (Instant::now(), Duration::from_secs(process.params().host_timeout.into()));
        let readiness = loop {
            match quiesce(&mut lanes) {
                Ok(true) => break Ok(()),
                Ok(false) if start.elapsed() < patience => thread::sleep(BETWEEN_POLLS),
                Ok(false) => break Err("its peers do not answer".into()),
                Err(cause) => break Err(cause.to_string()),
            }
        };
        // Even a rank that refuses must answer the others until it is released.
        answer(caller, readiness);
        if let Err(cause) = obey(process.job(), kind, &mut lanes, listener) {
            let job = process.job();
            job.abort(1, &format!("{} has lost its network in a checkpoint\n  {cause}", job.speaker()));
        }
    });
}

fn quiesce(lanes: &mut Lanes) -> io::Result<bool> {
    lanes.iter_mut().try_fold(true, |are_quiet, network| Ok(are_quiet & network.quiesce()?))
}

fn obey(job: &Job, kind: NetworkKind, lanes: &mut Lanes, listener: &UnixListener) -> io::Result<()> {
    while ferry_system::poll(&mut [PollFd::new(listener, PollFlags::IN)], BETWEEN_POLLS) != [true] {
        _ = quiesce(lanes);
    }
    let mut is_closed = false;
    while let Some((order, caller)) = next_order(listener) {
        match order {
            NetworkCommand::Close => is_closed = lanes.iter_mut().try_for_each(|it| it.close()).map(|()| true)?,
            NetworkCommand::Release if is_closed => {
                lanes.iter_mut().try_for_each(|network| network.reopen())?;
                network::publish(job, kind, lanes.iter().map(|network| network.address())).map_err(io::Error::other)?;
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

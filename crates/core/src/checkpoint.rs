//! A rank's part in a checkpoint.
//!
//! The launcher saves processes and shared memory just as they are, at any instruction, so a rank without a network has
//! no part at all. One with a network has a thread that sleeps until the launcher wants the sockets closed.

use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

use ferry_boot::checkpoint::{self, Answer, Order};
use ferry_boot::wire;
use ferry_transport::Closable;

use crate::{Process, network};

impl Process {
    /// If this fails the job runs all the same, and the launcher refuses its checkpoints.
    pub(crate) fn await_checkpoints(&self) -> io::Result<()> {
        let listener = wire::listen(&checkpoint::socket_name(self.job().id(), self.job().rank()))?;
        let process = Arc::downgrade(&self.this());
        self.start_service("ferry-steward", move |stop| {
            while stop.await_input(&listener)
                && let (Ok((caller, _)), Some(process)) = (listener.accept(), process.upgrade())
            {
                match read_order(caller) {
                    Some((Order::Hold, caller)) => process.hold(caller, &listener),
                    Some((Order::Close | Order::Release, caller)) => answer(caller, Ok(())),
                    None => {}
                }
            }
        })
    }

    /// Keeps every other thread from the network until the launcher releases it, in this life or after a restart.
    fn hold(&self, caller: UnixStream, listener: &UnixListener) {
        self.seize_engine(|engine| {
            let network = engine.and_then(|engine| engine.links.closable());
            match network.and_then(|network| network.settle().map(|()| network)) {
                Ok(network) => {
                    answer(caller, Ok(()));
                    if let Err(cause) = self.obey(network, listener) {
                        let what = "has lost its network in a checkpoint";
                        self.job().abort(1, &format!("{} {what}\n  {cause}", self.job().speaker()));
                    }
                }
                Err(reason) => answer(caller, Err(reason)),
            }
        });
        self.rouse(self.me());
    }

    fn obey(&self, network: &mut dyn Closable, listener: &UnixListener) -> io::Result<()> {
        let mut is_closed = false;
        while let Some((order, caller)) = next_order(listener) {
            match order {
                Order::Close => is_closed = network.close().map(|()| true)?,
                Order::Release if is_closed => {
                    network.reopen()?;
                    network::publish(self.job(), "tcp", network).map_err(io::Error::other)?;
                }
                Order::Hold | Order::Release => {}
            }
            answer(caller, Ok(()));
            if order == Order::Release {
                return Ok(());
            }
        }
        Err(io::Error::other("it cannot hear its launcher"))
    }
}

fn next_order(listener: &UnixListener) -> Option<(Order, UnixStream)> {
    listener.incoming().map_while(Result::ok).find_map(read_order)
}

fn read_order(caller: UnixStream) -> Option<(Order, UnixStream)> {
    wire::trusted_peer(&caller).ok()?;
    Some((wire::read(&mut &caller).ok()?, caller))
}

/// A launcher that cannot be told is gone, and this process is about to follow it.
fn answer(caller: UnixStream, answer: Answer) {
    let _ = wire::send(&caller, &answer, &[]);
}

//! What the layer above may do with the networks, and how the engine shuts down.

use std::time::Duration;

use ferry_datatype::Buffer;
use ferry_transport::{Closable, Network, Peer, RemoteAccess, RemoteKey, TransferKind};

use crate::lane::Lane;
use crate::lock::Guard;
use crate::{Engine, Key, Request};

impl Engine {
    /// Adds the network that reaches the processes of other jobs, which are numbered from `first` on.
    pub fn add_connected_network(&self, network: Box<dyn Network>, first: Peer) {
        self.lane(0).transports.add_connected_network(network, first);
        // A thread that sleeps must come to watch the new network too.
        self.notify();
    }

    /// Lets a network hold the next frame for `peer` until another follows or the lane is polled.
    pub fn expect_more(&self, lane: usize, peer: Peer) {
        self.lane(lane).transports.expect_more(peer);
    }

    /// Whether every lane has a network of its own.
    pub fn has_network_lanes(&self) -> bool {
        self.lanes().len() > 1 && self.lane(1).transports.has_network()
    }

    /// `None` unless the lane's network has RDMA.
    pub fn with_rdma<T>(&self, lane: usize, work: impl FnOnce(&mut dyn RemoteAccess) -> T) -> Option<T> {
        self.lane(lane).transports.fabric().map(work)
    }

    /// Starts a transfer between a buffer and memory that `key.peer` has registered, from an offset on. Does nothing if the
    /// buffer is scattered or no network reaches that memory. The request completes when the bytes are in place.
    pub fn start_rdma(
        &self,
        lane: usize,
        key: Key,
        kind: TransferKind,
        remote: (&RemoteKey, usize),
        buffer: &Buffer,
    ) -> Option<Request> {
        let request = self.lane(lane).start_rdma(key, kind, remote, buffer)?;
        self.ensure_progress();
        Some(request)
    }

    /// Lets a thread that is not the user's have the job's networks to itself, or tells it why it cannot.
    pub fn seize_networks(&self, work: impl FnOnce(Result<Vec<&mut dyn Closable>, String>)) {
        self.seize_lanes(|lanes| {
            let with_network = |lane: &&mut Guard<Lane>| lane.transports.has_network();
            work(
                lanes.and_then(|lanes| {
                    lanes.iter_mut().filter(with_network).map(|it| it.transports.closable()).collect()
                }),
            );
        });
        self.host().wakeup().notify();
    }

    /// Waits until all has left this process that can leave before a receive matches it.
    pub fn flush(&self) {
        self.wait_until(0, || self.all_lanes(Lane::is_flushed).then_some(()));
    }

    /// Whether all that this process has sent has left it.
    pub fn is_drained(&self) -> bool {
        self.all_lanes(Lane::is_drained)
    }

    /// Cancels the sends to these peers that no receive has matched, and waits for all others to end.
    pub fn cancel_sends(&self, to: impl Fn(Peer) -> bool) {
        let mut seen = None;
        self.wait_until(0, || {
            // A task that was left unfinished starts more sends as its earlier ones end.
            let started = self.lanes().map(|lane| self.lane(lane).sends_started).sum::<u64>();
            if self.all_lanes(Lane::is_flushed) && seen.replace(started) != Some(started) {
                self.lanes().for_each(|lane| self.lane(lane).cancel_sends(&to));
            }
            self.is_drained().then_some(())
        });
    }

    /// Sees all that was sent on its way, tells peers that this process may exit, and ends every thread.
    pub fn suspend(&self) {
        self.wait_until(0, || self.is_drained().then_some(()));
        while self.lanes().filter(|&lane| !self.lane(lane).transports.announce_exit()).count() > 0 {
            std::thread::sleep(Duration::from_micros(50));
            self.keep_up();
        }
        self.stop_progress_thread();
        self.network_watcher.lock().unwrap().take();
        self.lanes().for_each(|lane| self.lane(lane).transports.suspend());
    }

    /// Empties the networks' queues on a thread that is not the user's.
    pub fn flush_from_outside(&self) {
        self.seize_lanes(|lanes| {
            let Ok(lanes) = lanes else { return };
            let is_done = |lane: &mut Lane| lane.is_flushed() && lane.transports.announce_exit();
            while lanes.iter_mut().fold(false, |is_busy, lane| is_busy | !is_done(lane)) {
                std::thread::sleep(Duration::from_micros(50));
                lanes.iter_mut().for_each(|lane| _ = lane.poll());
            }
        });
    }

    /// Undoes [`Self::suspend`].
    pub fn resume(&self) -> std::io::Result<()> {
        self.lanes().try_for_each(|lane| self.lane(lane).transports.resume())
    }

    fn all_lanes(&self, is_so: fn(&Lane) -> bool) -> bool {
        self.lanes().all(|lane| is_so(&self.lane(lane)))
    }
}

//! What the layer above may do with the networks, which all belong to the first lane, and how the engine shuts down.

use std::time::Duration;

use ferry_datatype::Buffer;
use ferry_transport::{Closable, CopyDirection, Network, Peer, RemoteAccess, RemoteKey};

use crate::lane::Lane;
use crate::{Engine, Key, Request};

impl Engine {
    /// Adds the network that reaches the processes of other jobs, which are numbered from `first` on.
    pub fn add_connected_network(&self, network: Box<dyn Network>, first: Peer) {
        self.lane(0).transports.add_connected_network(network, first);
        // A thread that sleeps must come to watch the new network too.
        self.notify();
    }

    /// `None` unless the job's network has RDMA.
    pub fn with_rdma<T>(&self, work: impl FnOnce(&mut dyn RemoteAccess) -> T) -> Option<T> {
        self.lane(0).transports.fabric().map(work)
    }

    /// Starts to copy between a buffer and memory that `key.peer` has registered, unless the buffer is scattered or no
    /// network reaches that peer's memory. The request completes when the bytes are in place.
    pub fn start_rdma(
        &self,
        key: Key,
        direction: CopyDirection,
        remote: RemoteKey,
        buffer: &Buffer,
    ) -> Option<Request> {
        let request = self.lane(0).start_rdma(key, direction, remote, buffer)?;
        self.ensure_progress();
        Some(request)
    }

    /// Lets a thread that is not the user's have the job's network to itself, or tells it why it cannot.
    pub fn seize_network(&self, work: impl FnOnce(Result<&mut dyn Closable, String>)) {
        self.seize_first_lane(|lane| work(lane.and_then(|lane| lane.transports.closable())));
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
        while !self.lane(0).transports.announce_exit() {
            std::thread::sleep(Duration::from_micros(50));
            self.keep_up();
        }
        self.stop_progress_thread();
        self.network_watcher.lock().unwrap().take();
        self.lane(0).transports.suspend();
    }

    /// Empties the network's queues on a thread that is not the user's.
    pub fn flush_from_outside(&self) {
        self.seize_first_lane(|lane| {
            let Ok(lane) = lane else { return };
            while !(lane.is_flushed() && lane.transports.announce_exit()) {
                std::thread::sleep(Duration::from_micros(50));
                lane.poll();
            }
        });
    }

    /// Undoes [`Self::suspend`].
    pub fn resume(&self) -> std::io::Result<()> {
        self.lane(0).transports.resume()
    }

    fn all_lanes(&self, is_so: fn(&Lane) -> bool) -> bool {
        self.lanes().all(|lane| is_so(&self.lane(lane)))
    }
}

//! The contract between the core and every transport.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::NonNull;

use crate::{Boards, RemoteAccess};

/// A process, as this process numbers them: its own job by world rank, then the jobs that it connects to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

/// What the core says about a frame. Transports carry it and never look inside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Below 128.
    pub kind: u8,
    pub words: [u64; 2],
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub from: Peer,
    pub header: Header,
    pub payload: &'a [u8],
}

/// Where a transport puts what arrives.
pub trait Receiver {
    /// Takes a frame, or returns false to have it offered again by a later poll, before any other from that peer.
    fn accept(&mut self, frame: Frame) -> bool;

    /// Whether the receiver has all that it waits for, so that polling may stop. Reading a slot before its frame is
    /// there takes the cache line from the sender.
    fn is_satisfied(&self) -> bool {
        false
    }

    /// Where a payload of `len` bytes may be read to, to spare a copy. The transport that uses the place then calls
    /// [`Self::received_directly`] in place of [`Self::accept`]. The place stays valid until then, or until the peer is lost.
    fn direct_buffer(&mut self, _from: Peer, _header: Header, _len: usize) -> Option<NonNull<u8>> {
        None
    }

    fn received_directly(&mut self, _from: Peer, _header: Header, _len: usize) {}

    /// A [transfer](RemoteAccess::start) is done.
    fn transferred(&mut self, _peer: Peer, _label: [u64; 2]) {}

    /// Nothing more will arrive from `peer`, which did not close in good order. If that is this process, its network has
    /// failed in a way that may have cost any peer's frame.
    fn lost(&mut self, peer: Peer, why: &str);
}

/// A transport between hosts. No method blocks.
///
/// Frames for a peer that is lost, or has left and exited, are taken and dropped.
pub trait Network: Send {
    /// What peers need to reach this process, for it to publish.
    fn address(&self) -> String;

    /// What carries the frames, for the user.
    fn describe(&self) -> String;

    /// The largest payload of a frame.
    fn max_payload(&self) -> usize;

    /// Sends a frame whose payload `fill` writes, or returns false when full.
    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool;

    /// Sends a frame, or returns false when full. The payload is the caller's again on return.
    fn send(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        self.send_with(to, header, payload.len(), &mut |room| room.copy_from_slice(payload))
    }

    /// Like [`Self::send`], but may go on reading the payload in later polls rather than copy it.
    ///
    /// # Safety
    /// The payload must stay valid and unchanged until [`Self::zero_copy_pending`] is false for this peer.
    unsafe fn send_zero_copy(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        self.send(to, header, payload)
    }

    /// A hint, like `MSG_MORE`, that the next frame may wait for another to the same peer, or for the next poll.
    fn expect_more(&mut self) {}

    /// Whether the payload of a zero-copy send to this peer is still in use.
    fn zero_copy_pending(&self, _to: Peer) -> bool {
        false
    }

    fn remote_access(&mut self) -> Option<&mut dyn RemoteAccess> {
        None
    }

    /// The simulator's stand-in for the boards of a host's shared memory.
    fn simulated_boards(&mut self) -> Option<Box<dyn Boards>> {
        None
    }

    /// Moves whatever can move, in both directions, and says whether anything did.
    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool;

    /// Gives up a peer that has died: nothing more arrives from it, and no zero-copy payload for it is read again.
    fn disconnect(&mut self, _peer: Peer) {}

    /// Whether frames or transfers already taken need further polls to reach their end.
    fn has_unsent(&self) -> bool {
        false
    }

    /// Whether frames that count as sent might still need further polls. It stays so until the network has been idle a while.
    fn wants_polls(&self) -> bool {
        false
    }

    /// Prepares for a sleep: returns a descriptor, the same each time, that is readable when a poll has work to do.
    /// `None` means that there is work now.
    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>>;

    /// Tells peers that this process may exit, so that they will not count it as lost, and says whether it now can
    /// without harm to any frame taken. Poll and ask again until it can; nothing wakes a sleeper for this.
    ///
    /// The network stays usable, and the next frame for a peer withdraws the announcement.
    fn announce_exit(&mut self) -> bool;

    /// Ends the network's threads, after [`Self::announce_exit`]. Peers that connect meanwhile wait.
    fn suspend(&mut self) {}

    /// Undoes [`Self::suspend`].
    fn resume(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// This network, if it can be closed for a checkpoint.
    fn closable(&mut self) -> Option<&mut dyn Closable> {
        None
    }
}

/// A network that can give up all that ties it to its hosts, and lose no frame.
///
/// Nothing else may use the network from the first of these methods to the last.
pub trait Closable: Network {
    /// Says whether the network is ready to close, or why it cannot. It does not block. Keep calling it until all peers are
    /// ready too, since they may need this one's answers.
    fn quiesce(&mut self) -> io::Result<bool>;

    /// Takes in what is on its way, and closes. Every peer must have quiesced, and must close too.
    fn close(&mut self) -> io::Result<()>;

    /// Opens under a new address, which peers must look up afresh.
    fn reopen(&mut self) -> io::Result<()>;
}

//! Two networks as one: the job's own, and another for the processes of other jobs.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll;

use crate::{Header, Network, Peer, Receiver};

pub struct Split {
    /// The job's own, then the guests'.
    networks: [Box<dyn Network>; 2],
    first_guest: Peer,
    epoll: OwnedFd,
    watched: [bool; 2],
}

impl Split {
    /// Adds `guests` to whatever network is in `place`. On failure that is left as it was.
    pub fn graft(place: &mut Option<Box<dyn Network>>, guests: Box<dyn Network>, first_guest: Peer) -> io::Result<()> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        *place = Some(match place.take() {
            Some(own) => Box::new(Self { networks: [own, guests], first_guest, epoll, watched: [false; 2] }),
            None => guests,
        });
        Ok(())
    }

    fn side(&self, peer: Peer) -> usize {
        usize::from(peer >= self.first_guest)
    }
}

impl Network for Split {
    fn address(&self) -> String {
        self.networks[0].address()
    }

    fn max_payload(&self) -> usize {
        self.networks[0].max_payload().min(self.networks[1].max_payload())
    }

    fn send_with(&mut self, to: Peer, header: Header, len: usize, fill: &mut dyn FnMut(&mut [u8])) -> bool {
        self.networks[self.side(to)].send_with(to, header, len, fill)
    }

    fn send(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        self.networks[self.side(to)].send(to, header, payload)
    }

    unsafe fn lend(&mut self, to: Peer, header: Header, payload: &[u8]) -> bool {
        // SAFETY: the caller makes the same promise.
        unsafe { self.networks[self.side(to)].lend(to, header, payload) }
    }

    fn borrows(&self, to: Peer) -> bool {
        self.networks[self.side(to)].borrows(to)
    }

    fn poll(&mut self, receiver: &mut dyn Receiver) -> bool {
        self.networks[0].poll(receiver) | self.networks[1].poll(receiver)
    }

    fn has_unsent(&self) -> bool {
        self.networks.iter().any(|network| network.has_unsent())
    }

    fn before_sleep(&mut self) -> Option<BorrowedFd<'_>> {
        for (network, watched) in self.networks.iter_mut().zip(&mut self.watched) {
            let fd = network.before_sleep()?;
            if !*watched {
                epoll::add(&self.epoll, fd, epoll::EventData::new_u64(0), epoll::EventFlags::IN).ok()?;
                *watched = true;
            }
        }
        Some(self.epoll.as_fd())
    }

    fn close(&mut self) {
        self.networks.iter_mut().for_each(|network| network.close());
    }
}

//! The reads and writes of one peer's memory that are under way, cut into pieces that the provider takes.

use std::collections::VecDeque;
use std::ptr::NonNull;

use super::endpoint::{Endpoint, Region};
use super::slots::PACKET;
use super::sys;
use crate::{Direction, Receiver, RemoteCopy};

/// How many of the endpoint's slots one peer's copies may tie up.
const PIECES: usize = 16;

#[derive(Default)]
pub struct Copies {
    /// In the order given. The first has the number `retired`.
    jobs: VecDeque<Job>,
    retired: u64,
    /// How many of the jobs the provider has all of.
    started: usize,
    /// How many pieces the provider has.
    pub pieces: usize,
}

struct Job {
    copy: RemoteCopy,
    /// Where the provider wants local memory registered and this is `None`, the bytes pass through a slot.
    region: Option<Region>,
    started: usize,
    pieces: usize,
}

// SAFETY: the local memory of a copy is valid for whichever thread polls.
unsafe impl Send for Copies {}

impl Copies {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn add(&mut self, endpoint: &mut Endpoint, copy: RemoteCopy) {
        let access = if copy.direction == Direction::Read { sys::READ } else { sys::WRITE };
        let region = (copy.local.len() > PACKET).then(|| endpoint.register_local(copy.local, access).ok()?).flatten();
        self.jobs.push_back(Job { copy, region, started: 0, pieces: 0 });
    }

    /// Gives the provider as many pieces as it takes.
    pub fn start(&mut self, endpoint: &mut Endpoint, address: u64) -> Result<(), String> {
        while let Some(job) = self.jobs.get_mut(self.started).filter(|_| self.pieces < PIECES) {
            let RemoteCopy { local, remote, .. } = job.copy;
            // SAFETY: the copy has more bytes than have been started.
            let start = unsafe { local.cast::<u8>().add(job.started) };
            let local = NonNull::slice_from_raw_parts(start, local.len() - job.started);
            let rest = RemoteCopy { local, remote: remote.skip(job.started), ..job.copy };
            // SAFETY: the job, with its region, is kept until its pieces have ended; its memory is valid as long.
            let len = unsafe { endpoint.copy(address, rest, &job.region, self.retired + self.started as u64) }?;
            if len == 0 {
                break;
            }
            (job.started, job.pieces, self.pieces) = (job.started + len, job.pieces + 1, self.pieces + 1);
            self.started += usize::from(len == local.len());
        }
        Ok(())
    }

    pub fn end_piece(&mut self, number: u64) {
        if let Some(job) = self.jobs.get_mut(number.wrapping_sub(self.retired) as usize).filter(|job| job.pieces > 0) {
            (job.pieces, self.pieces) = (job.pieces - 1, self.pieces - 1);
        }
    }

    /// Stops waiting for the pieces that the provider has.
    pub fn abandon(&mut self) {
        self.jobs.iter_mut().for_each(|job| job.pieces = 0);
        self.pieces = 0;
    }

    /// Reports the copies that are done, and says whether there was any.
    pub fn retire(&mut self, receiver: &mut dyn Receiver) -> bool {
        let before = self.retired;
        while let Some(Job { copy, .. }) = self.jobs.pop_front_if(|job| self.started > 0 && job.pieces == 0) {
            (self.retired, self.started) = (self.retired + 1, self.started - 1);
            receiver.copied(copy.peer, copy.label);
        }
        self.retired > before
    }
}

//! Notices that find no room on the board, and so are *spilt*: each reader gets its part as a message.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Instant;

use ferry_engine::SendHints;

use super::{BoardPhase, Part};
use crate::Request;
use crate::datatype::Buffer;

#[derive(Default)]
pub struct Spills {
    /// The notice that is being filled.
    pub reserved: Option<Vec<u8>>,
    /// Those on their way, from the oldest on.
    sent: VecDeque<(Vec<Request>, Vec<u8>)>,
    /// Those that have been fetched and not released.
    pub received: Vec<Vec<u8>>,
    /// When a rank that disputes the call stops waiting for notices.
    pub deadline: Option<Instant>,
}

impl BoardPhase<'_, '_> {
    /// Zeros that last until the next release.
    #[cold]
    pub(super) fn hold_private(&mut self, len: usize) -> Buffer {
        // SAFETY: the bytes stay where they are until the next release, and are leaked if the phase is dropped.
        unsafe { Buffer::of_mut(self.spills().received.push_mut(vec![0; len])) }
    }

    pub(super) async fn reserve_spill(&mut self, len: usize) -> Buffer {
        // An algorithm needs no more than a board's worth of notices at once, so waiting for older ones is safe.
        self.wait_for_spills(Some(self.capacity())).await;
        // SAFETY: the bytes stay where they are until the messages from them have gone.
        unsafe { Buffer::of_mut(self.spills().reserved.insert(vec![0; len])) }
    }

    #[cold]
    pub(super) fn spill(&mut self, bytes: Vec<u8>, readers: &mut dyn Iterator<Item = (usize, Range<usize>)>) {
        let sched = &*self.sched;
        let send = |(rank, part): (usize, Range<usize>)| {
            // SAFETY: the bytes are kept below until the sends are complete.
            let data = unsafe { Buffer::of(&bytes[part]) };
            sched.comm.process().send(sched.comm.lane(), sched.envelope(rank), &data, SendHints::default())
        };
        let sends = readers.map(send).filter(|&send| send != Request::DONE).collect();
        self.spills().sent.push_back((sends, bytes));
    }

    /// Sends every other rank an empty notice, in place of any that it may await from this rank in another algorithm.
    #[cold]
    pub(super) fn announce_dispute(&mut self) {
        let (me, size) = (self.sched.rank(), self.sched.size());
        self.spill(Vec::new(), &mut (0..size).filter(|&rank| rank != me).map(|rank| (rank, 0..0)));
    }

    /// Waits for the oldest spilt notices, until the rest have no more than so many bytes, or until there are none.
    pub(super) async fn wait_for_spills(&mut self, most: Option<usize>) {
        let mut bytes: usize = self.spills().sent.iter().map(|(_, bytes)| bytes.len()).sum();
        while most.is_none_or(|most| bytes > most)
            && let Some((sends, _)) = self.spills().sent.front_mut()
        {
            match sends.pop() {
                Some(send) => _ = self.sched.wait(send).await,
                None => bytes -= self.spills().sent.pop_front().map_or(0, |(_, bytes)| bytes.len()),
            }
        }
    }

    pub(super) async fn receive_spill(&mut self, from: usize, len: usize, part: &Part) -> Option<Buffer> {
        let data = self.hold_private(len);
        let has_come = self.sched.receive_alone(from, &data).await.is_some();
        let expected = if let Part::Exact { range, .. } = part { Part::all_of(range.len()) } else { Part::WHOLE };
        (has_come && self.has_len(from, len, &expected)).then_some(data)
    }

    pub(super) fn spills(&mut self) -> &mut Spills {
        self.spills.get_or_insert_default()
    }
}

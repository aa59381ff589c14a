//! Agreement among the survivors of a communicator, however many die meanwhile.
//!
//! First every member sends its ballot to all, and merges those that reach it. The tallies differ if a member dies
//! halfway through that, so each member in turn then imposes its own on all. The first to live through its turn leaves
//! everyone with the same tally, which later turns only repeat. A member that has returned owes the others nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferry_transport::Peer;

use crate::comm::{Context, Traffic};
use crate::datatype::Buffer;
use crate::group::Group;
use crate::{Comm, Envelope, Key, Result, error};

const BALLOT: i32 = 0;
const TALLY: i32 = 1;

/// A tally holds the flag of each side, and then a byte of these for each member. Tallies merge by bitwise and.
const ALIVE: u8 = 1;
const ACKNOWLEDGED: u8 = 2;
const FLAG: usize = size_of::<i32>();
const FLAGS: usize = 2 * FLAG;

/// One collective call of [`Comm::agreement`], to be carried out.
pub struct Agreement {
    comm: Arc<Comm>,
    context: Context,
    /// In the same order for all.
    members: Vec<Peer>,
    /// Which flag of a tally is this member's.
    side: usize,
    ballot: Vec<u8>,
}

impl Comm {
    /// Collective over the survivors, also of a revoked communicator. Sends nothing yet.
    pub fn agreement(self: &Arc<Self>) -> Result<Agreement> {
        let (acknowledged, failed) = (self.acknowledge(0), self.failed());
        let leader = |group: &Group| self.process().name_of(group.peer(0));
        let side = usize::from(leader(self.group()) > leader(self.partners()));
        let mut members: Vec<_> = self.members().collect();
        members.rotate_left(side * self.size());
        let state = |&peer: &Peer| {
            let is_acknowledged = acknowledged.contains(peer) || !self.partners().contains(peer);
            (u8::from(!failed.contains(peer)) * ALIVE) | (u8::from(is_acknowledged) * ACKNOWLEDGED)
        };
        let ballot = [u8::MAX; FLAGS].into_iter().chain(members.iter().map(state)).collect();
        let context = self.context().derive_from(("agreement", self.agreements.fetch_add(1, Relaxed)));
        Ok(Agreement { comm: self.clone(), context, members, side, ballot })
    }
}

impl Agreement {
    /// The bitwise and of the partners' flags. It comes with an error, on all members or on none, if one has failed
    /// that not all have acknowledged.
    pub async fn on_flag(mut self, flag: i32) -> (i32, Result<()>) {
        self.ballot[self.side * FLAG..][..FLAG].copy_from_slice(&flag.to_le_bytes());
        let tally = self.reach().await;
        let partners = self.side ^ usize::from(self.comm.is_inter());
        let flag = i32::from_le_bytes(bytemuck::pod_read_unaligned(&tally[partners * FLAG..][..FLAG]));
        match tally[FLAGS..].iter().filter(|&&state| state == 0).count() {
            0 => (flag, Ok(())),
            count => {
                let name = self.comm.describe();
                (
                    flag,
                    Err(error!(ProcFailed, "{name} has lost {count} of its members, which not all have acknowledged")),
                )
            }
        }
    }

    /// A communicator of the members that took part and were not known to have failed, in the same order.
    pub async fn on_survivors(self) -> Result<Comm> {
        let dead = Group::from_peers(self.dead_in(&self.reach().await));
        let remote = self.comm.remote_group().map(|remote| remote.difference(&dead));
        if remote.as_ref().is_some_and(Group::is_empty) {
            return Err(error!(ProcFailed, "the whole remote group of {} has failed", self.comm.describe()));
        }
        Ok(self.comm.child(self.context.0 >> 2, self.comm.group().difference(&dead), remote))
    }

    async fn reach(&self) -> Vec<u8> {
        let (process, mut tally) = (self.comm.process(), self.ballot.clone());
        let merge_ballots = async {
            for (index, &member) in self.members.iter().enumerate().filter(|(_, member)| **member != process.me()) {
                match self.hear(member, BALLOT).await {
                    Some(ballot) => tally.iter_mut().zip(ballot).for_each(|(ours, theirs)| *ours &= theirs),
                    None => tally[FLAGS + index] &= !ALIVE,
                }
            }
        };
        self.tell_all(BALLOT, &self.ballot, merge_ballots).await;
        for &member in &self.members {
            if member == process.me() {
                self.tell_all(TALLY, &tally, async {}).await;
            } else if let Some(imposed) = self.hear(member, TALLY).await {
                tally = imposed;
            }
        }
        // The launcher's notice may still be on its way, and the user is about to ask who has failed.
        self.dead_in(&tally).for_each(|peer| process.engine(self.comm.lane()).bury(peer));
        tally
    }

    async fn tell_all(&self, tag: i32, bytes: &[u8], meanwhile: impl Future<Output = ()>) {
        let process = self.comm.process();
        let send = |&member: &Peer| {
            // SAFETY: the bytes are only read, and every send is awaited below.
            let buffer = unsafe { Buffer::of(bytes) };
            process.send_on(self.comm.lane(), Envelope { key: self.key(member, tag), source: 0 }, &buffer)
        };
        let sends: Vec<_> = self.members.iter().filter(|&&member| member != process.me()).map(send).collect();
        meanwhile.await;
        for send in sends.into_iter().filter(|&send| send != crate::Request::DONE) {
            process.completion(send).await;
        }
    }

    /// `None` if the member has died.
    async fn hear(&self, member: Peer, tag: i32) -> Option<Vec<u8>> {
        let (process, mut bytes) = (self.comm.process(), vec![0; self.ballot.len()]);
        // SAFETY: the receive is awaited at once.
        let buffer = unsafe { Buffer::of_mut(&mut bytes) };
        let status = process.completion(process.receive_on(self.comm.lane(), self.key(member, tag), buffer)).await;
        status.error.is_none().then_some(bytes)
    }

    fn dead_in(&self, tally: &[u8]) -> impl Iterator<Item = Peer> {
        self.members.iter().zip(&tally[FLAGS..]).filter(|(_, state)| **state & ALIVE == 0).map(|(&peer, _)| peer)
    }

    fn key(&self, peer: Peer, tag: i32) -> Key {
        Key { context: self.context.of(Traffic::Internal), peer, tag }
    }
}

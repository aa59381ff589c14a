//! Agreement among the survivors of a communicator, however many die meanwhile: consensus with a rotating coordinator.
//! It takes a round for each member, where Open MPI's early-returning agreement (ERA) uses a tree.
//!
//! Every member sends its vote to all, and merges those that reach it into a tentative decision. These differ if a
//! member dies halfway through its sends. So each member in turn is the coordinator, and all adopt its decision. After
//! the first coordinator that survives its round all agree, and a member that has returned owes the others nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ferry_transport::Peer;

use crate::group::Group;
use crate::owned_messages::OwnedMessages;
use crate::{Comm, Context, Result, error};

const VOTE: i32 = 0;
const DECISION: i32 = 1;

/// A vote or a decision holds the flag of each group, and then a byte of these bits for each member. They merge by
/// bitwise and.
const ALIVE: u8 = 1;
const ACKNOWLEDGED: u8 = 2;
const FLAG: usize = size_of::<i32>();
const FLAGS: usize = 2 * FLAG;

/// One collective call of [`agreement`], to be carried out.
pub struct Agreement {
    comm: Arc<Comm>,
    context: Context,
    /// The members of both groups, in an order that is the same on all of them.
    members: Vec<Peer>,
    /// Which of a vote's two flags is that of this member's group.
    side: usize,
    vote: Vec<u8>,
}

/// Collective over the survivors, also of a revoked communicator. Sends nothing yet.
pub fn agreement(comm: &Arc<Comm>) -> Result<Agreement> {
    let (acknowledged, failed) = (super::acknowledge(comm, 0), super::failed(comm));
    let leader = |group: &Group| comm.process().peers.name_of(group.peer(0));
    let side = usize::from(leader(comm.group()) > leader(comm.partners()));
    let mut members: Vec<_> = comm.members().collect();
    members.rotate_left(side * comm.size());
    let state = |&peer: &Peer| {
        let is_acknowledged = acknowledged.contains(peer) || !comm.partners().contains(peer);
        (u8::from(!failed.contains(peer)) * ALIVE) | (u8::from(is_acknowledged) * ACKNOWLEDGED)
    };
    let vote = [u8::MAX; FLAGS].into_iter().chain(members.iter().map(state)).collect();
    let context = comm.context().derive_from(("agreement", comm.agreements.fetch_add(1, Relaxed)));
    Ok(Agreement { comm: comm.clone(), context, members, side, vote })
}

impl Agreement {
    /// The bitwise and of the partners' flags. It comes with an error, on all members or on none, if one has failed
    /// that not all have acknowledged.
    pub async fn on_flag(mut self, flag: i32) -> (i32, Result<()>) {
        self.vote[self.side * FLAG..][..FLAG].copy_from_slice(&flag.to_le_bytes());
        let decision = self.decide().await;
        let partners = self.side ^ usize::from(self.comm.is_inter());
        let flag = i32::from_le_bytes(bytemuck::pod_read_unaligned(&decision[partners * FLAG..][..FLAG]));
        let count = decision[FLAGS..].iter().filter(|&&state| state == 0).count();
        if count == 0 {
            return (flag, Ok(()));
        }
        let name = self.comm.describe();
        (flag, Err(error!(ProcFailed, "{name} has lost {count} of its members, which not all have acknowledged")))
    }

    /// A communicator of the members that took part and were not known to have failed, in the same order.
    pub async fn on_survivors(self) -> Result<Comm> {
        let dead = Group::from_peers(self.dead_in(&self.decide().await));
        let remote = self.comm.remote_group().map(|remote| remote.difference(&dead));
        if remote.as_ref().is_some_and(Group::is_empty) {
            return Err(error!(ProcFailed, "the whole remote group of {} has failed", self.comm.describe()));
        }
        Ok(self.comm.child(self.context.0 >> 2, self.comm.group().difference(&dead), remote))
    }

    async fn decide(&self) -> Vec<u8> {
        let (process, mut decision) = (self.comm.process(), self.vote.clone());
        // A send to a dead member fails, which the receive from that member shows too.
        let sends = self.send_to_others(VOTE, &self.vote);
        for (index, &member) in self.members.iter().enumerate().filter(|(_, member)| **member != process.me()) {
            match self.receive(member, VOTE).await {
                Some(vote) => decision.iter_mut().zip(vote).for_each(|(ours, theirs)| *ours &= theirs),
                None => decision[FLAGS + index] &= !ALIVE,
            }
        }
        _ = sends.await;
        for &member in &self.members {
            if member == process.me() {
                _ = self.send_to_others(DECISION, &decision).await;
            } else if let Some(theirs) = self.receive(member, DECISION).await {
                decision = theirs;
            }
        }
        // The launcher's notice may still be on its way, and the user is about to ask who has failed.
        self.dead_in(&decision).for_each(|peer| process.engine().mark_failed(self.comm.lane(), peer));
        decision
    }

    fn send_to_others(&self, tag: i32, bytes: &[u8]) -> impl Future<Output = Result<()>> + use<'_> {
        let others = self.members.iter().copied().filter(|&member| member != self.comm.process().me());
        OwnedMessages { comm: &self.comm, context: self.context, tag }.send(others.collect(), bytes.into())
    }

    /// `None` if the member has died.
    async fn receive(&self, member: Peer, tag: i32) -> Option<Vec<u8>> {
        let messages = OwnedMessages { comm: &self.comm, context: self.context, tag };
        messages.receive(member, self.vote.len()).await.ok()
    }

    fn dead_in(&self, decision: &[u8]) -> impl Iterator<Item = Peer> {
        self.members.iter().zip(&decision[FLAGS..]).filter(|(_, state)| **state & ALIVE == 0).map(|(&peer, _)| peer)
    }
}

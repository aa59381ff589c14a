//! Joining two groups into an inter-communicator, and merging one.

use std::sync::Arc;

use super::{Comm, Context};
use crate::datatype::Buffer;
use crate::group::Group;
use crate::{Process, Result, ensure, ensure_strict, error};

impl Comm {
    /// Collective over both groups. `bridge` is called only at the leader, for a communicator that reaches the remote
    /// leader, that leader's rank in it, and a tag.
    pub fn join<'a>(&self, leader: i32, bridge: impl Fn() -> Result<(&'a Self, i32, i32)>) -> Result<Self> {
        self.check_intra()?;
        let leader_peer = self.group.peer(self.group.check_rank(leader)?);
        // The siblings from a split have the same context, but not the same leader.
        let ours = self.context.derive(self.next_creation()).derive(self.process.identity(leader_peer)).0;
        let trade = |message: &[u8]| {
            let (bridge, remote_leader, tag) = bridge()?;
            ensure_strict!(self.process, tag >= 0, Tag, "the tag is {tag}, which is negative");
            bridge.swap(bridge.partners.check_rank(remote_leader)?, tag & i32::MAX, message)
        };
        let greet = || trade(&[&ours.to_le_bytes(), &self.process.export_group(&self.group)[..]].concat());
        let greeting = self.share((leader_peer == self.process.me()).then(greet), leader)?;
        let (theirs, remote) =
            greeting.split_first_chunk().ok_or_else(|| error!(Intern, "the remote leader said nothing"))?;

        let theirs = u64::from_le_bytes(*theirs);
        let inter = match self.process.import_group(remote).filter(|_| self.process.is_of_this_job(&self.group)) {
            Some(remote) => {
                let context = Context(ours.min(theirs)).derive(ours.max(theirs));
                let inter = Self::new(&self.process, context, self.group.clone(), Some(remote));
                Self { session_buffer: self.session_buffer.clone(), ..inter }
            }
            // Processes of several jobs may not know how to reach each other yet.
            None => self.meet(leader, trade)?,
        };
        let shared = inter.group.intersection(&inter.partners).size();
        ensure!(shared == 0, Comm, "the two groups must be disjoint, but have {shared} processes in common");
        Ok(inter)
    }

    /// As [`Self::join`], with no parent. `remote` is called only at the leader, for the other group and its leader.
    pub fn from_groups<'a>(
        process: &Arc<Process>,
        local: &Group,
        leader: i32,
        tag: &str,
        remote: impl Fn() -> Result<(&'a Group, i32)>,
    ) -> Result<Self> {
        let local = Self::from_group(process, local, tag)?;
        let local = local.ok_or_else(|| error!(Group, "this process is not in the local group"))?;
        let bridge = std::cell::OnceCell::new();
        local.join(leader, || {
            let (group, remote_leader) = remote()?;
            let bridge = bridge
                .get_or_init(|| Self::new(process, Context::of_tag(tag), local.group.clone(), Some(group.clone())));
            Ok((bridge, remote_leader, 0))
        })
    }

    /// Both groups in one, the `high` one second.
    pub fn merge(&self, high: bool) -> Result<Self> {
        let (creation, remote) = (self.next_creation(), self.require_remote()?);
        let remote_high = self.allgather_values(&[u8::from(high)])?[0] == 1;
        let place = |high, group: &Group| (high, self.process.identity(group.peer(0)));
        let we_lead = place(high, &self.group) < place(remote_high, remote);
        let (first, second) = if we_lead { (&self.group, remote) } else { (remote, &self.group) };
        Ok(self.child(creation, Group::from_peers(first.iter().chain(second.iter())), None))
    }

    pub fn require_remote(&self) -> Result<&Group> {
        self.remote_group().ok_or_else(|| error!(Comm, "{} is not an inter-communicator", self.describe()))
    }

    /// Trades bytes with one rank: first the lengths, and then the contents.
    fn swap(&self, rank: usize, tag: i32, ours: &[u8]) -> Result<Vec<u8>> {
        let trade = |ours: &[u8], theirs: &mut [u8]| {
            // SAFETY: the receive is waited for below.
            let buffer = unsafe { Buffer::of_mut(theirs) };
            let receive = self.receive_internal(Some(rank), tag, buffer);
            let sent = self.process.block_on(self.lane, self.send_bytes(rank, tag, ours));
            self.process.wait(receive).into_result().and(sent)
        };
        let mut len = [0; 8];
        trade(&ours.len().to_le_bytes(), &mut len)?;
        let mut theirs = vec![0; usize::from_le_bytes(len)];
        trade(ours, &mut theirs).map(|()| theirs)
    }
}

//! Joining two groups into an inter-communicator, and merging one.

use std::sync::Arc;

use ferry_transport::{Name, Peer};

use super::from_group;
use crate::group::Group;
use crate::owned_messages::OwnedMessages;
use crate::{Comm, Context, Process, Result, coll, dynamic, ensure, ensure_strict, error};

/// Collective over both groups. `bridge` is called only at the leader, for a communicator that reaches the remote
/// leader, that leader's rank in it, and a tag.
pub fn intercomm<'a>(comm: &Comm, leader: i32, bridge: impl Fn() -> Result<(&'a Comm, i32, i32)>) -> Result<Comm> {
    comm.check_intra()?;
    let leader_peer = comm.group().peer(comm.group().check_rank(leader)?);
    // Communicators from one split share a context, so the leader's identity is mixed in to tell them apart.
    let ours = comm.context().derive(comm.next_creation()).derive(comm.process().peers.identity(leader_peer)).0;
    let exchange = |message: &[u8]| {
        let (bridge, remote_leader, tag) = bridge()?;
        ensure_strict!(comm.process(), tag >= 0, Tag, "the tag is {tag}, which is negative");
        sendrecv(bridge, bridge.partners().check_rank(remote_leader)?, tag & i32::MAX, message)
    };
    let names: Vec<u8> = comm.group().iter().flat_map(|peer| comm.process().peers.name_of(peer).to_bytes()).collect();
    let exchange_groups = || exchange(&[&ours.to_le_bytes(), &names[..]].concat());
    let reply = coll::broadcast_outcome(comm, (leader_peer == comm.process().me()).then(exchange_groups), leader)?;
    let (theirs, remote) = reply.split_first_chunk().ok_or_else(|| error!(Intern, "the remote leader said nothing"))?;

    let theirs = u64::from_le_bytes(*theirs);
    let inter = match group_in_job(comm.process(), remote).filter(|_| comm.process().peers.are_in_job(comm.group())) {
        Some(remote) => {
            let context = Context(ours.min(theirs)).derive(ours.max(theirs));
            Comm::new(comm.process(), context, comm.group().clone(), Some(remote)).in_session_of(comm)
        }
        // Processes of several jobs may not know how to reach each other yet.
        None => dynamic::connect_groups(comm, leader, exchange)?,
    };
    let shared = inter.group().intersection(inter.partners()).size();
    ensure!(shared == 0, Comm, "the two groups must be disjoint, but have {shared} processes in common");
    Ok(inter)
}

/// As [`intercomm`], with no parent. `remote` is called only at the leader, for the other group and its leader.
pub fn intercomm_from_groups<'a>(
    process: &Arc<Process>,
    local: &Group,
    leader: i32,
    tag: &str,
    remote: impl Fn() -> Result<(&'a Group, i32)>,
) -> Result<Comm> {
    let local = from_group(process, local, tag)?;
    let local = local.ok_or_else(|| error!(Group, "this process is not in the local group"))?;
    let bridge = std::cell::OnceCell::new();
    intercomm(&local, leader, || {
        let (group, remote_leader) = remote()?;
        let bridge = bridge
            .get_or_init(|| Comm::new(process, Context::of_name(tag), local.group().clone(), Some(group.clone())));
        Ok((bridge, remote_leader, 0))
    })
}

/// Both groups in one, the `high` one second.
pub fn merge(comm: &Comm, high: bool) -> Result<Comm> {
    let (creation, remote) = (comm.next_creation(), comm.require_remote()?);
    let remote_high = coll::allgather_values(comm, &[u8::from(high)])?[0] == 1;
    let place = |high, group: &Group| (high, comm.process().peers.identity(group.peer(0)));
    let we_lead = place(high, comm.group()) < place(remote_high, remote);
    let (first, second) = if we_lead { (comm.group(), remote) } else { (remote, comm.group()) };
    Ok(comm.child(creation, Group::from_peers(first.iter().chain(second.iter())), None))
}

/// Exchanges bytes with one rank: first the lengths, and then the contents.
fn sendrecv(comm: &Comm, rank: usize, tag: i32, ours: &[u8]) -> Result<Vec<u8>> {
    let (messages, peer) = (OwnedMessages { comm, context: comm.context(), tag }, comm.partners().peer(rank));
    let exchange = |ours: &[u8], len| {
        let receive = messages.receive(peer, len);
        let sent = comm.engine().block_on(comm.lane(), messages.send(vec![peer], ours.into()));
        comm.engine().block_on(comm.lane(), receive).and_then(|theirs| sent.map(|()| theirs))
    };
    exchange(ours, bytemuck::pod_read_unaligned(&exchange(&ours.len().to_ne_bytes(), size_of::<usize>())?))
}

/// The group of the processes with these names, if they are all of this job.
fn group_in_job(process: &Process, names: &[u8]) -> Option<Group> {
    let names = names.as_chunks().0.iter().map(|&name| Name::from_bytes(name));
    let is_ours = |name: Name| name.job == process.job().id() && name.rank < process.job().size();
    names.clone().all(is_ours).then(|| Group::from_peers(names.map(|name| Peer(name.rank))))
}

//! Constructors: communicators made from another one, or from a group.
//!
//! Each rank computes a new context id by hashing, with no message. Other MPIs agree on one by an allreduce, and
//! programs count on the synchronisation that this brings. So a constructor with nothing to exchange ends with a
//! barrier.

mod inter;
mod reordering;
mod resources;
mod topologies;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use ferry_engine::Runner;
use smallvec::SmallVec;

pub use self::inter::{intercomm, intercomm_from_groups, merge};
pub use self::reordering::{map_rank, with_reordered_topology};
pub use self::resources::{
    PROCESS_SETS, SHARED_MEMORY, color_by_process_set, color_by_resource, dividing_resource, hardware_info, own_color,
    process_set,
};
pub use self::topologies::{distribute_edges, subgrid, with_topology};
use crate::coll::{self, Collective, Exchange};
use crate::comm::{Sequence, SequenceNumber};
use crate::group::Group;
use crate::{Class, Comm, Context, Process, Request, Result, Status, ensure, error};

/// What a member asks of a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SplitChoice {
    pub color: u64,
    key: i32,
    joins: u32,
}

pub fn dup(comm: &Comm) -> Result<Comm> {
    synchronised(comm, dup_locally(comm))
}

/// The request completes once every member has made the call.
pub fn idup(comm: &Arc<Comm>) -> (Comm, Request) {
    start_dup(comm, Sequence::Nonblocking)
}

/// Matches [`dup`] on the other members, and leaves its part in their barrier to the background.
pub fn dup_without_waiting(comm: &Arc<Comm>) -> Comm {
    let (copy, barrier) = start_dup(comm, Sequence::Blocking);
    comm.engine().free_request(barrier).expect("the request is new");
    copy
}

fn start_dup(comm: &Arc<Comm>, sequence: Sequence) -> (Comm, Request) {
    let (parent, number) = (comm.clone(), comm.next_number(sequence));
    let barrier = async move {
        despite_failures(coll::perform(&parent, &Collective::Barrier, number).await).map(|()| Status::EMPTY)
    };
    (dup_locally(comm), comm.engine().spawn(comm.lane(), comm.owner(), Runner::ProgressThread, barrier))
}

/// A duplicate with no barrier. Every member must still make the call, in the same order among its constructors.
pub(crate) fn dup_locally(comm: &Comm) -> Comm {
    let child = comm.child(comm.next_creation(), comm.group().clone(), comm.remote_group().cloned());
    child.with_topology(comm.topology().cloned())
}

/// The members with this one's colour, by key and then by rank.
pub fn split(comm: &Comm, color: Option<u64>, key: i32) -> Result<Option<Comm>> {
    let (creation, choice) = (comm.next_creation(), SplitChoice::new(color, key));
    let choices = coll::allgather_values(comm, &[choice]);
    // This runs even if the first allgather failed. Other local ranks may be in it already, on a communicator that
    // revoking `comm` does not reach.
    let local_choices = comm.is_inter().then(|| coll::allgather_values(&local_side(comm), &[choice]));
    let partners = choice.select(comm.partners(), &choices?);
    let Some(local_choices) = local_choices else { return Ok(color.map(|_| comm.child(creation, partners, None))) };
    let local = choice.select(comm.group(), &local_choices?);
    Ok((!partners.is_empty()).then(|| comm.child(creation, local, Some(partners))))
}

/// Collective over this communicator. The members of `group` all give the same one.
pub fn create(comm: &Comm, group: &Group) -> Result<Option<Comm>> {
    let (creation, rank) = (comm.next_creation(), group.rank_of(comm.process().me()));
    check_subgroup(comm, group)?;
    if comm.is_inter() {
        return split(comm, rank.map(|_| 0), rank.unwrap_or(0) as i32);
    }
    synchronised(comm, rank.map(|_| comm.child(creation, group.clone(), None)))
}

/// Collective over `group` alone.
pub fn create_group(comm: &Comm, group: &Group, tag: i32) -> Result<Option<Comm>> {
    comm.check_intra()?;
    ensure!(tag >= 0, Tag, "the tag is {tag}, which is negative");
    check_subgroup(comm, group)?;
    if !group.contains(comm.process().me()) {
        return Ok(None);
    }
    let child = |context: Context| comm.child(context.0, group.clone(), None);
    make_among(comm.process(), group, comm.context().derive_from(tag), child).map(Some)
}

/// Collective over `group`, with no parent.
pub fn from_group(process: &Arc<Process>, group: &Group, tag: &str) -> Result<Option<Comm>> {
    if !group.contains(process.me()) {
        return Ok(None);
    }
    make_among(process, group, Context::of_name(tag), |context| Comm::new(process, context, group.clone(), None))
        .map(Some)
}

/// Collective over `group`. Gives `make` a context that differs each time that the group makes this call.
fn make_among(
    process: &Arc<Process>,
    group: &Group,
    call: Context,
    make: impl FnOnce(Context) -> Comm,
) -> Result<Comm> {
    let call = context_of(process, call, group);
    // Survivors must agree whatever messages are lost, so they count. Another job's ranks may be such.
    if process.is_resilient() || !group.iter().all(|peer| process.peers.is_in_job(peer)) {
        let comm = make(call.derive(process.repeats.count(call)));
        return synchronised(&comm, ()).map(|()| comm);
    }
    // A count for each tag and group would be kept for good, so the first member numbers the occasion.
    let members = Comm::new(process, call, group.clone(), None);
    let own = if members.rank() == 0 { process.group_creations.fetch_add(1, Relaxed) } else { i64::MAX };
    let exchange = Exchange { comm: &members, number: SequenceNumber::of_tag(0) };
    let occasion = process.engine().block_on(0, exchange.least(vec![own]))?[0];
    Ok(make(call.derive(occasion as u64)))
}

/// Collective. An intra-communicator over the local group.
fn local_side(comm: &Comm) -> Comm {
    comm.child(comm.next_creation(), comm.group().clone(), None)
}

/// Collective. Returns what a constructor has made, once every member has called it.
fn synchronised<T>(comm: &Comm, made: T) -> Result<T> {
    despite_failures(coll::barrier(comm)).map(|()| made)
}

fn check_subgroup(comm: &Comm, group: &Group) -> Result<()> {
    let outsider = group.iter().position(|peer| !comm.group().contains(peer));
    outsider.map_or(Ok(()), |rank| Err(error!(Group, "the group's rank {rank} is not in {}", comm.describe())))
}

/// Ignores a death or revocation in a constructor's barrier. Only some ranks might see it, and the new communicator
/// must exist on all survivors or on none.
fn despite_failures(barrier: Result<()>) -> Result<()> {
    match barrier {
        Err(error) if matches!(error.class(), Class::ProcFailed | Class::Revoked) => Ok(()),
        outcome => outcome,
    }
}

/// Derives a context by the members of a group, in their order.
fn context_of(process: &Process, parent: Context, group: &Group) -> Context {
    group.iter().fold(parent, |context, peer| context.derive(process.peers.identity(peer)))
}

impl SplitChoice {
    pub fn new(color: Option<u64>, key: i32) -> Self {
        Self { color: color.unwrap_or(0), key, joins: color.is_some().into() }
    }

    pub fn joins(self, other: Self) -> bool {
        self.joins & other.joins == 1 && self.color == other.color
    }

    /// The members with this colour, by key and then by rank. `choices` has each member's own.
    pub fn select(self, members: &Group, choices: &[Self]) -> Group {
        let joining = choices.iter().zip(0_u32..).filter(|(choice, _)| self.joins(**choice));
        let mut order: SmallVec<[_; 32]> = joining.map(|(choice, rank)| (choice.key, rank)).collect();
        order.sort_unstable();
        Group::from_peers(order.into_iter().map(|(_, rank)| members.peer(rank as usize)))
    }
}

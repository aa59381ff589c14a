//! Communicators made from another one, or from a group.
//!
//! Making one needs no message. Other MPIs must agree on its context, though, and programs count on the synchronisation
//! that this brings. So each constructor that has nothing else to exchange ends with a barrier.

use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::{Comm, Context};
use crate::coll::{Collective, Sequence};
use crate::group::{Group, Likeness};
use crate::process::Runner;
use crate::{Class, Process, Request, Result, Status, ensure, error};

/// Tells apart the occasions on which the same processes make a call with the same arguments.
#[derive(Default)]
pub struct Repeats(Mutex<FxHashMap<u64, u64>>);

/// What a member asks of a split.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Wish {
    pub color: u64,
    key: i32,
    joins: u32,
}

impl Comm {
    pub fn dup(&self) -> Result<Self> {
        self.synchronised(self.dup_locally())
    }

    /// The request completes once every member has made the call.
    pub fn idup(self: &Arc<Self>) -> (Self, Request) {
        self.start_dup(Sequence::Nonblocking)
    }

    /// Matches [`Self::dup`] on the other members, and leaves its part in their barrier to the background.
    pub fn dup_without_waiting(self: &Arc<Self>) -> Self {
        let (copy, barrier) = self.start_dup(Sequence::Blocking);
        self.process.free_request(barrier).expect("the request is new");
        copy
    }

    fn start_dup(self: &Arc<Self>, sequence: Sequence) -> (Self, Request) {
        let (parent, turn) = (self.clone(), self.next_turn_in(sequence));
        let barrier =
            async move { despite_failures(parent.perform(&Collective::Barrier, turn).await).map(|()| Status::EMPTY) };
        (self.dup_locally(), self.process.spawn(self.lane, self.owner(), Runner::Helper, barrier))
    }

    /// Every member calls this in the same order, but none waits for another.
    pub(crate) fn dup_locally(&self) -> Self {
        let child = self.child(self.next_creation(), self.group.clone(), self.remote_group().cloned());
        Self { topology: self.topology.clone(), ..child }
    }

    /// The members with this one's colour, by key and then by rank.
    pub fn split(&self, color: Option<u64>, key: i32) -> Result<Option<Self>> {
        let (creation, wish) = (self.next_creation(), Wish::new(color, key));
        let wishes = self.allgather_values(&[wish]);
        // Even after a failure, since the local group would wait where no revocation reaches.
        let local_wishes = self.is_inter().then(|| self.local_side().allgather_values(&[wish]));
        let partners = wish.select(self.partners(), &wishes?);
        let Some(local_wishes) = local_wishes else { return Ok(color.map(|_| self.child(creation, partners, None))) };
        let local = wish.select(&self.group, &local_wishes?);
        Ok((!partners.is_empty()).then(|| self.child(creation, local, Some(partners))))
    }

    /// Collective over this communicator. The members of `group` all give the same one.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        let (creation, rank) = (self.next_creation(), group.rank_of(self.process.me()));
        self.check_subgroup(group)?;
        if self.is_inter() {
            return self.split(rank.map(|_| 0), rank.unwrap_or(0) as i32);
        }
        self.synchronised(rank.map(|_| self.child(creation, group.clone(), None)))
    }

    /// Collective over `group` alone.
    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Self>> {
        self.check_intra()?;
        ensure!(tag >= 0, Tag, "the tag is {tag}, which is negative");
        self.check_subgroup(group)?;
        if !group.contains(self.process.me()) {
            return Ok(None);
        }
        let context = self.repeats.next(self.process.mark(self.context.derive_from(tag), group));
        let child = self.child(context.0, group.clone(), None);
        child.synchronised(()).map(|()| Some(child))
    }

    /// Collective over `group`, with no parent.
    pub fn from_group(process: &Arc<Process>, group: &Group, tag: &str) -> Result<Option<Self>> {
        if !group.contains(process.me()) {
            return Ok(None);
        }
        let context = process.repeats.next(process.mark(Context::of_tag(tag), group));
        let comm = Self::new(process, context, group.clone(), None);
        comm.synchronised(()).map(|()| Some(comm))
    }

    pub fn compare(&self, other: &Self) -> Likeness {
        match () {
            _ if std::ptr::eq(self, other) => Likeness::Identical,
            _ if self.is_inter() != other.is_inter() => Likeness::Unequal,
            _ => self.group.compare(&other.group).max(self.partners.compare(&other.partners)).max(Likeness::Congruent),
        }
    }

    pub fn check_intra(&self) -> Result<()> {
        ensure!(!self.is_inter(), Comm, "{} is an inter-communicator, which this call does not take", self.describe());
        Ok(())
    }

    /// Collective. An intra-communicator over the local group.
    pub(super) fn local_side(&self) -> Self {
        self.child(self.next_creation(), self.group.clone(), None)
    }

    /// Collective. Returns what a constructor has made, once every member has called it.
    pub(super) fn synchronised<T>(&self, made: T) -> Result<T> {
        despite_failures(self.barrier()).map(|()| made)
    }

    fn check_subgroup(&self, group: &Group) -> Result<()> {
        let stranger = group.iter().position(|peer| !self.group.contains(peer));
        stranger.map_or(Ok(()), |rank| Err(error!(Group, "the group's rank {rank} is not in {}", self.describe())))
    }
}

/// A new communicator is good whether or not its constructor's barrier was, and so exists on all survivors or on none.
fn despite_failures(barrier: Result<()>) -> Result<()> {
    match barrier {
        Err(error) if matches!(error.class(), Class::ProcFailed | Class::Revoked) => Ok(()),
        outcome => outcome,
    }
}

impl Context {
    pub(crate) fn derive_from(self, distinction: impl Hash) -> Self {
        self.derive(FxBuildHasher.hash_one(distinction))
    }

    pub(super) fn of_tag(tag: &str) -> Self {
        tag.bytes().fold(Self(0), |context, byte| context.derive(byte.into()))
    }
}

impl Repeats {
    /// A context for the next occasion of the call that `call` stands for.
    pub(crate) fn next(&self, call: Context) -> Context {
        call.derive(self.count(call))
    }

    /// How often the call has been counted before.
    pub(crate) fn count(&self, call: Context) -> u64 {
        let mut counts = self.0.lock().unwrap();
        let count = counts.entry(call.0).or_default();
        std::mem::replace(count, *count + 1)
    }
}

impl Wish {
    pub fn new(color: Option<u64>, key: i32) -> Self {
        Self { color: color.unwrap_or(0), key, joins: color.is_some().into() }
    }

    pub fn joins(self, other: Self) -> bool {
        self.joins & other.joins == 1 && self.color == other.color
    }

    /// The members that go with this wish, given each one's own.
    pub fn select(self, members: &Group, wishes: &[Self]) -> Group {
        let joining = wishes.iter().zip(0_u32..).filter(|(wish, _)| self.joins(**wish));
        let mut order: SmallVec<[_; 32]> = joining.map(|(wish, rank)| (wish.key, rank)).collect();
        order.sort_unstable();
        Group::from_peers(order.into_iter().map(|(_, rank)| members.peer(rank as usize)))
    }
}

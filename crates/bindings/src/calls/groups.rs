//! Groups.

use ferry_core::group::Group;
use ferry_core::{Process, Result};

use crate::call::Arg;
use crate::constants::{GROUP_EMPTY, UNDEFINED};
use crate::convert::{AnyHandle, Decode, fit};
use crate::{Checks, Freed, InOut, Lazy, Outcome};

pub fn group_size(group: &Group) -> Result<usize> {
    Ok(group.size())
}

pub fn group_rank(process: &Process, group: &Group) -> Result<Option<usize>> {
    Ok(group.rank_of(process.me()))
}

/// A number that is no rank of the first group is none of the second either.
pub fn group_translate_ranks(group1: &Group, ranks1: &[AnyRank], group2: &Group) -> Result<Vec<Option<i32>>> {
    ranks1.iter().map(|rank| Checks.or(group1.translate(rank.0, group2), None)).collect()
}

pub fn group_compare(group1: &Group, group2: &Group) -> Result<i32> {
    Ok(group1.compare(group2) as i32)
}

pub fn group_union(group1: &Group, group2: &Group) -> Result<Group> {
    Ok(group1.union(group2))
}

pub fn group_intersection(group1: &Group, group2: &Group) -> Result<Group> {
    Ok(group1.intersection(group2))
}

pub fn group_difference(group1: &Group, group2: &Group) -> Result<Group> {
    Ok(group1.difference(group2))
}

pub fn group_incl(group: &Group, ranks: &[i32]) -> Result<Group> {
    group.include(ranks)
}

pub fn group_excl(group: &Group, ranks: &[i32]) -> Result<Group> {
    group.exclude(ranks)
}

pub fn group_range_incl(group: &Group, ranges: &[[i32; 3]]) -> Result<Group> {
    group.include_ranges(ranges)
}

pub fn group_range_excl(group: &Group, ranges: &[[i32; 3]]) -> Result<Group> {
    group.exclude_ranges(ranges)
}

/// Constructors return `MPI_GROUP_EMPTY`, so it may be freed like any other result.
pub fn group_free(handle: InOut<AnyHandle>, group: Lazy<Freed<Group>>) -> Outcome {
    if handle.get()?.0 == GROUP_EMPTY { handle.nullify() } else { group.get()?.release_counted() }
}

/// A rank, or `MPI_UNDEFINED` for a negative number that stands for nothing.
pub struct AnyRank(i32);

fit::fitting! { AnyRank => fit::RANK | fit::VALUE; }

impl Decode for AnyRank {
    fn decode(value: i64, arg: Arg) -> Result<Self> {
        Checks.or(i32::decode(value, arg), UNDEFINED).map(Self)
    }
}

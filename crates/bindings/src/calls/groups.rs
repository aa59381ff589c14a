//! Groups.

use ferry_core::group::Group;
use ferry_core::{Process, Result};

use crate::constants::GROUP_EMPTY;
use crate::convert::AnyHandle;
use crate::{Freed, InOut, Lazy, Outcome, constants};

pub fn group_size(group: &Group) -> Result<usize> {
    Ok(group.size())
}

pub fn group_rank(process: &Process, group: &Group) -> Result<Option<usize>> {
    Ok(group.rank_of(process.me()))
}

pub fn group_translate_ranks(group1: &Group, ranks1: &[i32], group2: &Group) -> Result<Vec<Option<i32>>> {
    ranks1.iter().map(|&rank| group1.translate(rank, group2)).collect()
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
pub fn group_free(first: InOut<AnyHandle>, group: Lazy<Freed<Group>>) -> Outcome {
    if first.get()?.0 == GROUP_EMPTY {
        return Ok(first.set(AnyHandle(constants::GROUP_NULL))?);
    }
    group.get()?.release().map(drop)
}

//! Probes.

use super::key;
use crate::{Comm, Key, Message, Result, Status};

/// Unless it `blocks`, gives up after one progress poll.
#[inline(always)]
pub fn probe(comm: &Comm, source: i32, tag: i32, blocks: bool) -> Result<Option<Status>> {
    let Some(key) = key(comm, source, tag)? else { return Ok(Some(Status::FROM_NOBODY)) };
    if !blocks && comm.engine().skips_probe(comm.lane(), key) { Ok(None) } else { probe_by_key(comm, key, blocks) }
}

#[inline(never)]
fn probe_by_key(comm: &Comm, key: Key, blocks: bool) -> Result<Option<Status>> {
    let found = repeat(comm, key, blocks, || comm.engine().probe(comm.lane(), key))?;
    if found.is_some() {
        comm.engine().be_fair(comm.lane());
    }
    Ok(found.map(|delivery| Status::received(delivery, usize::MAX)))
}

/// Like [`probe`]. There is no message when the source is `PROC_NULL`.
pub fn matched_probe(comm: &Comm, source: i32, tag: i32, blocks: bool) -> Result<Option<(Option<Message>, Status)>> {
    let Some(key) = key(comm, source, tag)? else { return Ok(Some((None, Status::FROM_NOBODY))) };
    let (engine, lane, owner) = (comm.engine(), comm.lane(), comm.owner());
    engine.be_fair(lane);
    let mut found = if blocks && !engine.is_checked() { engine.matched_probe_direct(lane, key, owner) } else { None };
    if found.is_none() {
        found = repeat(comm, key, blocks, || engine.matched_probe(lane, key, owner))?;
    }
    Ok(found.map(|(message, delivery)| (Some(message), Status::received(delivery, usize::MAX))))
}

/// Repeats `find` as the engine does, and fails if a death or a revocation keeps it from ever succeeding.
#[inline(always)]
fn repeat<T>(comm: &Comm, key: Key, blocks: bool, mut find: impl FnMut() -> Option<T>) -> Result<Option<T>> {
    let (engine, lane) = (comm.engine(), comm.lane());
    if !engine.is_checked() {
        return Ok(engine.repeat_probe(lane, blocks, find));
    }
    comm.check_probe(key, false)?;
    engine
        .repeat_probe(lane, blocks, || find().map(Ok).or_else(|| comm.check_probe(key, true).err().map(Err)))
        .transpose()
}

//! Probes, and the receives of messages that matched probes have found.

use super::SELF_SUFFICIENT;
use crate::datatype::Buffer;
use crate::engine::Key;
use crate::tools::Awaited;
use crate::{Comm, Process, Request, Result, Status};

/// A message that a matched probe has taken out of matching.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Message(Request);

impl Comm {
    /// With `block` false, gives up after one turn of progress.
    pub fn probe(&self, source: i32, tag: i32, block: bool) -> Result<Option<Status>> {
        let Some(key) = self.key(source, tag)? else { return Ok(Some(Status::FROM_NOBODY)) };
        let found = self.look(key, block, || self.process().engine(self.lane()).probe(key))?;
        if found.is_some() {
            self.process().be_fair(self.lane());
        }
        Ok(found.map(|delivery| Status::received(delivery, usize::MAX)))
    }

    /// Like [`Self::probe`]. There is no message when the source is `PROC_NULL`.
    pub fn matched_probe(&self, source: i32, tag: i32, block: bool) -> Result<Option<(Option<Message>, Status)>> {
        let Some(key) = self.key(source, tag)? else { return Ok(Some((None, Status::FROM_NOBODY))) };
        let (process, owner) = (self.process(), self.owner());
        process.be_fair(self.lane());
        let prompt = block && !process.is_wary();
        let found =
            match prompt.then(|| process.engine(self.lane()).set_aside_now(key, owner, process.spins())).flatten() {
                None => self.look(
                    key,
                    block,
                    #[inline(always)]
                    || process.engine(self.lane()).set_aside(key, owner),
                )?,
                found => found,
            };
        Ok(found.map(|(message, delivery)| (Some(Message(message)), Status::received(delivery, usize::MAX))))
    }

    #[inline(always)]
    fn look<T>(&self, key: Key, block: bool, mut find: impl FnMut() -> Option<T>) -> Result<Option<T>> {
        if !self.process().is_wary() {
            return Ok(self.search(block, find));
        }
        self.check_probe(key, false)?;
        self.search(block, || find().map(Ok).or_else(|| self.check_probe(key, true).err().map(Err))).transpose()
    }

    #[inline(always)]
    fn search<T>(&self, block: bool, mut find: impl FnMut() -> Option<T>) -> Option<T> {
        if block {
            return Some(self.process().wait_for(self.lane(), Awaited::Message, find));
        }
        find().or_else(|| self.process().progress(self.lane()).then(find)?)
    }
}

impl Process {
    /// Starts to receive a message from a matched probe.
    pub fn receive_message(&self, Message(receive): Message, buffer: Buffer) -> Result<Request> {
        let large = buffer.len() > SELF_SUFFICIENT;
        self.engine(receive.lane()).receive_set_aside(receive, buffer.into())?;
        if large {
            self.attend();
        }
        Ok(receive)
    }

    /// Receives a message from a matched probe, if that takes no waiting and nothing is amiss.
    #[inline(always)]
    pub fn receive_message_now(&self, Message(message): Message, buffer: &Buffer) -> Option<Status> {
        (!self.is_wary()).then_some(())?;
        let delivery = self.engine(message.lane()).receive_set_aside_now(message, &buffer.clone().into())?;
        Some(Status::received(delivery, buffer.len()))
    }
}

impl Message {
    pub fn to_bits(self) -> u32 {
        self.0.to_bits()
    }

    pub fn from_bits(bits: u32) -> Self {
        Self(Request::from_bits(bits))
    }
}

//! The target's side of active messages: a task that handles them one at a time.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::AcqRel;
use std::sync::atomic::fence;

use rustc_hash::FxHashMap;

use super::LockKind;
use super::active_message::{AmHeader, AmType, CAPACITY, tag};
use super::memory::WindowMemory;
use super::operation::OpType;
use super::origin::{ERROR_TEXT_LEN, unattached};
use crate::datatype::{Layout, gpu};
use crate::{Class, Comm, Error, Request, Result, Status, error};

struct AmHandler {
    comm: Arc<Comm>,
    memory: Arc<WindowMemory>,
    lock: LockQueue,
    /// For each origin, the first access refused since its last flush.
    errors: FxHashMap<usize, Error>,
}

/// The lock of `MPI_Win_lock`, where the origins do not share memory with the target. It is granted in order.
#[derive(Default)]
struct LockQueue {
    holders: usize,
    is_exclusive: bool,
    waiting: VecDeque<(usize, LockKind)>,
}

pub async fn serve(comm: Arc<Comm>, memory: Arc<WindowMemory>) -> Result<Status> {
    let mut handler = AmHandler { comm, memory, lock: LockQueue::default(), errors: FxHashMap::default() };
    let mut message = vec![0; CAPACITY];
    loop {
        let origin = handler.comm.receive_bytes(None, tag::HEADER, &mut message).await?.source as usize;
        let (header, inline_data) = message.split_at_mut(size_of::<AmHeader>());
        let Ok(header) = bytemuck::checked::try_pod_read_unaligned::<AmHeader>(header) else { continue };
        // A thread that polls the window must see the operations take effect one after the other.
        fence(AcqRel);
        // The failure of one origin is no reason to stop serving the others.
        let _ = match header.kind {
            AmType::Stop => return Ok(Status::EMPTY),
            AmType::Flush => handler.acknowledge_flush(origin).await,
            AmType::LockShared => handler.enqueue(origin, LockKind::Shared).await,
            AmType::LockExclusive => handler.enqueue(origin, LockKind::Exclusive).await,
            AmType::Unlock => {
                handler.lock.holders -= 1;
                handler.grant().await.and(handler.acknowledge_flush(origin).await)
            }
            _ => handler.handle_operation(origin, header, inline_data).await,
        };
    }
}

impl AmHandler {
    async fn handle_operation(&mut self, origin: usize, header: AmHeader, inline_data: &mut [u8]) -> Result<()> {
        let op_type = header.op_type().ok_or_else(|| error!(Intern, "rank {origin} has sent an unknown operation"))?;
        let (layout_len, operand_len) = header.inline_lens();
        let (layout, rest) = inline_data.split_at(layout_len);
        let layout = self.inline_or_payload(origin, layout, header.layout_len).await?;
        let layout = (!layout.is_empty()).then(|| Layout::decode(&layout).map(Arc::new)).transpose();
        let target = layout.ok().and_then(|layout| self.memory.buffer(header.offset, header.count, layout));
        let operand_follows = operand_len < header.operand_len;
        let Some(target) = target else { return self.refuse(origin, header, operand_follows).await };

        // Puts and gets need no lock, so the engine moves their data straight to and from the window.
        match op_type {
            OpType::Get => return self.completed(self.comm.send_internal(origin, tag::REPLY, &target)).await,
            OpType::Put if operand_follows => {
                let is_on_gpu = target.device().is_some();
                return match self.completed(self.comm.receive_internal(Some(origin), tag::PAYLOAD, target)).await {
                    // The origin does not hear of it, so this rank must.
                    Err(error) if is_on_gpu && error.class() == Class::Other => {
                        gpu::keep_error(error);
                        Ok(())
                    }
                    outcome => outcome,
                };
            }
            _ => {}
        }
        let operand = match self.inline_or_payload(origin, &rest[..operand_len], header.operand_len).await {
            // An origin whose GPU could not deliver the operand still waits for an answer.
            Err(_) if header.fetches => return self.comm.send_bytes(origin, tag::REPLY, &[]).await,
            operand => operand?,
        };
        let mut former = vec![0_u8; if header.fetches { target.len() } else { 0 }];
        let guard = op_type.is_atomic().then(|| self.memory.locks(self.comm.rank()).update.lock(&self.comm));
        if let Err(error) = op_type.apply_packed(&target, &operand, &mut former) {
            gpu::keep_error(error);
            former.clear();
        }
        drop(guard);
        if header.fetches { self.comm.send_bytes(origin, tag::REPLY, &former).await } else { Ok(()) }
    }

    /// Refuses an access outside the attached memory. Its payload is still received, and a fetch is still answered.
    async fn refuse(&mut self, origin: usize, header: AmHeader, operand_follows: bool) -> Result<()> {
        if operand_follows {
            let _truncated = self.comm.receive_bytes(Some(origin), tag::PAYLOAD, &mut []).await;
        }
        if header.fetches {
            return self.comm.send_bytes(origin, tag::REPLY, &[]).await;
        }
        self.errors.entry(origin).or_insert_with(|| unattached(self.comm.rank(), header.offset, header.operand_len));
        Ok(())
    }

    async fn acknowledge_flush(&mut self, origin: usize) -> Result<()> {
        let error = self.errors.remove(&origin);
        let text = error.as_ref().map_or("", Error::detail).as_bytes();
        self.comm.send_bytes(origin, tag::REPLY, &text[..text.len().min(ERROR_TEXT_LEN)]).await
    }

    async fn enqueue(&mut self, origin: usize, kind: LockKind) -> Result<()> {
        self.lock.waiting.push_back((origin, kind));
        self.grant().await
    }

    async fn grant(&mut self) -> Result<()> {
        while let Some(origin) = self.lock.admit_next() {
            self.comm.send_bytes(origin, tag::LOCK_GRANTED, &[]).await?;
        }
        Ok(())
    }

    /// The layout or the operand, of `len` bytes: `inline` if that is all of it, or else the next payload message.
    async fn inline_or_payload<'a>(&self, origin: usize, inline: &'a [u8], len: usize) -> Result<Cow<'a, [u8]>> {
        if inline.len() == len {
            return Ok(inline.into());
        }
        let mut bytes = vec![0; len];
        self.comm.receive_bytes(Some(origin), tag::PAYLOAD, &mut bytes).await?;
        Ok(bytes.into())
    }

    async fn completed(&self, request: Request) -> Result<()> {
        self.comm.engine().completion(request).await.into_result().map(drop)
    }
}

impl LockQueue {
    fn admit_next(&mut self) -> Option<usize> {
        let can_enter = |&mut (_, kind): &mut _| self.holders == 0 || (kind == LockKind::Shared && !self.is_exclusive);
        let (origin, kind) = self.waiting.pop_front_if(can_enter)?;
        (self.holders, self.is_exclusive) = (self.holders + 1, kind == LockKind::Exclusive);
        Some(origin)
    }
}

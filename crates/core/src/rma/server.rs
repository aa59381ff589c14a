//! The target's side of the path over messages: a task that carries out orders, one at a time.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{Ordering::AcqRel, fence};

use rustc_hash::FxHashMap;

use super::courier::{COMPLAINT_LEN, unattached};
use super::memory::Memory;
use super::operation::Action;
use super::order::{CAPACITY, Kind, Order, tag};
use super::{LockKind, Share};
use crate::datatype::{Buffer, Layout};
use crate::{Comm, Error, Result, Status, error};

pub struct Server {
    comm: Arc<Comm>,
    memory: Arc<Memory>,
    /// In bytes, whatever the window's unit.
    share: Share,
    lock: LockQueue,
    /// For each origin, the first access refused since its last flush.
    complaints: FxHashMap<usize, Error>,
}

/// The lock of `MPI_Win_lock`, where the origins do not share memory with the target. It is granted in order.
#[derive(Default)]
struct LockQueue {
    holders: usize,
    is_exclusive: bool,
    waiting: VecDeque<(usize, LockKind)>,
}

impl Server {
    pub fn new(comm: Arc<Comm>, memory: Arc<Memory>, share: Share) -> Self {
        Self {
            comm,
            memory,
            share: Share { unit: 1, ..share },
            lock: LockQueue::default(),
            complaints: FxHashMap::default(),
        }
    }

    pub async fn run(mut self) -> Result<Status> {
        let mut message = vec![0; CAPACITY];
        loop {
            let origin = self.comm.receive_bytes(None, tag::ORDER, &mut message).await?.source as usize;
            let (header, enclosures) = message.split_at_mut(size_of::<Order>());
            let order: Order = bytemuck::pod_read_unaligned(header);
            // A thread that polls the window must see the orders take effect one after the other.
            fence(AcqRel);
            // The failure of one origin is no reason to stop serving the others.
            let _ = match order.kind() {
                Some(Kind::Stop) => return Ok(Status::EMPTY),
                Some(Kind::Flush) => self.confirm(origin).await,
                Some(Kind::LockShared) => self.enqueue(origin, LockKind::Shared).await,
                Some(Kind::LockExclusive) => self.enqueue(origin, LockKind::Exclusive).await,
                Some(Kind::Unlock) => {
                    self.lock.holders -= 1;
                    self.grant().await.and(self.confirm(origin).await)
                }
                _ => self.access(origin, order, enclosures).await,
            };
        }
    }

    async fn access(&mut self, origin: usize, order: Order, enclosures: &mut [u8]) -> Result<()> {
        let action = order.action().ok_or_else(|| error!(Intern, "rank {origin} has sent an unknown order"))?;
        let (layout_len, operand_len) = order.enclosed();
        let (layout, rest) = enclosures.split_at(layout_len);
        let layout = self.whole(origin, layout, order.layout_len).await?;
        let target = self.locate(order, &layout);
        let operand_follows = operand_len < order.operand_len;
        let Some(target) = target else { return self.refuse(origin, order, operand_follows).await };

        // Puts and gets need no lock, so the engine moves their data straight to and from the window.
        match action {
            Action::Get => return self.send(origin, &target).await,
            Action::Put if operand_follows => return self.receive(origin, target).await,
            _ => {}
        }
        let operand = self.whole(origin, &rest[..operand_len], order.operand_len).await?;
        let mut former = vec![0_u8; if order.fetches() { target.len() } else { 0 }];
        // SAFETY: both outlive their buffers, and the operand is only read.
        let (operand, result) = unsafe { (Buffer::of(&operand), Buffer::of_mut(&mut former)) };
        let turn = action.is_atomic().then(|| self.memory.locks(self.comm.rank()).update.hold(&self.comm));
        action.apply(&target, &operand, &result);
        drop(turn);
        if order.fetches() { self.send(origin, &result).await } else { Ok(()) }
    }

    /// The memory that an order names, if all of it is in the window.
    fn locate(&self, Order { offset, count, .. }: Order, layout: &[u8]) -> Option<Buffer> {
        let layout = if layout.is_empty() { None } else { Some(Arc::new(Layout::decode(layout).ok()?)) };
        let span = layout.as_ref().map_or(Some(0..count.try_into().ok()?), |layout| layout.span(count))?;
        let address = self.share.address(self.share.locate(offset, span.clone())?);
        // SAFETY: the buffer is used only if it lies in the window.
        let buffer = unsafe {
            layout.map_or(Some(Buffer::from_raw(address, count)), |layout| {
                Buffer::with_layout(address, count, &layout).ok()
            })?
        };
        let at = |displacement| address.addr().wrapping_add_signed(displacement);
        self.memory.admits(&buffer, at(span.start)..at(span.end)).then_some(buffer)
    }

    /// Touches no memory, but leaves no message unanswered.
    async fn refuse(&mut self, origin: usize, order: Order, operand_follows: bool) -> Result<()> {
        if operand_follows {
            let _truncated = self.receive(origin, Buffer::EMPTY).await;
        }
        if order.fetches() {
            return self.send(origin, &Buffer::EMPTY).await;
        }
        self.complaints.entry(origin).or_insert_with(|| unattached(self.comm.rank(), order.offset, order.operand_len));
        Ok(())
    }

    async fn confirm(&mut self, origin: usize) -> Result<()> {
        let complaint = self.complaints.remove(&origin);
        let text = complaint.as_ref().map_or("", Error::detail).as_bytes();
        self.comm.send_bytes(origin, tag::REPLY, &text[..text.len().min(COMPLAINT_LEN)]).await
    }

    async fn enqueue(&mut self, origin: usize, kind: LockKind) -> Result<()> {
        self.lock.waiting.push_back((origin, kind));
        self.grant().await
    }

    async fn grant(&mut self) -> Result<()> {
        while let Some(origin) = self.lock.admit_next() {
            self.comm.send_bytes(origin, tag::GRANT, &[]).await?;
        }
        Ok(())
    }

    /// A part of an order that has `len` bytes, from the order itself or from the next message.
    async fn whole<'a>(&self, origin: usize, enclosed: &'a [u8], len: usize) -> Result<Cow<'a, [u8]>> {
        if enclosed.len() == len {
            return Ok(enclosed.into());
        }
        let mut bytes = vec![0; len];
        self.comm.receive_bytes(Some(origin), tag::SEQUEL, &mut bytes).await?;
        Ok(bytes.into())
    }

    async fn send(&self, origin: usize, buffer: &Buffer) -> Result<()> {
        let send = self.comm.send_internal(origin, tag::REPLY, buffer);
        self.comm.process().completion(send).await.into_result().map(drop)
    }

    async fn receive(&self, origin: usize, buffer: Buffer) -> Result<()> {
        let receive = self.comm.receive_internal(Some(origin), tag::SEQUEL, buffer);
        self.comm.process().completion(receive).await.into_result().map(drop)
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

//! The origin's side of the path over messages: sends orders, and keeps track of them until they are done.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, fence};
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use bytemuck::bytes_of;
use rustc_hash::FxHashSet;

use super::operation::Operation;
use super::order::{Kind, Order, tag};
use crate::datatype::{Buffer, Layout};
use crate::process::Runner;
use crate::request::Progress;
use crate::{Comm, Error, Process, Request, Result, Status, error};

/// With this many transfers unfinished, the next one waits.
const MOST_IN_FLIGHT: usize = 128;
/// The longest complaint that a flush brings back.
pub const COMPLAINT_LEN: usize = 160;

pub struct Courier {
    comm: Arc<Comm>,
    /// Only a dynamic window's targets can refuse what the origin has checked.
    complaint_len: usize,
    ledger: Mutex<Ledger>,
    /// False while the ledger has nothing to wait for or report, which spares a flush the lock.
    is_busy: AtomicBool,
}

/// An operation, ready to be sent.
pub struct Errand<'a> {
    pub order: Order,
    pub layout: Option<&'a Layout>,
    pub operation: Operation<'a>,
    /// The bytes that it touches at the target.
    pub len: usize,
    /// The owner of its request, if it is to have one.
    pub request_owner: Option<u32>,
}

#[derive(Default)]
struct Ledger {
    in_flight: Vec<InFlight>,
    /// Counts the transfers so far.
    serial: u64,
    /// The ranks with orders that no reply on its way will vouch for.
    unconfirmed: FxHashSet<usize>,
    /// The first that has not been reported.
    failure: Option<Error>,
    /// Room to put the next order together.
    spare: Vec<u8>,
}

struct InFlight {
    rank: usize,
    serial: u64,
    /// Whether it goes by the target's server, and not by the fabric.
    is_order: bool,
    tracker: Tracker,
}

enum Tracker {
    Here(Transfer),
    /// The task behind the user's request has the transfer, and drops this token when it is over.
    Task(Weak<()>),
}

/// The messages of one order, and the bytes of our own that they use.
struct Transfer {
    /// The order, its layout and its operand.
    sends: [Request; 3],
    reply: Request,
    expected: Reply,
    order: Vec<u8>,
    layout: Vec<u8>,
}

enum Reply {
    Nothing,
    /// The target refuses by sending less.
    Data {
        rank: usize,
        offset: isize,
        len: usize,
    },
    Complaint(Vec<u8>),
}

impl Courier {
    pub fn new(comm: Arc<Comm>, is_dynamic: bool) -> Self {
        Self {
            comm,
            complaint_len: if is_dynamic { COMPLAINT_LEN } else { 0 },
            ledger: Mutex::default(),
            is_busy: false.into(),
        }
    }

    pub fn send(
        &self,
        rank: usize,
        Errand { mut order, layout, operation, len, request_owner }: Errand,
    ) -> Result<Request> {
        let mut transfer = Transfer::new();
        if let Some(layout) = layout {
            layout.encode(&mut transfer.layout);
            order.layout_len = transfer.layout.len();
        }
        let mut ledger = self.ledger.lock().unwrap();
        self.is_busy.store(true, Relaxed);
        if order.fetches() {
            transfer.reply = self.comm.receive_internal(Some(rank), tag::REPLY, operation.result.clone());
            transfer.expected = Reply::Data { rank, offset: order.offset, len };
        }
        // A fetch is answered once it and the orders before it are done. Only a flush brings back their complaints.
        if !order.fetches() {
            ledger.unconfirmed.insert(rank);
        } else if self.complaint_len == 0 {
            ledger.unconfirmed.remove(&rank);
        }
        transfer.start(&self.comm, rank, order, operation.operand, &mut ledger.spare);
        self.follow(ledger, rank, true, transfer, request_owner)
    }

    /// Keeps track of an operation that needs no order, and is done at its target once `copy` completes.
    pub fn oversee(&self, rank: usize, copy: Request, request_owner: Option<u32>) -> Result<Request> {
        let ledger = self.ledger.lock().unwrap();
        self.is_busy.store(true, Relaxed);
        let transfer = Transfer { sends: [copy, Request::DONE, Request::DONE], ..Transfer::new() };
        self.follow(ledger, rank, false, transfer, request_owner)
    }

    fn follow(
        &self,
        mut ledger: MutexGuard<Ledger>,
        rank: usize,
        is_order: bool,
        transfer: Transfer,
        request_owner: Option<u32>,
    ) -> Result<Request> {
        let (process, mut request) = (self.comm.process(), Request::DONE);
        let tracker = match request_owner {
            _ if transfer.requests().all(|request| request == Request::DONE) => return Ok(request),
            None => Tracker::Here(transfer),
            Some(owner) => {
                let token = Arc::new(());
                let tracker = Tracker::Task(Arc::downgrade(&token));
                request =
                    process.spawn(self.comm.lane(), owner, Runner::Helper, transfer.outcome(process.clone(), token));
                tracker
            }
        };
        ledger.track(rank, is_order, tracker);
        if ledger.in_flight.len() >= MOST_IN_FLIGHT {
            drop(ledger);
            self.wait_until(|ledger| (ledger.in_flight.len() <= MOST_IN_FLIGHT / 2).then_some(()));
        }
        Ok(request)
    }

    /// Sends an order that moves no data. [`Self::finish`] waits for its answer.
    pub fn tell(&self, rank: usize, kind: Kind) {
        self.tell_with(&mut self.ledger.lock().unwrap(), rank, kind);
    }

    /// Completes, at their targets too, the operations so far on one rank or on all.
    #[inline]
    pub fn flush(&self, rank: Option<usize>) -> Result<()> {
        if self.is_busy.load(Acquire) { self.confirm(rank) } else { Ok(()) }
    }

    /// Waits for the messages so far to and from one rank or all.
    pub fn finish(&self, rank: Option<usize>) -> Result<()> {
        if !self.is_busy.load(Acquire) {
            return Ok(());
        }
        let mut last = None;
        self.wait_until(|ledger| {
            let last = *last.get_or_insert(ledger.serial);
            let is_awaited = |it: &InFlight| it.serial <= last && rank.is_none_or(|rank| it.rank == rank);
            (!ledger.in_flight.iter().any(is_awaited)).then(|| ledger.failure.take().map_or(Ok(()), Err))
        })
    }

    /// Whether an operation that bypasses the server of `rank` could overtake an order.
    pub fn has_orders_under_way(&self, rank: usize) -> bool {
        if !self.is_busy.load(Acquire) {
            return false;
        }
        let ledger = self.ledger.lock().unwrap();
        let is_under_way = |it: &InFlight| it.rank == rank && it.is_order && !it.tracker.is_finished_task();
        ledger.unconfirmed.contains(&rank) || ledger.in_flight.iter().rev().any(is_under_way)
    }

    fn confirm(&self, rank: Option<usize>) -> Result<()> {
        let mut ledger = self.ledger.lock().unwrap();
        match rank {
            Some(rank) if ledger.unconfirmed.contains(&rank) => self.tell_with(&mut ledger, rank, Kind::Flush),
            Some(_) => {}
            None => {
                let mut ranks = std::mem::take(&mut ledger.unconfirmed);
                ranks.drain().for_each(|rank| self.tell_with(&mut ledger, rank, Kind::Flush));
                ledger.unconfirmed = ranks;
            }
        }
        drop(ledger);
        self.finish(rank)
    }

    fn tell_with(&self, ledger: &mut Ledger, rank: usize, kind: Kind) {
        self.is_busy.store(true, Relaxed);
        let mut transfer = Transfer::new();
        match kind {
            Kind::Flush | Kind::Unlock => {
                let mut text = vec![0; self.complaint_len];
                // SAFETY: the transfer keeps the text until the reply is in.
                let buffer = unsafe { Buffer::of_mut(&mut text) };
                transfer.reply = self.comm.receive_internal(Some(rank), tag::REPLY, buffer);
                transfer.expected = Reply::Complaint(text);
                ledger.unconfirmed.remove(&rank);
            }
            Kind::LockShared | Kind::LockExclusive => {
                transfer.reply = self.comm.receive_internal(Some(rank), tag::GRANT, Buffer::EMPTY);
            }
            _ => {}
        }
        transfer.start(&self.comm, rank, Order::control(kind), &Buffer::EMPTY, &mut ledger.spare);
        ledger.track(rank, true, Tracker::Here(transfer));
    }

    fn wait_until<T>(&self, mut ready: impl FnMut(&mut Ledger) -> Option<T>) -> T {
        let process = self.comm.process();
        process.wait_until(self.comm.lane(), || {
            let mut ledger = self.ledger.lock().unwrap();
            ledger.retire(process);
            let outcome = ready(&mut ledger);
            let is_idle = ledger.in_flight.is_empty() && ledger.unconfirmed.is_empty() && ledger.failure.is_none();
            self.is_busy.store(!is_idle, Release);
            outcome
        })
    }
}

impl Ledger {
    fn track(&mut self, rank: usize, is_order: bool, tracker: Tracker) {
        self.serial += 1;
        self.in_flight.push(InFlight { rank, serial: self.serial, is_order, tracker });
    }

    fn retire(&mut self, process: &Process) {
        self.in_flight.retain(|it| match &it.tracker {
            Tracker::Task(_) => !it.tracker.is_finished_task(),
            Tracker::Here(transfer) => {
                let is_pending = |request| matches!(process.progress_of(request), Ok(Progress::Pending));
                transfer.requests().any(is_pending) || {
                    self.failure = self.failure.take().or(transfer.collect(process).err());
                    false
                }
            }
        });
    }
}

impl Tracker {
    fn is_finished_task(&self) -> bool {
        let is_finished = matches!(self, Self::Task(token) if token.strong_count() == 0);
        // The count is read without ordering, and another thread may have stored the task's data.
        fence(Acquire);
        is_finished
    }
}

impl Transfer {
    fn new() -> Self {
        let (order, layout) = Default::default();
        Self { sends: [Request::DONE; 3], reply: Request::DONE, expected: Reply::Nothing, order, layout }
    }

    /// Keeps `spare` only if the order cannot leave at once.
    fn start(&mut self, comm: &Comm, rank: usize, order: Order, operand: &Buffer, spare: &mut Vec<u8>) {
        let (layout_len, operand_len) = order.enclosed();
        spare.clear();
        spare.extend_from_slice(bytes_of(&order));
        spare.extend_from_slice(&self.layout[..layout_len]);
        let operand_start = spare.len();
        spare.resize(operand_start + operand_len, 0);
        operand.pack(0, &mut spare[operand_start..]);

        let send = |tag, bytes: &mut [u8]| {
            // SAFETY: the transfer keeps both vectors for as long as their sends last.
            comm.send_internal(rank, tag, &unsafe { Buffer::of_mut(bytes) })
        };
        self.sends[0] = send(tag::ORDER, spare);
        if self.sends[0] != Request::DONE {
            self.order = std::mem::take(spare);
        }
        if layout_len < order.layout_len {
            self.sends[1] = send(tag::SEQUEL, &mut self.layout);
        }
        if operand_len < order.operand_len {
            self.sends[2] = comm.send_internal(rank, tag::SEQUEL, operand);
        }
    }

    fn requests(&self) -> impl Iterator<Item = Request> + use<> {
        [self.reply].into_iter().chain(self.sends)
    }

    async fn outcome(self, process: Arc<Process>, _token: Arc<()>) -> Result<Status> {
        for request in self.requests() {
            process.until_complete(request).await;
        }
        self.collect(&process).map(|()| Status::EMPTY)
    }

    /// Frees the requests, which are all complete.
    fn collect(&self, process: &Process) -> Result<()> {
        let sent = self.sends.map(|send| process.wait(send).error);
        let received = process.wait(self.reply).into_result()?.bytes as usize;
        match self.expected {
            Reply::Data { rank, offset, len } if received < len => Err(unattached(rank, offset, len)),
            Reply::Complaint(ref text) if received > 0 => {
                Err(error!(RmaRange, "{}", String::from_utf8_lossy(&text[..received])))
            }
            _ => sent.into_iter().flatten().next().map_or(Ok(()), Err),
        }
    }
}

pub fn unattached(rank: usize, address: isize, len: usize) -> Error {
    error!(RmaRange, "an access to {len} bytes at {address:#x} falls outside the memory that rank {rank} has attached")
}

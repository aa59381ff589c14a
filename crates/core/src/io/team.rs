//! The communication within one collective call on a file.

use std::sync::Arc;

use bytemuck::Pod;

use crate::coll::{Blocks, Collective, Reduction, Turn};
use crate::datatype::{Buffer, Named};
use crate::op::{Builtin, Op, Reducer};
use crate::p2p::Mode;
use crate::{Class, Comm, Error, Result, ensure};

/// Has a turn and a tag of its own, so that several nonblocking calls can be under way at once.
///
/// Its futures lend their arguments to the engine, and so must be polled to their end.
pub(super) struct Team {
    comm: Arc<Comm>,
    turn: Turn,
    tag: i32,
}

/// The tags below this one are the shared pointer's.
const FIRST_TAG: i32 = 2;
const TAGS: u64 = 1 << 24;

impl Team {
    pub fn new(comm: &Arc<Comm>) -> Self {
        Self { comm: comm.clone(), turn: comm.next_turn(), tag: FIRST_TAG + (comm.next_creation() % TAGS) as i32 }
    }

    pub fn rank(&self) -> usize {
        self.comm.rank()
    }

    pub fn size(&self) -> usize {
        self.comm.size()
    }

    pub async fn allgather<T: Pod>(&self, own: T) -> Result<Vec<T>> {
        let mut all = vec![own; self.size()];
        // SAFETY: the operation is over before the borrow ends.
        let output = Blocks::within(&unsafe { Buffer::of_mut(&mut all) }, size_of::<T>());
        self.perform(Collective::Allgather { input: None, output }).await.map(|()| all)
    }

    pub async fn alltoall<T: Pod>(&self, outgoing: &[T]) -> Result<Vec<T>> {
        let mut incoming = outgoing.to_vec();
        // SAFETY: as above.
        let buffers = unsafe { [Buffer::of(outgoing), Buffer::of_mut(&mut incoming)] };
        let [input, output] = buffers.map(|all| Blocks::within(&all, size_of::<T>()));
        self.perform(Collective::Alltoall { input: Some(input), output }).await.map(|()| incoming)
    }

    pub async fn broadcast<T: Pod>(&self, values: &mut [T], root: usize) -> Result<()> {
        // SAFETY: as above.
        self.perform(Collective::Broadcast { buffer: unsafe { Buffer::of_mut(values) }, root: root as i32 }).await
    }

    /// Sends and receives, each to or from its rank, all at once.
    pub async fn exchange(&self, sends: &[(usize, &[u8])], receives: &mut [(usize, &mut [u8])]) -> Result<()> {
        let receives = receives.iter_mut().map(|(rank, room)| {
            // SAFETY: as above.
            self.comm.irecv(unsafe { Buffer::of_mut(room) }, *rank as i32, self.tag)
        });
        let sends = sends.iter().map(|(rank, data)| {
            // SAFETY: as above.
            self.comm.isend(&unsafe { Buffer::of(data) }, *rank as i32, self.tag, Mode::Standard)
        });
        let mut outcome = Ok(());
        for request in Vec::from_iter(receives.chain(sends)) {
            outcome = outcome.and(match request {
                Ok(request) => self.comm.process().completion(request).await.into_result().map(drop),
                Err(error) => Err(error),
            });
        }
        outcome
    }

    /// A barrier that fails on all ranks if any has failed. Each keeps its own error, or gets the lowest rank's.
    pub async fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        self.agree_on(outcome, "", 0).await
    }

    /// The same, and it also fails unless all ranks give the same `value`.
    pub async fn agree_on<T>(&self, outcome: Result<T>, what: &str, value: i64) -> Result<T> {
        let mut least = [if outcome.is_ok() { i64::MAX } else { self.rank() as i64 }, value, !value];
        let reducer = Reducer::new(&Op::Builtin(Builtin::Min), &Named::Int64.into(), 0)?;
        // SAFETY: as above.
        let output = unsafe { Buffer::of_mut(&mut least) };
        self.perform(Collective::Allreduce(Reduction { input: None, output, reducer })).await?;
        let (first_failed, lowest, highest) = (least[0], least[1], !least[2]);
        if first_failed < i64::MAX {
            let error = self.error_of(first_failed as usize, outcome.as_ref().err().cloned()).await?;
            return outcome.and(Err(error));
        }
        ensure!(lowest == highest, NotSame, "the ranks disagree on {what}: one has {lowest} and another {highest}");
        outcome
    }

    async fn error_of(&self, rank: usize, own: Option<Error>) -> Result<Error> {
        let (class, mut detail) = own.map_or((0, Vec::new()), |error| (error.class() as usize, error.detail().into()));
        let mut header = [class, detail.len()];
        self.broadcast(&mut header, rank).await?;
        detail.resize(header[1], 0_u8);
        self.broadcast(&mut detail, rank).await?;
        let class = Class::from_value(header[0] as i32).unwrap_or(Class::Io);
        Ok(Error::new(class, format_args!("on rank {rank} of the file: {}", String::from_utf8_lossy(&detail))))
    }

    async fn perform(&self, collective: Collective) -> Result<()> {
        self.comm.perform(&collective, self.turn).await
    }
}

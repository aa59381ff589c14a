//! Collectives on Rust values, for the library's own use.

use bytemuck::Pod;

use super::{Blocks, Collective, Reduction};
use crate::comm::{Sequence, SequenceNumber};
use crate::datatype::{Buffer, Named};
use crate::op::{Builtin, Op, Reducer};
use crate::{Class, Comm, Error, Result};

/// A series of collectives under one sequence number, for a task or a blocking call.
///
/// Each owns its values while the engine may touch them, and leaks them if it is dropped before it has finished.
#[derive(Clone, Copy)]
pub struct Exchange<'a> {
    pub comm: &'a Comm,
    pub number: SequenceNumber,
}

impl<'a> Exchange<'a> {
    /// Collective: it takes the communicator's next number.
    pub fn new(comm: &'a Comm) -> Self {
        Self { comm, number: comm.next_number(Sequence::Blocking) }
    }

    /// Every rank gives equally many values, and gets the root's.
    pub async fn broadcast<T: Pod>(self, values: Vec<T>, root: i32) -> Result<Vec<T>> {
        self.lend(values, |buffer| Collective::Broadcast { buffer, root }).await
    }

    /// On an intra-communicator: the values of all ranks in their order.
    pub async fn allgather<T: Pod>(self, own: T) -> Result<Vec<T>> {
        let collective = |all| Collective::Allgather { input: None, output: Blocks::within(&all, size_of::<T>()) };
        self.lend(vec![own; self.comm.size()], collective).await
    }

    /// Takes a value for each partner, and returns one from each.
    pub async fn alltoall<T: Pod>(self, outgoing: &[T]) -> Result<Vec<T>> {
        assert!(outgoing.len() == self.comm.partners().size());
        let (len, blocks) = (size_of_val(outgoing), |half: Buffer| Blocks::within(&half, size_of::<T>()));
        let collective = |both: Buffer| Collective::Alltoall {
            input: Some(blocks(both.part(0..len))),
            output: blocks(both.part(len..2 * len)),
        };
        Ok(self.lend(outgoing.repeat(2), collective).await?.split_off(outgoing.len()))
    }

    /// On an intra-communicator: the least of each value over all ranks.
    pub async fn least(self, values: Vec<i64>) -> Result<Vec<i64>> {
        let reducer = Reducer::new(&Op::Builtin(Builtin::Min), &Named::Int64.into(), 0)?;
        self.lend(values, |output| Collective::Allreduce(Reduction { input: None, output, reducer })).await
    }

    /// Broadcasts bytes or an error, which only the root has. The outer error is that of the broadcast itself.
    pub async fn broadcast_outcome(self, outcome: Option<Result<Vec<u8>>>, root: i32) -> Result<Result<Vec<u8>>> {
        let (class, mut bytes) = match outcome.unwrap_or(Ok(Vec::new())) {
            Ok(bytes) => (0, bytes),
            Err(error) => (error.class() as usize, error.detail().into()),
        };
        let head = self.broadcast(vec![class, bytes.len()], root).await?;
        bytes.resize(head[1], 0);
        let bytes = self.broadcast(bytes, root).await?;
        Ok(match Class::from_value(head[0] as i32) {
            Some(class) => Err(Error::new(class, String::from_utf8_lossy(&bytes))),
            None => Ok(bytes),
        })
    }

    /// Runs a collective on `values`. `collective` must use the buffer that it is given for that call only.
    async fn lend<T: Pod>(self, values: Vec<T>, collective: impl FnOnce(Buffer) -> Collective) -> Result<Vec<T>> {
        let (mut values, number) = (std::mem::ManuallyDrop::new(values), SequenceNumber::of_tag(self.number.tag));
        // SAFETY: the values are neither touched nor freed until the collective has finished.
        let outcome = super::perform(self.comm, &collective(unsafe { Buffer::of_mut(&mut values) }), number).await;
        let values = std::mem::ManuallyDrop::into_inner(values);
        outcome.map(|()| values)
    }
}

pub fn broadcast_values<T: Pod>(comm: &Comm, values: &mut [T], root: i32) -> Result<()> {
    // SAFETY: the call blocks, so the borrow covers the buffer's use.
    super::run(comm, &Collective::Broadcast { buffer: unsafe { Buffer::of_mut(values) }, root })
}

/// Every rank gives equally many values, and gets those of its partners in rank order.
pub fn allgather_values<T: Pod>(comm: &Comm, own: &[T]) -> Result<Vec<T>> {
    let mut all = vec![T::zeroed(); own.len() * comm.partners().size()];
    // SAFETY: the call blocks, so the borrows cover the buffers' use. The input is only read.
    let (input, output) = unsafe { (Buffer::of(own), Buffer::of_mut(&mut all)) };
    super::run(comm, &Collective::Allgather { output: Blocks::within(&output, input.len()), input: Some(input) })?;
    Ok(all)
}

/// Takes a list for each rank, and returns one from each.
pub(crate) fn alltoallv_values<T: Pod>(comm: &Comm, mut outgoing: Vec<Vec<T>>) -> Result<Vec<Vec<T>>> {
    let mut counts: Vec<_> = outgoing.iter().map(|list| vec![list.len()]).collect();
    let mut incoming_counts = counts.clone();
    alltoallv(comm, &mut counts, &mut incoming_counts)?;
    let mut incoming: Vec<_> = incoming_counts.iter().map(|count| vec![T::zeroed(); count[0]]).collect();
    alltoallv(comm, &mut outgoing, &mut incoming).map(|()| incoming)
}

/// Whether every rank of an intra-communicator says yes.
pub fn all_agree(comm: &Comm, yes: bool) -> Result<bool> {
    Ok(comm.engine().block_on(comm.lane(), Exchange::new(comm).least(vec![yes.into()]))? == [1])
}

/// The blocking form of [`Exchange::broadcast_outcome`].
pub fn broadcast_outcome(comm: &Comm, outcome: Option<Result<Vec<u8>>>, root: i32) -> Result<Vec<u8>> {
    comm.engine().block_on(comm.lane(), Exchange::new(comm).broadcast_outcome(outcome, root))?
}

fn alltoallv<T: Pod>(comm: &Comm, outgoing: &mut [Vec<T>], incoming: &mut [Vec<T>]) -> Result<()> {
    // SAFETY: the call blocks, so the borrows cover the buffers' use.
    let block = |list: &mut Vec<T>| unsafe { Buffer::of_mut(list) };
    let [input, output] = [outgoing, incoming].map(|lists| Blocks::Listed(lists.iter_mut().map(block).collect()));
    super::run(comm, &Collective::Alltoall { input: Some(input), output })
}

//! Blocking collectives on plain values, for the other chapters' own use.

use bytemuck::Pod;

use super::{Blocks, Collective, Reduction};
use crate::datatype::{Buffer, Datatype, Named};
use crate::op::{Builtin, Op, Reducer};
use crate::{Comm, Result};

impl Comm {
    pub fn broadcast_values<T: Pod>(&self, values: &mut [T], root: i32) -> Result<()> {
        // SAFETY: the call blocks, so the borrow covers the buffer's use.
        self.run(&Collective::Broadcast { buffer: unsafe { Buffer::of_mut(values) }, root })
    }

    /// Every rank gives equally many values, and gets those of its partners in rank order.
    pub fn allgather_values<T: Pod>(&self, own: &[T]) -> Result<Vec<T>> {
        let mut all = vec![T::zeroed(); own.len() * self.partners().size()];
        // SAFETY: as above; the input is only read.
        let (input, output) = unsafe { (Buffer::of(own), Buffer::of_mut(&mut all)) };
        self.run(&Collective::Allgather { output: Blocks::within(&output, input.len()), input: Some(input) })?;
        Ok(all)
    }

    /// On an intra-communicator, replaces each value by its reduction over all ranks.
    pub fn allreduce_values(&self, values: &mut [i64], op: Builtin) -> Result<()> {
        let reducer = Reducer::new(&Op::Builtin(op), &Datatype::named(Named::Int64), 0)?;
        // SAFETY: as above.
        self.run(&Collective::Allreduce(Reduction { input: None, output: unsafe { Buffer::of_mut(values) }, reducer }))
    }

    /// Whether every rank of an intra-communicator says yes.
    pub fn all_agree(&self, yes: bool) -> Result<bool> {
        let mut verdict = [yes.into()];
        self.allreduce_values(&mut verdict, Builtin::Min)?;
        Ok(verdict == [1])
    }
}

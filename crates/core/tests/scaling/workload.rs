//! Each collective as a simulated rank runs it, on values from which the result can be checked.

use ferry_core::Comm;
use ferry_core::coll::{self, Blocks, Collective, Reduction};
use ferry_core::comm::Sequence;
use ferry_core::datatype::{Buffer, Datatype, Named};
use ferry_core::op::{Builtin, Op, Reducer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Barrier,
    Bcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Scan,
    Exscan,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

/// One call. `count` is the number of 8-byte values in a block, or in the vector of a call that has no blocks.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub call: Call,
    pub count: usize,
    pub root: usize,
}

impl Call {
    pub const ALL: [Self; 11] = {
        use Call::*;
        [Barrier, Bcast, Reduce, Allreduce, ReduceScatter, Scan, Exscan, Gather, Scatter, Allgather, Alltoall]
    };

    pub fn has_blocks(self) -> bool {
        matches!(self, Self::ReduceScatter | Self::Gather | Self::Scatter | Self::Allgather | Self::Alltoall)
    }

    pub fn of(self, count: usize) -> Workload {
        Workload { call: self, count, root: 1 }
    }
}

/// The value that a rank gives at an index of its input.
fn given(rank: usize, index: usize) -> i64 {
    (1_000_003 * (rank + 1) + index) as i64
}

/// The sum of those of the first ranks.
fn sum(ranks: usize, index: usize) -> i64 {
    (1_000_003 * ranks * (ranks + 1) / 2 + ranks * index) as i64
}

impl Workload {
    pub async fn is_right_on(self, comm: &Comm) -> bool {
        let (rank, (input, output)) = (comm.rank(), self.lens(comm));
        let mut input = Vec::from_iter((0..input).map(|index| given(rank, index)));
        let mut output = vec![0; output];
        // SAFETY: the values outlive the collective.
        unsafe { self.perform(comm, Buffer::of_mut(&mut input), Buffer::of_mut(&mut output), Named::Int64).await };
        output.iter().enumerate().all(|(index, &value)| value == self.expected(comm, index))
    }

    /// How many values this rank gives and gets.
    pub fn lens(self, comm: &Comm) -> (usize, usize) {
        let (one, all) = (self.count, self.count * comm.size());
        let at_root = |len| if comm.rank() == self.root { len } else { 0 };
        match self.call {
            Call::Barrier => (0, 0),
            Call::Bcast => (at_root(one), one - at_root(one)),
            Call::Reduce => (one, at_root(one)),
            Call::Allreduce | Call::Scan => (one, one),
            Call::Exscan => (one, if comm.rank() > 0 { one } else { 0 }),
            Call::ReduceScatter => (all, one),
            Call::Gather => (one, at_root(all)),
            Call::Scatter => (at_root(all), one),
            Call::Allgather => (one, all),
            Call::Alltoall => (all, all),
        }
    }

    pub async fn perform(self, comm: &Comm, input: Buffer, output: Buffer, element: Named) {
        let (len, root) = (8 * self.count, self.root as i32);
        let reducer = Reducer::new(&Op::Builtin(Builtin::Sum), &Datatype::named(element), 0).unwrap();
        let reduction = Reduction { input: Some(input.clone()), output: output.clone(), reducer };
        let [inputs, outputs] = [&input, &output].map(|whole| Blocks::within(whole, len));
        let collective = match self.call {
            Call::Barrier => Collective::Barrier,
            Call::Bcast => {
                Collective::Broadcast { buffer: if comm.rank() == self.root { input } else { output }, root }
            }
            Call::Reduce => Collective::Reduce { reduction, root },
            Call::Allreduce => Collective::Allreduce(reduction),
            Call::ReduceScatter => Collective::ReduceScatter { reduction, lens: vec![len; comm.size()] },
            Call::Scan | Call::Exscan => Collective::Scan { reduction, inclusive: self.call == Call::Scan },
            Call::Gather => Collective::Gather { input: Some(input), output: outputs, root },
            Call::Scatter => Collective::Scatter { input: inputs, output: Some(output), root },
            Call::Allgather => Collective::Allgather { input: Some(input), output: outputs },
            Call::Alltoall => Collective::Alltoall { input: Some(inputs), output: outputs },
        };
        coll::perform(comm, &collective, comm.next_number(Sequence::Blocking)).await.unwrap();
    }

    fn expected(self, comm: &Comm, index: usize) -> i64 {
        let (rank, (block, within)) = (comm.rank(), (index / self.count, index % self.count));
        match self.call {
            Call::Barrier | Call::Bcast => given(self.root, index),
            Call::Reduce | Call::Allreduce => sum(comm.size(), index),
            Call::ReduceScatter => sum(comm.size(), rank * self.count + index),
            Call::Scan => sum(rank + 1, index),
            Call::Exscan => sum(rank, index),
            Call::Gather | Call::Allgather => given(block, within),
            Call::Scatter => given(self.root, rank * self.count + index),
            Call::Alltoall => given(block, rank * self.count + within),
        }
    }
}

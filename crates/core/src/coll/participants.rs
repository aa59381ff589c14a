//! Which ranks must make a collective call.
//!
//! The standard says all. But Open MPI and MPICH send no empty messages and do not number their calls, so programs get
//! away with skipping a call on the ranks that have nothing to move. Such a call must leave no trace on the others.

use super::{Blocks, Collective};
use crate::Comm;
use crate::datatype::Buffer;

#[derive(Clone, Copy, PartialEq)]
pub enum Participants {
    All,
    /// Those that have a partner: a neighbour in the topology, or the root of an inter-communicator.
    Partners,
    /// Those with a block that is not empty. Empty blocks are neither sent nor waited for.
    NonEmpty,
    /// No rank has anything to move, and the call does nothing.
    None,
}

impl Collective {
    /// Every rank of a correct program gets the same answer.
    #[inline(always)]
    pub(super) fn participants(&self, comm: &Comm) -> Participants {
        if comm.is_inter() { self.participants_inter() } else { self.participants_intra(comm) }
    }

    #[inline(always)]
    fn participants_intra(&self, comm: &Comm) -> Participants {
        let is_empty = |own: &Option<Buffer>| own.as_ref().is_none_or(Buffer::is_empty);
        let moves_nothing = match self {
            _ if self.lists_blocks() => return Participants::NonEmpty,
            Self::Neighbours { .. } => return Participants::Partners,
            Self::Barrier => false,
            Self::Broadcast { buffer, .. } => buffer.is_empty(),
            Self::Scatter { input, root, .. } if *root as usize == comm.rank() => input.are_empty(),
            Self::Scatter { output, .. } => is_empty(output),
            Self::Gather { input, output, .. } | Self::Allgather { input, output } => {
                is_empty(input) && output.are_empty()
            }
            Self::Alltoall { input, output } => output.are_empty() && input.as_ref().is_none_or(Blocks::are_empty),
            Self::Allreduce(reduction)
            | Self::Reduce { reduction, .. }
            | Self::ReduceScatter { reduction, .. }
            | Self::Scan { reduction, .. } => reduction.operand().is_empty(),
        };
        if moves_nothing { Participants::None } else { Participants::All }
    }

    #[cold]
    fn participants_inter(&self) -> Participants {
        match self.root() {
            _ if self.lists_blocks() => Participants::NonEmpty,
            Some(_) => Participants::Partners,
            None => Participants::All,
        }
    }

    /// Whether this is a gatherv, scatterv, alltoallv or alltoallw, where only a block's two ends know its length.
    fn lists_blocks(&self) -> bool {
        matches!(
            self,
            Self::Gather { output: Blocks::Listed(_), .. }
                | Self::Scatter { input: Blocks::Listed(_), .. }
                | Self::Alltoall { output: Blocks::Listed(_), .. }
        )
    }
}

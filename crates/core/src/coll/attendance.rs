//! Which ranks must make a collective call.
//!
//! The standard says all. But Open MPI and MPICH send no empty messages and do not number their calls, so programs get
//! away with skipping a call on the ranks that have nothing to move. Such a call must leave no trace on the others.

use super::{Blocks, Collective};
use crate::Comm;
use crate::datatype::Buffer;

#[derive(Clone, Copy, PartialEq)]
pub enum Attendance {
    All,
    /// Those that have a partner: a neighbour in the topology, or the root of an inter-communicator.
    Partners,
    /// Those with a block that is not empty. Empty blocks are neither sent nor waited for.
    Filled,
    /// No rank has anything to move, and the call does nothing.
    None,
}

impl Collective {
    /// Every rank of a correct program gets the same answer.
    #[inline(always)]
    pub(super) fn attendance(&self, comm: &Comm) -> Attendance {
        let attendance =
            if comm.is_inter() { self.attendance_between_groups() } else { self.attendance_in_group(comm) };
        if attendance == Attendance::All || comm.process().is_strict() { Attendance::All } else { attendance }
    }

    #[inline(always)]
    fn attendance_in_group(&self, comm: &Comm) -> Attendance {
        let is_empty = |own: &Option<Buffer>| own.as_ref().is_none_or(Buffer::is_empty);
        let moves_nothing = match self {
            _ if self.lists_blocks() => return Attendance::Filled,
            Self::Neighbours { .. } => return Attendance::Partners,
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
        if moves_nothing { Attendance::None } else { Attendance::All }
    }

    #[cold]
    fn attendance_between_groups(&self) -> Attendance {
        match self.root() {
            _ if self.lists_blocks() => Attendance::Filled,
            Some(_) => Attendance::Partners,
            None => Attendance::All,
        }
    }

    /// Whether this is a `v` or `w` form in which each block concerns only the two ranks at its ends.
    #[inline(always)]
    fn lists_blocks(&self) -> bool {
        matches!(
            self,
            Self::Gather { output: Blocks::Listed(_), .. }
                | Self::Scatter { input: Blocks::Listed(_), .. }
                | Self::Alltoall { output: Blocks::Listed(_), .. }
        )
    }
}

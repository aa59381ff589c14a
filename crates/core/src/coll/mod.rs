//! Collective communication.
//!
//! Each algorithm is one `async fn` over a [`Team`]. The blocking form polls it on the stack, and the nonblocking and
//! persistent forms run it as a task. Algorithms see only packed bytes, and are chosen by what all ranks agree on.

mod all;
mod attendance;
mod blocks;
mod broadcast;
mod digest;
mod gather;
mod hosts;
mod inter;
mod neighbours;
mod reduce;
mod scan;
mod scratch;
mod team;
mod tree;
mod turn;
mod values;

use std::sync::Arc;

use self::attendance::Attendance;
pub use self::blocks::Blocks;
pub use self::digest::{Call, Digest};
pub(crate) use self::hosts::Hosts;
use self::team::Team;
pub use self::turn::{Sequence, Turn};
use crate::datatype::Buffer;
use crate::op::Reducer;
use crate::process::Runner;
use crate::tools::DIAGNOSES;
use crate::{Comm, PROC_NULL, ROOT, Request, Result, Status, ensure};

/// A collective call with its arguments. An input of `None` is `MPI_IN_PLACE`. Buffers that do not matter on this
/// rank are empty.
pub enum Collective {
    Barrier,
    Broadcast {
        buffer: Buffer,
        root: i32,
    },
    Gather {
        input: Option<Buffer>,
        output: Blocks,
        root: i32,
    },
    /// An output of `None` is `MPI_IN_PLACE`.
    Scatter {
        input: Blocks,
        output: Option<Buffer>,
        root: i32,
    },
    Allgather {
        input: Option<Buffer>,
        output: Blocks,
    },
    Alltoall {
        input: Option<Blocks>,
        output: Blocks,
    },
    Reduce {
        reduction: Reduction,
        root: i32,
    },
    Allreduce(Reduction),
    /// `lens` has the bytes for each rank. In place, the output is the whole vector.
    ReduceScatter {
        reduction: Reduction,
        lens: Vec<usize>,
    },
    Scan {
        reduction: Reduction,
        inclusive: bool,
    },
    /// A block for each destination, and one for each source.
    Neighbours {
        input: Blocks,
        output: Blocks,
    },
}

pub struct Reduction {
    pub input: Option<Buffer>,
    pub output: Buffer,
    pub reducer: Reducer,
}

impl Comm {
    /// The blocking form.
    pub fn run(&self, collective: &Collective) -> Result<()> {
        self.check(collective)?;
        let (digest, attendance) = (collective.digest(), collective.attendance(self));
        let turn = self.turn_for(digest, attendance, Sequence::Blocking);
        // SAFETY: the algorithm runs to its end before the team goes.
        let mut team = unsafe { Team::new(self, turn, digest, self.process().spins()) };
        self.process().block_on(self.lane(), collective.perform(&mut team, attendance));
        self.process().be_fair(self.lane());
        team.outcome()
    }

    /// The nonblocking form.
    pub fn start(self: &Arc<Self>, collective: Collective) -> Result<Request> {
        self.check(&collective)?;
        let turn = self.nonblocking_turn(&collective);
        Ok(self.spawn_collective(collective, turn))
    }

    /// The persistent form. All rounds share one turn, since messages between two ranks stay in order.
    pub fn prepare(self: &Arc<Self>, collective: Collective) -> Result<Request> {
        self.check(&collective)?;
        let (comm, turn, collective) = (self.clone(), self.nonblocking_turn(&collective), Arc::new(collective));
        let start = move || Ok(comm.spawn_collective(collective.clone(), turn));
        self.process().persistent(self.lane(), self.owner(), Box::new(start))
    }

    /// The form for use within a task. One turn may serve several collectives, one after the other.
    pub async fn perform(&self, collective: &Collective, turn: Turn) -> Result<()> {
        // SAFETY: as in `run`, since no future is dropped before it has finished.
        let mut team = unsafe { Team::new(self, turn, collective.digest(), 0) };
        collective.perform(&mut team, collective.attendance(self)).await;
        team.outcome()
    }

    pub fn barrier(&self) -> Result<()> {
        self.run(&Collective::Barrier)
    }

    /// Whether this rank is the root. It also tells which arguments matter here.
    #[inline(always)]
    pub fn is_root(&self, root: i32) -> Result<bool> {
        let (size, special) = (self.partners().size(), self.is_inter() && (root == ROOT || root == PROC_NULL));
        ensure!(special || (root as usize) < size, Root, "the root is {root}; {} has {size} ranks", self.describe());
        Ok(root == if self.is_inter() { ROOT } else { self.rank() as i32 })
    }

    fn nonblocking_turn(&self, collective: &Collective) -> Turn {
        self.turn_for(collective.digest(), collective.attendance(self), Sequence::Nonblocking)
    }

    fn spawn_collective(
        self: &Arc<Self>,
        collective: impl std::borrow::Borrow<Collective> + Send + 'static,
        turn: Turn,
    ) -> Request {
        let has_user_op = collective.borrow().reduction().is_some_and(|it| it.reducer.kernel().is_none());
        let (comm, runner) = (self.clone(), if has_user_op { Runner::User } else { Runner::Helper });
        self.process().spawn(self.lane(), self.owner(), runner, async move {
            let collective = collective.borrow();
            comm.perform(collective, turn).await.map(|()| Status::EMPTY)
        })
    }

    #[inline(always)]
    fn check(&self, collective: &Collective) -> Result<()> {
        if self.is_inter() {
            ensure!(!matches!(collective, Collective::Scan { .. }), Comm, "a scan needs an intra-communicator");
            ensure!(!collective.is_in_place(), Buffer, "MPI_IN_PLACE has no meaning on an inter-communicator");
        }
        if let Some(root) = collective.root() {
            ensure!(self.is_root(root)? || !collective.is_in_place(), Buffer, "only the root may pass MPI_IN_PLACE");
        }
        if self.process().is_strict() {
            ensure!(!collective.is_aliased(self), Buffer, "sendbuf and recvbuf are the same; use MPI_IN_PLACE");
        }
        Ok(())
    }
}

impl Collective {
    /// Whether this rank's input begins just where its place in the output does.
    #[cold]
    fn is_aliased(&self, comm: &Comm) -> bool {
        let is_own_block = |own: &Buffer, blocks: &Blocks| {
            !comm.is_inter() && blocks.has(comm.rank()) && own.starts_with(&blocks.get(comm.rank()))
        };
        match self {
            Self::Gather { input: Some(own), output: blocks, .. }
            | Self::Allgather { input: Some(own), output: blocks }
            | Self::Scatter { output: Some(own), input: blocks, .. } => is_own_block(own, blocks),
            Self::Alltoall { input: Some(input), output } => {
                !comm.is_inter() && is_own_block(&input.get(comm.rank()), output)
            }
            _ => {
                self.reduction().is_some_and(|it| it.input.as_ref().is_some_and(|input| input.starts_with(&it.output)))
            }
        }
    }

    async fn perform(&self, team: &mut Team<'_>, attendance: Attendance) {
        team.omits_empty = attendance == Attendance::Filled;
        if attendance == Attendance::None {
            return;
        } else if team.comm.is_inter() {
            return Box::pin(inter::perform(team, self)).await;
        }
        match self {
            Self::Barrier => all::barrier(team).await,
            Self::Broadcast { buffer, root } => broadcast::broadcast(team, buffer, *root as usize).await,
            Self::Gather { input, output, root } => gather::gather(team, input.as_ref(), output, *root as usize).await,
            Self::Scatter { input, output, root } => {
                gather::scatter(team, input, output.as_ref(), *root as usize).await
            }
            Self::Allgather { input, output } => all::allgather(team, input.as_ref(), output).await,
            Self::Alltoall { input, output } => all::alltoall(team, input.as_ref(), output).await,
            Self::Reduce { reduction, root } => reduce::reduce(team, reduction, *root as usize).await,
            Self::Allreduce(reduction) => reduce::allreduce(team, reduction).await,
            Self::ReduceScatter { reduction, lens } => reduce::reduce_scatter(team, reduction, lens).await,
            Self::Scan { reduction, inclusive } => scan::scan(team, reduction, *inclusive).await,
            Self::Neighbours { input, output } => neighbours::exchange(team, input, output).await,
        }
    }

    #[inline]
    pub(crate) fn digest(&self) -> Digest {
        let call = match self {
            Self::Barrier => Call::Barrier,
            Self::Broadcast { .. } => Call::Bcast,
            Self::Gather { .. } => Call::Gather,
            Self::Scatter { .. } => Call::Scatter,
            Self::Allgather { .. } => Call::Allgather,
            Self::Alltoall { .. } => Call::Alltoall,
            Self::Reduce { .. } => Call::Reduce,
            Self::Allreduce(_) => Call::Allreduce,
            Self::ReduceScatter { .. } => Call::ReduceScatter,
            Self::Scan { inclusive: true, .. } => Call::Scan,
            Self::Scan { inclusive: false, .. } => Call::Exscan,
            Self::Neighbours { .. } => Call::Neighbours,
        };
        if !DIAGNOSES {
            return Digest::new(call, 0, 0);
        }
        Digest::new(call, self.reduction().map_or(0, |it| it.reducer.code()), self.root().unwrap_or(0))
    }

    #[inline]
    fn root(&self) -> Option<i32> {
        match self {
            Self::Broadcast { root, .. }
            | Self::Gather { root, .. }
            | Self::Scatter { root, .. }
            | Self::Reduce { root, .. } => Some(*root),
            _ => None,
        }
    }

    #[inline]
    fn reduction(&self) -> Option<&Reduction> {
        match self {
            Self::Allreduce(reduction)
            | Self::Reduce { reduction, .. }
            | Self::ReduceScatter { reduction, .. }
            | Self::Scan { reduction, .. } => Some(reduction),
            _ => None,
        }
    }

    fn is_in_place(&self) -> bool {
        match self {
            Self::Gather { input: own, .. }
            | Self::Allgather { input: own, .. }
            | Self::Scatter { output: own, .. } => own.is_none(),
            Self::Alltoall { input, .. } => input.is_none(),
            _ => self.reduction().is_some_and(|it| it.input.is_none()),
        }
    }
}

impl Reduction {
    #[inline]
    fn operand(&self) -> &Buffer {
        self.input.as_ref().unwrap_or(&self.output)
    }

    /// Whether the call is in place, or passes one buffer for both, which comes to the same.
    fn overwrites_operand(&self) -> bool {
        self.input.as_ref().is_none_or(|input| input.starts_with(&self.output))
    }
}

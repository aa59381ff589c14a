//! Collective communication.
//!
//! Each algorithm is one `async fn` over a [`Schedule`]. The blocking form polls it on the stack, and the nonblocking
//! and persistent forms run it as a task. Algorithms see only packed bytes. [`algorithm`] has the table that chooses
//! among them, and [`host`] those for shared memory.

mod algorithm;
mod allgather;
mod alltoall;
mod barrier;
mod blocks;
mod broadcast;
mod buffers;
mod check;
mod gather;
mod host;
mod inter;
mod monitoring;
mod neighbours;
mod participants;
mod reduce;
mod scan;
mod schedule;
mod signature;
mod slices;
mod subgroup;
mod temp;
mod tree;
mod values;

use std::sync::Arc;

use ferry_engine::Runner;
use ferry_params::DIAGNOSES;

use self::algorithm::Algorithm;
pub use self::blocks::Blocks;
pub use self::check::{CallForm, check_call};
pub use self::monitoring::observe;
use self::participants::Participants;
use self::schedule::{LengthRule, Schedule};
use self::signature::CallKind;
pub(crate) use self::signature::CallSignature;
use self::subgroup::Subgroup;
pub(crate) use self::values::alltoallv_values;
pub use self::values::{Exchange, all_agree, allgather_values, broadcast_outcome, broadcast_values};
use crate::comm::{Sequence, SequenceNumber};
use crate::datatype::Buffer;
use crate::op::Reducer;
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

/// Expands to `$then!($sched, call)`, with the call of the collective's algorithm on the schedule that `$sched` names.
macro_rules! with_algorithm {
    ($collective:expr, $sched:ident, $then:ident) => {
        match $collective {
            Collective::Barrier => $then!($sched, barrier::barrier($sched)),
            Collective::Broadcast { buffer, root } => {
                $then!($sched, broadcast::broadcast($sched, buffer, *root as usize))
            }
            Collective::Gather { input, output, root } => {
                $then!($sched, gather::gather($sched, input.as_ref(), output, *root as usize))
            }
            Collective::Scatter { input, output, root } => {
                $then!($sched, gather::scatter($sched, input, output.as_ref(), *root as usize))
            }
            Collective::Allgather { input, output } => {
                $then!($sched, allgather::allgather($sched, input.as_ref(), output))
            }
            Collective::Alltoall { input, output } => {
                $then!($sched, alltoall::alltoall($sched, input.as_ref(), output))
            }
            Collective::Reduce { reduction, root } => $then!($sched, reduce::reduce($sched, reduction, *root as usize)),
            Collective::Allreduce(reduction) => $then!($sched, reduce::allreduce($sched, reduction)),
            Collective::ReduceScatter { reduction, lens } => {
                $then!($sched, reduce::reduce_scatter($sched, reduction, lens))
            }
            Collective::Scan { reduction, inclusive } => $then!($sched, scan::scan($sched, reduction, *inclusive)),
            Collective::Neighbours { input, output } => $then!($sched, neighbours::exchange($sched, input, output)),
        }
    };
}

/// The blocking form. Where the kind of collective is a constant, this comes down to its checks and one call.
#[inline(always)]
pub fn run(comm: &Comm, collective: &Collective) -> Result<()> {
    if comm.is_inter() {
        return run_any(comm, collective);
    }
    check(comm, collective)?;
    let (signature, participants) = (collective.signature(), collective.participants(comm));
    macro_rules! block {
        ($sched:ident, $call:expr) => {
            Schedule::run(comm, signature, participants, async |$sched| $call.await)
        };
    }
    if participants == Participants::None { Ok(()) } else { with_algorithm!(collective, sched, block) }
}

/// The same in one piece of code for all collectives, also on inter-communicators.
#[inline(never)]
fn run_any(comm: &Comm, collective: &Collective) -> Result<()> {
    check(comm, collective)?;
    let participants = collective.participants(comm);
    Schedule::run(comm, collective.signature(), participants, async |sched| {
        collective.perform(sched, participants).await
    })
}

/// The nonblocking form.
pub fn start(comm: &Arc<Comm>, collective: Collective) -> Result<Request> {
    check(comm, &collective)?;
    spawn_collective(comm, collective, |collective| nonblocking_number(comm, collective))
}

/// The persistent form. All rounds share one tag, since messages between two ranks stay in order.
pub fn prepare(comm: &Arc<Comm>, collective: Collective) -> Result<Request> {
    check(comm, &collective)?;
    let (owner, mut number, collective) = (comm.clone(), nonblocking_number(comm, &collective), Arc::new(collective));
    let start = move || {
        spawn_collective(&owner, collective.clone(), |_| {
            number = number.next_round();
            number
        })
    };
    comm.persistent(Box::new(start))
}

/// The form for use within a task.
pub async fn perform(comm: &Comm, collective: &Collective, number: SequenceNumber) -> Result<()> {
    Schedule::perform(comm, collective, number).await
}

pub fn barrier(comm: &Comm) -> Result<()> {
    run_any(comm, &Collective::Barrier)
}

/// Checks a root argument, and says whether it names this rank.
#[inline(always)]
pub fn is_root(comm: &Comm, root: i32) -> Result<bool> {
    let (size, special) = (comm.partners().size(), comm.is_inter() && (root == ROOT || root == PROC_NULL));
    ensure!(special || (root as usize) < size, Root, "the root is {root}; {} has {size} ranks", comm.describe());
    Ok(root == if comm.is_inter() { ROOT } else { comm.rank() as i32 })
}

fn number_for(comm: &Comm, signature: CallSignature, participants: Participants, sequence: Sequence) -> SequenceNumber {
    match (participants, sequence) {
        // A call that some ranks may skip must not advance the sequence number, or the ranks would disagree on it. But
        // nonblocking calls overlap, so one that sends anything needs a number of its own.
        (Participants::All, _) | (Participants::Partners | Participants::NonEmpty, Sequence::Nonblocking) => {
            comm.next_number(sequence)
        }
        _ => comm.shared_number(sequence, signature.call_bit()),
    }
}

fn nonblocking_number(comm: &Comm, collective: &Collective) -> SequenceNumber {
    number_for(comm, collective.signature(), collective.participants(comm), Sequence::Nonblocking)
}

/// A call that is refused takes no number.
fn spawn_collective(
    comm: &Arc<Comm>,
    collective: impl std::borrow::Borrow<Collective> + Send + 'static,
    take_number: impl FnOnce(&Collective) -> SequenceNumber,
) -> Result<Request> {
    let has_user_op = collective.borrow().reduction().is_some_and(|it| it.reducer.kernel().is_none());
    let runner = if has_user_op { Runner::User } else { Runner::ProgressThread };
    comm.engine().try_spawn(comm.lane(), comm.owner(), runner, || {
        let (owner, number) = (comm.clone(), take_number(collective.borrow()));
        async move { perform(&owner, collective.borrow(), number).await.map(|()| Status::EMPTY) }
    })
}

#[inline(always)]
fn check(comm: &Comm, collective: &Collective) -> Result<()> {
    if comm.is_inter() {
        ensure!(!matches!(collective, Collective::Scan { .. }), Comm, "a scan needs an intra-communicator");
        ensure!(!collective.is_in_place(), Buffer, "MPI_IN_PLACE has no meaning on an inter-communicator");
    }
    if let Some(root) = collective.root() {
        ensure!(is_root(comm, root)? || !collective.is_in_place(), Buffer, "only the root may pass MPI_IN_PLACE");
    }
    Ok(())
}

impl Collective {
    /// Whether the send buffer starts at the same byte as this rank's own part of the receive buffer.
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

    async fn perform(&self, sched: &mut Schedule<'_>, participants: Participants) {
        if participants == Participants::None {
            return;
        } else if sched.comm.is_inter() {
            return Box::pin(inter::perform(sched, self)).await;
        }
        macro_rules! wait {
            ($sched:ident, $call:expr) => {
                $call.await
            };
        }
        with_algorithm!(self, sched, wait)
    }

    #[inline(always)]
    fn signature(&self) -> CallSignature {
        let call = match self {
            Self::Barrier => CallKind::Barrier,
            Self::Broadcast { .. } => CallKind::Bcast,
            Self::Gather { .. } => CallKind::Gather,
            Self::Scatter { .. } => CallKind::Scatter,
            Self::Allgather { .. } => CallKind::Allgather,
            Self::Alltoall { .. } => CallKind::Alltoall,
            Self::Reduce { .. } => CallKind::Reduce,
            Self::Allreduce(_) => CallKind::Allreduce,
            Self::ReduceScatter { .. } => CallKind::ReduceScatter,
            Self::Scan { inclusive: true, .. } => CallKind::Scan,
            Self::Scan { inclusive: false, .. } => CallKind::Exscan,
            Self::Neighbours { .. } => CallKind::Neighbours,
        };
        if !DIAGNOSES {
            return CallSignature::new(call, 0, 0);
        }
        CallSignature::new(call, self.reduction().map_or(0, |it| it.reducer.code()), self.root().unwrap_or(0))
    }

    #[inline(always)]
    fn root(&self) -> Option<i32> {
        match self {
            Self::Broadcast { root, .. }
            | Self::Gather { root, .. }
            | Self::Scatter { root, .. }
            | Self::Reduce { root, .. } => Some(*root),
            _ => None,
        }
    }

    #[inline(always)]
    fn reduction(&self) -> Option<&Reduction> {
        match self {
            Self::Allreduce(reduction)
            | Self::Reduce { reduction, .. }
            | Self::ReduceScatter { reduction, .. }
            | Self::Scan { reduction, .. } => Some(reduction),
            _ => None,
        }
    }

    #[inline(always)]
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
    fn operand(&self) -> &Buffer {
        self.input.as_ref().unwrap_or(&self.output)
    }

    /// Whether the call is in place, or passes one buffer for both, which comes to the same.
    fn overwrites_operand(&self) -> bool {
        self.input.as_ref().is_none_or(|input| input.starts_with(&self.output))
    }
}

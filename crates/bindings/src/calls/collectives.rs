//! Collective communication. Each function serves the blocking, nonblocking and persistent forms.

use std::sync::Arc;

use ferry_core::coll::{Blocks, Collective, Reduction, Sequence};
use ferry_core::datatype::{Buffer, Datatype};
use ferry_core::op::{Op, Reducer};
use ferry_core::{Class, Comm, Error, PROC_NULL, Request, Result, error};

use crate::call::Arg;
use crate::convert::FromArg;
use crate::{Address, Array, Entry, Form, Lazy};

type Started = Result<Option<Request>>;
type Counts = Array<usize>;
type Displacements = Array<isize>;
type Type<'a> = Lazy<&'a Datatype>;

#[inline(always)]
pub fn barrier(comm: &Arc<Comm>, form: Form) -> Started {
    launch(comm, form, Collective::Barrier)
}

#[inline(always)]
pub fn bcast(comm: &Arc<Comm>, form: Form, buffer: Lazy<Buffer>, root: i32) -> Started {
    let buffer = match root {
        PROC_NULL => Buffer::EMPTY,
        _ => buffer.get_inline().or_else(|error| unused_if_alone(comm, error))?,
    };
    launch(comm, form, Collective::Broadcast { buffer, root })
}

#[inline(always)]
pub fn gather(comm: &Arc<Comm>, form: Form, sendbuf: OwnPart, recvbuf: Series, root: i32) -> Started {
    let output = if comm.is_root(root)? { recvbuf.required(partners(comm))? } else { Blocks::EMPTY };
    launch(comm, form, Collective::Gather { input: sendbuf.get(comm, root)?, output, root })
}

#[inline(always)]
pub fn gatherv(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: OwnPart,
    recvbuf: Lazy<Address>,
    recvcounts: Counts,
    displs: Displacements,
    recvtype: Type,
    root: i32,
) -> Started {
    let output = if comm.is_root(root)? {
        varied(recvbuf.get()?, &recvcounts, &displs, &recvtype, partners(comm))?
    } else {
        Blocks::UNLISTED
    };
    launch(comm, form, Collective::Gather { input: sendbuf.get(comm, root)?, output, root })
}

#[inline(always)]
pub fn scatter(comm: &Arc<Comm>, form: Form, sendbuf: Series, recvbuf: OwnPart, root: i32) -> Started {
    let input = if comm.is_root(root)? { sendbuf.required(partners(comm))? } else { Blocks::EMPTY };
    launch(comm, form, Collective::Scatter { input, output: recvbuf.get(comm, root)?, root })
}

#[inline(always)]
pub fn scatterv(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Lazy<Address>,
    sendcounts: Counts,
    displs: Displacements,
    sendtype: Type,
    recvbuf: OwnPart,
    root: i32,
) -> Started {
    let input = if comm.is_root(root)? {
        varied(sendbuf.get()?, &sendcounts, &displs, &sendtype, partners(comm))?
    } else {
        Blocks::UNLISTED
    };
    launch(comm, form, Collective::Scatter { input, output: recvbuf.get(comm, root)?, root })
}

#[inline(always)]
pub fn allgather(comm: &Arc<Comm>, form: Form, sendbuf: Option<Buffer>, recvbuf: Series) -> Started {
    launch(comm, form, Collective::Allgather { input: sendbuf, output: recvbuf.required(partners(comm))? })
}

#[inline(always)]
pub fn allgatherv(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Option<Buffer>,
    recvbuf: Address,
    recvcounts: Counts,
    displs: Displacements,
    recvtype: Type,
) -> Started {
    let output = varied(recvbuf, &recvcounts, &displs, &recvtype, partners(comm))?;
    launch(comm, form, Collective::Allgather { input: sendbuf, output })
}

#[inline(always)]
pub fn alltoall(comm: &Arc<Comm>, form: Form, sendbuf: Series, recvbuf: Series) -> Started {
    launch(
        comm,
        form,
        Collective::Alltoall { input: sendbuf.blocks(partners(comm))?, output: recvbuf.required(partners(comm))? },
    )
}

#[inline(always)]
pub fn alltoallv(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Option<Address>,
    sendcounts: Counts,
    sdispls: Displacements,
    sendtype: Type,
    recvbuf: Address,
    recvcounts: Counts,
    rdispls: Displacements,
    recvtype: Type,
) -> Started {
    let input = sendbuf.map(|base| varied(base, &sendcounts, &sdispls, &sendtype, partners(comm))).transpose()?;
    launch(
        comm,
        form,
        Collective::Alltoall { input, output: varied(recvbuf, &recvcounts, &rdispls, &recvtype, partners(comm))? },
    )
}

#[inline(always)]
pub fn alltoallw(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Option<Address>,
    sendcounts: Counts,
    sdispls: Displacements,
    sendtypes: Array<&Datatype>,
    recvbuf: Address,
    recvcounts: Counts,
    rdispls: Displacements,
    recvtypes: Array<&Datatype>,
) -> Started {
    let input = sendbuf.map(|base| mixed(base, &sendcounts, &sdispls, &sendtypes, partners(comm))).transpose()?;
    launch(
        comm,
        form,
        Collective::Alltoall { input, output: mixed(recvbuf, &recvcounts, &rdispls, &recvtypes, partners(comm))? },
    )
}

#[inline(always)]
pub fn reduce(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: OwnPart,
    recvbuf: Lazy<Buffer>,
    datatype: &Entry<Datatype>,
    op: &Op,
    root: i32,
) -> Started {
    let output = if comm.is_root(root)? { recvbuf.get_inline()? } else { Buffer::EMPTY };
    if root == PROC_NULL {
        // Such a rank only takes its turn, whatever its other arguments say.
        return launch(comm, form, Collective::Broadcast { buffer: Buffer::EMPTY, root });
    }
    launch(
        comm,
        form,
        Collective::Reduce { reduction: reduction(sendbuf.get(comm, root)?, output, datatype, op)?, root },
    )
}

#[inline(always)]
pub fn allreduce(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Option<Buffer>,
    recvbuf: Buffer,
    datatype: &Entry<Datatype>,
    op: &Op,
) -> Started {
    launch(comm, form, Collective::Allreduce(reduction(sendbuf, recvbuf, datatype, op)?))
}

pub fn reduce_scatter(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Option<Address>,
    recvbuf: Address,
    recvcounts: Counts,
    datatype: &Entry<Datatype>,
    op: &Op,
) -> Started {
    launch(comm, form, scattered(comm, sendbuf, recvbuf, recvcounts.take(comm.size())?, datatype, op)?)
}

pub fn reduce_scatter_block(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Option<Address>,
    recvbuf: Address,
    recvcount: usize,
    datatype: &Entry<Datatype>,
    op: &Op,
) -> Started {
    launch(comm, form, scattered(comm, sendbuf, recvbuf, vec![recvcount; comm.size()], datatype, op)?)
}

#[inline(always)]
pub fn scan(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Option<Buffer>,
    recvbuf: Buffer,
    datatype: &Entry<Datatype>,
    op: &Op,
) -> Started {
    launch(comm, form, Collective::Scan { reduction: reduction(sendbuf, recvbuf, datatype, op)?, inclusive: true })
}

pub fn exscan(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Option<Buffer>,
    recvbuf: Lazy<Buffer>,
    datatype: &Entry<Datatype>,
    op: &Op,
) -> Started {
    // The first rank gets no result, so its buffer may be anything.
    let output =
        if comm.rank() == 0 && sendbuf.is_some() { recvbuf.get().unwrap_or_default() } else { recvbuf.get()? };
    launch(comm, form, Collective::Scan { reduction: reduction(sendbuf, output, datatype, op)?, inclusive: false })
}

#[inline(always)]
pub fn neighbor_allgather(comm: &Arc<Comm>, form: Form, sendbuf: Buffer, recvbuf: Series) -> Started {
    let output = recvbuf.required(comm.neighbours()?.sources.len())?;
    launch(comm, form, Collective::Neighbours { input: Blocks::Regular { first: sendbuf, stride: 0 }, output })
}

#[inline(always)]
pub fn neighbor_allgatherv(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Buffer,
    recvbuf: Address,
    recvcounts: Counts,
    displs: Displacements,
    recvtype: Type,
) -> Started {
    let output = varied(recvbuf, &recvcounts, &displs, &recvtype, comm.neighbours()?.sources.len())?;
    launch(comm, form, Collective::Neighbours { input: Blocks::Regular { first: sendbuf, stride: 0 }, output })
}

#[inline(always)]
pub fn neighbor_alltoall(comm: &Arc<Comm>, form: Form, sendbuf: Series, recvbuf: Series) -> Started {
    let neighbours = comm.neighbours()?;
    let (input, output) =
        (sendbuf.required(neighbours.destinations.len())?, recvbuf.required(neighbours.sources.len())?);
    launch(comm, form, Collective::Neighbours { input, output })
}

#[inline(always)]
pub fn neighbor_alltoallv(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Address,
    sendcounts: Counts,
    sdispls: Displacements,
    sendtype: Type,
    recvbuf: Address,
    recvcounts: Counts,
    rdispls: Displacements,
    recvtype: Type,
) -> Started {
    let neighbours = comm.neighbours()?;
    let input = varied(sendbuf, &sendcounts, &sdispls, &sendtype, neighbours.destinations.len())?;
    let output = varied(recvbuf, &recvcounts, &rdispls, &recvtype, neighbours.sources.len())?;
    launch(comm, form, Collective::Neighbours { input, output })
}

pub fn neighbor_alltoallw(
    comm: &Arc<Comm>,
    form: Form,
    sendbuf: Address,
    sendcounts: Counts,
    sdispls: Displacements,
    sendtypes: Array<&Datatype>,
    recvbuf: Address,
    recvcounts: Counts,
    rdispls: Displacements,
    recvtypes: Array<&Datatype>,
) -> Started {
    let neighbours = comm.neighbours()?;
    let input = mixed(sendbuf, &sendcounts, &sdispls, &sendtypes, neighbours.destinations.len())?;
    let output = mixed(recvbuf, &recvcounts, &rdispls, &recvtypes, neighbours.sources.len())?;
    launch(comm, form, Collective::Neighbours { input, output })
}

/// A buffer whose count is that of each of several blocks.
pub struct Series(Arg);

impl FromArg for Series {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg))
    }
}

impl Series {
    /// Nothing for `MPI_IN_PLACE`.
    #[inline(always)]
    fn blocks(&self, blocks: usize) -> Result<Option<Blocks>> {
        Ok(if Option::<Address>::from_arg(self.0)?.is_some() { Some(self.required(blocks)?) } else { None })
    }

    #[inline(always)]
    fn required(&self, blocks: usize) -> Result<Blocks> {
        let (Some(count), Some(datatype)) = (self.0.link(0), self.0.link(1)) else {
            unreachable!("the table links them")
        };
        let (address, count, datatype) =
            (Address::from_arg(self.0)?, usize::from_arg(count)?, <&Datatype>::from_arg(datatype)?);
        // SAFETY: the standard requires it of the caller.
        unsafe { Blocks::regular(address, if blocks == 0 { 0 } else { count }, datatype, blocks) }
    }
}

#[inline(always)]
fn launch(comm: &Arc<Comm>, form: Form, collective: Collective) -> Started {
    match form {
        Form::Blocking => comm.observe_collective(&collective, Sequence::Blocking),
        Form::Nonblocking => comm.observe_collective(&collective, Sequence::Nonblocking),
        Form::Persistent => comm.check_collective(&collective, Sequence::Nonblocking),
    }
    match form {
        Form::Blocking => comm.run(&collective).map(|()| None),
        Form::Nonblocking => comm.start(collective).map(Some),
        Form::Persistent => comm.prepare(collective).map(Some),
    }
}

/// Open MPI does not look at the buffer of a broadcast that has nobody to go to.
#[cold]
fn unused_if_alone(comm: &Comm, error: Error) -> Result<Buffer> {
    let is_unused = error.class() == Class::Buffer && comm.size() == 1 && !comm.is_inter();
    if is_unused && !comm.process().is_strict() { Ok(Buffer::EMPTY) } else { Err(error) }
}

#[inline(always)]
fn partners(comm: &Comm) -> usize {
    comm.partners().size()
}

/// A rank's own part of a rooted collective. `None` is `MPI_IN_PLACE`.
pub struct OwnPart(Arg);

impl FromArg for OwnPart {
    #[inline(always)]
    fn from_arg(arg: Arg) -> Result<Self> {
        Ok(Self(arg))
    }
}

impl OwnPart {
    #[inline(always)]
    fn get(&self, comm: &Comm, root: i32) -> Result<Option<Buffer>> {
        // In the root's group of an inter-communicator, where `root` is a constant, nobody has a part of their own.
        if root < 0 {
            return Ok(Some(Buffer::EMPTY));
        }
        match Option::from_arg(self.0)? {
            None if root as usize != comm.rank() && self.is_empty() && !comm.process().is_strict() => {
                Ok(Some(Buffer::EMPTY))
            }
            part => Ok(part),
        }
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.0.link(0).is_some_and(|count| count.value() == 0)
    }
}

#[inline(always)]
fn reduction(input: Option<Buffer>, output: Buffer, datatype: &Entry<Datatype>, op: &Op) -> Result<Reduction> {
    op.check_is_reduction()?;

    Ok(Reduction { input, output, reducer: Reducer::new(op, &datatype.value, datatype.object.id)? })
}

fn scattered(
    comm: &Comm,
    input: Option<Address>,
    output: Address,
    mut counts: Vec<usize>,
    datatype: &Entry<Datatype>,
    op: &Op,
) -> Result<Collective> {
    let total = counts.iter().try_fold(0_usize, |total, &count| total.checked_add(count));
    let total = total.ok_or_else(|| error!(Count, "the sum of the counts overflows"))?;
    // SAFETY: the standard requires it of the caller.
    let buffer = |address, count| unsafe { Buffer::new(address, count, &datatype.value) };
    let output = buffer(output, if input.is_some() { counts[comm.rank()] } else { total })?;
    let reduction = reduction(input.map(|input| buffer(input, total)).transpose()?, output, datatype, op)?;
    counts.iter_mut().for_each(|count| *count *= datatype.value.size());
    Ok(Collective::ReduceScatter { reduction, lens: counts })
}

/// The blocks of a `v` form, whose displacements count elements.
#[inline(always)]
fn varied(
    base: Address,
    counts: &Counts,
    displacements: &Displacements,
    datatype: &Type,
    blocks: usize,
) -> Result<Blocks> {
    let datatype = datatype.get_inline()?;
    listed(base, counts, blocks, |index| {
        let elements = displacements.get(index)?;
        let bytes = elements.checked_mul(datatype.extent());
        Ok((bytes.ok_or_else(|| error!(Arg, "a displacement of {elements} elements overflows an address"))?, datatype))
    })
}

/// The blocks of a `w` form, whose displacements count bytes.
#[inline(always)]
fn mixed(
    base: Address,
    counts: &Counts,
    displacements: &Displacements,
    datatypes: &Array<&Datatype>,
    blocks: usize,
) -> Result<Blocks> {
    listed(base, counts, blocks, |index| Ok((displacements.get(index)?, datatypes.get(index)?)))
}

#[inline(always)]
fn listed<'a>(
    base: Address,
    counts: &Counts,
    blocks: usize,
    place: impl Fn(usize) -> Result<(isize, &'a Datatype)>,
) -> Result<Blocks> {
    let mut buffers = Vec::with_capacity(blocks);
    for index in 0..blocks {
        buffers.push(match counts.get(index)? {
            0 => Buffer::EMPTY,
            count => {
                let (offset, datatype) = place(index)?;
                // SAFETY: the standard requires it of the caller.
                unsafe { Buffer::new(base.wrapping_offset(offset), count, datatype) }?
            }
        });
    }
    Ok(Blocks::Listed(buffers))
}

//! The program's memory that a collective reads and writes, for the checks of buffers.

use super::{Blocks, Collective, Reduction, is_root};
use crate::datatype::Buffer;
use crate::tools::check::memory::Usage;
use crate::{Comm, Result};

/// `sent` and `received` say what becomes of the data that this rank gives and takes.
pub fn examine(comm: &Comm, collective: &Collective, sent: Usage, received: Usage) -> Result<()> {
    let one = |name, buffer: &Buffer, usage| comm.process().tools().examine(name, buffer, usage);
    let blocks = |name, blocks: &Blocks, partners: &[i32], usage| {
        let mut used = (0..partners.len()).filter(|&block| partners[block] >= 0 && blocks.has(block));
        used.try_for_each(|block| one(name, &blocks.get(block), usage))
    };
    let everyone = &Vec::from_iter(0..comm.partners().size() as i32);
    let operands = |Reduction { input, output, .. }: &Reduction, has_result: bool| {
        one(if input.is_some() { "sendbuf" } else { "recvbuf" }, input.as_ref().unwrap_or(output), sent)?;
        if has_result { one("recvbuf", output, received) } else { Ok(()) }
    };
    match collective {
        Collective::Barrier => Ok(()),
        Collective::Broadcast { buffer, root } => {
            one("buffer", buffer, if is_root(comm, *root)? { sent } else { received })
        }
        Collective::Gather { input, output, .. } | Collective::Allgather { input, output } => {
            input.iter().try_for_each(|input| one("sendbuf", input, sent))?;
            blocks("recvbuf", output, everyone, received)
        }
        Collective::Scatter { input, output, .. } => {
            blocks("sendbuf", input, everyone, sent)?;
            output.iter().try_for_each(|output| one("recvbuf", output, received))
        }
        Collective::Alltoall { input, output } => {
            input.iter().try_for_each(|input| blocks("sendbuf", input, everyone, sent))?;
            blocks("recvbuf", output, everyone, received)
        }
        Collective::Neighbours { input, output } => {
            let neighbours = comm.neighbours()?;
            blocks("sendbuf", input, &neighbours.destinations, sent)?;
            blocks("recvbuf", output, &neighbours.sources, received)
        }
        Collective::Scan { reduction, inclusive } => operands(reduction, *inclusive || comm.rank() > 0),
        Collective::Reduce { reduction, .. }
        | Collective::Allreduce(reduction)
        | Collective::ReduceScatter { reduction, .. } => operands(reduction, true),
    }
}

//! The data access calls. They differ in how they are positioned, whether they block, and whether they are collective.

use std::sync::Arc;
use std::time::Instant;

use ferry_engine::Runner;

use super::access::FileAccess;
use super::{File, FileView, Representation, UserBuffer, two_phase};
use crate::coll::Exchange;
use crate::datatype::Buffer;
use crate::{Process, Request, Result, Status, ensure, ensure_strict, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoDirection {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Positioning {
    /// An explicit offset, in etypes.
    At(i64),
    Individual,
    Shared,
}

impl File {
    pub fn transfer(&self, direction: IoDirection, positioning: Positioning, memory: UserBuffer) -> Result<Status> {
        self.poll();
        self.prepare_at(direction, positioning, memory)?.run()
    }

    /// The nonblocking form, whose work is done by the time it returns.
    pub fn start(&self, direction: IoDirection, positioning: Positioning, memory: UserBuffer) -> Result<Request> {
        let status = self.transfer(direction, positioning, memory)?;
        Ok(self.comm.engine().finished(self.comm.lane(), self.comm.owner(), status))
    }

    /// Collective. At the shared pointer, the ranks' data lies in the order of their ranks.
    pub fn transfer_all(&self, direction: IoDirection, positioning: Positioning, memory: UserBuffer) -> Result<Status> {
        if positioning == Positioning::Shared {
            return self.transfer_ordered(direction, memory);
        }
        self.comm.engine().block_on(self.comm.lane(), self.collectively(direction, positioning, memory))
    }

    /// The nonblocking form, for any positioning but the shared pointer.
    pub fn start_all(&self, direction: IoDirection, positioning: Positioning, memory: UserBuffer) -> Request {
        let converts = matches!(self.view().representation, Representation::User(_));
        let runner = if converts { Runner::User } else { Runner::ProgressThread };
        let task = self.collectively(direction, positioning, memory);
        self.comm.engine().spawn(self.comm.lane(), self.comm.owner(), runner, task)
    }

    /// The first half of a split collective, which does all of the work.
    pub fn begin(&self, direction: IoDirection, positioning: Positioning, memory: UserBuffer) -> Result<()> {
        ensure!(self.state().split.is_none(), Io, "a split collective on this file has begun and not ended");
        let status = self.transfer_all(direction, positioning, memory)?;
        self.state().split = Some((direction, status));
        Ok(())
    }

    pub fn end(&self, direction: IoDirection) -> Result<Status> {
        let mistake = || error!(Io, "no such split collective has begun on this file");
        if self.state().split.as_ref().is_some_and(|(begun, _)| *begun != direction) {
            self.tolerate(mistake)?;
        }
        self.state().split.take().map(|(_, status)| status).ok_or_else(mistake)
    }

    /// A rank whose arguments are wrong still takes part, with nothing to move.
    fn collectively(
        &self,
        direction: IoDirection,
        positioning: Positioning,
        memory: UserBuffer,
    ) -> impl Future<Output = Result<Status>> + Send + use<> {
        self.poll();
        // The others may have opened the file in another mode, and this rank must not become their aggregator.
        let mut hints = self.state().hints;
        hints.collective_buffering &= self.check_allows(direction).is_ok();
        // With a number and a tag of its own, the call can be under way along with other nonblocking ones.
        let (comm, idle) = (self.comm.clone(), self.empty_access(direction));
        let (number, tag) = (Exchange::new(&comm).number, (comm.next_creation() % (1 << 24)) as i32);
        let transfer = self.prepare_at(direction, positioning, memory);
        async move {
            let access = transfer.as_ref().map_or(&idle, |it| &it.access);
            let moved = two_phase::run(Exchange { comm: &comm, number }, tag, access, hints).await;
            transfer?.finish(moved?)
        }
    }

    fn transfer_ordered(&self, direction: IoDirection, memory: UserBuffer) -> Result<Status> {
        let transfer = self.prepare(direction, memory);
        let (comm, exchange) = (&self.comm, Exchange::new(&self.comm));
        let offset = comm.engine().block_on(comm.lane(), async {
            let lengths = exchange.allgather(transfer.as_ref().map_or(0, |it| it.access.data.len() as i64)).await?;
            let start = if comm.rank() == 0 { self.shared_pointer.advance(comm, lengths.iter().sum())? } else { 0 };
            let start = exchange.broadcast(vec![start], 0).await?[0];
            Ok(lengths[..comm.rank()].iter().fold(start, |offset: i64, &length| offset.wrapping_add(length)))
        });
        transfer?.starting_at(offset?)?.run()
    }

    /// Checks the memory and, for a write, converts it.
    fn prepare(&self, direction: IoDirection, memory: UserBuffer) -> Result<DataAccess> {
        if let Err(error) = self.check_allows(direction) {
            if memory.buffer.is_empty() { self.tolerate(|| error) } else { Err(error) }?;
        }
        let process = self.comm.process();
        let profiled = process.tools().profiler.is_some().then(|| (process.clone(), Instant::now()));
        let mut access = self.empty_access(direction);
        if access.atomic {
            // The wait for a file lock cannot poll, and the lock's holder may be waiting for this rank.
            self.comm.engine().ensure_progress();
        }
        let FileView { representation, etype_size, .. } = &*access.view;
        let mut converted = Vec::new();
        access.data = if representation.is_native() {
            memory.buffer.clone()
        } else {
            converted = vec![0; representation.in_file(&memory.datatype)?.packed_size(memory.count)?];
            if direction == IoDirection::Write {
                representation.encode(&memory, &mut converted)?;
            }
            // SAFETY: `DataAccess` keeps the vector for as long as the access.
            unsafe { Buffer::of_mut(&mut converted) }
        };
        let len = access.data.len();
        let is_whole = len.is_multiple_of(*etype_size);
        ensure_strict!(self, is_whole, Type, "{len} bytes are not a whole number of etypes of {etype_size}");
        if access.view.is_empty() {
            ensure!(len == 0 || direction == IoDirection::Read, Type, "{len} bytes cannot be written to an empty view");
            access.data = Buffer::EMPTY;
        }
        Ok(DataAccess { access, memory, converted, profiled })
    }

    /// Also finds where the access starts. A pointer moves past the data now, whatever then becomes of the access.
    fn prepare_at(&self, direction: IoDirection, positioning: Positioning, memory: UserBuffer) -> Result<DataAccess> {
        let transfer = self.prepare(direction, memory)?;
        let len = transfer.access.data.len() as i64;
        let start = match positioning {
            Positioning::Shared => self.shared_pointer.advance(&self.comm, len)?,
            Positioning::At(etypes) if len == 0 => {
                let offset = self.check_random_access().and(transfer.access.view.offset_of(etypes));
                offset.map(drop).or_else(|error| self.tolerate(|| error)).map(|()| 0)?
            }
            Positioning::At(etypes) => self.check_random_access().and(transfer.access.view.offset_of(etypes))?,
            Positioning::Individual => {
                self.check_random_access()?;
                let pointer = &mut self.state().pointer;
                std::mem::replace(pointer, pointer.saturating_add(len))
            }
        };
        transfer.starting_at(start)
    }

    fn empty_access(&self, direction: IoDirection) -> FileAccess {
        let state = self.state();
        let (storage, view, buffer_size) = (self.storage.clone(), state.view.clone(), state.hints.buffer_size);
        FileAccess { direction, storage, view, offsets: 0..0, data: Buffer::EMPTY, atomic: state.atomic, buffer_size }
    }
}

struct DataAccess {
    access: FileAccess,
    memory: UserBuffer,
    /// The access's data, unless the representation is native.
    converted: Vec<u8>,
    /// When it began, if there is a profile.
    profiled: Option<(Arc<Process>, Instant)>,
}

impl DataAccess {
    fn starting_at(mut self, offset: i64) -> Result<Self> {
        self.access.offsets = self.access.view.offsets(offset, self.access.data.len())?;
        Ok(self)
    }

    fn run(self) -> Result<Status> {
        let moved = self.access.run()?;
        self.finish(moved)
    }

    /// A status counts the bytes in memory, where `moved` counts those in the file.
    fn finish(mut self, moved: usize) -> Result<Status> {
        if let Some((process, began)) = &self.profiled
            && let Some(profiler) = &process.tools().profiler
        {
            let is_write = self.access.direction == IoDirection::Write;
            profiler.count_file_access(&self.access.storage.path, is_write, moved, began.elapsed());
        }
        let representation = &self.access.view.representation;
        let bytes = match self.access.direction {
            _ if representation.is_native() => moved,
            IoDirection::Read => representation.decode(&mut self.converted, moved, &self.memory)?,
            IoDirection::Write => self.memory.buffer.len(),
        };
        Ok(Status { bytes: bytes as u64, ..Status::EMPTY })
    }
}

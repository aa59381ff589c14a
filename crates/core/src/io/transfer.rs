//! The data access calls. They differ in how they are positioned, whether they block, and whether they are collective.

use super::access::Access;
use super::hints::Hints;
use super::team::Team;
use super::{File, Memory, Representation, View, collective, together};
use crate::datatype::Buffer;
use crate::process::Runner;
use crate::{Request, Result, Status, ensure, ensure_strict, error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// An explicit offset, in etypes.
    At(i64),
    Individual,
    Shared,
}

impl File {
    pub fn transfer(&self, direction: Direction, place: Place, memory: Memory) -> Result<Status> {
        self.poll();
        self.prepare(direction, memory)?.placed(|access| self.claim(place, access))?.run()
    }

    /// The nonblocking form, whose work is done by the time it returns.
    pub fn start(&self, direction: Direction, place: Place, memory: Memory) -> Result<Request> {
        let status = self.transfer(direction, place, memory)?;
        Ok(self.comm.process().finished(self.comm.lane(), self.comm.owner(), status))
    }

    /// Collective. At the shared pointer, the ranks' data lies in the order of their ranks.
    pub fn transfer_all(&self, direction: Direction, place: Place, memory: Memory) -> Result<Status> {
        if place == Place::Shared {
            return self.transfer_ordered(direction, memory);
        }
        self.comm.process().block_on(self.comm.lane(), self.collectively(direction, place, memory))
    }

    /// The nonblocking form, for any place but the shared pointer.
    pub fn start_all(&self, direction: Direction, place: Place, memory: Memory) -> Request {
        let converts = matches!(self.view().representation, Representation::User(_));
        let runner = if converts { Runner::User } else { Runner::Helper };
        self.comm.process().spawn(
            self.comm.lane(),
            self.comm.owner(),
            runner,
            self.collectively(direction, place, memory),
        )
    }

    /// The first half of a split collective, which does all of the work.
    pub fn begin(&self, direction: Direction, place: Place, memory: Memory) -> Result<()> {
        ensure!(self.state().split.is_none(), Io, "a split collective on this file has begun and not ended");
        let status = self.transfer_all(direction, place, memory)?;
        self.state().split = Some((direction, status));
        Ok(())
    }

    pub fn end(&self, direction: Direction) -> Result<Status> {
        let split = self.state().split.take_if(|(begun, _)| *begun == direction || !self.is_strict());
        split.map(|(_, status)| status).ok_or_else(|| error!(Io, "no such split collective has begun on this file"))
    }

    /// A rank whose arguments are wrong still takes part, with nothing to move.
    fn collectively(
        &self,
        direction: Direction,
        place: Place,
        memory: Memory,
    ) -> impl Future<Output = Result<Status>> + Send + use<> {
        self.poll();
        // The others may have opened the file in another mode, and this rank must not become their aggregator.
        let mut hints = self.state().hints;
        hints.collective_buffering &= self.check_allows(direction).is_ok();
        let (team, idle) = (Team::new(&self.comm), self.empty_access());
        let transfer = self.prepare(direction, memory).and_then(|it| it.placed(|access| self.claim(place, access)));
        async move {
            let moved = move_all(&team, direction, transfer.as_ref().map_or(&idle, |it| &it.access), hints).await;
            transfer?.finish(moved?)
        }
    }

    fn transfer_ordered(&self, direction: Direction, memory: Memory) -> Result<Status> {
        let transfer = self.prepare(direction, memory);
        let offset = together(&self.comm, async |team| {
            let lengths = team.allgather(transfer.as_ref().map_or(0, |it| it.access.data.len() as i64)).await?;
            let mut start = [0];
            if team.rank() == 0 {
                start[0] = self.shared_pointer.advance(&self.comm, lengths.iter().sum())?;
            }
            team.broadcast(&mut start, 0).await?;
            Ok(lengths[..team.rank()].iter().fold(start[0], |offset: i64, &length| offset.wrapping_add(length)))
        });
        transfer?.placed(|_| offset)?.run()
    }

    /// Checks the memory and, for a write, converts it.
    fn prepare(&self, direction: Direction, memory: Memory) -> Result<Transfer> {
        if !memory.buffer.is_empty() || self.is_strict() {
            self.check_allows(direction)?;
        }
        let mut access = self.empty_access();
        if access.atomic {
            // The wait for a file lock cannot poll, and the lock's holder may be waiting for this rank.
            self.comm.process().attend();
        }
        let View { representation, etype_size, .. } = &*access.view;
        let mut converted = Vec::new();
        access.data = if representation.is_native() {
            memory.buffer.clone()
        } else {
            converted = vec![0; representation.in_file(&memory.datatype)?.packed_size(memory.count)?];
            if direction == Direction::Write {
                representation.encode(&memory, &mut converted)?;
            }
            // SAFETY: the transfer keeps the vector for as long as the access.
            unsafe { Buffer::of_mut(&mut converted) }
        };
        let len = access.data.len();
        ensure_strict!(
            self,
            len.is_multiple_of(*etype_size),
            Type,
            "{len} bytes are not a whole number of etypes of {etype_size}"
        );
        if access.view.is_empty() {
            ensure!(len == 0 || direction == Direction::Read, Type, "{len} bytes cannot be written to an empty view");
            access.data = Buffer::EMPTY;
        }
        Ok(Transfer { direction, access, memory, converted })
    }

    /// The offset at which an access starts. A pointer moves past its data now, whatever then becomes of the access.
    fn claim(&self, place: Place, access: &Access) -> Result<i64> {
        let len = access.data.len() as i64;
        match place {
            Place::Shared => self.shared_pointer.advance(&self.comm, len),
            Place::At(_) if len == 0 && !self.is_strict() => Ok(0),
            Place::At(etypes) => self.check_random_access().and_then(|()| access.view.offset_of(etypes)),
            Place::Individual => {
                self.check_random_access()?;
                let pointer = &mut self.state().pointer;
                Ok(std::mem::replace(pointer, pointer.saturating_add(len)))
            }
        }
    }

    fn empty_access(&self) -> Access {
        let state = self.state();
        let (disk, view) = (self.disk.clone(), state.view.clone());
        Access {
            disk,
            view,
            offsets: 0..0,
            data: Buffer::EMPTY,
            atomic: state.atomic,
            stretch: state.hints.buffer_size,
        }
    }
}

struct Transfer {
    direction: Direction,
    access: Access,
    memory: Memory,
    /// The access's data, unless the representation is native.
    converted: Vec<u8>,
}

impl Transfer {
    fn placed(mut self, claim: impl FnOnce(&Access) -> Result<i64>) -> Result<Self> {
        self.access.offsets = self.access.view.offsets(claim(&self.access)?, self.access.data.len())?;
        Ok(self)
    }

    fn run(self) -> Result<Status> {
        let moved = match self.direction {
            Direction::Read => self.access.read(),
            Direction::Write => self.access.write(),
        };
        self.finish(moved?)
    }

    /// A status counts the bytes in memory, where `moved` counts those in the file.
    fn finish(mut self, moved: usize) -> Result<Status> {
        let representation = &self.access.view.representation;
        let bytes = match self.direction {
            _ if representation.is_native() => moved,
            Direction::Read => representation.decode(&mut self.converted, moved, &self.memory)?,
            Direction::Write => self.memory.buffer.len(),
        };
        Ok(Status { bytes: bytes as u64, ..Status::EMPTY })
    }
}

async fn move_all(team: &Team, direction: Direction, access: &Access, hints: Hints) -> Result<usize> {
    match direction {
        Direction::Read => collective::read(team, access, hints).await,
        Direction::Write => collective::write(team, access, hints).await,
    }
}

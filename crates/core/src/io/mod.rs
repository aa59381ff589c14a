//! Files.
//!
//! A [`View`] turns a file into a stream of bytes, and every read or write is a range of that stream: `transfer` works
//! out which, `access` moves it for one rank, and `collective` for all ranks together.

mod access;
mod collective;
mod hints;
mod locking;
mod mode;
mod pieces;
mod representation;
mod scatter;
mod shared;
mod storage;
mod team;
mod transfer;
mod view;

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};

pub use mode::Mode;
pub use representation::{Conversion, Memory, Representation, UserRepresentation};
pub use storage::delete;
pub use transfer::{Direction, Place};
pub use view::View;

use crate::datatype::Datatype;
use crate::group::Group;
use crate::info::Info;
use crate::{Class, Comm, Result, Status, ensure, ensure_strict, error};
use access::Disk;
use hints::Hints;
use shared::SharedPointer;
use storage::{FileSystem, Storage};
use team::Team;

pub struct File {
    /// The file's own, so that its messages meet nobody else's.
    comm: Arc<Comm>,
    mode: Mode,
    /// Rank 0's mode, which decides the steps that all ranks take together.
    first_mode: Mode,
    disk: Arc<Disk>,
    shared_pointer: SharedPointer,
    state: Mutex<State>,
}

/// Numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    Current = 401,
    End = 402,
    Set = 403,
}

struct State {
    view: Arc<View>,
    /// The individual file pointer, in bytes of the view.
    pointer: i64,
    atomic: bool,
    hints: Hints,
    /// The outcome of a split collective that has begun.
    split: Option<(Direction, Status)>,
}

impl File {
    /// Collective. If it fails on one rank, it fails on all.
    pub fn open(parent: &Comm, name: &Path, mode: Mode, info: &Info) -> Result<Self> {
        ensure!(!parent.is_inter(), Comm, "a file cannot be opened on an inter-communicator");
        let comm = parent.brittle_child()?;
        comm.set_name(&format!("the file {name:?}"));
        together(&comm, async |team| {
            let common = mode.common_part(comm.process().is_strict());
            team.agree_on(mode.check(), "the access mode", common.into()).await?;
            let mut first_mode = [mode.0];
            team.broadcast(&mut first_mode, 0).await?;
            // One rank creates the file, or MPI_MODE_EXCL would fail on the rest.
            let created = (team.rank() == 0).then(|| Storage::open(name, mode, Some(hints::permissions(info))));
            let created = team.agree(created.transpose()).await?;
            let disk = created.map_or_else(|| Storage::open(name, mode, None), Ok).map(Disk::new);
            let start = |disk: &Disk| if mode.has(Mode::APPEND) { disk.storage.size() } else { Ok(0) };
            team.agree(disk.and_then(|disk| Ok((start(&disk)? as i64, disk, Mode(first_mode[0]))))).await
        })
        .and_then(|(pointer, disk, first_mode)| {
            let mut hints = Hints::new(disk.storage.file_system, comm.size());
            hints.update(info, comm.size());
            let state = State { view: Arc::new(View::of_bytes()?), pointer, atomic: false, hints, split: None };
            let shared_pointer = SharedPointer::new(&comm)?;
            let file = Self { comm, mode, first_mode, disk: Arc::new(disk), shared_pointer, state: Mutex::new(state) };
            if mode.has(Mode::APPEND) {
                file.move_shared_pointer(|_| Ok(pointer))?;
            }
            Ok(file)
        })
    }

    /// Collective. The file is closed even if that fails, as it does once a member has died.
    pub fn close(&self) -> Result<()> {
        // A local file's cache is the one copy that everybody sees. Others may yet have errors to report.
        let is_local = self.disk.storage.file_system == FileSystem::Local;
        let deletes = self.first_mode.has(Mode::DELETE_ON_CLOSE);
        let flushed = if is_local || deletes { Ok(()) } else { self.sync() };
        let mut outcome = together(&self.comm, async |team| team.agree(flushed).await);
        if deletes {
            let is_first_alive = (0..self.comm.rank()).all(|rank| self.comm.has_died(rank));
            let deleted = if is_first_alive { self.delete_if_present() } else { Ok(()) };
            outcome = outcome.and(together(&self.comm, async |team| team.agree(deleted).await));
        }
        outcome.and(self.shared_pointer.close(&self.comm))
    }

    /// Sets the number that this file's requests remember it by.
    pub fn set_owner(&self, owner: u32) {
        self.comm.set_owner(owner);
    }

    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn size(&self) -> Result<u64> {
        self.poll();
        self.disk.storage.size()
    }

    /// Collective.
    pub fn set_size(&self, size: i64) -> Result<()> {
        self.resize(size, Storage::set_size)
    }

    /// Collective.
    pub fn preallocate(&self, size: i64) -> Result<()> {
        self.resize(size, Storage::preallocate)
    }

    pub fn sync(&self) -> Result<()> {
        self.poll();
        if self.mode.has(Mode::RDONLY) { Ok(()) } else { self.disk.storage.sync() }
    }

    pub fn is_atomic(&self) -> bool {
        self.state().atomic
    }

    /// Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        let checked = atomic && self.is_strict();
        together(&self.comm, async |team| team.agree_on(Ok(()), "atomicity", checked.into()).await)?;
        self.state().atomic = atomic;
        Ok(())
    }

    /// The hints in use.
    pub fn info(&self) -> Info {
        let mut info = self.state().hints.to_info();
        info.insert_verbatim("filename", &self.disk.storage.name);
        info
    }

    pub fn set_info(&self, info: &Info) {
        self.state().hints.update(info, self.comm.size());
    }

    pub fn view(&self) -> Arc<View> {
        self.state().view.clone()
    }

    /// Collective. No displacement means `MPI_DISPLACEMENT_CURRENT`. A representation that this rank does not know
    /// comes as an error, so that the others hear of it.
    pub fn set_view(
        &self,
        displacement: Option<u64>,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Result<Representation>,
    ) -> Result<()> {
        let displacement = match displacement {
            Some(displacement) => Ok(displacement),
            None if self.first_mode.has(Mode::SEQUENTIAL) => {
                self.comm.barrier().and_then(|()| self.view().byte_offset(self.shared_position()?))
            }
            None => Err(error!(Arg, "MPI_DISPLACEMENT_CURRENT needs a file opened with MPI_MODE_SEQUENTIAL")),
        };
        let writable = !self.mode.has(Mode::RDONLY);
        let view =
            displacement.and_then(|displacement| View::new(displacement, etype, filetype, representation?, writable));
        let view = together(&self.comm, async |team| team.agree(view).await)?;
        self.on_first_rank(|| {
            self.shared_pointer.counter().store(0, SeqCst);
            Ok(())
        })?;
        let mut state = self.state();
        (state.view, state.pointer) = (Arc::new(view), 0);
        Ok(())
    }

    /// The extent of a datatype in the file's representation.
    pub fn type_extent(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.view().representation.in_file(datatype)?.extent())
    }

    pub fn position(&self) -> Result<i64> {
        self.check_random_access()?;
        let state = self.state();
        Ok(state.view.etype_at(state.pointer))
    }

    pub fn seek(&self, offset: i64, whence: Whence) -> Result<()> {
        self.check_random_access()?;
        let current = self.state().pointer;
        self.state().pointer = self.target(current, offset, whence)?;
        Ok(())
    }

    pub fn shared_position(&self) -> Result<i64> {
        self.poll();
        Ok(self.view().etype_at(self.shared_pointer.advance(&self.comm, 0)?))
    }

    /// Collective.
    pub fn seek_shared(&self, offset: i64, whence: Whence) -> Result<()> {
        self.check_random_access()?;
        self.move_shared_pointer(|current| self.target(current, offset, whence))
    }

    /// Whether mistakes that other MPIs tolerate are errors.
    pub fn is_strict(&self) -> bool {
        self.comm.process().is_strict()
    }

    /// Programs wait for each other in loops of calls on a file, which must advance their other communication.
    fn poll(&self) {
        self.comm.process().progress(self.comm.lane());
    }

    /// Where a pointer goes that moves by so many `etypes`.
    fn target(&self, current: i64, etypes: i64, whence: Whence) -> Result<i64> {
        let view = self.view();
        let from = match whence {
            Whence::Set => 0,
            Whence::Current => current,
            Whence::End => view.offset_of(view.end_of_file(self.size()?))?,
        };
        let target = etypes.checked_mul(view.etype_size as i64).and_then(|bytes| from.checked_add(bytes));
        let outside = || error!(Arg, "moving by {etypes} from offset {} would leave the view", view.etype_at(from));
        target.filter(|&target| target >= 0).ok_or_else(outside)
    }

    /// Another open of the file may have deleted it on closing.
    fn delete_if_present(&self) -> Result<()> {
        match delete(&self.disk.storage.path) {
            Err(error) if error.class() == Class::NoSuchFile && !self.is_strict() => Ok(()),
            deleted => deleted,
        }
    }

    fn move_shared_pointer(&self, target: impl FnOnce(i64) -> Result<i64>) -> Result<()> {
        self.comm.barrier()?;
        self.on_first_rank(|| {
            let counter = self.shared_pointer.counter();
            target(counter.load(SeqCst)).map(|target| counter.store(target, SeqCst))
        })
    }

    fn resize(&self, size: i64, apply: fn(&Storage, u64) -> Result<()>) -> Result<()> {
        let allowed = self.check_random_access().and_then(|()| self.check_allows(Direction::Write));
        together(&self.comm, async |team| team.agree_on(allowed, "the size", size).await)?;
        ensure!(size >= 0, Arg, "the size is {size}; it cannot be negative");
        self.on_first_rank(|| apply(&self.disk.storage, size as u64))
    }

    /// All ranks wait for rank 0 to do it, and share its outcome.
    fn on_first_rank(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        let outcome = if self.comm.rank() == 0 { action() } else { Ok(()) };
        together(&self.comm, async |team| team.agree(outcome).await)
    }

    fn check_allows(&self, direction: Direction) -> Result<()> {
        let path = &self.disk.storage.path;
        match direction {
            Direction::Read => ensure!(!self.mode.has(Mode::WRONLY), Access, "{path:?} is open only for writing"),
            Direction::Write => ensure!(!self.mode.has(Mode::RDONLY), ReadOnly, "{path:?} is open only for reading"),
        }
        Ok(())
    }

    fn check_random_access(&self) -> Result<()> {
        let path = &self.disk.storage.path;
        ensure_strict!(
            self,
            !self.mode.has(Mode::SEQUENTIAL),
            UnsupportedOperation,
            "{path:?} was opened with MPI_MODE_SEQUENTIAL"
        );
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

/// Runs one blocking collective call.
fn together<T>(comm: &Arc<Comm>, call: impl AsyncFnOnce(&Team) -> T) -> T {
    comm.process().block_on(comm.lane(), call(&Team::new(comm)))
}

//! Files.
//!
//! A [`FileView`] turns a file into a stream of bytes, and every read or write is a range of that stream: `transfer` works
//! out which, `access` moves it for one rank, and `two_phase` for all ranks together.

mod access;
mod agreement;
mod blocks;
mod buffer_pool;
mod hints;
mod locking;
mod lustre;
mod mode;
mod representation;
mod scatter;
mod shared;
mod storage;
mod transfer;
mod two_phase;
mod view;

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};

use agreement::{agree, agree_on};
use hints::Hints;
pub use mode::AccessMode;
pub use representation::{Conversion, Representation, UserBuffer, UserRepresentation};
use shared::SharedPointer;
pub use storage::delete;
use storage::{FileSystem, Storage};
pub use transfer::{IoDirection, Positioning};
pub use view::FileView;

use crate::coll::{self, Exchange};
use crate::datatype::Datatype;
use crate::group::Group;
use crate::info::Info;
use crate::{Class, Comm, Error, Result, Status, ensure, ensure_strict, error, ulfm};

pub struct File {
    /// A private duplicate of the user's.
    comm: Arc<Comm>,
    mode: AccessMode,
    /// Rank 0's mode, which decides the steps that all ranks take together.
    first_mode: AccessMode,
    storage: Arc<Storage>,
    shared_pointer: SharedPointer,
    state: Mutex<FileState>,
}

/// Numbered as in the standard ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whence {
    Current = 401,
    End = 402,
    Set = 403,
}

struct FileState {
    view: Arc<FileView>,
    /// The individual file pointer, in bytes of the view.
    pointer: i64,
    atomic: bool,
    hints: Hints,
    /// The outcome of a split collective that has begun.
    split: Option<(IoDirection, Status)>,
}

impl File {
    /// Collective. If it fails on one rank, it fails on all.
    pub fn open(parent: &Comm, name: &Path, mode: AccessMode, info: &Info) -> Result<Self> {
        ensure!(!parent.is_inter(), Comm, "a file cannot be opened on an inter-communicator");
        let comm = ulfm::private_comm(parent)?;
        comm.set_name(&format!("the file {name:?}"));
        agree_on(&comm, mode.check(), "the access mode", mode.common_part().into())?;
        agreement::tolerate_difference(&comm, "the access mode", mode.0.into())?;
        let first_mode =
            AccessMode(comm.engine().block_on(comm.lane(), Exchange::new(&comm).broadcast(vec![mode.0], 0))?[0]);
        // One rank creates the file, or MPI_MODE_EXCL would fail on the rest.
        let created = (comm.rank() == 0).then(|| Storage::open(name, mode, hints::creation(info, true)));
        let storage = agree(&comm, created.transpose())?
            .map_or_else(|| Storage::open(name, mode, hints::creation(info, false)), Ok);
        let start = |storage: &Storage| if mode.has(AccessMode::APPEND) { storage.size() } else { Ok(0) };
        let (pointer, storage) = agree(&comm, storage.and_then(|storage| Ok((start(&storage)? as i64, storage))))?;

        let mut hints = Hints::new(&storage, comm.size());
        hints.update(info, comm.size());
        let view = Arc::new(FileView::new(0, &Datatype::BYTE, &Datatype::BYTE, Representation::Native, true)?);
        let state = Mutex::new(FileState { view, pointer, atomic: false, hints, split: None });
        let shared_pointer = SharedPointer::new(&comm)?;
        let file = Self { comm, mode, first_mode, storage: Arc::new(storage), shared_pointer, state };
        if mode.has(AccessMode::APPEND) {
            file.move_shared_pointer(|_| Ok(pointer))?;
        }
        Ok(file)
    }

    /// Collective. The file is closed even if that fails, as it does once a member has died.
    pub fn close(&self) -> Result<()> {
        // All ranks see a local file through one page cache. Elsewhere a flush is needed, and may report late errors.
        let is_local = self.storage.file_system == FileSystem::Local;
        let deletes = self.first_mode.has(AccessMode::DELETE_ON_CLOSE);
        let flushed = if is_local || deletes { Ok(()) } else { self.sync() };
        let mut outcome = agree(&self.comm, flushed);
        if deletes {
            let is_first_alive = (0..self.comm.rank()).all(|rank| self.comm.has_died(rank));
            let deleted = if is_first_alive { self.delete_if_present() } else { Ok(()) };
            outcome = outcome.and(agree(&self.comm, deleted));
        }
        outcome.and(self.shared_pointer.close(&self.comm))
    }

    /// Sets the handle that this file's requests report their errors on.
    pub fn set_owner(&self, owner: u32) {
        self.comm.set_owner(owner);
    }

    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    pub fn mode(&self) -> AccessMode {
        self.mode
    }

    pub fn size(&self) -> Result<u64> {
        self.poll();
        self.storage.size()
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
        if self.mode.has(AccessMode::RDONLY) { Ok(()) } else { self.storage.sync() }
    }

    pub fn is_atomic(&self) -> bool {
        self.state().atomic
    }

    /// Collective.
    pub fn set_atomic(&self, atomic: bool) -> Result<()> {
        agree(&self.comm, Ok(()))?;
        agreement::tolerate_difference(&self.comm, "atomicity", atomic.into())?;
        self.state().atomic = atomic;
        Ok(())
    }

    /// The hints in use.
    pub fn info(&self) -> Info {
        let mut info = self.state().hints.to_info();
        info.insert_verbatim("filename", &self.storage.name);
        info
    }

    pub fn set_info(&self, info: &Info) {
        self.state().hints.update(info, self.comm.size());
    }

    pub fn view(&self) -> Arc<FileView> {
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
            None if self.first_mode.has(AccessMode::SEQUENTIAL) => {
                coll::barrier(&self.comm).and_then(|()| self.view().byte_offset(self.shared_position()?))
            }
            None => Err(error!(Arg, "MPI_DISPLACEMENT_CURRENT needs a file opened with MPI_MODE_SEQUENTIAL")),
        };
        let writable = !self.mode.has(AccessMode::RDONLY);
        let view = displacement.and_then(|start| FileView::new(start, etype, filetype, representation?, writable));
        let view = agree(&self.comm, view)?;
        self.on_first_rank(|| self.shared_pointer.update(|_| Ok(0)))?;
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

    /// For a mistake that other MPIs let pass.
    pub fn tolerate(&self, mistake: impl FnOnce() -> Error) -> Result<()> {
        self.comm.process().tolerate(mistake)
    }

    /// Programs wait for each other in loops of calls on a file, which must advance their other communication.
    fn poll(&self) {
        self.comm.engine().progress(self.comm.lane());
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

    /// The same file may be open twice, and the other close may have deleted it.
    fn delete_if_present(&self) -> Result<()> {
        match delete(&self.storage.path) {
            Err(error) if error.class() == Class::NoSuchFile => self.tolerate(|| error),
            deleted => deleted,
        }
    }

    fn move_shared_pointer(&self, target: impl FnOnce(i64) -> Result<i64>) -> Result<()> {
        coll::barrier(&self.comm)?;
        self.on_first_rank(|| self.shared_pointer.update(target))
    }

    fn resize(&self, size: i64, apply: fn(&Storage, u64) -> Result<()>) -> Result<()> {
        let allowed = self.check_random_access().and_then(|()| self.check_allows(IoDirection::Write));
        agree_on(&self.comm, allowed, "the size", size)?;
        ensure!(size >= 0, Arg, "the size is {size}; it cannot be negative");
        self.on_first_rank(|| apply(&self.storage, size as u64))
    }

    /// Collective: rank 0 runs `action`, and all get its outcome.
    fn on_first_rank(&self, action: impl FnOnce() -> Result<()>) -> Result<()> {
        let outcome = if self.comm.rank() == 0 { action() } else { Ok(()) };
        agree(&self.comm, outcome)
    }

    fn check_allows(&self, direction: IoDirection) -> Result<()> {
        let path = &self.storage.path;
        let lacks = |flag| !self.mode.has(flag);
        match direction {
            IoDirection::Read => ensure!(lacks(AccessMode::WRONLY), Access, "{path:?} is open only for writing"),
            IoDirection::Write => ensure!(lacks(AccessMode::RDONLY), ReadOnly, "{path:?} is open only for reading"),
        }
        Ok(())
    }

    fn check_random_access(&self) -> Result<()> {
        let (path, is_sequential) = (&self.storage.path, self.mode.has(AccessMode::SEQUENTIAL));
        ensure_strict!(self, !is_sequential, UnsupportedOperation, "{path:?} was opened with MPI_MODE_SEQUENTIAL");
        Ok(())
    }

    fn state(&self) -> MutexGuard<'_, FileState> {
        self.state.lock().unwrap()
    }
}

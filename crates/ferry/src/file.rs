//! Files that ranks read and write together.

use std::marker::PhantomData;
use std::path::Path;

use ferry_core::datatype::{ArrayOrder, Constructor, Datatype, Subarray};
use ferry_core::error;
use ferry_core::info::Info;
use ferry_core::io::IoDirection::{self, Read, Write};
use ferry_core::io::{self, Positioning, Representation, UserBuffer};
use ferry_derive::watched;

use crate::collective::readable;
use crate::data::{datatype, packed_size, sink};
use crate::{Comm, Data, Mode, Result};

/// A file of values of `T`, laid out as in memory. Offsets count values, and a read returns how many there were.
///
/// ```
/// use ferry::Mode;
///
/// ferry::testing::on_ranks(3, |world| {
///     let mut name = format!("/tmp/squares-{}", std::process::id()).into_bytes();
///     world.broadcast_vec(&mut name, 0)?;
///     let name = String::from_utf8(name).unwrap();
///
///     let file = world.open::<usize>(name, Mode::CREATE | Mode::RDWR | Mode::DELETE_ON_CLOSE)?;
///     file.write_all_at(&[world.rank().pow(2)], world.rank())?;
///     file.sync()?;
///     let mut squares = [0; 3];
///     file.read_at(&mut squares, 0)?;
///     assert_eq!(squares, [0, 1, 4]);
///     file.close()
/// });
/// ```
///
/// Dropping a file is collective, and closes it; [`close`](Self::close) also tells of errors.
pub struct File<T> {
    raw: io::File,
    is_open: bool,
    comm: Comm,
    values: PhantomData<fn(T) -> T>,
}

type Transfer = fn(&io::File, IoDirection, Positioning, UserBuffer) -> Result<ferry_core::Status>;

/// Files.
#[watched]
impl Comm {
    /// Collective. Opens a file on all ranks, or fails on all.
    pub fn open<T: Data>(&self, path: impl AsRef<Path>, mode: Mode) -> Result<File<T>> {
        let raw = io::File::open(&self.raw, path.as_ref(), mode, &Info::new())?;
        let file = File { raw, is_open: true, comm: self.handle(), values: PhantomData };
        file.set_view(0, &datatype::<T>()).map(|()| file)
    }
}

#[watched]
impl<T: Data> File<T> {
    /// Reads by itself.
    pub fn read_at(&self, values: &mut [T], offset: usize) -> Result<usize> {
        // SAFETY: the values are borrowed mutably.
        unsafe { self.run(io::File::transfer, Read, at(offset)?, values) }
    }

    /// Writes by itself.
    pub fn write_at(&self, values: &[T], offset: usize) -> Result<()> {
        // SAFETY: the values are only read.
        unsafe { self.run(io::File::transfer, Write, at(offset)?, readable(values)) }.map(drop)
    }

    /// Collective, which lets the ranks merge many small reads into a few large ones.
    pub fn read_all_at(&self, values: &mut [T], offset: usize) -> Result<usize> {
        // SAFETY: the values are borrowed mutably.
        unsafe { self.run(io::File::transfer_all, Read, at(offset)?, values) }
    }

    /// Collective, which lets the ranks merge many small writes into a few large ones.
    pub fn write_all_at(&self, values: &[T], offset: usize) -> Result<()> {
        // SAFETY: the values are only read.
        unsafe { self.run(io::File::transfer_all, Write, at(offset)?, readable(values)) }.map(drop)
    }

    /// Collective. Writes any number of values from each rank, in rank order, after those of the last such call.
    pub fn write_ordered(&self, values: &[T]) -> Result<()> {
        // SAFETY: the values are only read.
        unsafe { self.run(io::File::transfer_all, Write, Positioning::Shared, readable(values)) }.map(drop)
    }

    /// Collective. Takes the file, after a header of so many bytes, as a row-major array of the shape `whole`. From
    /// now on this rank sees only its own block of it, which has the shape `block` and begins at `start`.
    pub fn view_block<const N: usize>(
        &mut self,
        header: u64,
        whole: [usize; N],
        block: [usize; N],
        start: [usize; N],
    ) -> Result<()> {
        let [sizes, subsizes, starts] = [whole, block, start].map(|numbers| numbers.map(|it| it as i64).to_vec());
        let subarray = Subarray { sizes, subsizes, starts, order: ArrayOrder::C };
        let tile = datatype::<T>().derive(Constructor::Subarray(subarray))?;
        tile.commit();
        self.set_view(header, &tile)
    }

    /// The size in bytes.
    pub fn size(&self) -> Result<u64> {
        self.raw.size()
    }

    /// Collective. Cuts or extends the file to so many bytes.
    pub fn set_size(&self, bytes: u64) -> Result<()> {
        self.raw.set_size(bytes.try_into().map_err(|_| error!(Arg, "no file can have {bytes} bytes"))?)
    }

    /// Collective. Puts all ranks' writes on the disk, and lets each rank read the others'.
    pub fn sync(&self) -> Result<()> {
        let written = self.raw.sync();
        self.comm.barrier().and(written).and_then(|()| self.raw.sync())
    }

    /// Collective.
    pub fn close(mut self) -> Result<()> {
        self.is_open = false;
        self.raw.close()
    }

    fn set_view(&self, header: u64, tile: &Datatype) -> Result<()> {
        self.raw.set_view(Some(header), &datatype::<T>(), tile, Ok(Representation::Native))
    }

    /// # Safety
    /// The values are valid, and for a read nothing else uses them.
    unsafe fn run(&self, call: Transfer, direction: IoDirection, at: Positioning, values: *mut [T]) -> Result<usize> {
        // SAFETY: the transfer blocks.
        let (buffer, count, address) = (unsafe { sink(values) }, values.len(), values.addr());
        let memory = UserBuffer { buffer, count, datatype: datatype::<T>(), address, datatype_handle: 0 };
        Ok(call(&self.raw, direction, at, memory)?.into_result()?.bytes as usize / packed_size::<T>())
    }
}

impl<T> Drop for File<T> {
    fn drop(&mut self) {
        self.comm.runtime.abort_if_panicking();
        if self.is_open {
            let _ = self.raw.close();
        }
    }
}

fn at(offset: usize) -> Result<Positioning> {
    offset.try_into().map(Positioning::At).map_err(|_| error!(Arg, "the offset {offset} is beyond any file"))
}

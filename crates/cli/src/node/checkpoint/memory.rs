//! The memory that a host's ranks share, which is a sparse file.
//!
//! CRIU would copy all of it into every rank's image. So while the ranks are saved its pages are kept in another file.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use ferry_boot::wire;
use rustix::fs::{FallocateFlags, SeekFrom, fallocate, seek};
use rustix::io::Errno;

use crate::checkpoint::create_private_file;

/// CRIU's name for the shared memory.
pub const NAME: &str = "/memfd:ferry";
const CHUNK: u64 = 4 << 20;

/// Writes the memory's length, and then the offset, length and bytes of each stretch of data.
pub fn save(memory: &File, path: &Path) -> io::Result<()> {
    let mut file = io::BufWriter::new(create_private_file(path)?);
    file.write_all(&memory.metadata()?.len().to_le_bytes())?;
    for_each_stretch(memory, |offset, bytes| {
        file.write_all([offset, bytes.len() as u64].map(u64::to_le_bytes).as_flattened())?;
        file.write_all(bytes)
    })?;
    file.flush()
}

pub fn load(path: &Path) -> io::Result<File> {
    let (memory, mut file) = (File::from(wire::new_shared_memory()?), BufReader::new(File::open(path)?));
    memory.set_len(read_number(&mut file)?)?;
    while !file.fill_buf()?.is_empty() {
        let (offset, length) = (read_number(&mut file)?, read_number(&mut file)?);
        let mut bytes = vec![0; length as usize];
        file.read_exact(&mut bytes)?;
        memory.write_all_at(&bytes, offset)?;
    }
    Ok(memory)
}

/// Moves the data to the same offsets of another file, a little at a time, so that it is never there twice.
pub fn shift(from: &File, to: &File) -> io::Result<()> {
    for_each_stretch(from, |offset, bytes| {
        to.write_all_at(bytes, offset)?;
        Ok(fallocate(from, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, bytes.len() as u64)?)
    })
}

fn for_each_stretch(file: &File, mut take: impl FnMut(u64, &[u8]) -> io::Result<()>) -> io::Result<()> {
    let (mut end, mut bytes) = (0, Vec::new());
    loop {
        let start = match seek(file, SeekFrom::Data(end)) {
            Err(Errno::NXIO) => return Ok(()),
            start => start?,
        };
        end = seek(file, SeekFrom::Hole(start))?;
        for offset in (start..end).step_by(CHUNK as usize) {
            bytes.resize((end - offset).min(CHUNK) as usize, 0);
            file.read_exact_at(&mut bytes, offset)?;
            take(offset, &bytes)?;
        }
    }
}

fn read_number(file: &mut impl Read) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact(&mut bytes).map(|()| u64::from_le_bytes(bytes))
}

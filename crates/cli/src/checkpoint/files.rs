//! The files that a job is writing. A restart takes each back to the checkpoint, and keeps what it removes.

use std::fs::{self, File, OpenOptions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::store::{Checksum, create_private_file};

/// A longer file is only summed: a copy of all of a job's output in each checkpoint could fill the disk.
const LONGEST_COPY: u64 = 64 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WrittenFile {
    pub path: PathBuf,
    bytes: u64,
}

/// A file that ranks are writing. Unlike `mpirun`, they may overwrite it as well as add to it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeptFile {
    file: WrittenFile,
    sum: Checksum,
    /// The name of its copy in the folder of images.
    copy: Option<String>,
}

impl WrittenFile {
    /// Records a file's length, and syncs it. Opening the file makes NFS ask the server for that length.
    pub fn note(path: PathBuf) -> Result<Self> {
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        file.sync_data().with_context(|| format!("cannot write {} to its disk", path.display()))?;
        Ok(Self { path, bytes: file.metadata()?.len() })
    }

    /// A file that the job had yet to begin at the checkpoint.
    pub fn unbegun(path: PathBuf) -> Self {
        Self { path, bytes: 0 }
    }

    /// Records the contents. Of the hosts that share a file only the first does, and the others get `None`.
    pub fn keep(&self, images: &Path) -> io::Result<Option<KeptFile>> {
        let file = File::open(&self.path)?;
        let state = file.metadata()?;
        let identity = (&self.path, self.bytes, state.ino(), state.modified()?);
        let name = format!("written-{:016x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(identity));
        let mut copy = match create_private_file(&images.join(&name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
            created => created?,
        };
        if self.bytes > LONGEST_COPY {
            return Ok(Some(KeptFile { file: self.clone(), sum: self.sum()?, copy: None }));
        }
        io::copy(&mut file.take(self.bytes), &mut copy)?;
        Ok(Some(KeptFile { file: self.clone(), sum: Checksum::seal(&images.join(&name))?, copy: Some(name) }))
    }

    pub fn check(&self) -> Result<()> {
        let (path, bytes, remedy) = (self.path.display(), self.bytes, "put it back as it was");
        let found = fs::metadata(&self.path).ok().map(|state| state.len());
        let found = found.with_context(|| format!("the job was writing {path}, which is gone; {remedy}"))?;
        ensure!(found >= bytes, "the job had written {bytes} bytes of {path}, which now has {found}; {remedy}");
        Ok(())
    }

    /// Takes the file back to its recorded length, and returns what the user should be told of that.
    pub fn rewind(&self) -> Result<Option<String>> {
        self.cut().with_context(|| format!("cannot take {} back to its length at the checkpoint", self.path.display()))
    }

    fn cut(&self) -> io::Result<Option<String>> {
        let (mut file, path) = (self.open()?, self.path.display());
        if file.metadata()?.len() <= self.bytes {
            return Ok(None);
        }
        file.seek(SeekFrom::Start(self.bytes))?;
        let (aside, added) = self.set_aside(&mut file)?;
        file.set_len(self.bytes)?;
        Ok(Some(format!("moved the {added} bytes that {path} gained after the checkpoint to {}", aside.display())))
    }

    /// Writes over the file, so that it keeps its links, owner and mode. Returns where its contents went.
    fn replace_with(&self, copy: &Path) -> io::Result<PathBuf> {
        let mut file = self.open()?;
        let (aside, _) = self.set_aside(&mut file)?;
        file.rewind()?;
        io::copy(&mut File::open(copy)?, &mut file)?;
        file.set_len(self.bytes)?;
        Ok(aside)
    }

    /// Makes a durable copy of the rest of the file, and returns its name and length.
    fn set_aside(&self, file: &mut File) -> io::Result<(PathBuf, u64)> {
        let (aside, mut copy) = self.create_aside(file.metadata()?.mode())?;
        let bytes = io::copy(file, &mut copy)?;
        copy.sync_all()?;
        File::open(aside.with_file_name("."))?.sync_all()?;
        Ok((aside, bytes))
    }

    fn create_aside(&self, mode: u32) -> io::Result<(PathBuf, File)> {
        let mut number = 1;
        loop {
            let path = self.path.with_added_extension(format!("after-checkpoint.{number}"));
            match OpenOptions::new().write(true).create_new(true).mode(mode & 0o666).open(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
                created => return Ok((path, created?)),
            }
        }
    }

    fn open(&self) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).open(&self.path)
    }

    /// The checksum of the part that was there at the checkpoint.
    fn sum(&self) -> io::Result<Checksum> {
        Checksum::of_stream(File::open(&self.path)?.take(self.bytes))
    }
}

impl KeptFile {
    pub fn check(&self, images: &Path, is_forced: bool) -> Result<()> {
        self.file.check()?;
        if let Some(copy) = &self.copy {
            return self.sum.verify(&images.join(copy));
        }
        ensure!(
            is_forced || !self.is_overwritten()?,
            "{} was overwritten after the checkpoint, which has no copy of a file over {} MiB; put it back as it was, \
            or use --force if the job never reads what it has overwritten",
            self.file.path.display(),
            LONGEST_COPY >> 20
        );
        Ok(())
    }

    /// Takes the file back as far as is possible, and returns what the user should be told of that.
    pub fn rewind(&self, images: &Path) -> Result<Option<String>> {
        let path = self.file.path.display();
        match &self.copy {
            Some(copy) if self.is_overwritten()? => {
                let aside = self.file.replace_with(&images.join(copy));
                let aside = aside.with_context(|| format!("cannot put {path} back as it was at the checkpoint"))?;
                Ok(Some(format!("put {path} back as it was at the checkpoint; what it held is in {}", aside.display())))
            }
            _ => self.file.rewind(),
        }
    }

    /// Its time cannot tell: that changes when the file merely grows, and need not when it is written through a mapping.
    fn is_overwritten(&self) -> Result<bool> {
        Ok(self.file.sum().with_context(|| format!("cannot read {}", self.file.path.display()))? != self.sum)
    }
}

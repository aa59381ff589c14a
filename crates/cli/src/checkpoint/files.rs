//! The files that a job is writing. A restart takes each back to its length at the checkpoint, and keeps what it cuts.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WrittenFile {
    pub path: PathBuf,
    bytes: u64,
    modified: SystemTime,
}

impl WrittenFile {
    /// Records a file's length, and syncs it. Opening the file makes NFS ask the server for that length.
    pub fn note(path: PathBuf) -> Result<Self> {
        let file = File::open(&path).with_context(|| format!("cannot open {}", path.display()))?;
        file.sync_data().with_context(|| format!("cannot write {} to its disk", path.display()))?;
        let state = file.metadata()?;
        Ok(Self { path, bytes: state.len(), modified: state.modified()? })
    }

    /// A file that the job had yet to begin at the checkpoint.
    pub fn unbegun(path: PathBuf) -> Self {
        Self { path, bytes: 0, modified: SystemTime::now() }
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
        let (mut file, path) = (OpenOptions::new().read(true).write(true).open(&self.path)?, self.path.display());
        let state = file.metadata()?;
        if state.len() <= self.bytes {
            let is_changed = state.modified()? != self.modified;
            return Ok(is_changed.then(|| format!("{path} was changed after the checkpoint, and stays as it is")));
        }
        let (aside, mut copy) = self.create_aside(state.mode())?;
        file.seek(SeekFrom::Start(self.bytes))?;
        let added = io::copy(&mut file, &mut copy)?;
        copy.sync_all()?;
        File::open(aside.with_file_name("."))?.sync_all()?;
        file.set_len(self.bytes)?;
        // Only the owner may set the time. Without it the next restart merely warns that the file has changed.
        let _ = file.set_modified(self.modified);
        Ok(Some(format!("moved the {added} bytes that {path} gained after the checkpoint to {}", aside.display())))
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
}

//! A checkpoint on disk.
//!
//! Its directory holds `manifest.json` and the folder of images that it names. A new checkpoint fills a new folder and
//! then replaces the manifest, so at any moment one checkpoint is whole. The manifest has the checksums of a copy of
//! `ferry` and of the job's state, which only that copy need understand and which has the checksums of the rest.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ferry_boot::wire;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
const MANIFEST: &str = "manifest.json";
/// An empty file beside the manifest, once the job has run to its end.
const FINISHED: &str = "finished";
const MANIFEST_LIMIT: u64 = 1 << 20;
const IMAGES_PREFIX: &str = "images-";
const FERRY: &str = "bin/ferry";
const STATE: &str = "state";
const THIS_PROGRAM: &str = "/proc/self/exe";
/// With less room than this, a disk counts as full.
const LEAST_ROOM: u64 = 1 << 20;
const REMEDY: &str = "restore the checkpoint from a backup, or start the job afresh";

/// A checkpoint that is being written. Dropping it unfinished removes it.
pub struct CheckpointDraft {
    pub directory: PathBuf,
    pub images: PathBuf,
    job: u64,
    _lock: DirectoryLock,
}

/// A complete checkpoint, which no job can replace while this exists.
pub struct StoredCheckpoint {
    pub directory: PathBuf,
    pub images: PathBuf,
    ferry: Checksum,
    _lock: DirectoryLock,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checksum {
    pub bytes: u64,
    pub crc32: u32,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// The release that wrote it.
    ferry: String,
    job: String,
    images: String,
    files: BTreeMap<String, Checksum>,
}

struct DirectoryLock(File);

impl CheckpointDraft {
    /// A checkpoint replaces only an earlier one of the same job.
    pub fn begin(directory: &Path, job: u64) -> Result<Self> {
        let shown = directory.display();
        let cannot_write = || format!("cannot write in {shown}");
        create_private_folder(directory).with_context(cannot_write)?;
        let lock = DirectoryLock::take(directory)?;
        let earlier = Manifest::read(directory)?;
        let is_ours = earlier.as_ref().is_none_or(|manifest| manifest.job == job_name(job));
        ensure!(
            is_ours,
            "{shown} holds a checkpoint of another job; restart that one, remove it, or choose another directory"
        );
        remove_images_but(directory, earlier);
        let _ = fs::remove_file(directory.join(FINISHED));
        let images = directory.join(format!("{IMAGES_PREFIX}{:016x}", u64::from_ne_bytes(ferry_system::random())));
        create_private_folder(&images).with_context(cannot_write)?;
        Ok(Self { directory: directory.into(), images, job, _lock: lock })
    }

    pub fn commit(&self, state: &impl Serialize) -> Result<()> {
        self.write(state).with_context(|| format!("cannot write in {}", self.directory.display()))
    }

    /// Adds to a failure its likely cause, which CRIU does not always name.
    pub fn explain(&self, failure: String) -> String {
        match rustix::fs::statvfs(&self.images) {
            Ok(disk) if disk.f_bavail * disk.f_frsize < LEAST_ROOM => {
                format!("the disk of {} is full; make room, or use another\n  {failure}", self.directory.display())
            }
            _ => failure,
        }
    }

    fn write(&self, state: &impl Serialize) -> Result<()> {
        let [bin, ferry, saved, pending] = ["bin", FERRY, STATE, MANIFEST].map(|name| self.images.join(name));
        create_private_folder(&bin)?;
        fs::copy(THIS_PROGRAM, &ferry)?;
        create_private_file(&saved)?.write_all(&wire::encode(state))?;
        let files = [(FERRY.into(), Checksum::seal(&ferry)?), (STATE.into(), Checksum::seal(&saved)?)].into();

        let images = self.images.file_name().unwrap_or_default().to_string_lossy().into();
        let manifest =
            Manifest { version: VERSION, ferry: crate::VERSION.into(), job: job_name(self.job), images, files };
        create_private_file(&pending)?.write_all((serde_json::to_string_pretty(&manifest)? + "\n").as_bytes())?;
        for path in [&pending, &bin, &self.images, &self.directory] {
            File::open(path)?.sync_all()?;
        }
        fs::rename(pending, self.directory.join(MANIFEST))?;
        Ok(File::open(&self.directory)?.sync_all()?)
    }
}

impl Drop for CheckpointDraft {
    /// Removes all images but those in the manifest: the new ones after a commit, and otherwise the old.
    fn drop(&mut self) {
        if let Ok(manifest) = Manifest::read(&self.directory) {
            remove_images_but(&self.directory, manifest);
        }
    }
}

impl StoredCheckpoint {
    pub fn open(directory: &Path) -> Result<Self> {
        let (shown, directory) = (directory.display(), path::absolute(directory)?);
        let absent = || format!("there is no checkpoint in {shown}");
        let owner = fs::metadata(directory.join(MANIFEST)).with_context(absent)?.uid();
        // Restoring runs the checkpoint's code as whichever user its images name, so only its owner may do it.
        let me = rustix::process::geteuid().as_raw();
        ensure!(owner == me, "the checkpoint in {shown} belongs to user {owner}; only that user can restart it");
        let mark = directory.join(FINISHED);
        ensure!(
            !mark.exists(),
            "the job has finished since this checkpoint; to repeat its end, remove {}",
            mark.display()
        );
        let lock = DirectoryLock::take(&directory)?;
        let manifest = Manifest::read(&directory)?.with_context(absent)?;
        let images = directory.join(&manifest.images);
        let [Some(&ferry), Some(state)] = [FERRY, STATE].map(|name| manifest.files.get(name)) else {
            bail!("the checkpoint is damaged: its manifest lacks a checksum; {REMEDY}");
        };
        ferry.verify(&images.join(FERRY))?;
        state.verify(&images.join(STATE))?;
        Ok(Self { directory, images, ferry, _lock: lock })
    }

    /// The checkpoint's copy of `ferry`, unless it is identical to the running one.
    pub fn other_ferry(&self) -> Result<Option<PathBuf>> {
        Ok((Checksum::of(THIS_PROGRAM.as_ref())? != self.ferry).then(|| self.images.join(FERRY)))
    }

    pub fn state<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(wire::read(&mut File::open(self.images.join(STATE))?)?)
    }
}

impl Checksum {
    pub fn of(path: &Path) -> io::Result<Self> {
        Self::of_stream(File::open(path)?)
    }

    pub fn of_stream(stream: impl Read) -> io::Result<Self> {
        let (mut file, mut hasher) = (BufReader::with_capacity(256 << 10, stream), crc32fast::Hasher::new());
        let mut bytes = 0;
        while let chunk @ [_, ..] = file.fill_buf()? {
            let length = chunk.len();
            hasher.update(chunk);
            file.consume(length);
            bytes += length as u64;
        }
        Ok(Self { bytes, crc32: hasher.finalize() })
    }

    /// Makes a file of a checkpoint private and durable, and sums it.
    pub fn seal(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        file.set_permissions(fs::Permissions::from_mode(file.metadata()?.mode() & 0o700))?;
        file.sync_all()?;
        Self::of(path)
    }

    /// Checks a file of a checkpoint.
    pub fn verify(self, path: &Path) -> Result<()> {
        let fault = match Self::of(path) {
            Ok(found) if found == self => return Ok(()),
            Ok(Self { bytes, .. }) if bytes != self.bytes => format!("has {bytes} bytes, not {}", self.bytes),
            Ok(_) => "does not match its checksum".into(),
            Err(error) => format!("cannot be read ({error})"),
        };
        bail!("the checkpoint is damaged: {} {fault}; {REMEDY}", path.display())
    }
}

/// Keeps a batch script that is submitted once too often from running the end of its job again.
pub fn mark_finished(directory: &Path) -> Result<()> {
    let mark = directory.join(FINISHED);
    match create_private_file(&mark) {
        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => Ok(()),
        created => created.map(drop).with_context(|| format!("cannot write {}", mark.display())),
    }
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn create_private_file(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

impl Manifest {
    fn read(directory: &Path) -> Result<Option<Self>> {
        #[derive(Deserialize)]
        struct AnyManifest {
            version: u32,
        }
        let (path, mut text) = (directory.join(MANIFEST), Vec::new());
        let shown = path.display();
        match File::open(&path).and_then(|file| file.take(MANIFEST_LIMIT).read_to_end(&mut text)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {shown}"))?,
        };
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        let damaged = |error| anyhow::anyhow!("the checkpoint is damaged: {shown}: {error}; {REMEDY}");
        let AnyManifest { version } = serde_json::from_slice(text).map_err(damaged)?;
        let remedy = "use a later Ferry";
        ensure!(
            version == VERSION,
            "{shown} is of version {version}, and this Ferry reads version {VERSION}; {remedy}"
        );
        let manifest: Self = serde_json::from_slice(text).map_err(damaged)?;
        let images = &manifest.images;
        ensure!(names_images(images), "the checkpoint is damaged: {images:?} is no folder of images; {REMEDY}");
        Ok(Some(manifest))
    }
}

impl DirectoryLock {
    /// Where the file system has no locks, the checkpoint goes without.
    fn take(directory: &Path) -> Result<Self> {
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(directory.join("lock"));
        let file = file.with_context(|| format!("cannot write in {}", directory.display()))?;
        let is_busy = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!is_busy, "another job is writing or reading {} right now; try again", directory.display());
        Ok(Self(file))
    }
}

impl Drop for DirectoryLock {
    /// Closing would not release the lock while a forked child still has the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn job_name(job: u64) -> String {
    format!("{job:016x}")
}

fn names_images(name: &str) -> bool {
    name.strip_prefix(IMAGES_PREFIX).is_some_and(|id| id.len() == 16 && u64::from_str_radix(id, 16).is_ok())
}

/// What cannot be removed now is tried again with the next checkpoint.
fn remove_images_but(directory: &Path, kept: Option<Manifest>) {
    let is_stale = |name: &str| names_images(name) && kept.as_ref().is_none_or(|kept| kept.images != name);
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(is_stale) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fuzz_manifests() {
        let sample = r#"{"version": 1, "ferry": "0.1.0", "job": "00000000000000a7", "images": "images-00000000000000b3",
            "files": {"bin/ferry": {"bytes": 0, "crc32": 0}, "state": {"bytes": 0, "crc32": 0}}}"#;
        let directory = tempfile::tempdir().unwrap();
        let images = directory.path().join("images-00000000000000b3");
        create_private_folder(&images.join("bin")).unwrap();
        [FERRY, STATE].iter().for_each(|name| fs::write(images.join(name), "").unwrap());
        ferry_fuzz::fuzz(&[sample], move |manifest| {
            fs::write(directory.path().join(MANIFEST), manifest).unwrap();
            StoredCheckpoint::open(directory.path())
                .inspect(|stored| assert_eq!(stored.images.as_os_str(), images))
                .is_ok()
        });
    }
}

//! Writing the images of stopped ranks.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ferry_boot::wire;
use ferry_system::topology::affinity;
use rustix::process::Pid;

use super::checkpointer::Checkpointer;
use super::open_files::{self, ExternalFd, OpenFiles};
use super::processes::ProcessTree;
use super::{HostImage, StepReport, memory};
use crate::checkpoint::{Checksum, create_private_folder};

/// The file of the shared memory, in a host's folder.
pub const MEMORY: &str = "memory";

impl Checkpointer {
    /// Listing the open files syncs them. A file's length is final only once every host has done so.
    pub fn flush_files(&self, mut image: HostImage) -> Result<()> {
        self.open_files(&mut image, HashMap::new()).map(drop)
    }

    pub fn save(&mut self, mut image: HostImage, known: HashMap<PathBuf, ExternalFd>) -> Result<()> {
        let open_files = self.open_files(&mut image, known)?;
        if open_files.has_unread_input {
            self.remark("the checkpoint lacks the standard input that the job has yet to read".into());
        }
        for path in open_files.mapped.into_iter().filter(|path| !open_files.written.contains_key(path)) {
            let sum = Checksum::of(&path).with_context(|| format!("cannot read {}", path.display()))?;
            image.mapped.insert(path, sum);
        }
        for file in open_files.written.values() {
            let kept = file.keep(&self.setup.images).with_context(|| format!("cannot save {}", file.path.display()))?;
            image.written.extend(kept);
        }
        let memory = open_files.memory.context("the ranks have closed their shared memory")?;
        let folder = self.setup.images.join(image.folder());
        self.write(&mut image, &memory, &folder)?;
        self.report(StepReport::Saved(image.into()));
        Ok(())
    }

    /// Lists what the stopped ranks have open and mapped, and adds each rank's descriptors and CPUs to the image.
    fn open_files(&self, image: &mut HostImage, known: HashMap<PathBuf, ExternalFd>) -> Result<OpenFiles> {
        let mut open_files = OpenFiles { known, ..OpenFiles::default() };
        for (rank, tree) in image.ranks.iter_mut().zip(&self.stopped) {
            let number = rank.id.rank;
            ensure!(tree.0.contains(&rank.client), "rank {number} has left the process that started it");
            for &pid in &tree.0 {
                let cannot_look = || format!("cannot look into process {pid} of rank {number}");
                open_files.add(pid, rank).with_context(cannot_look)?;
            }
            rank.cpus = affinity(Pid::from_raw(rank.client))?;
            image.highest_pid = image.highest_pid.max(tree.highest_id());
        }
        Ok(open_files)
    }

    fn write(&self, image: &mut HostImage, memory: &File, folder: &Path) -> Result<()> {
        let cannot_write = || format!("cannot write in {}", folder.display());
        create_private_folder(folder).with_context(cannot_write)?;
        for (library, sum) in &image.mapped {
            if let Some(name) = carried_name(library, *sum) {
                fs::copy(library, folder.join(name)).with_context(cannot_write)?;
            }
        }
        memory::save(memory, &folder.join(MEMORY)).with_context(cannot_write)?;
        self.without_pages(memory, || self.dump_ranks(image, folder))?;
        for path in contents(folder) {
            if path.is_dir() {
                File::open(&path)?.sync_all().with_context(cannot_write)?;
            } else {
                let sum = Checksum::seal(&path).with_context(cannot_write)?;
                image.stored.insert(path.strip_prefix(&self.setup.images)?.into(), sum);
            }
        }
        Ok(())
    }

    /// Runs `work` while the shared memory's pages are elsewhere. Kills the ranks if they may have seen it so.
    fn without_pages(&self, memory: &File, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let aside = File::from(wire::new_shared_memory()?);
        let outcome = memory::shift(memory, &aside).context("cannot set the shared memory aside").and_then(|()| work());
        let fault = match memory::shift(&aside, memory) {
            Ok(()) if self.stopped.iter().all(ProcessTree::has_stayed_stopped) => return outcome,
            Ok(()) => "something sent a rank SIGCONT while it was being saved".into(),
            Err(error) => format!("the shared memory cannot be put back ({error})"),
        };
        self.stopped.iter().for_each(ProcessTree::kill);
        self.remark(format!("ended the job, because {fault}"));
        bail!(fault)
    }

    fn dump_ranks(&self, image: &HostImage, folder: &Path) -> Result<()> {
        let reported = Cell::new(0);
        let report = |ranks, folder: &Path| {
            let sizes = contents(folder).into_iter().filter_map(|path| path.metadata().ok().filter(|it| it.is_file()));
            let total = sizes.map(|state| state.len()).sum::<u64>();
            self.report(StepReport::Progress { ranks, bytes: total.saturating_sub(reported.replace(total)) });
        };
        report(0, folder);
        for rank in &image.ranks {
            let (folder, root) = (folder.join(rank.folder()), Pid::from_raw(rank.leader).context("a rank has an id")?);
            let external = rank.external_fds.keys().filter_map(|name| open_files::external_name(name));
            create_private_folder(&folder)?;
            reported.set(0);
            let dumped = self.with_criu(|| report(0, &folder), |criu| criu.dump(root, &folder, external));
            dumped.with_context(|| format!("cannot save rank {}", rank.id.rank))?;
            report(1, &folder);
        }
        Ok(())
    }
}

/// Ferry's own libraries go into the checkpoint, under this name, so that an upgrade does not spoil it.
pub fn carried_name(library: &Path, sum: Checksum) -> Option<String> {
    let name = library.file_name()?.to_str()?;
    (name.starts_with("libmpi") || name.starts_with("libferry")).then(|| format!("{:08x}-{name}", sum.crc32))
}

/// A folder, and all that is below it.
fn contents(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.flat_map(|entry| contents(&entry.path())).chain([folder.into()]).collect()
}

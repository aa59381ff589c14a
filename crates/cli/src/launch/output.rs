//! Where the ranks' output goes, and how it is labelled.

use std::collections::hash_map::{Entry, HashMap};
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use rustix::event::PollFlags;
use rustix::io::Errno;

use crate::checkpoint::WrittenFile;
use crate::mpirun::Style;
use crate::node::{RankId, Stream};
use crate::process::{interruption_is_pending, is_ready};

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
const STALL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Output {
    pub style: Style,
    files: HashMap<PathBuf, File>,
    /// For each stream, the rank whose line is unfinished there.
    open_line: [Option<RankId>; 2],
    /// After this time, a stream whose reader has stalled is given up.
    pub deadline: Option<Instant>,
    abandoned: [bool; 2],
    /// Whether the files may hold what the job wrote after the checkpoint that it goes on from.
    pub is_restarted: bool,
}

impl Output {
    pub fn new(style: Style, deadline: Option<Instant>) -> Self {
        LazyLock::force(&START);
        Self { style, deadline, ..Self::default() }
    }

    pub fn write(&mut self, id: RankId, host: &str, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let stream = if self.style.merged { Stream::Out } else { stream };
        if let Some(pattern) = &self.style.files[stream as usize] {
            let path = PathBuf::from(expand(pattern, id, host, stream));
            let named = |error: io::Error| io::Error::other(format!("{}: {error}", path.display()));
            self.file(path.clone()).and_then(|file| file.write_all(bytes)).map_err(named)?;
            if !self.style.copied {
                return Ok(());
            }
        }
        if self.style.only_rank.is_some_and(|rank| rank != id.rank) {
            return Ok(());
        }
        let open_line =
            std::mem::replace(&mut self.open_line[stream as usize], (!bytes.ends_with(b"\n")).then_some(id));
        let label =
            self.style.timestamps.then(timestamp).unwrap_or_default() + &expand(&self.style.label, id, host, stream);
        if label.is_empty() {
            return self.show(stream, bytes);
        }
        let mut labelled = if open_line.is_some_and(|owner| owner != id) { b"\n".to_vec() } else { Vec::new() };
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if index > 0 || open_line != Some(id) {
                labelled.extend(label.bytes());
            }
            labelled.extend(line);
        }
        self.show(stream, &labelled)
    }

    /// The launcher's own words, on a line of their own. If they cannot be shown, there is no one to tell.
    pub fn say(&mut self, message: &str) {
        let start = if self.open_line[Stream::Err as usize].take().is_some() { "\n" } else { "" };
        let _ = self.show(Stream::Err, format!("{start}{}\n", message.trim_end()).as_bytes());
    }

    pub fn written_files(&self) -> anyhow::Result<Vec<WrittenFile>> {
        self.files.keys().filter(|path| path.is_file()).cloned().map(WrittenFile::note).collect()
    }

    /// Appends to a file that the job wrote before its restart.
    pub fn go_on_with(&mut self, path: &Path) -> io::Result<()> {
        self.files.insert(path.into(), File::options().append(true).open(path)?);
        Ok(())
    }

    /// A slow reader is waited for, but one that has stopped reading cannot keep the job from being ended.
    pub fn show(&mut self, stream: Stream, mut bytes: &[u8]) -> io::Result<()> {
        let descriptor = if stream == Stream::Out { rustix::stdio::stdout() } else { rustix::stdio::stderr() };
        while !bytes.is_empty() && !self.abandoned[stream as usize] {
            if !is_ready(descriptor, PollFlags::OUT, STALL) {
                let overdue = self.deadline.is_some_and(|deadline| deadline <= Instant::now());
                self.abandoned[stream as usize] = overdue || interruption_is_pending();
                continue;
            }
            // A pipe that polls as writable takes `PIPE_BUF` bytes without blocking.
            match rustix::io::write(descriptor, &bytes[..bytes.len().min(libc::PIPE_BUF)]) {
                Ok(written) => bytes = &bytes[written..],
                Err(Errno::AGAIN) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    fn file(&mut self, path: PathBuf) -> io::Result<&mut File> {
        let has_content = || path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0);
        if self.is_restarted && !self.files.contains_key(&path) && has_content() {
            let remark = WrittenFile::unbegun(path.clone()).rewind().map_err(io::Error::other)?;
            remark.iter().for_each(|remark| self.say(&format!("ferry: {remark}")));
        }
        match self.files.entry(path) {
            Entry::Occupied(open) => Ok(open.into_mut()),
            Entry::Vacant(new) => {
                new.key().parent().map_or(Ok(()), fs::create_dir_all)?;
                let file = File::create(new.key())?;
                Ok(new.insert(file))
            }
        }
    }
}

fn expand(pattern: &str, id: RankId, host: &str, stream: Stream) -> String {
    let (mut text, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        if character != '%' {
            text.push(character);
            continue;
        }
        match characters.next() {
            Some('r') => text += &id.rank.to_string(),
            Some('j') => text += &(id.job + 1).to_string(),
            Some('g') => text += &id.job.to_string(),
            Some('t') => text += &format!("{:.6}", START.elapsed().as_secs_f64()),
            Some('h') => text += host,
            Some('s') => text += if stream == Stream::Out { "stdout" } else { "stderr" },
            Some('%') | None => text.push('%'),
            Some(other) => text.extend(['%', other]),
        }
    }
    text
}

/// The time of day in UTC.
fn timestamp() -> String {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let seconds = now.as_secs();
    format!("[{:02}:{:02}:{:02}.{:03}Z]", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60, now.subsec_millis())
}

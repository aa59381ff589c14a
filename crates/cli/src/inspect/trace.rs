//! The timeline, in the JSON trace format that Perfetto opens. It is written as it comes, and is readable if cut short.

use std::collections::HashMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::time::SystemTime;

use anyhow::{Context, Result};
use ferry_boot::profile::Span;
use serde_json::json;

use super::units::rank_label;
use crate::node::RankId;

pub struct TraceFile {
    path: String,
    /// The first error ends the writing.
    out: io::Result<BufWriter<File>>,
    /// When the job began, in nanoseconds of the Unix epoch.
    start: u64,
    limit: u32,
    /// Each rank's number in the trace, and its spans so far.
    tracks: HashMap<RankId, (usize, u32)>,
}

impl TraceFile {
    pub fn create(path: &str, limit: u32) -> Result<Self> {
        let mut out = BufWriter::new(File::create(path).with_context(|| format!("cannot write the trace {path}"))?);
        write!(out, "[{}", json!({"ph": "M", "name": "ferry_trace", "pid": 0, "args": {"version": 1}}))?;
        let start = SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64;
        Ok(Self { path: path.into(), out: Ok(out), start, limit, tracks: HashMap::new() })
    }

    pub fn introduce(&mut self, id: RankId, host: &str) {
        let next = self.tracks.len() + 1;
        let (track, _) = *self.tracks.entry(id).or_insert((next, 0));
        let (name, order) = (format!("rank {} on {host}", rank_label(id.job, id.rank)), id.job << 20 | id.rank);
        self.put(json!({"ph": "M", "name": "process_name", "pid": track, "args": {"name": name}}));
        self.put(json!({"ph": "M", "name": "process_sort_index", "pid": track, "args": {"sort_index": order}}));
    }

    pub fn add(&mut self, id: RankId, spans: &[Span]) {
        let Some((track, count)) = self.tracks.get_mut(&id) else { return };
        *count = count.saturating_add(spans.len() as u32);
        let (track, is_full) = (*track, *count == self.limit);
        let mut end = 0.0;
        for Span { name, thread, start, length } in spans {
            let (time, length) = (start.saturating_sub(self.start) as f64 / 1e3, *length as f64 / 1e3);
            self.put(format_args!(
                r#"{{"ph":"X","name":{name:?},"pid":{track},"tid":{thread},"ts":{time},"dur":{length}}}"#
            ));
            end = time + length;
        }
        if is_full {
            self.put(json!({"ph": "i", "s": "p", "name": "trace_limit reached", "pid": track, "ts": end}));
        }
    }

    pub fn finish(self) -> Result<()> {
        let closed = self.out.and_then(|mut out| writeln!(out, "]").and_then(|()| out.flush()));
        closed.with_context(|| format!("cannot write the trace {}", self.path))
    }

    fn put(&mut self, event: impl Display) {
        if let Ok(out) = &mut self.out
            && let Err(error) = write!(out, ",\n{event}")
        {
            self.out = Err(error);
        }
    }
}

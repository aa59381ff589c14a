//! The debugger and the terminal that `--gdb` and `--xterm` put around a rank.

use std::collections::BTreeSet;
use std::ffi::OsString;

use anyhow::{Context, Result, ensure};

/// What each gdb prints, and a newline after it, when it is ready for a command.
pub const GDB_PROMPT: &str = "<ferry: gdb is ready>";

/// For a gdb that no person sees. The program must not read the commands that are meant for gdb.
const GDB_SETTINGS: [&str; 7] = [
    "set confirm off",
    "set pagination off",
    "set width 0",
    "set breakpoint pending on",
    "set print thread-events off",
    "set print inferior-events off",
    r#"set exec-wrapper sh -c 'exec "$@" </dev/null' sh"#,
];

#[derive(Default)]
pub struct Debugging {
    pub gdb: bool,
    /// The ranks that get a window, and a `!` after them if it is to stay open.
    pub xterm: Option<String>,
}

impl Debugging {
    /// Whether one prompt speaks to all the debuggers.
    pub fn has_console(&self) -> bool {
        self.gdb && self.xterm.is_none()
    }

    /// For each rank, the words that go before its program.
    pub fn wrappers(&self, size: u32) -> Result<Vec<Vec<OsString>>> {
        let list = self.xterm.as_deref().unwrap_or("all");
        let chosen = ranks_named(list.trim_end_matches('!'), size).context("--xterm")?;
        let wrapper = |rank| {
            let (title, prompt) = (format!("rank {rank}"), format!("set prompt {GDB_PROMPT}\\n"));
            let mut words = Vec::new();
            if self.xterm.is_some() {
                words.extend(
                    ["xterm", "-T", &title].into_iter().chain(list.ends_with('!').then_some("-hold")).chain(["-e"]),
                );
            }
            if self.gdb {
                let settings = GDB_SETTINGS.into_iter().chain([&*prompt]).filter(|_| self.has_console());
                words.extend(["gdb", "-q"].into_iter().chain(settings.flat_map(|it| ["-ex", it])).chain(["--args"]));
            }
            words.into_iter().filter(|_| chosen.contains(&rank)).map(Into::into).collect()
        };
        Ok((0..size).map(wrapper).collect())
    }
}

/// Reads `0,2-5` or `all`, for which Open MPI has `-1`.
pub fn ranks_named(list: &str, size: u32) -> Result<BTreeSet<u32>> {
    let mut ranks = BTreeSet::new();
    for item in list.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let [first, last] = match item {
            "all" | "-1" => [Some(0), Some(size - 1)],
            _ => [first, last].map(|number| number.parse().ok()),
        };
        let range = first.zip(last).filter(|(first, last)| first <= last);
        let (first, last) = range.with_context(|| format!("{list:?} is not a list of ranks, such as 0,2-5 or all"))?;
        ensure!(last < size, "the job has no rank {last}");
        ranks.extend(first..=last);
    }
    Ok(ranks)
}

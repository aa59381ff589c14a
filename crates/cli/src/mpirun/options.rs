//! The grammar of the command line: flags and a program, then more of the same after each colon.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferry_boot::App;
use ferry_params::{Setting, Source, text};
use serde::{Deserialize, Serialize};

use super::MapOptions;
use super::debugging::Debugging;
use super::flags::{Flag, Verdict};
use super::values::{Values, name_and_value};
use crate::binding::Binding;
use crate::checkpoint::CheckpointPlan;
use crate::words::Unsupported;

#[derive(Default)]
pub struct Options {
    pub programs: Vec<AppContext>,
    /// For every program, spawned ones too.
    pub environment: Vec<(OsString, OsString)>,
    /// Whether other hosts get no more of our environment than the parameters and the named variables.
    pub passes_only_named: bool,
    pub named_variables: Vec<OsString>,
    /// Variables that no rank inherits.
    pub withheld: Vec<OsString>,
    pub parameters: Vec<Setting>,
    pub tuned: Vec<Setting>,
    /// The final value of every parameter that is not at its default, for a checkpoint to keep.
    pub settings: Vec<(String, String)>,
    pub plan: CheckpointPlan,
    /// Whether this command is a checkpoint's copy of Ferry, which has no libraries to start a program with.
    pub is_copy: bool,
    pub mapping: MapOptions,
    pub binding: Binding,
    pub style: Style,
    /// The rank that reads standard input.
    pub reader: Option<u32>,
    pub timeout: Option<Duration>,
    pub universe_size: Option<u32>,
    /// Where Ferry is on the other hosts.
    pub prefix: Option<PathBuf>,
    pub is_ilp64: bool,
    pub display_map: bool,
    pub is_dry_run: bool,
    pub ignores_allocation: bool,
    /// The error for a job that has other hosts.
    pub needs_one_host: Option<String>,
    pub lists_exits: bool,
    pub debugging: Debugging,
    pub(super) pid_file: Option<PathBuf>,
    pub(super) warnings: Vec<String>,
    pub(super) help: bool,
    pub(super) helps_with_all: bool,
    pub(super) version: bool,
    /// The hosts, directory and path of programs that have none of their own.
    pub(super) fallback: AppContext,
    /// A command to put before each program.
    pub(super) exec_agent: Vec<String>,
    /// The flags that have been given, and those of them that can no longer be overruled.
    pub(super) given: HashSet<&'static str>,
    settled: HashSet<&'static str>,
    /// The program whose flags are being read.
    pub(super) next: AppContext,
    /// Whether the words being read come from a file, which may not name another.
    in_file: bool,
    /// Whether a colon has been read since the last program.
    awaits_program: bool,
}

#[derive(Clone, Debug, Default)]
pub struct AppContext {
    /// A count of 0 asks for a rank in every slot.
    pub app: App,
    pub host_file: Option<PathBuf>,
}

/// In a pattern `%r` is the rank, `%h` its host, `%j` its job counted from 1 and `%g` from 0, `%s` the stream, and `%t`
/// the seconds since the start.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Style {
    /// The pattern that starts each line.
    pub label: String,
    pub timestamps: bool,
    /// Standard error is treated as standard output.
    pub merged: bool,
    /// For each stream, the pattern of the file that takes it.
    pub files: [Option<String>; 2],
    /// What goes to a file is also shown.
    pub copied: bool,
    /// The only rank whose output is shown.
    pub only_rank: Option<u32>,
}

impl Style {
    /// Sends both streams to files, whose names are a plain start and then a pattern.
    pub fn write_to(&mut self, start: &str, pattern: &str, is_also_shown: bool) {
        let pattern = start.replace('%', "%%") + pattern;
        (self.files, self.copied) = ([Some(pattern.clone()), Some(pattern)], is_also_shown);
    }
}

impl Options {
    pub fn parse(words: Vec<OsString>) -> Result<Self> {
        let mut options = Self { reader: Some(0), ..Self::default() };
        options.read(&words)?;
        if !options.help && !options.version {
            ensure!(!options.programs.is_empty(), "no program to run; try `mpirun -n 4 ./a.out`, or `mpirun --help`");
            ensure!(!options.awaits_program, "no program follows the last colon");
        }
        Ok(options)
    }

    /// Applies the job-wide defaults to each program. Call it after the last flag.
    pub(super) fn complete_programs(&mut self) {
        for AppContext { app, host_file } in &mut self.programs {
            if host_file.is_none() && app.hosts.is_none() {
                (*host_file, app.hosts) = (self.fallback.host_file.clone(), self.fallback.app.hosts.clone());
            }
            app.directory = app.directory.take().or(self.fallback.app.directory.clone());
            app.path = app.path.take().or(self.fallback.app.path.clone());
            for word in self.exec_agent.iter().rev() {
                app.arguments.insert(0, std::mem::replace(&mut app.program, word.into()));
            }
        }
    }

    /// Acts as if `--name value` had been given. A flag that takes no value ignores `value`.
    pub(super) fn apply(&mut self, name: &str, value: impl AsRef<OsStr>) -> Result<()> {
        self.obey(&format!("--{name}"), Flag::named(name)?, &Values(vec![value.as_ref().into()]))
    }

    /// The same, for a spelling that Open MPI lacks, which shows that the command was written for Hydra.
    pub(super) fn apply_as_hydra(&mut self, name: &str, value: impl AsRef<OsStr>) -> Result<()> {
        self.mapping.is_hydras = true;
        self.apply(name, value)
    }

    /// Counts a flag as given. Returns false if it was settled before, and so must be left as it is.
    pub(super) fn claim(&mut self, flag: &'static str) -> bool {
        self.given.insert(flag);
        !self.settled.contains(flag)
    }

    /// Makes the flags given so far final, so that aliases applied later cannot overrule them.
    pub(super) fn settle(&mut self) {
        self.settled.clone_from(&self.given);
    }

    pub(super) fn set(&mut self, parameter: &str, value: impl Into<String>) {
        self.parameters.push(Setting { name: parameter.into(), value: value.into(), source: Source::CommandLine });
    }

    pub(super) fn warn(&mut self, subject: &str, reason: &str) {
        self.warnings.push(format!("ignoring {subject}: {reason}"));
    }

    pub(super) fn add_hosts(&mut self, list: &str) {
        let hosts = &mut self.next.app.hosts;
        *hosts = Some(hosts.take().map_or_else(|| list.into(), |earlier| format!("{earlier},{list}")));
    }

    /// An app file holds a program's part of a command line on each line.
    pub(super) fn read_app_file(&mut self, path: &Path) -> Result<()> {
        self.read_file(path, |options, line, _| options.read(&split(line)?))
    }

    /// A tune file holds `--mca` and `-x` flags, or `name = value` lines.
    pub(super) fn read_tune_file(&mut self, path: &Path) -> Result<()> {
        self.read_file(path, |options, line, source| {
            if line.starts_with('-') {
                let (parameters, programs) = (options.parameters.len(), options.programs.len());
                options.read(&split(line)?)?;
                ensure!(options.programs.len() == programs, "a tune file holds only flags");
                let found = options.parameters.drain(parameters..);
                options.tuned.extend(found.map(|setting| Setting { source: source.clone(), ..setting }));
            } else {
                options.tuned.push(Setting::parse(line.into(), source)?);
            }
            Ok(())
        })
    }

    fn read_file(&mut self, path: &Path, read_line: impl Fn(&mut Self, &str, Source) -> Result<()>) -> Result<()> {
        ensure!(!self.in_file, "a file of flags cannot name another");
        self.in_file = true;
        for_each_line(path, |line, number| read_line(self, line, Source::File { path: path.into(), line: number }))?;
        self.in_file = false;
        Ok(())
    }

    fn read(&mut self, mut words: &[OsString]) -> Result<()> {
        while let [word, rest @ ..] = words {
            words = match word.to_str() {
                Some("--") => self.read_program(rest)?,
                Some(flag) if flag.starts_with('-') => self.read_flag(flag, rest)?,
                _ => self.read_program(words)?,
            };
        }
        Ok(())
    }

    /// Returns the words that are left.
    fn read_flag<'a>(&mut self, word: &str, mut rest: &'a [OsString]) -> Result<&'a [OsString]> {
        let (name, attached) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value.into())));
        let flag = Flag::named(name)?;
        let mut values: Vec<OsString> = attached.into_iter().collect();
        // Hydra also takes a name and its value as one word.
        if flag.values == "NAME VALUE"
            && values.is_empty()
            && let Some(pair) = rest.split_off_first()
        {
            values.extend(name_and_value(pair).map(Into::into));
        }
        let missing = match flag.values.split_whitespace().count().checked_sub(values.len()) {
            Some(1) if flag.values.starts_with('[') => {
                usize::from(rest.first().is_some_and(|next| is_no_program(next)))
            }
            Some(missing) => missing,
            None if matches!(flag.verdict, Verdict::Obeyed(_)) => bail!("{name} takes no value"),
            None => 0,
        };
        let (given, rest) = rest.split_at_checked(missing).with_context(|| format!("{name} needs {}", flag.values))?;
        values.extend_from_slice(given);
        self.obey(name, flag, &Values(values)).with_context(|| name.to_owned())?;
        Ok(rest)
    }

    fn obey(&mut self, typed: &str, flag: &'static Flag, values: &Values) -> Result<()> {
        match flag.verdict {
            Verdict::Obeyed(effect) if self.claim(flag.name()) => effect(self, values)?,
            Verdict::Obeyed(_) | Verdict::Accepted => {}
            Verdict::Ignored => self.warn(typed, flag.text),
            Verdict::OneHost => self.needs_one_host = Some(format!("{typed}: {}", Unsupported(flag.text))),
            Verdict::Refused => bail!(Unsupported(flag.text)),
        }
        Ok(())
    }

    /// Returns the words after the colon.
    fn read_program<'a>(&mut self, words: &'a [OsString]) -> Result<&'a [OsString]> {
        let end = words.iter().position(|word| word == ":").unwrap_or(words.len());
        let [program, arguments @ ..] = &words[..end] else { bail!("a program is missing from the command line") };
        let mut next = std::mem::take(&mut self.next);
        (next.app.program, next.app.arguments) = (program.clone(), arguments.into());
        if let (Some(first), None, None) = (self.programs.first(), &next.host_file, &next.app.hosts) {
            (next.host_file, next.app.hosts) = (first.host_file.clone(), first.app.hosts.clone());
        }
        self.programs.push(next);
        self.awaits_program = end < words.len();
        Ok(words.get(end + 1..).unwrap_or_default())
    }
}

/// Reads a file that a person wrote, naming the line of any mistake.
pub fn for_each_line(path: &Path, mut read: impl FnMut(&str, usize) -> Result<()>) -> Result<()> {
    for (number, line) in text::read_lines(path).with_context(|| format!("cannot read {}", path.display()))? {
        read(&line, number).with_context(|| format!("{}, line {number}", path.display()))?;
    }
    Ok(())
}

/// Tells a value that may be left out from the word that would follow it.
fn is_no_program(word: &OsStr) -> bool {
    let is_numbers = |text: &str| text.split([',', '-', ':']).all(|number| number.parse::<u32>().is_ok());
    word == "all" || word.to_str().is_some_and(is_numbers)
}

fn split(line: &str) -> Result<Vec<OsString>> {
    Ok(shlex::split(line).context("a quote is not closed")?.into_iter().map(Into::into).collect())
}

//! The grammar of the command line: flags and a program, then more of the same after each colon.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ferry_boot::App;
use ferry_params::{Setting, Source, text};

use super::Mapping;
use super::flags::{self, Flag};
use crate::checkpoint::Plan;
use crate::launch::Style;
use crate::node::Binding;

#[derive(Default)]
pub struct Options {
    pub programs: Vec<Program>,
    /// For every program, spawned ones too.
    pub environment: Vec<(OsString, OsString)>,
    /// Whether other hosts get no more of our environment than the parameters and the named variables.
    pub passes_only_named: bool,
    pub named_variables: Vec<OsString>,
    pub parameters: Vec<Setting>,
    pub tuned: Vec<Setting>,
    /// What those and the other sources come to, for a checkpoint to keep.
    pub settings: Vec<(String, String)>,
    pub plan: Plan,
    /// Whether this command is a checkpoint's copy of Ferry, which has no libraries to start a program with.
    pub is_copy: bool,
    pub mapping: Mapping,
    pub binding: Binding,
    pub style: Style,
    /// The rank that reads standard input.
    pub reader: Option<u32>,
    pub timeout: Option<Duration>,
    pub universe_size: Option<u32>,
    /// Where Ferry is on the other hosts.
    pub prefix: Option<PathBuf>,
    pub display_map: bool,
    pub help: bool,
    pub version: bool,
    /// The program whose flags are being read.
    pub(super) next: Program,
    /// Whether the words being read come from a file, which may not name another.
    in_file: bool,
    /// Whether a colon has been read since the last program.
    awaits_program: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    /// A count of 0 asks for a rank in every slot.
    pub app: App,
    pub host_file: Option<PathBuf>,
}

impl Options {
    pub fn parse(words: Vec<OsString>) -> Result<Self> {
        let mut options = Self { reader: Some(0), ..Self::default() };
        if let Ok(seconds) = env::var("MPIEXEC_TIMEOUT") {
            options.timeout = flags::time_limit(&seconds).context("MPIEXEC_TIMEOUT")?;
        }
        options.next.host_file = env::var_os("HYDRA_HOST_FILE").map(Into::into);
        options.read(&words)?;
        if !options.help && !options.version {
            ensure!(!options.programs.is_empty(), "no program to run; try `mpirun -n 4 ./a.out`, or `mpirun --help`");
            ensure!(!options.awaits_program, "no program follows the last colon");
        }
        Ok(options)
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
            values.extend(flags::name_and_value(pair).map(Into::into));
        }
        let Some(missing) = flag.values.split_whitespace().count().checked_sub(values.len()) else {
            bail!("{name} takes no value");
        };
        let (given, rest) = rest.split_at_checked(missing).with_context(|| format!("{name} needs {}", flag.values))?;
        values.extend_from_slice(given);
        (flag.apply)(self, &flags::Values(values)).with_context(|| name.to_owned())?;
        Ok(rest)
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

fn split(line: &str) -> Result<Vec<OsString>> {
    Ok(shlex::split(line).context("a quote is not closed")?.into_iter().map(Into::into).collect())
}

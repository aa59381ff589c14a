//! Every flag of `mpirun`: Open MPI's and Hydra's, each with one dash or two.

use std::borrow::Cow;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Arg, ArgAction, Command, ValueHint};
use ferry_params::{Setting, Source};

use super::Options;
use super::host_list::count;
use super::placement::Order;
use crate::near_miss;
use crate::node::cpu_list;

pub struct Flag {
    /// The first is the one that `--help` shows.
    names: &'static str,
    /// A word for each value.
    pub values: &'static str,
    /// Empty for a flag that only the manual lists.
    help: &'static str,
    pub apply: fn(&mut Options, &Values) -> Result<()>,
}

pub struct Values(pub Vec<OsString>);

macro_rules! flags {
    ($($names:literal $values:literal $help:literal => |$options:pat_param, $given:pat_param| $effect:expr;)+) => {
        &[$(Flag {
            names: $names,
            values: $values,
            help: $help,
            apply: |$options, $given| {
                $effect;
                Ok(())
            },
        },)+]
    };
}

const FLAGS: &[Flag] = flags! {
    "n np c" "N" "the number of ranks (default: one for each core or slot)" => |o, v| o.next.app.ranks = v.count()?;
    "N ppn npernode perhost" "N" "the number of ranks on each host" => |o, v| o.mapping.per_host = Some(v.count()?);
    "pernode" "" "" => |o, _| o.mapping.per_host = Some(1);
    "npersocket" "N" "" => |o, v| map_by(o, &format!("ppr:{}:package", v.text()))?;
    "host H hosts hostlist" "A,B:2" "hosts, each with its number of slots" => |o, v| add_hosts(o, &v.text());
    "hostfile f machinefile default-hostfile" "FILE" "hosts, one a line" => |o, v| o.next.host_file = Some(v.path());
    "rankfile rf" "FILE" "" => |o, v| o.mapping.rank_file = Some(v.path());
    "nolocal" "" "" => |o, _| o.mapping.avoid_this_host = true;
    "nooversubscribe" "" "" => |o, _| o.mapping.within_slots = true;
    "map-by" "HOW" "slot, node, core, numa, package, ppr:N:WHAT; add :PE=CORES" => |o, v| map_by(o, &v.text())?;
    "rank-by" "HOW" "" => |o, v| o.mapping.numbering = Some(numbering(&v.text())?);
    "bynode" "" "" => |o, _| o.mapping.order = Order::Node;
    "bind-to binding" "WHAT" "none, hwthread, core, l3cache, numa or package" => |o, v| o.binding.bind_to(&v.text())?;
    "cpus-per-proc cpus-per-rank" "N" "" => |o, v| o.binding.cores_each = Some(v.count()?);
    "cpu-set cpu-list" "LIST" "" => |o, v| o.binding.only_cores = Some(cpu_list(&v.text())?);
    "use-hwthread-cpus" "" "" => |o, _| o.binding.threads_are_cores = true;
    "report-bindings" "" "" => |o, _| o.binding.report = true;
    "display-map display-allocation" "" "" => |o, _| o.display_map = true;
    "x" "NAME[=VALUE]" "set a variable (the environment is passed on anyway)" => |o, v| export(o, &v.0[0])?;
    "genv" "NAME VALUE" "" => |o, v| o.environment.push(v.variable()?);
    "env" "NAME VALUE" "" => |o, v| o.next.app.environment.push(v.variable()?);
    "genvnone envnone" "" "" => |o, _| o.passes_only_named = true;
    "genvlist envlist" "NAMES" "" => |o, v| o.named_variables.extend(v.text().split(',').map(Into::into));
    "mca gmca prtemca pmixmca" "NAME VALUE" "set a parameter; `ferry info` lists them" => |o, v| set(o, &v.text(), &v.0[1]);
    "tune" "FILES" "" => |o, v| v.text().split(',').try_for_each(|file| o.read_tune_file(file.as_ref()))?;
    "iface" "NAME" "" => |o, v| set(o, "btl_tcp_if_include", &v.0[0]);
    "launcher-exec bootstrap-exec launcher bootstrap" "COMMAND" "" => |o, v| set(o, "plm_rsh_agent", &v.0[0]);
    "wdir wd" "DIR" "" => |o, v| o.next.app.directory = Some(v.path());
    "path" "DIRS" "" => |o, v| o.next.app.path = Some(v.0[0].clone());
    "prefix" "DIR" "" => |o, v| o.prefix = Some(v.path());
    "app configfile" "FILE" "" => |o, v| o.read_app_file(&v.path())?;
    "usize" "N" "" => |o, v| o.universe_size = Some(v.count()?);
    "timeout" "SECONDS" "end the job after this long, saying what each rank was doing" => |o, v| o.timeout = time_limit(&v.text())?;
    "with-ft" "ulfm" "go on when a rank dies, and let the program recover" => |o, v| with_ft(o, &v.text())?;
    "initial-errhandler mpi_initial_errhandler" "NAME" "" => |o, v| set(o, "mpi_initial_errhandler", &v.0[0]);
    "memory-alloc-kinds mpi_memory_alloc_kinds" "KINDS" "" => |o, v| set(o, "mpi_memory_alloc_kinds", &v.0[0]);
    "checkpoint-dir" "DIR" "where the next two put their checkpoint, for `ferry restart`" => |o, v| o.plan.directory = Some(v.path());
    "checkpoint-every" "TIME" "take a checkpoint this often: 90s, 30m, 2h" => |o, v| o.plan.set_interval(&v.text())?;
    "checkpoint-signal" "SIGNAL" "take one on this signal; with USR1:stop, then end the job" => |o, v| o.plan.set_signal(&v.text())?;
    "check" "" "check types and buffers, and list what is left over" => |o, _| set(o, "check", "true".as_ref());
    "profile" "FILE" "record time and traffic, for `ferry report` and `ferry top`" => |o, v| set(o, "profile", &v.0[0]);
    "trace" "FILE" "record a timeline, for Perfetto" => |o, v| set(o, "trace", &v.0[0]);
    "stdin" "RANK" "who reads standard input (default 0), or none" => |o, v| o.reader = reader(&v.text())?;
    "tag-output" "" "start each line with its rank" => |o, _| o.style.label = "[%j,%r]<%s>: ".into();
    "l prepend-rank" "" "" => |o, _| o.style.label = "[%r] ".into();
    "prepend-pattern" "PATTERN" "" => |o, v| o.style.label = v.text().into();
    "timestamp-output" "" "" => |o, _| o.style.timestamps = true;
    "merge-stderr-to-stdout" "" "" => |o, _| o.style.merged = true;
    "output-filename output-directory" "DIR" "also write each rank's output below DIR" => |o, v| o.style.copy_to(&v.text());
    "outfile-pattern outfile" "PATTERN" "" => |o, v| o.style.files[0] = Some(v.text().into());
    "errfile-pattern errfile" "PATTERN" "" => |o, v| o.style.files[1] = Some(v.text().into());
    "output" "OPTIONS" "" => |o, v| output(o, &v.text())?;
    "version V info" "" "print the version" => |o, _| o.version = true;
    "help h" "" "" => |o, _| o.help = true;
    // These ask for what Ferry does anyway.
    "oversubscribe allow-run-as-root genvall envall byslot q quiet" "" "" => |_, _| {};
};

impl Flag {
    pub fn named(word: &str) -> Result<&'static Self> {
        let name = word.trim_start_matches('-');
        FLAGS.iter().find(|flag| flag.names.split(' ').any(|known| known == name)).with_context(|| {
            match near_miss(name, FLAGS.iter().flat_map(|flag| flag.names.split(' '))) {
                Some(meant) => format!("unknown option {word}; did you mean --{meant}?"),
                None => format!("unknown option {word}; see `mpirun --help`"),
            }
        })
    }
}

pub fn help() -> String {
    let mut text = String::from("Usage: mpirun [OPTIONS] PROGRAM [ARGUMENTS] [: [OPTIONS] PROGRAM [ARGUMENTS]]...\n\n");
    for flag in FLAGS.iter().filter(|flag| !flag.help.is_empty()) {
        let name = flag.names.split(' ').next().unwrap_or_default();
        let usage = format!("{}{name} {}", if name.len() == 1 { "-" } else { "--" }, flag.values);
        let _ = writeln!(text, "  {usage:<27}{}", flag.help);
    }
    text + "\nOpen MPI's and Hydra's other common options work too: see docs/running.md.\n"
}

/// The flags as clap sees them, for the manual page and completions. Its parser cannot read `-np` or `:`.
pub fn definition() -> Command {
    let arguments = FLAGS.iter().map(|flag| {
        let name = flag.names.split(' ').next().unwrap_or_default();
        let argument = match name.as_bytes() {
            &[letter] => Arg::new(name).short(char::from(letter)),
            _ => Arg::new(name).long(name),
        };
        match flag.values {
            "" => argument.action(ArgAction::SetTrue),
            "FILE" | "DIR" => argument.value_name(flag.values).value_hint(ValueHint::AnyPath),
            values => argument.value_names(values.split(' ')).value_hint(ValueHint::Other),
        }
        .help(Some(flag.help).filter(|help| !help.is_empty()))
    });
    let others = FLAGS.iter().flat_map(|flag| flag.names.split(' ').skip(usize::from(!flag.help.is_empty())));
    let others = others.map(|name| format!("-{name}")).collect::<Vec<_>>().join(", ");
    let program = Arg::new("PROGRAM").help("the program and its arguments; after a lone colon, another may follow");
    Command::new("mpirun")
        .about("Start an MPI job")
        .disable_help_flag(true)
        .disable_version_flag(true)
        .args(arguments)
        .arg(program.required(true).num_args(1..).trailing_var_arg(true).value_hint(ValueHint::CommandWithArguments))
        .after_help(format!("Each option takes one dash or two. These of Open MPI and Hydra work too: {others}."))
}

/// Zero, or less, is no limit.
pub fn time_limit(text: &str) -> Result<Option<Duration>> {
    let seconds = text.trim().parse::<f64>().ok().filter(|&seconds| seconds < 1e9);
    let seconds = seconds.with_context(|| format!("expected a number of seconds, found {text:?}"))?;
    Ok((seconds > 0.0).then(|| Duration::from_secs_f64(seconds)))
}

/// The parts of `NAME[=VALUE]`.
pub fn name_and_value(word: &OsStr) -> impl Iterator<Item = &OsStr> {
    word.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes)
}

impl Values {
    fn text(&self) -> Cow<'_, str> {
        self.0[0].to_string_lossy()
    }

    fn count(&self) -> Result<u32> {
        count(&self.text())
    }

    fn path(&self) -> PathBuf {
        self.0[0].clone().into()
    }

    fn variable(&self) -> Result<(OsString, OsString)> {
        ensure!(!self.0[0].is_empty() && !self.text().contains('='), "{:?} is not a variable's name", self.0[0]);
        Ok((self.0[0].clone(), self.0[1].clone()))
    }
}

fn set(options: &mut Options, name: &str, value: &OsStr) {
    let value = value.to_string_lossy().into();
    options.parameters.push(Setting { name: name.into(), value, source: Source::CommandLine });
}

fn with_ft(options: &mut Options, text: &str) -> Result<()> {
    let is_on = match text.to_lowercase().as_str() {
        "ulfm" | "mpi" | "yes" | "true" => "true",
        "no" | "false" => "false",
        _ => bail!("expected ulfm or no, found {text:?}"),
    };
    set(options, "mpi_ft_enable", is_on.as_ref());
    Ok(())
}

fn add_hosts(options: &mut Options, list: &str) {
    let hosts = &mut options.next.app.hosts;
    *hosts = Some(hosts.take().map_or_else(|| list.into(), |earlier| format!("{earlier},{list}")));
}

/// Before the first program `-x` is for all of them; later it is for the one that it precedes.
fn export(options: &mut Options, word: &OsStr) -> Result<()> {
    let mut parts = name_and_value(word);
    let name = parts.next().filter(|name| !name.is_empty()).context("the variable has no name")?;
    let scope = if options.programs.is_empty() { &mut options.environment } else { &mut options.next.app.environment };
    scope.extend(parts.next().map(Into::into).or_else(|| env::var_os(name)).map(|value| (name.into(), value)));
    Ok(())
}

fn reader(text: &str) -> Result<Option<u32>> {
    match text {
        "none" => Ok(None),
        _ => text.parse().map(Some).ok().with_context(|| format!("expected a rank or none, found {text:?}")),
    }
}

fn map_by(options: &mut Options, text: &str) -> Result<()> {
    let (mapping, binding) = (&mut options.mapping, &mut options.binding);
    let mut parts = text.split([':', ',']);
    match parts.next().unwrap_or_default().to_lowercase().as_str() {
        "" | "slot" | "rankfile" => {}
        "node" => mapping.order = Order::Node,
        "seq" => mapping.order = Order::Lines,
        "ppr" => {
            let (each, object) = parts.next().zip(parts.next()).context("expected ppr:N:WHAT, as in ppr:2:package")?;
            match object.to_lowercase().as_str() {
                "node" => mapping.per_host = Some(count(each)?),
                level => (binding.spread, binding.per_object) = (Some(level.parse()?), Some(count(each)?)),
            }
        }
        level => binding.spread = Some(level.parse().context("expected slot, node, seq, ppr or a part of a host")?),
    }
    for modifier in parts {
        let (key, value) = modifier.split_once('=').unwrap_or((modifier, ""));
        match key.to_lowercase().as_str() {
            "pe" => binding.cores_each = Some(count(value)?),
            "file" => mapping.rank_file = Some(value.into()),
            "hwtcpus" => binding.threads_are_cores = true,
            "nolocal" => mapping.avoid_this_host = true,
            "nooversubscribe" => mapping.within_slots = true,
            "oversubscribe" | "corecpus" | "span" => {}
            _ => bail!("expected PE=N, FILE=F, HWTCPUS, NOLOCAL or [NO]OVERSUBSCRIBE, found {modifier:?}"),
        }
    }
    Ok(())
}

fn numbering(text: &str) -> Result<Order> {
    match text.split(':').next().unwrap_or_default().to_lowercase().as_str() {
        "node" => Ok(Order::Node),
        "slot" | "fill" | "core" => Ok(Order::Slot),
        _ => bail!("expected slot, fill or node, found {text:?}"),
    }
}

fn output(options: &mut Options, text: &str) -> Result<()> {
    for item in text.split(',') {
        let (key, value) = item.split_once('=').unwrap_or((item, ""));
        let flag = match key.to_lowercase().as_str() {
            "tag" => "tag-output",
            "timestamp" => "timestamp-output",
            "merge" | "merge-stderr-to-stdout" => "merge-stderr-to-stdout",
            "dir" | "directory" | "file" if !value.is_empty() => "output-filename",
            _ => bail!("expected tag, timestamp, merge or dir=DIR, found {item:?}"),
        };
        (Flag::named(flag)?.apply)(options, &Values(vec![value.into()]))?;
    }
    Ok(())
}

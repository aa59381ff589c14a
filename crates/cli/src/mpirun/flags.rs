//! Every flag of `mpirun`: Ferry's, Open MPI 4's and 5's, Hydra's and Intel MPI's, each with one dash or two.

use anyhow::{Context, Result, ensure};

use super::allocation::slurm_names;
use super::values::{self, Values};
use super::{Options, directives, environment, policies};
use crate::binding::cpu_list;
use crate::words::{Unsupported, keyword, near_miss};

pub struct Flag {
    /// The first is the one that `--help` shows.
    pub names: &'static str,
    /// A word for each value. One in brackets may be left out.
    pub values: &'static str,
    /// What it does, or why it does not.
    pub text: &'static str,
    pub verdict: Verdict,
}

#[derive(Clone, Copy)]
pub enum Verdict {
    Obeyed(fn(&mut Options, &Values) -> Result<()>),
    /// It cannot matter.
    Accepted,
    /// The job runs the same without it, but the user is told.
    Ignored,
    /// It cannot matter unless the job has other hosts, and is then refused.
    OneHost,
    Refused,
}

macro_rules! flags {
    ($verdict:ident: $($names:literal $values:literal $text:literal;)+) => {
        &[$(Flag { names: $names, values: $values, text: $text, verdict: Verdict::$verdict },)+]
    };
    ($($names:literal $values:literal $text:literal => |$options:pat_param, $given:pat_param| $effect:expr;)+) => {
        &[$(Flag {
            names: $names,
            values: $values,
            text: $text,
            verdict: Verdict::Obeyed(|$options, $given| {
                $effect;
                Ok(())
            }),
        },)+]
    };
}

const NO_MEMORY_BINDING: Unsupported = Unsupported("memory is not bound; put numactl before the program");
const NO_GPU_SHARING: Unsupported = Unsupported("GPUs are not shared out; choose one by MPI_LOCALRANKID in a script");
const NO_RESTARTS: Unsupported = Unsupported("ranks are not restarted; see --with-ft and `ferry restart`");

/// Each with its heading.
pub const TABLES: [(&str, &[Flag]); 10] = [
    ("Ranks and hosts", HOSTS),
    ("Mapping and binding", PLACEMENT),
    ("Programs, variables and parameters", PROGRAMS),
    ("Input and output", STREAMS),
    ("Endings and tools", ENDINGS),
    ("Starting other hosts", LAUNCHING),
    ("Accepted, since they cannot matter", ACCEPTED),
    ("Ignored, with a warning", IGNORED),
    ("Accepted only for a job on this host", ONE_HOST),
    ("Refused", REFUSED),
];

const HOSTS: &[Flag] = flags! {
    "n np c" "N" "the number of ranks (default: one for each core or slot)" => |o, v| o.next.app.ranks = v.count()?;
    "N npernode" "N" "the number of ranks on each host" => |o, v| o.mapping.per_host = Some(v.count()?);
    "ppn perhost grr" "N" "the same, and further ranks go round the hosts again"
        => |o, v| o.apply_as_hydra("N", &v.0[0])?;
    "pernode" "" "one rank on each host" => |o, _| o.apply("N", "1")?;
    "host H" "A,B:2" "hosts, each with its number of slots" => |o, v| o.add_hosts(&v.text());
    "hosts hostlist" "A,B:2" "the same, and ranks go round the list" => |o, v| o.apply_as_hydra("host", &v.0[0])?;
    "hosts-group" "RANGES" "hosts, as in node[01-08]" => |o, v| o.add_hosts(&slurm_names(&v.text())?.join(","));
    "hostfile machinefile" "FILE" "hosts, one a line" => |o, v| o.next.host_file = Some(v.path());
    "f machine" "FILE" "the same, and ranks go round the lines, of one slot by default"
        => |o, v| o.apply_as_hydra("hostfile", &v.0[0])?;
    "machines machinelist" "HOSTS" "a host file if there is one of this name, else a list"
        => |o, v| o.apply(if v.path().exists() { "f" } else { "hosts" }, &v.0[0])?;
    "default-hostfile" "FILE" "the hosts of programs that name none" => |o, v| o.fallback.host_file = Some(v.path());
    "rmk" "SYSTEM" "with `user`, disregard the batch job's hosts" => |o, v| directives::batch_system(o, &v.text())?;
    "nolocal skip-launch-node" "" "no rank on this host" => |o, _| o.mapping.avoid_this_host = true;
    "max-vm-size" "N" "use only the first N hosts" => |o, v| o.mapping.most_hosts = Some(v.count()?);
    "order-nodes" "ORDER" "sort hosts by slots, ascending or descending"
        => |o, v| o.mapping.is_ascending = Some(keyword(&v.text(), "ascending descending")? == "ascending");
    "oversubscribe" "" "allow more ranks than slots, as by default" => |o, _| policies::oversubscribe(o, true);
    "nooversubscribe" "" "refuse more ranks than slots" => |o, _| policies::oversubscribe(o, false);
    "usize" "N" "MPI_UNIVERSE_SIZE; SYSTEM and INFINITE give the slots" => |o, v| o.universe_size = v.universe_size()?;
};

const PLACEMENT: &[Flag] = flags! {
    "map-by mapby" "HOW" "slot, node, core, numa, package, ppr:N:WHAT; add :PE=CORES"
        => |o, v| policies::map_by(o, &v.text())?;
    "byslot" "" "--map-by slot" => |o, _| o.apply("map-by", "slot")?;
    "bynode rr" "" "--map-by node" => |o, _| o.apply("map-by", "node")?;
    "bycore" "" "--map-by core" => |o, _| o.apply("map-by", "core")?;
    "ppr" "N:WHAT" "--map-by ppr:N:WHAT" => |o, v| o.apply("map-by", format!("ppr:{}", v.text()))?;
    "npersocket" "N" "--map-by ppr:N:package" => |o, v| o.apply("ppr", format!("{}:package", v.text()))?;
    "rankfile rf" "FILE" "each rank's host and cores" => |o, v| o.mapping.rank_file = Some(v.path());
    "rank-by rankby" "HOW" "slot, node, fill, span or a part of a host" => |o, v| policies::rank_by(o, &v.text())?;
    "bind-to bindto binding" "WHAT" "none, hwthread, core, l3cache, numa or package"
        => |o, v| o.binding.bind_to(&v.text())?;
    "bind-to-core" "" "--bind-to core" => |o, _| o.apply("bind-to", "core")?;
    "bind-to-socket" "" "--bind-to package" => |o, _| o.apply("bind-to", "package")?;
    "cpu-bind" "CPUS" "the number of CPUs for each rank, or list:0-3:4-7" => |o, v| policies::cpu_bind(o, &v.text())?;
    "cpus-per-proc cpus-per-rank" "N" "the cores for each rank"
        => |o, v| (o.binding.cores_each, o.mapping.slots_are_cores) = (Some(v.count()?), true);
    "cpu-set cpu-list" "LIST" "use only these cores" => |o, v| o.binding.only_cores = Some(cpu_list(&v.text())?);
    "use-hwthread-cpus" "" "count each hardware thread as a core" => |o, _| o.binding.threads_are_cores = true;
    "membind" "POLICY" "none or firsttouch, which is what Linux does"
        => |_, v| ensure!(matches!(&*v.text(), "none" | "firsttouch"), NO_MEMORY_BINDING);
    "gpus-per-proc g gpu-subdevs-per-proc" "auto" "leave every GPU visible"
        => |_, v| ensure!(v.text().eq_ignore_ascii_case("auto"), NO_GPU_SHARING);
    "v verbose" "" "print each rank's host, CPUs, transports and adapter" => |o, _| {
        o.binding.report = true;
        o.set("report_transports", "true")
    };
    "report-bindings" "" "print each rank's CPUs" => |o, _| o.binding.report = true;
    "display-map display-devel-map display-diffable-map display-allocation display-devel-allocation print-rank-map" ""
        "print each rank's host" => |o, _| o.display_map = true;
    "display" "ITEMS" "map, allocation or bindings, with commas" => |o, v| directives::display(o, &v.text())?;
    "do-not-launch" "" "print each rank's host, and start nothing"
        => |o, _| (o.display_map, o.is_dry_run) = (true, true);
};

const PROGRAMS: &[Flag] = flags! {
    "app configfile" "FILE" "a program and its options on each line" => |o, v| o.read_app_file(&v.path())?;
    "wdir wd" "DIR" "a program's working directory" => |o, v| o.next.app.directory = Some(v.path());
    "gwdir" "DIR" "the same, for all programs" => |o, v| o.fallback.app.directory = Some(v.path());
    "path" "DIRS" "where to look for a program before PATH" => |o, v| o.next.app.path = Some(v.0[0].clone());
    "gpath" "DIRS" "the same, for all programs" => |o, v| o.fallback.app.path = Some(v.0[0].clone());
    "x set-env" "NAME[=VALUE]" "set a variable (the environment is passed on anyway)"
        => |o, v| environment::export(o, &v.0[0])?;
    "genv" "NAME VALUE" "set a variable for all programs" => |o, v| o.environment.push(v.variable()?);
    "env" "NAME VALUE" "set one for this program" => |o, v| o.next.app.environment.push(v.variable()?);
    "prepend-env" "NAME[:] ITEM" "put an item first in a list" => |o, v| environment::add_item(o, v, true)?;
    "append-env" "NAME[:] ITEM" "put it last" => |o, v| environment::add_item(o, v, false)?;
    "unset-env genvexcl envexcl" "NAMES" "keep these variables from all ranks"
        => |o, v| environment::withhold(o, &v.text());
    "genvnone envnone" "" "pass only parameters to other hosts" => |o, _| o.passes_only_named = true;
    "genvall envall" "" "pass everything, as by default" => |o, _| environment::pass_all(o);
    "genvlist envlist" "NAMES" "pass only parameters and these" => |o, v| environment::pass_only(o, &v.text());
    "mca gmca omca gomca prtemca pmixmca gpmixmca" "NAME VALUE" "set a parameter; `ferry info` lists them"
        => |o, v| o.set(&v.text(), v.0[1].to_string_lossy());
    "tune am amca" "FILES" "set parameters from files"
        => |o, v| v.text().split(',').try_for_each(|file| o.read_tune_file(file.as_ref()))?;
    "iface" "NAME" "the interface for TCP" => |o, v| o.set("btl_tcp_if_include", v.text());
    "ilp64" "" "give a program that was built for Intel MPI the library for 8-byte integers" => |o, _| o.is_ilp64 = true;
    "initial-errhandler mpi_initial_errhandler" "NAME" "the first error handler"
        => |o, v| o.set("mpi_initial_errhandler", v.text());
    "memory-alloc-kinds mpi_memory_alloc_kinds" "KINDS" "the kinds of memory to ask for"
        => |o, v| o.set("mpi_memory_alloc_kinds", v.text());
};

const STREAMS: &[Flag] = flags! {
    "stdin" "RANK" "who reads standard input (default 0), or none" => |o, v| o.reader = v.reader()?;
    "s" "[RANK]" "--stdin, or without a rank --preload-binary"
        => |o, v| o.apply(if v.0.is_empty() { "preload-binary" } else { "stdin" }, &*v.text())?;
    "tag-output" "" "start each line with its rank" => |o, _| o.style.label = "[%j,%r]<%s>: ".into();
    "l prepend-rank" "" "the same, more briefly" => |o, _| o.style.label = "[%r] ".into();
    "prepend-pattern" "PATTERN" "start each line with this" => |o, v| o.style.label = v.text().into();
    "timestamp-output prepend-timestamp" "" "start each line with the time" => |o, _| o.style.timestamps = true;
    "merge-stderr-to-stdout" "" "treat standard error as standard output" => |o, _| o.style.merged = true;
    "output-from" "RANK" "show only this rank's output" => |o, v| o.style.only_rank = Some(v.rank()?);
    "output-filename output-directory" "DIR" "also write each rank's output below DIR"
        => |o, v| directives::output_directory(o, &v.text())?;
    "outfile-pattern outfile" "PATTERN" "write standard output to files"
        => |o, v| o.style.files[0] = Some(v.text().into());
    "errfile-pattern errfile" "PATTERN" "the same for standard error"
        => |o, v| o.style.files[1] = Some(v.text().into());
    "output" "ITEMS" "tag, timestamp, merge, dir=DIR or file=NAME, with commas"
        => |o, v| directives::output(o, &v.text())?;
    "stream-buffering" "MODE" "0 for none, 1 by lines, 2 in full" => |o, v| o.set("stream_buffering", v.text());
    "report-pid" "FILE" "write mpirun's id there; - is standard output, + error" => |o, v| o.pid_file = Some(v.path());
};

const ENDINGS: &[Flag] = flags! {
    "timeout" "SECONDS" "end the job after this long, saying what each rank was doing"
        => |o, v| o.timeout = values::time_limit(&v.text())?;
    "with-ft" "ulfm" "go on when a rank dies, and let the program recover" => |o, v| directives::with_ft(o, &v.text())?;
    "enable-recovery disable-auto-cleanup dac" "" "the same, whatever a rank's exit status"
        => |o, _| directives::recover(o, true);
    "disable-recovery enable-auto-cleanup" "" "end the job when a rank fails, as by default"
        => |o, _| directives::recover(o, false);
    "max-restarts" "0" "never restart a rank" => |_, v| ensure!(v.text() == "0", NO_RESTARTS);
    "forward-signals" "SIGNALS" "any of those that are always passed on" => |_, v| directives::signals(&v.text())?;
    "runtime-options rtos" "ITEMS" "timeout=TIME, recoverable, exec-agent=COMMAND and others"
        => |o, v| directives::runtime(o, &v.text())?;
    "print-all-exitcodes" "" "list every rank's exit status at the end" => |o, _| o.lists_exits = true;
    "checkpoint-dir" "DIR" "where the next two put their checkpoint, for `ferry restart`"
        => |o, v| o.plan.directory = Some(v.path());
    "checkpoint-every" "TIME" "take a checkpoint this often: 90s, 30m, 2h" => |o, v| o.plan.set_interval(&v.text())?;
    "checkpoint-signal" "SIGNAL" "take one on this signal; with USR1:stop, then end the job"
        => |o, v| o.plan.set_signal(&v.text())?;
    "check check-mpi check_mpi" "" "look for the program's mistakes, and report each once"
        => |o, _| o.set("check", "true");
    "check-ignore" "KINDS" "the same, without these kinds" => |o, v| directives::check(o, "check_ignore", &v.text());
    "check-ignore-library" "NAMES" "the same, without what these libraries do"
        => |o, v| directives::check(o, "check_ignore_libraries", &v.text());
    "check-errors" "KINDS" "the same, and these kinds or `all` are errors of their call"
        => |o, v| directives::check(o, "check_errors", &v.text());
    "gdb" "" "run each rank under gdb, with one prompt for all" => |o, _| directives::gdb(o);
    "xterm" "RANKS" "give these ranks a window each: 0,2-5 or all; a ! after them keeps it open"
        => |o, v| o.debugging.xterm = Some(v.text().into());
    "wait-for-debugger" "WHEN" "hold the ranks at the `start`, or a rank at its first `error`"
        => |o, v| o.set("wait_for_debugger", v.text());
    "stop-in-init" "" "--wait-for-debugger start" => |o, _| o.apply("wait-for-debugger", "start")?;
    "profile" "FILE" "record time and traffic, for `ferry report` and `ferry top`"
        => |o, v| o.set("profile", v.file_to_write()?);
    "trace" "FILE" "record a timeline, for Perfetto" => |o, v| o.set("trace", v.file_to_write()?);
    "version V info" "" "print the version" => |o, _| o.version = true;
    "help h" "[all]" "list the common options, or all" => |o, v| (o.help, o.helps_with_all) = (true, v.text() == "all");
};

const LAUNCHING: &[Flag] = flags! {
    "launcher bootstrap" "NAME" "start hosts by ssh, rsh or slurm; with fork they are all here"
        => |o, v| directives::launcher(o, &v.text());
    "launcher-exec bootstrap-exec rsh r" "COMMAND" "the command that does it"
        => |o, v| o.set("plm_rsh_agent", v.text());
    "bootstrap-exec-args" "ARGUMENTS" "more arguments for that" => |o, v| o.set("plm_rsh_args", v.text());
    "tree-width branch-count" "N" "how many hosts each starts; 0 is all"
        => |o, v| o.set("routed_radix", v.width()?.to_string());
    "prefix" "DIR" "where Ferry is on the other hosts" => |o, v| o.prefix = Some(v.path());
};

const ACCEPTED: &[Flag] = flags! { Accepted:
    "allow-run-as-root" "" "root needs no permission";
    "q quiet silent-abort no-aggregate-help" "" "mpirun speaks only of failures, and once";
    "d debug-devel debug-daemons debug-daemons-file leave-session-attached show-progress" ""
        "the launcher keeps no log; what a lost host said is always shown";
    "p parseable parsable" "" "the map is a plain line for each rank";
    "report-state-on-timeout get-stack-traces" "" "a timeout always says what each rank does, and where";
    "fwd-environment" "" "the environment is always passed on";
    "ordered-output" "" "output is always passed on in whole lines, unless a rank pauses within one";
    "soft" "[N]" "a job always gets all of its ranks";
    "tmpdir" "DIR" "a job makes no files";
    "noconf" "" "Intel MPI's files of options are never read";
    "noprefix no-app-prefix" "" "a rank's PATH is never changed";
    "pmix-prefix app-pmix-prefix" "DIR" "ranks join without PMIx";
    "pmi-port pmi-aggregate pmi-noaggregate enable-instant-on-support" "" "ranks join without PMI";
    "pmi-connect" "MODE" "ranks join without PMI";
    "localhost" "NAME" "mpirun finds its own addresses, for hosts that connect back";
    "fwd-mpirun-port do-not-resolve disable-hostname-propagation enable-hostname-propagation" ""
        "the launcher and the ranks find their own addresses and ports";
    "novm hetero-nodes" "" "only hosts with ranks are started, and each reads its own topology";
    "disable-x" "" "X11 is never forwarded";
    "use-regexp prefork" "" "it tunes the inside of another launcher";
    "personality demux topolib" "NAME" "it chooses a part of another launcher";
};

const IGNORED: &[Flag] = flags! { Ignored:
    "debug" "" "it starts no log; for a debugger, use --gdb";
    "display-topo" "[all]" "lstopo shows a host's topology, and --report-bindings the ranks' CPUs";
    "display-comm display-comm-finalize prot" "" "there is no table of pairs; -v lists each rank's transports";
    "output-proctable" "" "`ferry status` lists the processes, and debuggers read MPIR_proctable";
    "spawn-timeout" "SECONDS" "the parameter host_timeout limits the wait for a host";
    "gpu-support" "BOOL" "buffers may always lie on a GPU";
    "cartofile cf use-app-topology" "FILE" "ranks are placed by --map-by or --rankfile";
};

const ONE_HOST: &[Flag] = flags! { OneHost:
    "preload-binary hybrid-hosts" "" "the program and its directory must be at the same path on every host";
    "preload-files" "FILES" "no files are copied to other hosts";
    "launch-agent" "COMMAND" "other hosts run `ferry agent`; --prefix says where it is";
    "enable-x" "" "X11 is not forwarded to other hosts";
};

const REFUSED: &[Flag] = flags! { Refused:
    "gdb-ia gdb-args gdba idb tv tva debugger stop-on-exec stop-in-app" ""
        "use --gdb, --xterm or --wait-for-debugger, or start mpirun from DDT or TotalView";
    "aps mps trace-imbalance trace_imbalance trace-pt2pt trace-collectives" ""
        "Intel's tools are not there; use --profile or --trace";
    "gtool gtoolfile" "" "put the tool before the program, and use colons to give it only some ranks";
    "xml xml-file" "" "output is plain text; --tag-output labels it";
    "dvm hnp terminate system-server set-sid singleton keepalive add-host add-hostfile" ""
        "there is no lasting virtual machine";
    "ompi-server nameserver report-uri report-events" ""
        "published names are seen only by the jobs of one mpirun, which has no URI";
    "continuous" "" "ranks are not restarted; see --with-ft and `ferry restart`";
    "report-child-jobs-separately" "" "a spawned job's failure is always the whole job's";
    "rankmap" "" "give each rank's host with --rankfile, or with --map-by seq and a host file";
    "pset" "" "a job has only the predefined process sets";
    "index-argv-by-rank" "" "a rank finds its number in FERRY_RANK";
    "set-cwd-to-session-dir" "" "a job has no session directory; use --wdir";
    "arch file" "" "choose hosts with --host, and give options in a file with --app";
    "pmi_args test-suicide" "" "it is internal to another launcher";
};

impl Flag {
    pub fn all() -> impl Iterator<Item = &'static Self> {
        TABLES.into_iter().flat_map(|(_, flags)| flags)
    }

    pub fn named(word: &str) -> Result<&'static Self> {
        let name = word.trim_start_matches('-');
        Self::all().find(|flag| flag.names.split(' ').any(|known| known == name)).with_context(|| {
            match near_miss(name, Self::all().flat_map(|flag| flag.names.split(' '))) {
                Some(meant) => format!("unknown option {word}; did you mean --{meant}?"),
                None => format!("unknown option {word}; see `mpirun --help`"),
            }
        })
    }

    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn sample<'a>(flag: &Flag, value: &'a str) -> &'a str {
        match (flag.name(), value) {
            ("map-by" | "rank-by" | "bind-to", _) => "core",
            ("ppr", _) => "2:core",
            ("rmk", _) => "user",
            ("order-nodes", _) => "ascending",
            ("membind", _) => "none",
            ("display", _) => "map",
            ("output", _) => "tag",
            ("runtime-options", _) => "donotlaunch",
            (_, "SIGNAL" | "SIGNALS") => "USR1",
            (_, "FILE" | "FILES") => "/dev/null",
            (_, "NAME[:]" | "auto" | "ulfm" | "0") => value,
            (_, "[all]") => "all",
            _ => "1",
        }
    }

    #[test]
    fn every_name_is_unique_and_has_its_verdict() {
        let mut seen = HashSet::new();
        for (flag, name) in Flag::all().flat_map(|flag| flag.names.split(' ').map(move |name| (flag, name))) {
            assert!(seen.insert(name), "{name} is there twice");
            for dashes in ["-", "--"] {
                let values = flag.values.split_whitespace().map(|value| sample(flag, value).into());
                let words = [format!("{dashes}{name}").into()].into_iter().chain(values).chain(["program".into()]);
                match (flag.verdict, Options::parse(words.collect())) {
                    (Verdict::Refused, Err(error)) => assert_eq!(error.downcast::<Unsupported>().unwrap().0, flag.text),
                    (Verdict::Refused, Ok(_)) => panic!("{name} is not refused"),
                    (_, Err(error)) => panic!("{error:#}"),
                    (verdict, Ok(options)) => {
                        assert_eq!(options.programs[0].app.program, "program", "{name}");
                        assert_eq!(options.warnings.len() == 1, matches!(verdict, Verdict::Ignored), "{name}");
                        assert_eq!(options.needs_one_host.is_some(), matches!(verdict, Verdict::OneHost), "{name}");
                    }
                }
            }
        }
    }
}

//! Other launchers' parameters and variables. Each stands for a flag, and yields to the command line and
//! to Ferry's own parameters.
//!
//! Those that are not here tune parts that Ferry does not have, and cannot matter.

use anyhow::{Context, Result, bail};
use ferry_params::{Loaded, Parameter, Setting, Source};

use self::Effect::{Custom, Flag, Ignored, Switch};
use super::values::switch;
use super::{Options, directives, environment, policies};
use crate::binding::cpu_list;
use crate::words::{Unsupported, halves};

pub struct Alias {
    /// Parameters in lower case, and variables in capitals.
    pub names: &'static str,
    effect: Effect,
}

enum Effect {
    /// Its value is this flag's.
    Flag(&'static str),
    /// If it is true, this flag is given.
    Switch(&'static str),
    Custom(&'static str, fn(&mut Options, &str) -> Result<()>),
    /// Unless it has one of these values, the user is told why it has no effect.
    Ignored(&'static str, &'static str),
}

macro_rules! aliases {
    ($($names:literal => $effect:expr;)+) => { &[$(Alias { names: $names, effect: $effect },)+] };
}

/// Of variables that say the same thing, the first wins.
pub const ALIASES: &[Alias] = aliases! {
    "hwloc_base_binding_policy hwloc_default_binding_policy bindto HYDRA_BINDING" => Flag("bind-to");
    "hwloc_base_bind_to_core" => Switch("bind-to-core");
    "hwloc_base_bind_to_socket" => Switch("bind-to-socket");
    "hwloc_base_report_bindings hwloc_report_bindings HYDRA_TOPO_DEBUG" => Switch("report-bindings");
    "hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list" => Flag("cpu-set");
    "hwloc_base_use_hwthreads_as_cpus hwloc_use_hwthreads_as_cpus" => Switch("use-hwthread-cpus");
    "hwloc_base_mem_alloc_policy hwloc_default_mem_alloc_policy HYDRA_MEMBIND" => Flag("membind");
    "I_MPI_PIN"
        => Custom("if off, as --bind-to none", |o, v| if switch(v)? { Ok(()) } else { o.apply("bind-to", "none") });
    "I_MPI_PIN_DOMAIN" => Custom("each rank's CPUs: a part of a host, omp, auto, a number or [MASK,...]", pin_domain);
    "I_MPI_PIN_PROCESSOR_LIST I_MPI_PIN_PROCS"
        => Custom("each rank's CPU: a list, all, allcores or allsocks", policies::pin_list);
    "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST"
        => Custom("CPUs to leave alone", |o, v| cpu_list(v).map(|cpus| o.binding.excluded = cpus));
    "I_MPI_PIN_CELL"
        => Custom("as --bind-to; unit is hwthread", |o, v| o.apply("bind-to", v.replace("unit", "hwthread")));
    "I_MPI_PIN_ORDER" => Ignored("compact bunch range", "ranks take their domains in order; see --map-by");
    "I_MPI_PIN_RESPECT_CPUSET" => Ignored("1 on yes enable", "ranks stay within the CPUs that mpirun may use");

    "rmaps_base_mapping_policy rmaps_base_schedule_policy rmaps_default_mapping_policy mapby HYDRA_MAPPING"
        => Flag("map-by");
    "rmaps_base_ranking_policy rmaps_default_ranking_policy rankby" => Flag("rank-by");
    "rmaps_base_bycore" => Switch("bycore");
    "rmaps_base_byslot" => Switch("byslot");
    "rmaps_base_bynode" => Switch("bynode");
    "rmaps_base_pernode rmaps_ppr_pernode" => Switch("pernode");
    "rmaps_base_n_pernode rmaps_ppr_n_pernode" => Flag("N");
    "rmaps_base_n_persocket rmaps_ppr_n_persocket" => Flag("npersocket");
    "rmaps_base_pattern rmaps_ppr_pattern" => Flag("ppr");
    "rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank" => Flag("cpus-per-proc");
    "rmaps_base_no_schedule_local" => Switch("nolocal");
    "rmaps_base_oversubscribe" => Switch("oversubscribe");
    "rmaps_base_no_oversubscribe" => Switch("nooversubscribe");
    "rmaps_base_display_map rmaps_base_display_devel_map orte_display_alloc" => Switch("display-map");
    "rmaps_base_inherit rmaps_default_inherit"
        => Ignored("0 false", "a spawned job takes the free slots, and is not bound");
    "rmaps_rank_file_path orte_rankfile" => Flag("rankfile");
    "rmaps_rank_file_physical" => Ignored("0 false", "a rank file counts the cores that the job may use");
    "HYDRA_HOST_FILE" => Custom("as -f, for programs that name no hosts", hydra_host_file);
    "I_MPI_PERHOST" => Custom("as -ppn; all and allcores fill each host", per_host);
    "orte_set_default_slots prte_set_default_slots"
        => Ignored("cores", "a host has a slot for each core; see --use-hwthread-cpus");
    "orte_max_vm_size prte_max_vm_size" => Flag("max-vm-size");
    "MPIEXEC_UNIVERSE_SIZE" => Flag("usize");

    "orte_default_hostfile prte_default_hostfile I_MPI_HYDRA_HOST_FILE" => Flag("default-hostfile");
    "orte_default_dash_host prte_default_dash_host" => Custom("the hosts of programs that name none", fall_back_on);
    "HYDRA_RMK I_MPI_HYDRA_RMK" => Flag("rmk");
    "HYDRA_LAUNCHER_EXEC HYDRA_BOOTSTRAP_EXEC I_MPI_HYDRA_BOOTSTRAP_EXEC" => Flag("launcher-exec");
    "HYDRA_LAUNCHER HYDRA_BOOTSTRAP I_MPI_HYDRA_BOOTSTRAP" => Flag("launcher");
    "HYDRA_LAUNCHER_EXTRA_ARGS I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS"
        => Custom("as --bootstrap-exec-args", launcher_arguments);
    "I_MPI_HYDRA_BRANCH_COUNT" => Flag("tree-width");
    "plm_rsh_no_tree_spawn plm_ssh_no_tree_spawn"
        => Custom("if true, as --tree-width 0", |o, v| if switch(v)? { o.apply("tree-width", "0") } else { Ok(()) });
    "HYDRA_IFACE I_MPI_HYDRA_IFACE" => Flag("iface");
    "MPIEXEC_PORT_RANGE MPIEXEC_PORTRANGE MPIR_CVAR_CH3_PORT_RANGE I_MPI_PORT_RANGE"
        => Custom("the ports for TCP, as LOW:HIGH", ports);
    "HYDRA_CONFIG_FILE" => Ignored("", "give the file to -configfile");

    "mca_base_env_list"
        => Custom("as -x, with semicolons", |o, v| v.split_terminator(';').try_for_each(|it| export(o, it)));
    "HYDRA_ENV I_MPI_HYDRA_ENV"
        => Custom("if none, as -genvnone", |o, v| if v == "none" { o.apply("genvnone", "") } else { Ok(()) });
    "orte_fork_agent odls_base_exec_agent" => Custom("a command to put before each program", directives::exec_agent);
    "orte_tag_output" => Switch("tag-output");
    "orte_timestamp_output" => Switch("timestamp-output");
    "orte_xml_output" => Switch("xml");
    "orte_xterm" => Flag("xterm");
    "I_MPI_GTOOL" => Flag("gtool");

    "MPIEXEC_TIMEOUT I_MPI_JOB_TIMEOUT I_MPI_MPIEXEC_TIMEOUT" => Flag("timeout");
    "I_MPI_JOB_STARTUP_TIMEOUT orte_startup_timeout"
        => Ignored("-1 0", "the parameter host_timeout limits the wait for a host");
    "MPIEXEC_TIMEOUT_SIGNAL I_MPI_JOB_TIMEOUT_SIGNAL I_MPI_JOB_ABORT_SIGNAL"
        => Ignored("9 15", "a job is ended by SIGTERM, then SIGKILL");
    "orte_enable_recovery prte_enable_recovery I_MPI_FAULT_CONTINUE" => Switch("enable-recovery");
    "orte_max_restarts prte_max_restarts" => Flag("max-restarts");
    "orte_report_child_jobs_separately" => Switch("report-child-jobs-separately");
    "ess_base_forward_signals" => Flag("forward-signals");
    "orte_do_not_launch" => Switch("do-not-launch");
};

/// Applies the aliases found among the unknown parameters and in the environment.
///
/// A site may have set a variable for another MPI, so one that Ferry cannot obey gets only a warning.
pub fn take(options: &mut Options, loaded: &Loaded) -> Result<()> {
    let (needs_one_host, given) = (options.needs_one_host.take(), options.parameters.len());
    let names = ALIASES.iter().flat_map(|alias| alias.names.split(' '));
    let variables: Vec<_> = names
        .filter(|name| name.starts_with(char::is_uppercase))
        .filter_map(|name| {
            Some(Setting { name: name.into(), value: variable(options, name)?, source: Source::Variable(name.into()) })
        })
        .collect();
    let mut taken = Vec::new();
    for Setting { name, value, source } in loaded.unknown.iter().chain(&variables) {
        let Some(alias) = ALIASES.iter().find(|it| it.names.split(' ').any(|known| known == name)) else { continue };
        if value.trim().is_empty() || taken.contains(&alias.names) {
            continue;
        }
        taken.push(alias.names);
        options.settle();
        let subject =
            if let Source::Variable(name) = source { name.clone() } else { format!("{name} (from {source})") };
        let Err(error) = alias.apply(options, value.trim()) else { continue };
        match error.downcast_ref() {
            Some(Unsupported(reason)) if *source != Source::CommandLine || matches!(alias.effect, Ignored(..)) => {
                options.warn(&subject, reason)
            }
            _ => return Err(error.context(subject)),
        }
    }
    // A variable that names a batch system's launcher is set for every job there, and ssh may do as well.
    options.needs_one_host = needs_one_host;
    let is_unset = |name: &str| Parameter::position(name).is_some_and(|at| loaded.sources[at] == Source::Default);
    options.tuned.extend(options.parameters.drain(given..).rev().filter(|setting| is_unset(&setting.name)));
    Ok(())
}

impl Alias {
    pub fn meaning(&self) -> String {
        match self.effect {
            Flag(flag) => format!("as --{flag}"),
            Switch(flag) => format!("if true, as --{flag}"),
            Custom(meaning, _) => meaning.into(),
            Ignored(_, reason) => format!("ignored: {reason}"),
        }
    }

    fn apply(&self, options: &mut Options, value: &str) -> Result<()> {
        match self.effect {
            Flag(flag) => options.apply(flag, value),
            Switch(flag) if switch(value)? => options.apply(flag, ""),
            Custom(_, apply) => apply(options, value),
            Ignored(harmless, reason) if !harmless.split(' ').any(|it| it == value) => bail!(Unsupported(reason)),
            Switch(_) | Ignored(..) => Ok(()),
        }
    }
}

/// Intel MPI's users set its variables with `-genv` and `-env` too.
fn variable(options: &Options, name: &str) -> Option<String> {
    let own = options.programs.first().map(|program| &program.app.environment[..]).unwrap_or_default();
    environment::value_for(options, own, name).map(|value| value.to_string_lossy().into())
}

fn pin_domain(options: &mut Options, text: &str) -> Result<()> {
    let threads = variable(options, "OMP_NUM_THREADS").and_then(|list| halves(&list, ',').0.parse().ok());
    policies::pin_domain(options, text, threads.filter(|&threads| threads > 0))
}

fn per_host(options: &mut Options, text: &str) -> Result<()> {
    if options.mapping.per_host.is_some() {
        return Ok(());
    }
    options.mapping.is_hydras = false;
    match text {
        "allcores" => Ok(()),
        "all" => options.apply("use-hwthread-cpus", ""),
        count => options.apply("ppn", count),
    }
}

fn hydra_host_file(options: &mut Options, path: &str) -> Result<()> {
    let mut programs = options.programs.iter().chain(Some(&options.fallback));
    options.mapping.is_hydras |= programs.all(|program| program.host_file.is_none() && program.app.hosts.is_none());
    options.apply("default-hostfile", path)
}

fn fall_back_on(options: &mut Options, hosts: &str) -> Result<()> {
    options.fallback.app.hosts = Some(hosts.into());
    Ok(())
}

/// Slurm sets this one argument in every job, for Hydra's way of calling `srun`.
fn launcher_arguments(options: &mut Options, text: &str) -> Result<()> {
    if text == "--external-launcher" { Ok(()) } else { options.apply("bootstrap-exec-args", text) }
}

fn ports(options: &mut Options, text: &str) -> Result<()> {
    let (low, high) = halves(text, ':');
    let range = low.parse::<u16>().ok().zip(high.parse::<u16>().ok()).filter(|(low, high)| low <= high);
    let (low, high) = range.with_context(|| format!("expected LOW:HIGH, found {text:?}"))?;
    options.set("btl_tcp_port_min", low.to_string());
    options.set("btl_tcp_port_range", (high - low).saturating_add(1).to_string());
    Ok(())
}

/// Sets a variable unless `-x` has set it.
fn export(options: &mut Options, item: &str) -> Result<()> {
    let mut listed = Options::default();
    environment::export(&mut listed, item.as_ref())?;
    options.environment.splice(..0, listed.environment);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mpirun::flags;

    #[test]
    fn each_stands_for_a_flag_and_hides_no_parameter() {
        for alias in ALIASES {
            assert!(alias.names.split(' ').all(|name| Parameter::position(name).is_none()));
            match alias.effect {
                Flag(flag) => assert!(flags::Flag::named(flag).unwrap().values.split(' ').count() == 1, "{flag}"),
                Switch(flag) => assert_eq!(flags::Flag::named(flag).unwrap().values, "", "{flag}"),
                Custom(..) | Ignored(..) => {}
            }
        }
    }
}

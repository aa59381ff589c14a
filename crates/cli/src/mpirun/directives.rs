//! The flags whose values are words or lists of them, other than those that place ranks.

use anyhow::{Context, Result, bail, ensure};

use super::Options;
use super::values::switch;
use crate::words::{Unsupported, halves, keyword};

const OUTPUT_ITEMS: &str = "tag tag-detailed tag-fullname rank timestamp xml merge-stderr-to-stdout directory filename";
const RUNTIME_OPTIONS: &str = "error-nonzero-status abort-nonzero-status donotlaunch show-progress notifyerrors \
    recoverable autorestart continuous max-restarts exec-agent default-exec-agent output-proctable stop-on-exec \
    stop-in-init stop-in-app timeout spawn-timeout report-state-on-timeout get-stack-traces \
    report-child-jobs-separately aggregate-help-messages fwd-environment";

/// Reads the value of `--output`.
pub fn output(options: &mut Options, text: &str) -> Result<()> {
    let (items, qualifiers) = without_qualifiers(text);
    for (key, value) in items.split(',').filter(|item| !item.is_empty()).map(|item| halves(item, '=')) {
        match keyword(key, OUTPUT_ITEMS)? {
            "directory" | "filename" if value.is_empty() => bail!("{key} needs a name, as in {key}=out"),
            "tag" | "tag-fullname" => options.apply("tag-output", "")?,
            "tag-detailed" => options.apply("prepend-pattern", "[%j,%r][%h]<%s>: ")?,
            "rank" => options.apply("prepend-rank", "")?,
            "timestamp" => options.apply("timestamp-output", "")?,
            "directory" => options.apply("output-filename", format!("{value}:{}", qualifiers.join(",")))?,
            "filename" => options.style.write_to(value, ".%r", !qualifiers.contains(&"nocopy")),
            flag => options.apply(flag, "")?,
        }
    }
    Ok(())
}

/// Reads `DIR[:nojobid,nocopy]`.
pub fn output_directory(options: &mut Options, text: &str) -> Result<()> {
    let (directory, qualifiers) = without_qualifiers(text);
    ensure!(!directory.is_empty(), "the directory has no name");
    let below = if qualifiers.contains(&"nojobid") { "/rank.%r/%s" } else { "/%j/rank.%r/%s" };
    options.style.write_to(directory, below, !qualifiers.contains(&"nocopy"));
    Ok(())
}

/// Reads the value of `--display`.
pub fn display(options: &mut Options, text: &str) -> Result<()> {
    for item in halves(text, ':').0.split(',') {
        match keyword(halves(item, '=').0, "allocation bindings map map-devel topo cpus")? {
            "bindings" => options.apply("report-bindings", "")?,
            "topo" | "cpus" => options.apply("display-topo", "")?,
            _ => options.apply("display-map", "")?,
        }
    }
    Ok(())
}

/// Reads the value of `--runtime-options`, most of whose items are also flags.
pub fn runtime(options: &mut Options, text: &str) -> Result<()> {
    for (key, value) in text.split(',').map(|item| halves(item, '=')) {
        let is_on = || if value.is_empty() { Ok(true) } else { switch(value) };
        match keyword(key, RUNTIME_OPTIONS)? {
            "error-nonzero-status" | "abort-nonzero-status" => {
                options.set("abort_on_non_zero_status", is_on()?.to_string())
            }
            "recoverable" => recover(options, is_on()?),
            "exec-agent" => exec_agent(options, value)?,
            "default-exec-agent" => exec_agent(options, "")?,
            "notifyerrors" | "aggregate-help-messages" => {}
            flag @ ("max-restarts" | "timeout" | "spawn-timeout" | "output-proctable") => options.apply(flag, value)?,
            _ if !is_on()? => {}
            "donotlaunch" => options.apply("do-not-launch", "")?,
            "autorestart" => options.apply("continuous", "")?,
            flag => options.apply(flag, "")?,
        }
    }
    Ok(())
}

/// Puts a command before every program.
pub fn exec_agent(options: &mut Options, command: &str) -> Result<()> {
    if options.claim("exec-agent") {
        options.exec_agent = shlex::split(command).context("a quote is not closed")?;
    }
    Ok(())
}

pub fn with_ft(options: &mut Options, text: &str) -> Result<()> {
    let is_on = keyword(text, "ulfm mpi").is_ok() || switch(text).context("expected ulfm or no")?;
    options.set("mpi_ft_enable", is_on.to_string());
    Ok(())
}

pub fn recover(options: &mut Options, is_on: bool) {
    options.set("mpi_ft_enable", is_on.to_string());
    options.set("abort_on_non_zero_status", (!is_on).to_string());
}

pub fn signals(list: &str) -> Result<()> {
    let is_passed_on = |signal: &str| {
        let passed_on = "HUP INT QUIT USR1 USR2 TERM CONT TSTP 1 2 3 10 12 15 18 20";
        passed_on.split(' ').any(|name| name == signal.to_uppercase().trim_start_matches("SIG"))
    };
    let reason = "the signals that are passed on are always HUP, INT, QUIT, TERM, USR1, USR2, TSTP and CONT";
    ensure!(list.split(',').all(is_passed_on), Unsupported(reason));
    Ok(())
}

/// Reads the value of `-rmk`. A batch system that Ferry knows is found without being named.
pub fn batch_system(options: &mut Options, name: &str) -> Result<()> {
    match keyword(name, "user slurm pbs lsf sge ll cobalt")? {
        "ll" | "cobalt" => bail!(Unsupported("that system's hosts are not read; give its file to --hostfile")),
        system => options.ignores_allocation = system == "user",
    }
    Ok(())
}

/// Reads the value of `-launcher`.
pub fn launcher(options: &mut Options, name: &str) {
    if ["ll", "lsf", "blaunch", "sge", "qrsh", "pbs", "pbsdsh", "pdsh", "manual", "persist"].contains(&name) {
        let reason = "other hosts are started only by ssh, srun or a command that is called as ssh is";
        options.needs_one_host = Some(format!("-launcher {name}: {}", Unsupported(reason)));
    } else if !options.given.contains("launcher-exec") {
        options.set("plm_rsh_agent", name);
    }
}

/// Splits off the qualifiers at the end. Anything else after a colon belongs to a file's name.
fn without_qualifiers(mut text: &str) -> (&str, Vec<&'static str>) {
    let mut found = Vec::new();
    while let Some((rest, last)) = text.rsplit_once(':') {
        let known =
            |word: &str| ["nocopy", "copy", "nojobid", "raw"].into_iter().find(|it| it.eq_ignore_ascii_case(word));
        let Some(words) = last.split_terminator(',').map(known).collect::<Option<Vec<_>>>() else { break };
        found.extend(words);
        text = rest;
    }
    (text, found)
}

/// gdb stops a rank at an error, and the user may keep all of them stopped for as long as they like.
pub fn gdb(options: &mut Options) {
    (options.debugging.gdb, options.reader) = (true, None);
    options.set("wait_for_debugger", "error");
    options.set("hang_notice", "0");
}

/// A flag that refines `--check` implies it, and adds to its own earlier lists.
pub fn check(options: &mut Options, parameter: &str, list: &str) {
    let earlier = options.parameters.iter().rfind(|setting| setting.name == parameter);
    let list = earlier.map_or(list.into(), |setting| format!("{},{list}", setting.value));
    options.set("check", "true");
    options.set(parameter, list);
}

//! `ferry doctor`: checks this host or an allocation, runs a short job there, and says what to fix.

mod host;
mod self_test;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::host::examine_host;
pub use self::self_test::self_test;
use crate::mpirun::allocation_variables;
use crate::prefix::install_prefix;

const JOB_FLAGS: [&str; 3] = ["--oversubscribe", "--timeout", "60"];
/// Two hosts that are both this one, so that a job here needs the network.
const TWO_HOSTS_HERE: &str = "--mca plm_rsh_agent fork --host first,second";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Verdict {
    Ok,
    /// Something that only some users need is missing.
    Note,
    /// Jobs fail, or are slow.
    Fix,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Finding {
    topic: String,
    verdict: Verdict,
    text: String,
}

/// What a job printed, and whether it succeeded.
struct Outcome {
    is_success: bool,
    stdout: String,
    stderr: String,
}

/// `flags` are `mpirun`'s, and choose the hosts.
pub fn doctor(flags: &[OsString]) -> Result<ExitCode> {
    let prefix = install_prefix()?;
    let mut findings = vec![(command_in_path("mpirun", &prefix), None), (command_in_path("mpicc", &prefix), None)];
    let examined = run(job(&prefix, flags, "1", "examine-host"))?;
    let reports = examined.stdout.lines().filter_map(|line| serde_json::from_str::<(String, Vec<Finding>)>(line).ok());
    let reports = Vec::from_iter(reports);
    let (hosts, has_adapter) =
        (reports.len(), reports.iter().flat_map(|(_, all)| all).any(|it| it.topic == host::ADAPTERS));
    findings.extend(merge(reports));

    if examined.is_success {
        let reached = if hosts == 1 { "starts ranks on one host".into() } else { format!("reaches {hosts} hosts") };
        findings.push((Finding::new("launcher", Verdict::Ok, reached), None));
        findings.push((judge("self-test", run(job(&prefix, flags, "2", "self-test"))?), None));
    } else {
        findings.push((Finding::new("launcher", Verdict::Fix, examined.stderr), None));
    }
    if hosts == 1 && has_adapter {
        let mut job = job(&prefix, &Vec::from_iter(TWO_HOSTS_HERE.split(' ').map(Into::into)), "1", "self-test");
        allocation_variables().for_each(|name| _ = job.env_remove(name));
        findings.push((judge("fabric", run(job)?), None));
    }

    for (Finding { topic, verdict, text }, names) in &findings {
        let place = names.as_ref().map_or(String::new(), |names| format!("on {names}: "));
        let (verdict, text) =
            (["ok", "note", "FIX"][*verdict as usize], text.trim().replace('\n', "\n                   "));
        println!("{verdict:<5} {topic:<12} {place}{text}");
    }
    Ok(ExitCode::from(u8::from(findings.iter().any(|(finding, _)| finding.verdict == Verdict::Fix))))
}

impl Finding {
    fn new(topic: &str, verdict: Verdict, text: impl Into<String>) -> Self {
        Self { topic: topic.into(), verdict, text: text.into() }
    }
}

/// Each finding once, with the hosts that have it unless all do.
fn merge(reports: Vec<(String, Vec<Finding>)>) -> impl Iterator<Item = (Finding, Option<String>)> {
    let (count, mut merged) = (reports.len(), BTreeMap::<_, Vec<_>>::new());
    for (host, findings) in reports {
        findings.into_iter().for_each(|finding| merged.entry(finding).or_default().push(host.clone()));
    }
    merged.into_iter().map(move |(finding, mut hosts)| {
        hosts.sort();
        (finding, (hosts.len() < count).then(|| hosts.join(",")))
    })
}

fn command_in_path(name: &str, prefix: &Path) -> Finding {
    let search = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&search).map(|place| place.join(name)).find(|path| path.is_file());
    let version =
        |path: &Path| Command::new(path).arg(if name == "mpicc" { "--showme:version" } else { "--version" }).output();
    let remedy = format!("put {} first in PATH", prefix.join("bin").display());
    match found {
        Some(path) if version(&path).is_ok_and(|said| String::from_utf8_lossy(&said.stdout).contains("Ferry")) => {
            Finding::new(name, Verdict::Ok, format!("{} is Ferry's", path.display()))
        }
        Some(path) => {
            let real = fs::canonicalize(&path).unwrap_or(path);
            Finding::new(name, Verdict::Fix, format!("{} is another MPI's; {remedy}", real.display()))
        }
        None => Finding::new(name, Verdict::Fix, format!("there is none; {remedy}")),
    }
}

/// One that runs a subcommand of `ferry`, with so many ranks on each host.
fn job(prefix: &Path, flags: &[OsString], ranks_per_host: &str, subcommand: &str) -> Command {
    let (ferry, mut job) = (prefix.join("bin/ferry"), Command::new(prefix.join("bin/ferry")));
    job.arg("run").args(JOB_FLAGS).args(flags).args(["--mca", "report_transports", "1", "-N", ranks_per_host]);
    job.arg(ferry).arg(subcommand);
    job
}

fn run(mut job: Command) -> Result<Outcome> {
    let output = job.stdin(Stdio::null()).output()?;
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
    Ok(Outcome { is_success: output.status.success(), stdout, stderr })
}

/// Whatever a job says besides its transports is a warning, with its own remedy.
fn judge(topic: &str, Outcome { is_success, stdout, stderr }: Outcome) -> Finding {
    let (transports, warnings): (Vec<_>, Vec<_>) = stderr.lines().partition(|line| transport_in(line).is_some());
    if !is_success || !warnings.is_empty() {
        return Finding::new(topic, Verdict::Fix, warnings.join("\n"));
    }
    let transports = Vec::from_iter(BTreeSet::from_iter(transports.into_iter().filter_map(transport_in)));
    Finding::new(topic, Verdict::Ok, format!("{}\nover {}", stdout.trim(), transports.join("; ")))
}

fn transport_in(line: &str) -> Option<&str> {
    line.strip_prefix("ferry: rank ")?
        .split_once(" uses ")
        .filter(|(rank, _)| !rank.contains(':'))
        .map(|(_, transports)| transports)
}

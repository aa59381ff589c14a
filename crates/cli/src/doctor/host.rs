//! What one host allows a job.

use std::fs;
use std::process::ExitCode;

use anyhow::Result;
use ferry_params::Params;
use ferry_system::limits::{LEAST_LOCKABLE_MEMORY, lockable_memory};
use ferry_transport::fabric::AdapterChoice;
use rustix::process::{Resource, getrlimit};

use super::{Finding, Verdict};
use crate::checkpoint::Criu;

pub const ADAPTERS: &str = "adapters";

/// A launcher with this many can start about 800 ranks.
const LEAST_DESCRIPTORS: u64 = 4096;

/// Prints the host's name and its findings, as a line of JSON. It runs as a rank, and so has a rank's limits.
pub fn examine_host() -> Result<ExitCode> {
    let mut findings = vec![descriptors(), ptrace_scope(), checkpoints(&Params::load()?)];
    let adapters = AdapterChoice::default().candidates();
    let names = |is_active| {
        Vec::from_iter(adapters.iter().filter(|it| it.is_active == is_active).map(|it| it.with_port())).join(", ")
    };
    match (names(true), names(false)) {
        _ if adapters.is_empty() => {
            findings.push(Finding::new("fabric", Verdict::Note, "there is no RDMA adapter, so hosts talk by TCP"))
        }
        (up, down) if up.is_empty() => findings.push(Finding::new(
            ADAPTERS,
            Verdict::Fix,
            format!("no link is up: {down}; see `ibstat` or `rdma link`"),
        )),
        (up, _) => findings.extend([Finding::new(ADAPTERS, Verdict::Ok, format!("up: {up}")), locked_memory()]),
    }
    println!("{}", serde_json::to_string(&(ferry_system::host_name(), findings))?);
    Ok(ExitCode::SUCCESS)
}

fn descriptors() -> Finding {
    match getrlimit(Resource::Nofile).maximum {
        Some(most) if most < LEAST_DESCRIPTORS => Finding::new(
            "ulimit -n",
            Verdict::Fix,
            format!("the hard limit is {most}; raise nofile to 65536 in limits.conf and in the batch system"),
        ),
        most => Finding::new("ulimit -n", Verdict::Ok, most.map_or("unlimited".into(), |most| format!("up to {most}"))),
    }
}

fn locked_memory() -> Finding {
    let remedy = "make memlock unlimited in limits.conf and in the batch system";
    match lockable_memory() {
        None => Finding::new("ulimit -l", Verdict::Ok, "unlimited"),
        Some(bytes) if bytes < LEAST_LOCKABLE_MEMORY => Finding::new(
            "ulimit -l",
            Verdict::Fix,
            format!("{} KiB is too little for an adapter; {remedy}", bytes >> 10),
        ),
        Some(bytes) => Finding::new(
            "ulimit -l",
            Verdict::Note,
            format!("buffers past half of {} MiB are copied; {remedy}", bytes >> 20),
        ),
    }
}

/// Under scope 1 a rank lets its launcher's descendants in.
fn ptrace_scope() -> Finding {
    let scope =
        fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok().and_then(|text| text.trim().parse::<u8>().ok());
    match scope {
        Some(scope @ 2..) => Finding::new(
            "ptrace",
            Verdict::Fix,
            format!("scope {scope} keeps ranks from copying long messages once; set kernel.yama.ptrace_scope to 1"),
        ),
        _ => Finding::new("ptrace", Verdict::Ok, "Yama lets ranks copy from each other"),
    }
}

fn checkpoints(params: &Params) -> Finding {
    match Criu::check_now(&params.criu) {
        Ok(()) => Finding::new("checkpoints", Verdict::Ok, format!("{} works", params.criu)),
        Err(error) => Finding::new("checkpoints", Verdict::Note, format!("{error:#}")),
    }
}

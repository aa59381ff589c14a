//! The fabrics that only a stand-in can play here: EFA, Slingshot and Omni-Path. The stand-in is in `programs/provider`.

use std::path::PathBuf;
use std::sync::LazyLock;

use ferry_tests::{Abi, Run, build, check_with, mpirun, prefix, repository};

use crate::strain::random;

static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let (sources, library) = (repository().join("tests/programs/provider"), repository().join("target/stand-in.so"));
    let compiler = Run::new("cc").words("-shared -fPIC -O1 -g -Wall -Werror objects.c operations.c -o").arg(&library);
    compiler.directory(sources).run().succeeds();
    library
});

pub fn on(personality: &str) -> String {
    format!("--mca btl ofi,self --mca ofi_library {} -x STAND_IN={personality}", LIBRARY.display())
}

#[test]
fn each_providers_rules_are_kept() {
    for (seed, personality) in (20..).zip(["efa", "cxi", "opx", "psm3", "strictest"]) {
        for program in ["messages", "windows", "counters", "leaving"] {
            check_with(program, Abi::Standard, 3, &on(personality));
        }
        random(seed, 3, &format!("{} --mca network_lanes yes", on(personality)), 20, 2);
    }
}

#[test]
fn the_adapter_carries_out_atomics_where_the_window_allows() {
    let job = mpirun(&on("cxi")).words("-n 3 -x STAND_IN_COUNTS=1").arg(build("counters", Abi::OpenMpi));
    job.run().fails(0, &["a hundredth atomic"]);
}

#[test]
fn memory_that_the_adapter_cannot_map_is_copied() {
    check_with("constants", Abi::Standard, 3, &on("cxi"));
}

#[test]
fn an_efa_adapter_without_rdma_carries_only_packets() {
    check_with("constants", Abi::Standard, 3, &on("first-efa"));
}

#[test]
fn an_old_kernel_has_the_provider_guard_against_fork() {
    let job = Run::new("setarch").arg("--uname-2.6").arg(prefix().join("bin/mpirun")).words(&on("cxi"));
    job.words("-n 3").arg(build("leaving", Abi::Standard)).run().succeeds();
}

#[test]
fn psm_is_not_used_where_ranks_may_die() {
    let job = mpirun(&on("psm3")).words("-n 3 --with-ft ulfm").arg(build("leaving", Abi::Standard));
    job.run().fails_saying(&["survives a rank's death"]);
}

#[test]
fn a_failed_completion_ends_the_job_with_the_providers_words() {
    for (operation, program, personalities) in [
        ("send:1", "messages", "efa cxi"),
        ("send:30", "messages", "efa cxi"),
        ("receive:9", "messages", "efa cxi"),
        ("read:1", "messages", "efa cxi"),
        ("write:2", "counters", "efa cxi"),
        ("atomic:50", "counters", "cxi"),
        ("event:30", "messages", "efa"),
    ] {
        for personality in personalities.split(' ') {
            let job = mpirun(&format!("{} -n 3 -x STAND_IN_FAILS={operation}", on(personality)));
            job.arg(build(program, Abi::Standard)).run().fails_saying(&[personality, "the stand-in's own words"]);
        }
    }
}

#[test]
fn a_job_that_can_pin_little_runs_and_says_once_that_it_is_slower() {
    let job = mpirun(&on("efa")).words("-n 3 -x STAND_IN_LOCKABLE=1500000").arg(build("messages", Abi::Standard));
    assert_eq!(job.run().fails(0, &["slower"]).stderr.matches("ulimit -l").count(), 1);
}

#[test]
fn the_hosts_adapter_chooses_the_network_or_is_said_to_be_unused() {
    let has_adapter = "mount -t tmpfs none /sys/class && mkdir -p /sys/class/cxi/cxi0";
    let census = |limit: &str, flags: &str| {
        let script = format!("{has_adapter} && exec \"$0\" \"$@\"");
        let job =
            Run::new("unshare").args(["--mount", "sh", "-c", &script]).words(limit).arg(prefix().join("bin/mpirun"));
        let job = job.words("-v --mca plm_rsh_agent fork --host a:2,b:1 --mca btl_tcp_if_include lo -x STAND_IN=cxi");
        job.words(flags).arg(build("launch/census", Abi::Standard)).run()
    };
    let stand_in = format!("--mca ofi_library {}", LIBRARY.display());
    census("", &stand_in).fails(0, &["cxi provider on cxi0"]);
    for (limit, flags, cause) in [
        ("", "--mca ofi_library /no/such.so", "/no/such.so"),
        ("prlimit --memlock=65536 setpriv --bounding-set=-ipc_lock", &stand_in, "64 KiB"),
    ] {
        let said = census(limit, flags).fails(0, &[cause]).stderr;
        assert_eq!(said.matches("slower than the adapter cxi0").count(), 1, "{said}");
    }
}

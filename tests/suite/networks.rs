//! Choosing, using and leaving a network. The transports' own tests are in their crate.

use ferry_tests::{Abi, Cluster, OFI, Run, TCP, UCX, build, check_with, mpirun, prefix};

#[test]
fn both_drivers_carry_messages_and_windows() {
    for (network, abi) in [(OFI, Abi::Standard), (UCX, Abi::Mpich)] {
        for program in ["messages", "windows"] {
            check_with(program, abi, 3, network);
        }
    }
}

#[test]
fn both_drivers_join_hosts_that_share_memory_within() {
    let cluster = Cluster::with_ssh();
    for (network, report) in [("ofi,sm,self -x FI_PROVIDER=tcp", "libfabric's tcp"), ("ucx,sm,self", "UCX")] {
        let (job, before) =
            (cluster.mpirun(&format!("-v --host h1:2,h2:1 --mca btl {network}")), cluster.bytes_from(2));
        let job = job.arg(build("launch/census", Abi::Standard)).arg("250000");
        assert_eq!(job.run().fails(0, &["rank 2 on h2", report]).stdout, "h1/2 h1/2 h2/1\n");
        assert!(cluster.bytes_from(2) > before + 1_000_000);
    }
}

#[test]
fn finalizing_neither_loses_a_rank_nor_closes_the_network() {
    for network in [TCP, OFI, UCX] {
        check_with("leaving", Abi::Standard, 3, network);
        mpirun(network).words("-n 3").arg(build("leaving", Abi::Standard)).arg("unreceived").run().succeeds();
    }
}

#[test]
fn a_backlog_fits_in_the_buffers_that_a_rank_starts_with() {
    for network in [TCP, OFI, UCX] {
        check_with("backlog", Abi::Standard, 3, network);
    }
}

#[test]
fn a_stopped_rank_is_not_lost() {
    let program = build("stopped", Abi::Standard);
    for network in [TCP, OFI, UCX] {
        let start = |when| mpirun(network).words("-n 3 --mca host_timeout 1").arg(&program).arg(when).start();
        for job in ["first", "handshake", "full", "finalize", "session"].map(start) {
            job.wait().succeeds();
        }
    }
}

#[test]
fn a_stopped_rank_is_not_lost_to_more_callers_than_its_kernel_queues() {
    let script = r#"ip link set lo up && echo 1 >/proc/sys/net/core/somaxconn && exec "$0" "$@""#;
    let job = Run::new("unshare").args(["--net", "sh", "-c", script]).arg(prefix().join("bin/mpirun")).words(TCP);
    job.words("-n 7 --mca host_timeout 1").arg(build("stopped", Abi::Standard)).arg("first").run().succeeds();
}

#[test]
fn a_network_that_cannot_be_had_says_why() {
    let start = |flags: &str| mpirun(flags).words("-n 2").arg(build("leaving", Abi::Standard)).run();
    start("--mca pml ob1 --mca btl self").fails_saying(&["none of tcp, ofi and ucx"]);
    start("--mca btl tcp,self --mca btl_tcp_if_include ib9").fails_saying(&["\"ib9\"", "lo (127.0.0.1/8)"]);
    start("--mca btl ofi,self -x FI_PROVIDER=nothing").fails_saying(&["libfabric", "\"nothing\""]);
    start("--mca btl ucx,self --mca ucx_library /no/libucp.so").fails_saying(&["cannot use UCX", "/no/libucp.so"]);
}

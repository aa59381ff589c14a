//! Choosing, using and leaving a network. The transports' own tests are in their crate.

use ferry_tests::{Abi, Cluster, OFI, TCP, build, check_with, mpirun};

#[test]
fn libfabric_carries_messages_and_windows() {
    for program in ["messages", "windows"] {
        check_with(program, Abi::Standard, 3, OFI);
    }
}

#[test]
fn libfabric_joins_hosts_that_share_memory_within() {
    let cluster = Cluster::with_ssh();
    let job = cluster.mpirun("--host h1:2,h2:1 --mca btl ^tcp -x FI_PROVIDER=tcp");
    let job = job.arg(build("launch/census", Abi::Standard)).arg("250000");
    assert_eq!(job.run().succeeds(), "h1/2 h1/2 h2/1\n");
    assert!(cluster.bytes_from(2) > 1_000_000);
}

#[test]
fn finalizing_neither_loses_a_rank_nor_closes_the_network() {
    for network in [TCP, OFI] {
        check_with("leaving", Abi::Standard, 3, network);
        mpirun(network).words("-n 3").arg(build("leaving", Abi::Standard)).arg("unreceived").run().succeeds();
    }
}

#[test]
fn a_network_that_cannot_be_had_says_why() {
    let start = |flags: &str| mpirun(flags).words("-n 2").arg(build("leaving", Abi::Standard)).run();
    start("--mca btl self").fails_saying(&["neither tcp nor ofi"]);
    start("--mca btl tcp,self --mca btl_tcp_if_include ib9").fails_saying(&["\"ib9\"", "lo (127.0.0.1/8)"]);
    start("--mca btl ofi,self -x FI_PROVIDER=nothing").fails_saying(&["libfabric", "\"nothing\""]);
}

//! Groups, communicators, topologies and partitioned communication.

use ferry_tests::{Abi, TCP, build, check, check_with, mpirun, scratch};

#[test]
fn every_constructor_gives_the_right_members() {
    check("communicators", &[5]);
    check_with("communicators", Abi::Standard, 1, "");
    check_with("communicators", Abi::Standard, 3, TCP);
}

#[test]
fn constructors_synchronise_and_a_host_is_one_group_on_every_transport() {
    for flags in ["", TCP] {
        let folder = scratch();
        mpirun(flags).words("-n 3").arg(build("constructors", Abi::Standard)).arg(folder.path()).run().succeeds();
    }
}

#[test]
fn partitions_arrive_one_by_one() {
    check_with("partitioned", Abi::Standard, 1, "");
    check_with("partitioned", Abi::Mpich, 3, "");
    check_with("partitioned", Abi::Standard, 3, TCP);
}

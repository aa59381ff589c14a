//! Groups, communicators, topologies and partitioned communication.

use ferry_tests::{Abi, TCP, check, check_with};

#[test]
fn every_constructor_gives_the_right_members() {
    check("communicators", &[5]);
    check_with("communicators", Abi::Standard, 1, "");
    check_with("communicators", Abi::Standard, 3, TCP);
}

#[test]
fn partitions_arrive_one_by_one() {
    check_with("partitioned", Abi::Standard, 1, "");
    check_with("partitioned", Abi::Mpich, 3, "");
    check_with("partitioned", Abi::Standard, 3, TCP);
}

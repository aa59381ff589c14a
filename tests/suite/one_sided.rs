//! Windows, by each way that an operation can reach its target.

use ferry_tests::{Abi, TCP, check, check_with};

#[test]
fn on_one_host() {
    check("windows", &[3]);
    check_with("windows", Abi::Standard, 1, "");
}

#[test]
fn without_kernel_copies() {
    check_with("windows", Abi::Standard, 3, "--mca single_copy 0");
}

#[test]
fn by_messages() {
    check_with("windows", Abi::Standard, 3, "--mca rma_messages 1");
    check_with("windows", Abi::Standard, 3, TCP);
}

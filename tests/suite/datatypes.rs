use ferry_tests::{Abi, TCP, check, check_with};

#[test]
fn datatypes_and_operations() {
    check("datatypes", &[1, 3]);
    check_with("datatypes", Abi::Standard, 3, TCP);
}

use ferry_tests::{Abi, TCP, build, build_with, mpirun, scratch};

/// Runs a program on a file in a fresh directory, which it must leave empty.
pub fn check_on_file(program: &str, abi: Abi, flags: &str, prefix: &str) {
    let directory = scratch();
    let name = format!("{prefix}{}", directory.path().join("data").display());
    mpirun(flags).arg(build(program, abi)).arg(name).run().succeeds();
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}

#[test]
fn pointers_representations_and_errors() {
    for abi in Abi::ALL {
        check_on_file("files", abi, "-n 3", "");
    }
    check_on_file("files", Abi::Standard, &format!("{TCP} -n 3"), "");
}

#[test]
fn random_views_under_each_file_systems_rules() {
    for (flags, prefix) in [("-n 1", ""), ("-n 5", ""), ("-n 3", "nfs:"), (&format!("{TCP} -n 3"), "lustre:")] {
        check_on_file("file_views", Abi::Standard, flags, prefix);
    }
}

#[test]
fn the_programs_own_locks_and_writes_are_left_alone() {
    for prefix in ["", "nfs:", "lustre:"] {
        check_on_file("file_locks", Abi::Standard, "-n 3", prefix);
    }
}

#[test]
fn on_lustre_the_hints_set_the_stripes_and_each_target_has_one_writer() {
    for ranks in [3, 5] {
        let (directory, program) = (scratch(), build_with("striping", Abi::Standard, &["-rdynamic"]));
        let job = mpirun(&format!("-n {ranks}")).arg(program);
        job.arg(format!("lustre:{}", directory.path().join("data").display())).run().succeeds();
    }
}

#[test]
fn what_other_mpis_let_pass_fails_only_under_check() {
    check_on_file("loose_files", Abi::Standard, "-n 3", "");
    check_on_file("loose_files", Abi::Standard, &format!("{TCP} -n 3"), "");
    let directory = scratch();
    let strict = mpirun("--check-errors all -n 3").arg(build("loose_files", Abi::Standard));
    strict.arg(directory.path().join("data")).arg("strict").run().succeeds();
}

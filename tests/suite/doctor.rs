//! `ferry doctor`.

use ferry_tests::{Run, path_with, prefix, tool};

#[test]
fn a_sound_host_passes() {
    let said =
        tool("ferry").arg("doctor").env("PATH", path_with(prefix())).env("FERRY_CRIU", "no-such-criu").run().succeeds();
    for phrase in [
        "ok    mpirun",
        "ok    self-test    2 ranks",
        "over shared memory",
        "note  checkpoints  cannot run no-such-criu",
    ] {
        assert!(said.contains(phrase), "{said}");
    }
}

#[test]
fn like_hosts_are_reported_once() {
    let doctor = tool("ferry").words("doctor --mca plm_rsh_agent fork --host a,b,c").env("PATH", path_with(prefix()));
    let said = doctor.run().succeeds();
    assert!(said.contains("reaches 3 hosts") && said.contains("6 ranks") && said.contains("TCP"), "{said}");
    assert_eq!(said.matches("ulimit -n").count(), 1, "{said}");
}

#[test]
fn each_fault_comes_with_its_remedy() {
    let limited = Run::new("prlimit").arg("--nofile=1024").arg(prefix().join("bin/ferry")).arg("doctor");
    let said = limited.env("PATH", "/usr/bin").run().fails(1, &[]).stdout;
    for phrase in ["FIX   mpirun", "another MPI's; put", "FIX   ulimit -n    the hard limit is 1024; raise"] {
        assert!(said.contains(phrase), "{said}");
    }
    let said = tool("ferry").words("doctor --mca plm_rsh_agent false --host a,b").run().fails(1, &[]).stdout;
    assert!(said.contains("FIX   launcher") && !said.contains("self-test"), "{said}");
}

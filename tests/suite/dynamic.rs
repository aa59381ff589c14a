//! Spawn, ports, names and join.

use ferry_tests::{Abi, OFI, Run, TCP, build, check, check_with, mpirun};

#[test]
fn spawned_jobs_unite() {
    check("spawn", &[3]);
    check_with("spawn", Abi::Standard, 2, TCP);
    check_with("spawn", Abi::Standard, 2, OFI);
}

#[test]
fn a_process_without_a_launcher_spawns() {
    Run::new(build("spawn", Abi::Standard)).run().succeeds();
}

#[test]
fn a_job_meets_itself_by_name_and_by_socket() {
    check("ports", &[3]);
}

#[test]
fn separate_jobs_connect_whatever_their_abi() {
    let server = mpirun("-n 3").arg(build("ports", Abi::Mpich)).arg("serve").start();
    let port = server.lines(1).remove(0);
    let call = |port: &str| mpirun("-n 2").arg(build("ports", Abi::OpenMpi)).args(["call", port]).run();
    let wrong_key = format!("ferry:0@{}", port.split_once('@').unwrap().1);
    call(&wrong_key).fails_saying(&["MPI_ERR_PORT", "127.0.0.1", "not the process sought"]);
    call(&port).succeeds();
    server.wait().succeeds();
}

//! Spawn, ports, names and join.

use ferry_tests::{Abi, Cluster, OFI, Run, TCP, build, check, check_with, mpirun, scratch};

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
fn spawning_a_program_without_mpi_ends_the_job() {
    let job = mpirun("-n 2").arg(build("spawn", Abi::Standard)).env("SPAWN_INSTEAD", "true");
    job.run().fails(1, &["of spawned job", "without calling MPI_Init"]);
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

#[test]
fn a_crash_ends_the_other_job_only_while_they_are_connected() {
    let (program, directory) = (build("ports", Abi::Standard), scratch());
    let job = || mpirun("-n 1").directory(&directory).arg(&program);
    let crash = |when: &str| {
        let server = job().args(["serve", "crashed"]).start();
        job().args(["call", &server.lines(1)[0], when]).run().fails(3, &[]);
        server
    };
    crash("early").wait().fails(1, &["has lost rank 0 of job", "127.0.0.1"]);
    let server = crash("late");
    std::fs::write(directory.path().join("crashed"), "").unwrap();
    server.wait().succeeds();
}

#[test]
fn jobs_spawn_across_hosts() {
    let cluster = Cluster::with_ssh();
    cluster.mpirun("--host h1:1,h2:3,h3:3 -n 2").arg(build("spawn", Abi::Standard)).run().succeeds();
}

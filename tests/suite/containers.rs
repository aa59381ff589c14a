//! Programs in a container: on the host's Ferry, and on an MPICH of their own.

use std::fs;

use ferry_tests::{Abi, TempDir, build, mpirun, prefix, repository, scratch, wrapper};

/// An image that has the system's files and the working directory, and nothing of Ferry.
const CONTAINER: &str = "bwrap --ro-bind /usr /usr --ro-bind /etc /etc --symlink usr/lib /lib --symlink usr/lib64 /lib64 \
    --symlink usr/bin /bin --proc /proc --dev-bind /dev /dev --ro-bind /sys /sys --tmpfs /tmp --bind . /job --chdir /job";

#[test]
fn a_bind_mount_gives_a_container_the_hosts_ferry() {
    let directory = scratch();
    for abi in Abi::ALL {
        fs::copy(build("messages", abi), directory.path().join("program")).unwrap();
        for isolation in ["", "--unshare-pid --unshare-ipc --unshare-user"] {
            let job = mpirun("-n 3").words(CONTAINER).words(isolation).arg("--ro-bind").args([prefix(); 2]);
            job.arg("/job/program").directory(&directory).run().succeeds();
        }
    }
}

#[test]
fn one_that_keeps_its_own_mpich_joins_the_job() {
    let directory = with_heat();
    for hosts in ["-n 3", "--mca plm_rsh_agent fork --host a:2,b:3"] {
        let job = mpirun(hosts).words("--mca redirection none -x UCX_TLS=sysv,self").words(CONTAINER);
        let said = job.words("/job/a.out 50 20").directory(&directory).run().fails(0, &[]);
        assert!(said.stdout.ends_with("correct\n") && said.stderr.is_empty(), "{}{}", said.stdout, said.stderr);
    }
    let unasked = mpirun("-n 3").words(CONTAINER).words("/job/a.out 50 20").directory(&directory).run();
    assert_eq!(unasked.fails(0, &[]).stderr.matches("an MPI of their own").count(), 1);
}

#[test]
fn its_abort_ends_the_job() {
    let directory = scratch();
    let source = "#include <mpi.h>\nint main(void) { int rank; MPI_Init(0, 0); MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        if (rank == 1) MPI_Abort(MPI_COMM_WORLD, 7); MPI_Barrier(MPI_COMM_WORLD); }";
    wrapper(Abi::Mpich, "mpicc").words("-x c -").input(source.as_bytes()).directory(&directory).run().succeeds();
    mpirun("-n 3 --mca redirection none ./a.out").directory(&directory).run().fails(7, &["rank 1 has aborted"]);
}

#[test]
fn ranks_on_two_mpis_are_told_apart() {
    let directory = with_heat();
    let job = mpirun("-n 1 ./a.out : -n 2").words(CONTAINER).arg("/job/a.out").directory(&directory);
    job.run().fails(1, &["has loaded another MPI than Ferry", "rank 0 on", "has loaded Ferry"]);
}

fn with_heat() -> TempDir {
    let directory = scratch();
    wrapper(Abi::Mpich, "mpicc")
        .arg(repository().join("examples/heat.c"))
        .arg("-lm")
        .directory(&directory)
        .run()
        .succeeds();
    directory
}

//! The examples in Fortran, Python and Rust give their known answers, and Rust ranks mix with C ones.

use ferry_tests::{Abi, Run, TCP, build, mpirun, repository, rust_example, scratch, tool};

#[test]
fn fortran_finds_pi() {
    let directory = scratch();
    tool("mpifort").arg(repository().join("examples/pi.f90")).directory(&directory).run().succeeds();
    assert_eq!(mpirun("-n 3 ./a.out").directory(&directory).run().succeeds(), "pi is 3.14159265, say 3 ranks\n");
}

#[test]
fn python_counts_primes() {
    let job = mpirun("-n 3 /usr/bin/python3").arg(repository().join("examples/primes.py"));
    assert_eq!(job.run().succeeds(), "2262 primes below 20000, say 3 ranks of Ferry\n");
}

#[test]
fn rust_moves_particles_alike_on_any_number_of_ranks() {
    let alone = Run::new(rust_example("particles")).run().succeeds();
    assert!(alone.starts_with("1000 particles"), "{alone}");
    assert_eq!(mpirun("-n 5").arg(rust_example("particles")).run().succeeds(), alone);
}

#[test]
fn rust_and_c_ranks_share_a_job() {
    for (abi, flags) in Abi::ALL.into_iter().zip([TCP, "", ""]) {
        let job =
            mpirun(flags).words("-n 1").arg(rust_example("beside_c")).words(": -n 2").arg(build("beside_rust", abi));
        assert_eq!(job.run().succeeds(), "[(1, 0.5), (2, 1.0)] sum to 3\n");
    }
}

#[test]
fn an_error_returned_from_main_ends_the_job() {
    for flags in ["", TCP] {
        let job = mpirun(flags).words("-n 2").arg(rust_example("beside_c")).arg("give up");
        job.run().fails(1, &["there is no rank 2", "rank 0"]);
    }
}

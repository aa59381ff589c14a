//! Collective communication.

use ferry_tests::{Abi, TCP, build, check, check_with, mpirun};

#[test]
fn every_collective_on_every_abi() {
    check("collectives", &[2, 5]);
}

#[test]
fn every_algorithm_on_odd_and_even_rank_counts() {
    for algorithm in ["direct", "tree", "pipeline"] {
        for ranks in [1, 3, 4, 7] {
            check_with("collectives", Abi::Standard, ranks, &format!("--mca coll_algorithm {algorithm}"));
        }
    }
}

#[test]
fn the_algorithms_chosen_for_many_ranks() {
    check_with("collectives", Abi::Standard, 35, "");
}

#[test]
fn every_collective_over_tcp() {
    check_with("collectives", Abi::Standard, 3, TCP);
}

#[test]
fn what_other_mpis_let_pass_gives_the_right_result() {
    check("loose_collectives", &[3]);
    for (ranks, flags) in [(1, ""), (2, ""), (7, ""), (35, ""), (5, TCP)] {
        check_with("loose_collectives", Abi::Standard, ranks, flags);
    }
    for algorithm in ["direct", "tree", "pipeline"] {
        for ranks in [2, 7] {
            check_with("loose_collectives", Abi::Standard, ranks, &format!("--mca coll_algorithm {algorithm}"));
        }
    }
}

#[test]
fn what_other_mpis_let_pass_is_refused_under_check() {
    mpirun("--check-errors all -n 3").arg(build("loose_collectives", Abi::Standard)).arg("strict").run().succeeds();
}

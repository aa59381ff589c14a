//! Collective communication.

use ferry_tests::{Abi, TCP, check, check_with};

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

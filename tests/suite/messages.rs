//! Point-to-point communication and progress.

use ferry_tests::{Abi, OFI, TCP, build, build_with, check, check_with, mpirun, scratch};

const SINGLE_COPY: &str = "--mca single_copy_min 0";

#[test]
fn every_mode_on_every_abi() {
    check("messages", &[3]);
}

#[test]
fn every_mode_by_every_route() {
    for (ranks, flags) in
        [(1, ""), (2, SINGLE_COPY), (2, "--mca single_copy 0"), (3, "--mca unexpected_limit 0"), (3, TCP)]
    {
        check_with("messages", Abi::Standard, ranks, flags);
    }
}

#[test]
fn refused_single_copies_fall_back_in_silence() {
    assert_eq!(strain("refused", 3, SINGLE_COPY), "");
}

#[test]
fn transfers_complete_while_the_other_side_is_away() {
    for flags in ["", "--mca single_copy 0", TCP] {
        strain("away", 2, flags);
    }
}

#[test]
fn senders_wait_at_the_cap_on_unexpected_messages() {
    for transport in ["", TCP] {
        for case in ["flood", "backlog"] {
            strain(case, 3, &format!("--mca unexpected_limit 1000000 {transport}"));
        }
    }
}

#[test]
fn nothing_starves_beside_a_busy_loop_or_after_a_flood() {
    for flags in ["", "-x THREADS=1", TCP] {
        check_with("progress", Abi::Standard, 3, &format!("--mca unexpected_limit 2000000 {flags}"));
    }
}

#[test]
fn a_loop_of_tests_yields_again_after_a_slow_yield() {
    let program = build_with("yielding", Abi::Standard, &["-rdynamic"]);
    mpirun("-n 1 --mca oversubscribed yes").arg(program).run().succeeds();
}

#[test]
fn costs_grow_no_faster_than_the_number_of_requests() {
    mpirun("-n 2").arg(build("many_requests", Abi::Standard)).arg("300000").run().succeeds();
}

#[test]
fn what_other_mpis_let_pass_gives_the_right_result() {
    check("loose_messages", &[3]);
    for (ranks, flags) in [(1, ""), (3, TCP), (3, OFI), (3, "--with-ft ulfm")] {
        check_with("loose_messages", Abi::Standard, ranks, flags);
    }
}

#[test]
fn what_other_mpis_let_pass_is_refused_or_listed_under_check() {
    let job = mpirun("--check-errors arguments -n 3").arg(build("loose_messages", Abi::Standard)).arg("strict");
    job.run().fails(1, &["MPI_Issend fails the check of leftovers", "never received"]);
}

#[test]
fn no_thread_outlives_the_last_finalize() {
    let folder = scratch();
    let profile = format!("--profile {}", folder.path().join("profile.json").display());
    for flags in ["", TCP, OFI, "--with-ft ulfm", &profile] {
        check_with("threads_end", Abi::Standard, 7, flags);
    }
}

#[test]
fn a_finalizing_rank_still_answers() {
    strain("late", 3, "");
}

#[test]
fn pending_operations_survive_flushes_and_a_new_thread_level() {
    strain("pending", 1, "");
}

#[test]
fn all_of_256_ranks_exchange_with_each_other() {
    strain("everyone", 256, "");
}

#[test]
fn threads_share_and_own_communicators() {
    for (ranks, flags) in [(1, ""), (3, ""), (3, TCP)] {
        strain("threads", ranks, flags);
    }
}

/// Returns what the job printed as errors.
fn strain(case: &str, ranks: u32, flags: &str) -> String {
    let (program, folder) = (build("strain", Abi::Standard), scratch());
    let outcome = mpirun(&format!("-n {ranks} {flags}")).arg(program).arg(case).arg(folder.path().join("flag")).run();
    assert_eq!(outcome.status, 0, "{case} with {flags:?}: {}", outcome.stderr);
    outcome.stderr
}

//! Jobs that go on when ranks die.

use ferry_tests::{Abi, Cluster, OFI, TCP, UCX, build, build_with, check_with, eventually, mpirun, scratch};

const FT: &str = "--with-ft ulfm";

/// `SURVIVOR_SEEDS=200` makes a longer trial of the tests that kill at random.
fn seeds(usually: usize) -> usize {
    std::env::var("SURVIVOR_SEEDS").map_or(usually, |seeds| seeds.parse().unwrap())
}

#[test]
fn survivors_see_the_failure_and_recover() {
    for (ranks, flags) in [(3, ""), (5, "--mca coll_algorithm tree"), (4, TCP), (3, OFI), (3, UCX)] {
        assert_eq!(check_with("failures", Abi::Standard, ranks, &format!("{FT} {flags}")), "survived\n");
    }
}

#[test]
fn revoking_needs_no_flag() {
    for flags in ["", TCP] {
        mpirun(flags).words("-n 3").arg(build("failures", Abi::Standard)).arg("revoke").run().succeeds();
    }
}

#[test]
fn windows_and_files_are_freed_and_replaced_after_a_death() {
    let (program, directory) = (build("wreckage", Abi::Standard), scratch());
    let random = (0..seeds(12)).map(|seed| (["allocate", "create", "file"][seed % 3], seed as isize));
    for (kind, seed) in [("allocate", -1), ("create", -2)].into_iter().chain(random) {
        for transport in ["", TCP] {
            let job = mpirun(&format!("{FT} {transport} -n {}", 3 + seed.rem_euclid(5) / 2)).arg(&program);
            let job = job.words(&format!("{kind} {seed}")).arg(directory.path().join("file"));
            assert_eq!(job.run().succeeds(), "survived\n");
        }
    }
}

#[test]
fn the_news_reaches_other_hosts() {
    let cluster = Cluster::with_ssh();
    let job = cluster.mpirun(&format!("{FT} --host h1:2,h2:2")).arg(build("failures", Abi::Standard));
    assert_eq!(job.run().succeeds(), "survived\n");
}

/// A wrong assertion of UCX 1.13, which kills one more rank if its peer dies while they connect.
const UCX_ABORTS: &str = "Assertion `(req->send.wireup.type == UCP_WIREUP_MSG_EP_REMOVED)";

#[test]
fn the_solver_gets_the_same_answer_whenever_ranks_die() {
    let solver = build("../../examples/survivor", Abi::Standard);
    let undisturbed = mpirun(FT).words("-n 1").arg(&solver).run().succeeds();
    let answer = undisturbed.strip_suffix(" on 1 ranks\n").unwrap();
    for seed in 0..seeds(3) {
        for transport in ["", TCP, OFI, UCX] {
            let victims = 1 + seed % 2;
            let job = mpirun(&format!("{FT} {transport} -n 5")).arg(&solver).words(&format!("{seed} {victims}"));
            let outcome = job.run();
            let survivors = 5 - victims - outcome.stderr.matches(UCX_ABORTS).count();
            let (context, expected) =
                (format!("seed {seed} {transport}\n{}", outcome.stderr), format!("{answer} on {survivors} ranks\n"));
            assert_eq!(outcome.succeeds(), expected.repeat(survivors), "{context}");
        }
    }
}

#[test]
fn the_solver_finishes_when_one_of_three_hosts_is_cut_off() {
    let solver = build_with("long_solver", Abi::Standard, &["-O2"]);
    let answer = mpirun(FT).words("-n 1").arg(&solver).run().succeeds().replace("on 1", "on 3");
    for (network, lost) in [("tcp", 1), ("ofi", 3), ("ucx", 3)] {
        let cluster = Cluster::with_ssh();
        let flags =
            format!("{FT} --host h1:2,h2:1,h3:2 --mca host_timeout 3 --mca btl {network},sm,self -x FI_PROVIDER=tcp");
        let job = cluster.mpirun(&flags).arg(&solver).start();
        eventually("the solver was under way", || cluster.bytes_from(lost) > 5_000_000);
        cluster.cut_cable(lost);
        assert_eq!(job.wait().fails(0, &[&format!("lost the host h{lost}")]).stdout, answer.repeat(3), "{network}");
        cluster.await_end_of("survivor|ferry");
    }
}

#[test]
fn what_cannot_be_survived_ends_the_job_and_says_why() {
    let run =
        |flags: &str, case: &str| mpirun(flags).words("-n 3").arg(build("failures", Abi::Standard)).arg(case).run();
    run(FT, "all").fails(137, &["no rank survived"]);
    run("", "plain").fails(137, &["rank 2", "SIGKILL"]);
    run("--with-ft maybe", "plain").fails_saying(&["expected ulfm or no", "maybe"]);
}

#[test]
fn no_spoilt_result_passes_for_a_success() {
    for (seed, algorithm) in ["direct", "tree", "pipeline"].iter().enumerate() {
        for (transport, abi) in [("", Abi::Mpich), (TCP, Abi::Standard)] {
            let job = mpirun(&format!("{FT} {transport} --mca coll_algorithm {algorithm} -n 5"));
            job.arg(build("spoilt", abi)).arg(seed.to_string()).run().succeeds();
        }
    }
}

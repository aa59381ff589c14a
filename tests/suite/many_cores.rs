//! The receive queues, boards and collectives of hosts with many ranks.

use std::path::PathBuf;

use ferry_tests::{Abi, Cluster, Outcome, Run, TCP, build, build_with, mpirun, prefix};

/// Ranks outnumber the processors, on any machine.
const CROWDED: &str = "--mca oversubscribed yes";
/// Each rank seems to have a core of a node with two sockets.
const NODE: &str = "--mca oversubscribed no --mca synthetic_topology package:2,numa:2,l3:2,core:2 --bind-to core";
/// The same with more cores to a cache than one level of a tree takes.
const WIDE_NODE: &str = "--mca oversubscribed no --mca synthetic_topology package:2,l3:1,core:19 --bind-to core";
const BY_RANKS: &str = "--mca reduction_order ranks";

fn optimized(name: &str) -> PathBuf {
    build_with(name, Abi::Standard, &["-O3"])
}

#[track_caller]
fn thresholds(job: Run, seed: u32, one_in: u32) {
    job.arg(optimized("thresholds")).words(&format!("{seed} {one_in}")).run().succeeds();
}

#[test]
fn collectives_are_right_at_every_threshold_on_a_crowded_host() {
    for (seed, (ranks, one_in)) in (1..).zip([(3, 1), (7, 3), (19, 12), (35, 20), (67, 60)]) {
        thresholds(mpirun(&format!("{CROWDED} -n {ranks}")), seed, one_in);
    }
}

#[test]
fn collectives_are_right_at_every_threshold_on_uneven_domains() {
    for (seed, (node, flags, one_in)) in (10..).zip([
        (NODE, "-n 3 --map-by core", 2),
        (NODE, "-n 5 --map-by socket", 3),
        (NODE, "-n 7 --map-by numa", 4),
        (NODE, "-n 9 --map-by core", 6),
        (NODE, "-n 13 --map-by socket", 10),
        (WIDE_NODE, "-n 23 --map-by core", 20),
    ]) {
        thresholds(mpirun(node).words(flags), seed, one_in);
    }
}

#[test]
fn collectives_are_right_at_every_threshold_across_unequal_hosts() {
    let cluster = Cluster::with_ssh();
    for (seed, (node, flags, one_in)) in (30..).zip([
        (CROWDED, "-H h1:4,h2:1,h3:2", 3),
        (CROWDED, "-H h1:3,h2:4 --map-by node", 3),
        (CROWDED, "-H h1:9,h2:3,h3:7 --map-by node", 14),
        (CROWDED, "-H h1:5,h2:12", 14),
        (NODE, "-H h1:3,h2:6", 6),
    ]) {
        thresholds(cluster.mpirun(node).words(flags), seed, one_in);
    }
}

#[test]
fn what_other_mpis_let_pass_is_right_on_a_node_and_across_hosts() {
    let (program, cluster) = (build("loose_collectives", Abi::Standard), Cluster::with_ssh());
    mpirun(NODE).words("-n 7 --map-by socket").arg(&program).run().succeeds();
    cluster.mpirun("-H h1:4,h2:3 --map-by node").arg(&program).run().succeeds();
}

#[track_caller]
fn full_boards(cases: &str) {
    for (node, flags) in [(CROWDED, "-n 3"), (NODE, "-n 5 --map-by socket")] {
        mpirun(node).words(flags).arg(optimized("full_boards")).words(cases).run().succeeds();
    }
}

#[test]
fn thousands_of_collectives_start_and_end_in_any_order() {
    full_boards("outstanding persistent");
}

#[test]
fn a_writer_goes_on_without_a_late_reader() {
    full_boards("late unread");
}

#[test]
fn a_new_communicator_finds_no_notice_of_an_old_one() {
    full_boards("short-lived");
}

#[test]
fn threads_share_boards() {
    full_boards("threads");
}

#[test]
fn collectives_advance_while_their_caller_computes() {
    full_boards("progress");
}

/// The KiB of shared memory for each rank, and the number of shared mappings.
fn footprint(ranks: u32, work: &str) -> (u32, u32) {
    let printed = mpirun(&format!("-n {ranks}")).arg(optimized("footprint")).words(work).run().succeeds();
    let (kib, mappings) = printed.trim().split_once(' ').unwrap();
    (kib.parse().unwrap(), mappings.parse().unwrap())
}

#[test]
fn communicators_take_no_shared_memory() {
    let ((_, mappings), many) = (footprint(3, "communicators 100"), footprint(3, "communicators 100000"));
    // Three ranks have large queues and boards, and yet those are less than a cache line for each communicator.
    assert!((1..100_000 * 64 / 1024).contains(&many.0) && many.1 == mappings, "{many:?} against {mappings} mappings");
}

#[test]
fn a_rank_takes_under_a_mebibyte_and_maps_no_peer() {
    let ((_, mappings), many) = (footprint(5, "pairs"), footprint(65, "pairs"));
    assert!((1..1024).contains(&many.0) && many.1 == mappings, "{many:?} against {mappings} mappings");
}

/// Eleven ranks, placed in many ways.
fn placements(cluster: &Cluster) -> [Run; 8] {
    [
        mpirun(CROWDED).words("-n 11"),
        mpirun(NODE).words("-n 11 --map-by core"),
        mpirun(NODE).words("-n 11 --map-by numa"),
        mpirun(NODE).words("-n 11 --map-by socket"),
        cluster.mpirun("-H h1:4,h2:4,h3:3"),
        cluster.mpirun("-H h1:3,h2:7,h3:1"),
        cluster.mpirun("-H h1:5,h2:2,h3:4 --map-by node"),
        cluster.mpirun("-H h1:8,h2:3").words(NODE),
    ]
}

#[test]
fn a_sum_has_the_same_bits_on_every_rank_and_in_every_call() {
    let cluster = Cluster::with_ssh();
    let large = [mpirun(CROWDED).words("-n 67"), mpirun(WIDE_NODE).words("-n 23 --map-by core")];
    for job in placements(&cluster).into_iter().chain(large) {
        job.arg(optimized("same_bits")).run().succeeds();
    }
}

#[test]
fn in_the_order_of_ranks_a_sum_has_the_same_bits_wherever_they_run() {
    let digest = |job: Run| job.words(BY_RANKS).arg(optimized("same_bits")).arg("ranks").run().succeeds();
    let cluster = Cluster::with_ssh();
    let digests = placements(&cluster).map(digest);
    assert!(digests.iter().all(|it| *it == digests[0]), "{digests:?}");
    assert_eq!(digest(mpirun(WIDE_NODE).words("-n 35 --map-by socket")), digest(mpirun(CROWDED).words("-n 35")));
}

/// Runs three ranks under a limit in blocks of 512 bytes. Prints the System V segments that they leave.
fn under_file_limit(blocks: u32, abi: Abi, argument: &str) -> Outcome {
    // The limit would hold for the files that take the output too, so that goes through a pipe.
    let script = r#"(ulimit -f "$0"; exec "$@") 2>&1 | cat >&2; status=$?; tail -n +2 /proc/sysvipc/shm; exit $status"#;
    let shell = Run::new("unshare").words("--ipc bash --posix -o pipefail -c").arg(script).arg(blocks.to_string());
    shell.arg(prefix().join("bin/mpirun")).words("-n 3").arg(build("file_limit", abi)).arg(argument).run()
}

#[test]
fn a_limit_on_file_size_limits_no_shared_memory() {
    for (blocks, abi) in [(1, Abi::Standard), (8, Abi::OpenMpi), (1000, Abi::Mpich), (40_000, Abi::Standard)] {
        assert_eq!(under_file_limit(blocks, abi, "2000").succeeds(), "");
    }
    assert_eq!(under_file_limit(8, Abi::Standard, "kill").fails(137, &["rank 1", "SIGKILL"]).stdout, "");
    under_file_limit(0, Abi::Standard, "0").fails_saying(&["ulimit -f is too low"]);
}

/// A rank, its call, and that of the others. Each gives an error that the program can outlive.
const SURVIVABLE: &[&str] = &[
    "2 bcast,2 bcast,3",
    "2 bcast,3 bcast,50000",
    "0 bcast,50000 bcast,3",
    "2 gather,50000 gather,3",
    "2 scatter,3 scatter,50000",
    "2 allgather,2 allgather,3",
    "2 allgather,50000 allgather,100000",
    "2 alltoall,2 alltoall,3",
    "2 alltoall,3 alltoall,50000",
    "2 allgather,3 alltoall,3",
    "2 barrier allreduce,3",
    "2 reduce,2 reduce,3",
    "2 allreduce,2 allreduce,3",
    "2 reduce_scatter,2 reduce_scatter,3",
    "2 scan,2 scan,3",
    "2 reduce,3,0,max reduce,3",
    "2 allreduce,3,0,max allreduce,3",
    "2 allreduce,50000,0,max allreduce,50000",
    "2 reduce_scatter,50000,0,max reduce_scatter,50000",
    "2 scan,3,0,max scan,3",
    "2 scan,50000,0,max scan,50000",
];

/// With these the ranks choose different algorithms, or numbers of chunks.
const OUT_OF_STEP: &[&str] = &[
    "2 reduce,50000 reduce,100000",
    "2 allreduce,50000 allreduce,100000",
    "2 reduce_scatter,3 reduce_scatter,50000",
    "2 scan,50000 scan,3",
    "2 allgather,50000 allgather,3",
    "2 allgather,50000 alltoall,50000",
];

/// With these some rank waits for one that has nothing for it, or data is left over.
const OTHER_MISTAKES: &[&str] = &[
    "2 bcast,3,1 bcast,3",
    "2 bcast,3,2 bcast,3",
    "2 bcast,50000,2 bcast,50000",
    "2 gather,3,1 gather,3",
    "2 gather,50000,2 gather,50000",
    "2 scatter,3,2 scatter,3",
    "2 reduce,3,2 reduce,3",
    "2 reduce,50000,1 reduce,50000",
    "0 reduce,50000 reduce,100000",
    "2 allreduce,3 allreduce,50000",
    "0 allreduce,50000 allreduce,3",
    "0 scan,3 scan,50000",
    "2 allreduce,67584 allreduce,135168",
    "2 scan,2048 scan,4096",
    "2 bcast,3 allreduce,3",
    "2 allreduce,50000 bcast,50000",
    "2 gather,3 scatter,3",
    "2 barrier allreduce,50000",
    "2 scan,3 allreduce,3",
];

/// Runs each mistake on a crowded host and on a node. They run at once, since a deadlock takes a while to be certain.
fn disagreements(handler: &str, mistakes: &[&str]) -> Vec<Outcome> {
    let start = |flags, mistake| mpirun(flags).arg(optimized("disagreements")).arg(handler).words(mistake).start();
    let hosts = [format!("{CROWDED} -n 5"), format!("{NODE} -n 5 --map-by socket")];
    let jobs = Vec::from_iter(mistakes.iter().flat_map(|mistake| hosts.iter().map(|flags| start(flags, mistake))));
    jobs.into_iter().map(|job| job.wait()).collect()
}

#[test]
fn ranks_that_disagree_get_an_error_or_a_report() {
    for mistakes in [SURVIVABLE, OUT_OF_STEP, OTHER_MISTAKES] {
        for outcome in disagreements("fatal", mistakes) {
            let said = ["MPI_ERR_NOT_SAME", "MPI_ERR_TRUNCATE"].into_iter().find(|it| outcome.stderr.contains(it));
            assert_eq!(outcome.fails_saying(&[said.unwrap_or("deadlock"), "disagreements.c"]).stdout, "");
        }
    }
}

#[test]
fn ranks_that_disagree_take_no_wrong_result_for_a_success() {
    for outcome in disagreements("return", &[OUT_OF_STEP, OTHER_MISTAKES].concat()) {
        let printed = if outcome.status == 0 { outcome.succeeds() } else { outcome.fails(1, &["deadlock"]).stdout };
        assert!(!printed.contains("wrong"), "{printed}");
    }
}

#[test]
fn a_vector_that_is_a_whole_number_of_segments_short_is_noticed() {
    for (flags, mistake) in [
        (BY_RANKS, "2 scan,65536 scan,131072"),
        (TCP, "2 scan,8192 scan,10240"),
        (TCP, "2 allreduce,524288 allreduce,1048576"),
        ("--mca btl tcp,self --mca coll_algorithm tree", "2 allreduce,65536 allreduce,131072"),
        ("--mca coll_algorithm direct", "2 allreduce,65536 allreduce,131072"),
    ] {
        let job = mpirun(flags).words("-n 3").arg(optimized("disagreements")).arg("fatal").words(mistake);
        assert_eq!(job.run().fails_saying(&["MPI_ERR_NOT_SAME"]).stdout, "");
    }
}

fn assert_all_go_on(mistakes: &[&str]) {
    for printed in disagreements("return", mistakes).into_iter().map(Outcome::succeeds) {
        let has_gone_on = printed.matches("went on").count() == 5;
        assert!(printed.contains("error") && !printed.contains("wrong") && has_gone_on, "{printed}");
    }
}

#[test]
fn collectives_work_after_an_error_has_been_returned() {
    assert_all_go_on(SURVIVABLE);
}

#[test]
fn collectives_work_after_ranks_have_been_out_of_step() {
    assert_all_go_on(OUT_OF_STEP);
}

#[test]
fn a_rank_that_is_missing_from_a_collective_is_named() {
    let calls = ["barrier", "allreduce,3", "allreduce,50000", "alltoall,3", "allgather,50000"];
    let mistakes = calls.map(|call| format!("3 receive {call}"));
    for outcome in disagreements("fatal", &mistakes.each_ref().map(String::as_str)) {
        outcome
            .fails(1, &["deadlock", "ranks 0-2, 4 on", "collective 1 on MPI_COMM_WORLD", "rank 3 on", "in MPI_Recv"]);
    }
}

#[test]
fn a_flooded_queue_outlives_its_writers_and_they_outlive_its_reader() {
    for seed in 0..6 {
        for victim in ["", "receiver"] {
            let job = mpirun("--with-ft ulfm -n 19").words(["", "--mca oversubscribed no"][seed % 2]);
            assert_eq!(job.arg(optimized("flood")).words(&format!("{seed} {victim}")).run().succeeds(), "survived\n");
        }
    }
}

/// A release build has no switches, so its tests skip every module of this name.
mod fast_paths {
    use super::*;

    const NO_BOARDS: &str = "--mca fast_paths_off boards";

    #[test]
    fn collectives_are_right_without_boards() {
        thresholds(mpirun(CROWDED).words(NO_BOARDS).words("-n 5"), 20, 3);
        thresholds(mpirun(NODE).words(NO_BOARDS).words("-n 11 --map-by numa"), 21, 8);
        thresholds(Cluster::with_ssh().mpirun(NO_BOARDS).words("-H h1:5,h2:3,h3:3 --map-by node"), 22, 10);
        let job = mpirun(NODE).words(NO_BOARDS).words("-n 5 --map-by socket");
        job.arg(optimized("full_boards")).words("persistent unread").run().succeeds();
    }
}

//! Where ranks run, and how topologies are laid over them, on synthetic hosts.

use std::collections::BTreeSet;

use ferry_tests::{Abi, Run, build, mpirun};

/// Two sockets of two L3 caches of four cores.
const SERVER: &str = "package:2 l3:2 core:4";
/// The same, with consecutive CPUs on different sockets and a core's second thread 16 further on.
const ALTERNATING: &str = "package:2 l3:2 core:4 pu:2(indexes=package:core)";

const SHOW: &str = "echo $FERRY_RANK $FERRY_SYNTHETIC_CPUS";

/// The flags may start with variables.
fn on(host: &str, flags: &str) -> Run {
    let (variables, flags): (Vec<_>, Vec<_>) = flags.split(' ').partition(|word| word.starts_with(char::is_uppercase));
    let job = mpirun(&flags.join(" ")).env("FERRY_SYNTHETIC_TOPOLOGY", host);
    let variables = ["OMP_NUM_THREADS=", "SLURM_CPUS_PER_TASK="].into_iter().chain(variables);
    variables.filter_map(|it| it.split_once('=')).fold(job, |job, (name, value)| job.env(name, value))
}

/// Each rank's CPUs, from the lines that [`SHOW`] prints.
fn in_rank_order(lines: Vec<String>) -> String {
    let ranks = lines.iter().map(|line| line.split_once(' ').unwrap());
    let ranks = BTreeSet::from_iter(ranks.map(|(rank, cpus)| (rank.parse::<u32>().unwrap(), cpus)));
    Vec::from_iter(ranks.into_iter().map(|(_, cpus)| cpus)).join(" ")
}

#[track_caller]
fn bindings(host: &str, flags: &str) -> String {
    in_rank_order(on(host, flags).shell(SHOW).run().sorted_lines())
}

#[test]
fn ranks_and_their_threads_get_the_smallest_domains_that_hold_them() {
    for (host, flags, expected) in [
        (SERVER, "-n 13", "0 1 2 3 4 5 6 8 9 10 12 13 14"),
        (SERVER, "OMP_NUM_THREADS=1 -n 5", "0 1 4 8 12"),
        (SERVER, "OMP_NUM_THREADS=1 -n 2", "0 1"),
        (SERVER, "OMP_NUM_THREADS=3,2 -n 3", "0-2 4-6 8-10"),
        (SERVER, "OMP_NUM_THREADS=6 -n 2", "0-5 8-13"),
        (SERVER, "OMP_NUM_THREADS=4 -n 1", "0-3"),
        (SERVER, "SLURM_CPUS_PER_TASK=4 OMP_NUM_THREADS=1 -n 3", "0-3 4-7 8-11"),
        (SERVER, "FERRY_SYNTHETIC_CPUS=2-9 OMP_NUM_THREADS=2 -n 3", "2-3 4-5 6-7"),
        (ALTERNATING, "OMP_NUM_THREADS=2 -n 3", "0,2,16,18 8,10,24,26 1,3,17,19"),
        ("package:2 core:2 pu:2(indexes=core)", "-n 5", "0 4 1 2 3"),
        ("package:2 l3:1 numa:2 core:3", "OMP_NUM_THREADS=2 -n 4", "0-1 3-4 6-7 9-10"),
        // Ranks that do not say how many threads they run, where there are cores to spare.
        (SERVER, "-n 5", "0-3 0-3 4-7 8-11 12-15"),
        (SERVER, "-n 2", "0-3 0-3"),
        // Jobs that are left to the kernel.
        (SERVER, "OMP_NUM_THREADS=1 -n 1", "0-15"),
        (SERVER, "OMP_NUM_THREADS=6 -n 3", "0-15 0-15 0-15"),
    ] {
        assert_eq!(bindings(host, flags), expected, "{flags} on {host}");
    }
    let mixed = on(SERVER, "-n 3").shell(SHOW).words(": -n 1 -x OMP_NUM_THREADS=8").shell(SHOW);
    assert_eq!(in_rank_order(mixed.run().sorted_lines()), "8 9 12 0-7");
}

#[test]
fn options_count_cores_in_topological_order() {
    for (host, flags, expected) in [
        (ALTERNATING, "-n 3 --bind-to core", "0,16 2,18 4,20"),
        (ALTERNATING, "-n 3 --bind-to hwthread", "0 16 2"),
        (ALTERNATING, "-n 3 --bind-to rr", "0 1 2"),
        (ALTERNATING, "-n 3 --map-by package --bind-to core", "0,16 1,17 2,18"),
        (ALTERNATING, "-n 3 --map-by package --rank-by fill --bind-to core", "0,16 2,18 1,17"),
        (ALTERNATING, "-n 3 --map-by core --bind-to hwthread", "0 2 4"),
        (ALTERNATING, "-n 2 --cpu-set 7-8", "14,30 1,17"),
        (ALTERNATING, "I_MPI_PIN_DOMAIN=4 -n 3", "0,2,16,18 4,6,20,22 8,10,24,26"),
        (SERVER, "-n 3 --map-by slot:PE=3", "0-2 4-6 8-10"),
        (SERVER, "-n 3 --map-by core:PE=2", "0-1 2-3 4-5"),
        (SERVER, "--map-by ppr:2:package:PE=3", "0-2 4-6 8-10 12-14"),
        (SERVER, "-n 5 --map-by l3cache", "0-3 4-7 8-11 12-15 0-3"),
        (SERVER, "-n 3 --map-by core:2 --bind-to core", "0 2 4"),
        (SERVER, "OMP_NUM_THREADS=1 -n 4 --rank-by package", "0 8 4 12"),
        ("core:3", "-n 3 --bind-to core:2", "0-1 0,2 1-2"),
    ] {
        assert_eq!(bindings(host, flags), expected, "{flags} on {host}");
    }
}

#[test]
fn a_synthetic_host_leaves_the_real_binding_alone() {
    let real = Run::new("grep").words("Cpus_allowed_list /proc/self/status").run().succeeds();
    let job = on(SERVER, "-n 9 --report-bindings").words("grep Cpus_allowed_list /proc/self/status").run();
    assert_eq!(job.fails(0, &["rank 8 on", "bound to CPUs [13]"]).stdout, real.repeat(9));
    on("core:2 package:2", "-n 1 true").run().fails(1, &["bad synthetic topology", "package is out of place"]);
    on(SERVER, "FERRY_SYNTHETIC_CPUS=16 -n 1 true").run().fails(1, &["not a list of its 16 CPUs"]);
}

#[test]
fn jobs_keep_off_each_others_cores_until_they_end() {
    let host = &format!("id={} {SERVER}", std::process::id());
    let start = || on(host, "OMP_NUM_THREADS=2 -n 2").shell(&format!("{SHOW}; exec sleep 1000")).start();
    let mut jobs = vec![start(), start(), start()];
    let shares = Vec::from_iter(jobs.iter().map(|job| in_rank_order(job.lines(2))));
    let taken = BTreeSet::from_iter(shares.iter().flat_map(|shares| shares.split([' ', '-'])));
    assert_eq!(taken.len(), 12, "{shares:?}");

    for flags in ["OMP_NUM_THREADS=1 -n 3", "-n 3 --bind-to core"] {
        let cores = bindings(host, flags);
        assert!(
            cores.split(' ').all(|core| core.parse::<u32>().is_ok() && !taken.contains(core)),
            "{cores} {shares:?}"
        );
    }
    assert_eq!(bindings(host, "-n 5"), ["0-15"; 5].join(" "));
    assert_eq!(bindings(host, "OMP_NUM_THREADS=8 -n 2"), "0-7 8-15");

    // Dropping a job kills its `mpirun`.
    jobs.clear();
    assert_eq!(bindings(host, "OMP_NUM_THREADS=3 -n 3"), "0-2 4-6 8-10");
}

#[test]
fn open_mpis_split_types_follow_the_hardware() {
    for (flags, expected) in [
        ("--use-hwthread-cpus --map-by slot --bind-to hwthread -n 19", "1 2 4 8 16 19 19 19"),
        ("--bind-to none --mca plm_rsh_agent fork -H a:3,b:2", "1 1 1 1 1 3 3 5"),
    ] {
        let job = on("package:2 numa:2 l3:2 core:2 pu:2", flags);
        assert_eq!(job.arg(build("open_mpi_splits", Abi::OpenMpi)).run().succeeds().trim_end(), expected);
    }
}

/// What `reorder.c` prints, on one line.
#[track_caller]
fn cuts(job: Run, grid: &str) -> String {
    job.arg(build("reorder", Abi::Standard)).words(grid).run().sorted_lines().join(", ")
}

#[test]
fn reordering_keeps_neighbours_in_one_domain() {
    let expected = "adjacent 0 4 12, distributed 0 4 12, given 0 4 12, graph 0 4 8, grid 0 4 8";
    assert_eq!(cuts(on(ALTERNATING, "-n 16"), "4 4"), expected);
    let expected = "adjacent 0 6 12, distributed 0 6 12, given 0 10 14, graph 0 6 12, grid 0 6 12";
    assert_eq!(cuts(on("package:3 l3:2 core:3", "-n 17"), "3 5"), expected);
}

#[test]
fn reordering_keeps_neighbours_on_one_host_first() {
    let job = on("package:2 l3:1 core:2", "--mca plm_rsh_agent fork -H a:4,b:4,c:4 --map-by node");
    assert_eq!(cuts(job, "2 6"), "adjacent 4 10 10, distributed 4 10 10, given 10 16 16, graph 4 10 10, grid 4 10 10");
}

#[test]
fn reordering_follows_the_binding_under_another_launcher() {
    let job = Run::new("mpiexec.mpich")
        .words("-localhost 127.0.0.1 -n 7")
        .env("FERRY_SYNTHETIC_TOPOLOGY", "package:2 core:4");
    let job = job.shell("FERRY_SYNTHETIC_CPUS=$((PMI_RANK % 2 * 4 + PMI_RANK / 2)) exec \"$0\" \"$@\"");
    assert_eq!(cuts(job, "1 7"), "adjacent 0 1 1, distributed 0 1 1, given 0 6 6, graph 0 1 1, grid 0 1 1");
}

#[test]
fn the_order_stays_if_reordering_is_off() {
    let job = on("package:2 core:3", "--mca topo_reorder 0 -n 5 --map-by package");
    assert_eq!(cuts(job, "1 5"), "adjacent 0 4 4, distributed 0 4 4, given 0 4 4, graph 0 4 4, grid 0 4 4");
}

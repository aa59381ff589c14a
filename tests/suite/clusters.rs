//! Jobs across hosts, started by real `sshd`s and a real Slurm.

use std::fs;
use std::path::PathBuf;

use ferry_tests::{Abi, Cluster, build, mpirun, prefix, rust_example};

const WHERE: &str = "echo $PMI_RANK $(hostname)";

fn census() -> PathBuf {
    build("launch/census", Abi::Standard)
}

fn ending() -> PathBuf {
    build("launch/ending", Abi::Standard)
}

#[test]
fn ranks_share_memory_on_a_host_and_use_the_network_between() {
    let cluster = Cluster::with_ssh();
    let job = cluster.mpirun("--host h1:2,h2:1,h3:2 --map-by node").arg(build("launch/census", Abi::OpenMpi));
    assert_eq!(job.arg("250000").run().succeeds(), "h1/2 h2/1 h3/2 h1/2 h3/2\n");
    assert!(cluster.bytes_from(2) > 4_000_000);
    // With a radix of 1 each host starts the next.
    let chain = cluster.mpirun("--host head,h1,h2,h3:2 --mca routed_radix 1").arg(census());
    assert_eq!(chain.run().succeeds(), "head/1 h1/1 h2/1 h3/2 h3/2\n");
    cluster.await_end_of("census|ferry|ssh");
}

#[test]
fn a_deadlock_across_hosts_is_diagnosed_and_profiled() {
    let cluster = Cluster::with_ssh();
    let job = cluster.mpirun("--host h1:2,h2:1 --profile run.json").arg(build("hangs", Abi::Standard)).arg("ring");
    job.run().fails(1, &["deadlock", "ranks 0-2 on 2 hosts", "at hangs.c:"]);
    assert!(fs::read_to_string(cluster.directory().join("run.json")).unwrap().contains(r#""host":"h2""#));
}

#[test]
fn arguments_environment_and_input_arrive_unchanged() {
    let cluster = Cluster::with_ssh();
    let awkward = ["", "a b", "'\"$HOME`id`\\", "*;\n#", "é"];
    let job = cluster.mpirun("--host h1").shell("printf '[%s]' \"$A\" \"$PWD\" \"$@\"").arg("sh").args(awkward);
    let expected = format!("[{}][{}][{}]", awkward[2], cluster.directory().display(), awkward.join("]["));
    assert_eq!(job.env("A", awkward[2]).run().succeeds(), expected);

    let bytes: Vec<u8> = (0..1_000_000).map(|index| (index % 251) as u8).collect();
    cluster.mpirun("--host h2 -outfile-pattern copy cat").input(&bytes).run().succeeds();
    assert!(fs::read(cluster.directory().join("copy")).unwrap() == bytes);
}

#[test]
fn files_and_batch_systems_place_the_ranks() {
    let cluster = Cluster::with_ssh();
    let write = |name, text| fs::write(cluster.directory().join(name), text).unwrap();
    write("machines", "\u{feff}# both syntaxes\r\nroot@h2\tslots=2 port=22\r\n\r\nh1:1\r\n");
    write("ranks", "rank 1=+n0 slot=0\nrank 0=h1 slot=0:0\nrank 2 = h2\n");
    write("pbs", "h2\nh2\nh1\n");
    write("sge", "h2 2 all.q@h2 UNDEFINED\nh1 1 all.q@h1 UNDEFINED\n");
    for job in [
        cluster.mpirun("--hostfile machines"),
        cluster.mpirun("").env("PBS_NODEFILE", "pbs"),
        cluster.mpirun("").env("PE_HOSTFILE", "sge"),
        cluster.mpirun("--host h2,h1").env("LSB_MCPU_HOSTS", "h3 4 h1 1 h2 2"),
    ] {
        assert_eq!(job.shell(WHERE).run().sorted_lines(), ["0 h2", "1 h2", "2 h1"]);
    }
    let pinned = cluster.mpirun("-f machines --rankfile ranks").shell(WHERE);
    assert_eq!(pinned.run().sorted_lines(), ["0 h1", "1 h2", "2 h2"]);

    write("machines", "h1\n\nh2 slots=many\n");
    cluster.mpirun("-f machines true").run().fails(1, &["machines, line 3", "\"many\""]);
    cluster.mpirun("-H h3 true").env("PBS_NODEFILE", "pbs").run().fails(1, &["h3 is not in the allocation"]);
}

#[test]
fn failures_end_the_job_on_every_host() {
    let cluster = Cluster::with_ssh();
    cluster.mpirun("-H h1,h2,h3").arg(ending()).arg("crash").run().fails(139, &["rank 1 on h2", "SIGSEGV"]);
    cluster.mpirun("-H h1,h7 sleep 1000").run().fails(1, &["lost the host h7", "Could not resolve"]);
    cluster.mpirun("-H h1 --prefix /nowhere true").run().fails(1, &["lost the host h1", "/nowhere/bin/ferry"]);
    for (signal, status) in [("TERM", 143), ("KILL", -9)] {
        let job = cluster.mpirun("-H h1,h2 --mca routed_radix 1").arg(ending()).arg("hang").start();
        job.lines(2);
        cluster.command("env").shell(&format!("kill -{signal} $(pgrep -x mpirun)")).run().succeeds();
        job.wait().fails(status, &[]);
        cluster.await_end_of("ending|ferry|ssh");
    }
}

#[test]
fn a_cut_link_ends_the_job_on_both_sides() {
    let cluster = Cluster::with_ssh();
    let job = cluster.mpirun("-H h1,h2 --mca host_timeout 4").arg(ending()).arg("hang").start();
    job.lines(2);
    cluster.cut_cable(2);
    job.wait().fails(1, &["lost the host h2", "4 s"]);
    cluster.await_end_of("ending|ferry|ssh");
}

#[test]
fn slurm_starts_jobs_by_srun_and_by_mpirun() {
    let cluster = Cluster::with_slurm();
    let srun = |flags: &str| cluster.command("srun").words("--nodes=2 --ntasks=3 --nodelist=h1,h2").words(flags);
    for plugin in ["--mpi=pmi2", "--mpi=pmix"] {
        assert_eq!(srun(plugin).arg(census()).run().succeeds(), "h1/2 h1/2 h2/1\n");
    }
    assert_eq!(srun("--mpi=pmi2 --distribution=cyclic").arg(census()).run().succeeds(), "h1/2 h2/1 h1/2\n");
    assert!(srun("--mpi=pmi2").arg(rust_example("particles")).run().succeeds().starts_with("1000 particles"));
    let aborted = srun("--mpi=pmi2").arg(ending()).words("abort 7").run();
    assert!(aborted.status != 0 && aborted.stderr.contains("MPI_Abort"), "{}", aborted.stderr);
    srun("--mpi=none").arg(census()).run().fails_saying(&["srun --mpi=pmi2"]);

    let allocated = cluster.command("salloc").words("--nodes=3 --ntasks-per-node=2").arg(prefix().join("bin/mpirun"));
    assert_eq!(allocated.arg(census()).run().succeeds(), "h1/2 h1/2 h2/2 h2/2 h3/2 h3/2\n");
}

#[test]
fn another_user_is_not_heard_by_the_launcher() {
    let visit = "import os, socket; s = socket.socket(socket.AF_UNIX); \
        s.connect('\\0' + os.environ['FERRY_LAUNCHER'].split('/')[0]); print(s.recv(1))";
    let visitor = mpirun("-n 1 setpriv --reuid=65534 env -u LD_AUDIT /usr/bin/python3 -c").arg(visit);
    assert_eq!(visitor.run().succeeds(), "b''\n");
}

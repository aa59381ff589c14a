//! Jobs across hosts, started by real `sshd`s.

use std::fs;
use std::path::PathBuf;

use ferry_tests::{Abi, Cluster, build, mpirun, prefix};

const WHERE: &str = "echo $PMI_RANK $(hostname)";

pub fn census() -> PathBuf {
    build("launch/census", Abi::Standard)
}

pub fn ending() -> PathBuf {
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
fn collectives_and_windows_work_on_uneven_hosts() {
    let cluster = Cluster::with_ssh();
    for (program, flags) in [
        ("collectives", "-H h1:3,h2:1,h3:2 --map-by node"),
        ("collectives", "-H h1:4,h2:2"),
        ("windows", "-H h1:2,h2:1"),
        ("counters", "-H h1:2,h2:1"),
        ("windows", "-H h1:2,h2:2 --map-by node --mca btl ucx,sm,self"),
        ("windows", "-H h1:2,h2:1 --mca btl ^tcp -x FI_PROVIDER=tcp"),
    ] {
        cluster.mpirun(flags).arg(build(program, Abi::Standard)).run().succeeds();
    }
}

#[test]
fn a_collectives_data_crosses_once_for_each_host() {
    let cluster = Cluster::with_ssh();
    for (call, mapping, megabytes) in [("bcast", "node", 4), ("allgather", "node", 2), ("allreduce", "slot", 4)] {
        let (job, before) = (cluster.mpirun(&format!("-H h1:4,h2:4 --map-by {mapping}")), cluster.bytes_from(2));
        job.arg(build("launch/crossing", Abi::Standard)).arg(call).run().succeeds();
        let sent = cluster.bytes_from(2) - before;
        assert!((megabytes * 1_000_000..megabytes * 1_500_000).contains(&sent), "{call}: {sent} bytes");
    }
}

#[test]
fn a_host_without_a_slot_count_is_asked_for_its_cores() {
    let cluster = Cluster::with_ssh();
    // A host that gets no rank is not asked, so it does not matter that the last does not exist.
    fs::write(cluster.directory().join("machines"), "h1\nh2\nh7\n").unwrap();
    let cores = cluster.mpirun("echo").run().succeeds().len();
    let cramped = cluster.command("taskset").words("--cpu-list 0").arg(prefix().join("bin/mpirun"));
    let printed =
        cramped.words(&format!("--hostfile machines --map-by slot -n {} hostname", cores.min(2))).run().succeeds();
    assert_eq!(printed, "h1\n".repeat(cores.min(2)));
    cluster.mpirun("--hostfile machines true").run().fails(1, &["lost the host h7"]);
}

#[test]
fn hydras_ways_are_understood() {
    let cluster = Cluster::with_ssh();
    fs::write(cluster.directory().join("machines"), "h1:2 binding=user:0 ifhn=h1\nh2:1 binding=none\n").unwrap();
    let bound = cluster.mpirun("-f machines --report-bindings true").run();
    for report in ["rank 1 on h1 is bound to CPUs [0]", "rank 2 on h2 is not bound"] {
        assert!(bound.stderr.contains(report), "{}", bound.stderr);
    }
    cluster.mpirun("-H h1 -bind-to user:999 true").run().fails(1, &["on h1", "no CPU 999"]);

    let job = cluster.mpirun("-H h1 -genvnone -genvlist B -genv C c").shell("echo $A$B$C");
    assert_eq!(job.env("A", "a").env("B", "b").run().succeeds(), "bc\n");

    let by_port = cluster.command("mpiexec.mpich").words("-pmi-port -n 3").arg(census());
    assert_eq!(by_port.run().succeeds(), "head/3 head/3 head/3\n");
}

#[cfg(feature = "all")]
#[test]
fn lammps_gives_its_answer_across_three_hosts() {
    let cluster = Cluster::with_ssh();
    for network in ["", "--mca btl ^tcp -x FI_PROVIDER=tcp"] {
        let job = cluster.mpirun("-H h1:2,h2:1,h3:1 -x OMP_NUM_THREADS=1 -x LD_DEBUG=files -x LD_DEBUG_OUTPUT=loaded");
        let printed =
            job.words(network).words("lmp -in /usr/share/lammps/examples/melt/in.melt -log none").run().succeeds();
        let printed = printed.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(printed.contains("250 1.6645597 -4.7774327") && printed.contains("on 4 procs"), "{printed}");
    }
    let loaded = cluster.command("env").shell("grep -h 'calling init: .*/libmpi.so' loaded.*").run().succeeds();
    assert_eq!(loaded.matches(prefix().to_str().unwrap()).count(), 8, "{loaded}");
    assert!(cluster.bytes_from(3) > 1_000_000);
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
    cluster.mpirun("-H h1,h2,h3").arg(ending()).arg("crash").run().fails(139, &["rank 1 on h2", "SIGSEGV", " in main"]);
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
    let job = cluster.mpirun("-H h1,h2 --mca host_timeout 4");
    let job = job.shell("setsid tail -f /dev/null & exec $0 hang").arg(ending()).start();
    job.lines(2);
    cluster.cut_cable(2);
    job.wait().fails(1, &["lost the host h2", "4 s"]);
    cluster.await_end_of("ending|ferry|ssh|sweeper|tail");
}

#[test]
fn another_user_is_not_heard_by_the_launcher() {
    let visit = "import os, socket; s = socket.socket(socket.AF_UNIX); \
        s.connect('\\0' + os.environ['FERRY_LAUNCHER'].split('/')[0]); print(s.recv(1))";
    let visitor = mpirun("-n 1 setpriv --reuid=65534 env -u LD_AUDIT /usr/bin/python3 -c").arg(visit);
    assert_eq!(visitor.run().succeeds(), "b''\n");
}

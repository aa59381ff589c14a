//! The options, parameters and variables of Open MPI, Hydra and Intel MPI.

use std::collections::BTreeSet;
use std::fs;

use ferry_tests::{Run, mpirun, repository, scratch};

/// The words that start with a dash, at the start of each line.
fn options_in(help: &str) -> BTreeSet<&str> {
    let usages = help.lines().filter(|line| !line.starts_with("        "));
    let words = usages.flat_map(|line| line.trim().split([' ', '|', '/']).take_while(|word| word.starts_with('-')));
    words.map(|word| word.trim_start_matches('-').trim_end_matches(',')).filter(|name| !name.is_empty()).collect()
}

/// The CPUs of each rank, from `--report-bindings`.
fn bindings(job: Run) -> Vec<String> {
    let report = job.words("--report-bindings --use-hwthread-cpus true").run().fails(0, &[]).stderr;
    report
        .lines()
        .filter_map(|line| line.split_once(" is "))
        .map(|(_, state)| state.replace("bound to CPUs ", ""))
        .collect()
}

/// An `mpirun` that may use two CPUs which no other job can claim, and their numbers.
fn on_two_cpus() -> (impl Fn(&str) -> Run, [usize; 2]) {
    let host = "--mca synthetic_topology core:8 --mca synthetic_cpus 2,5";
    (move |flags: &str| mpirun(host).words(flags).env("OMP_NUM_THREADS", ""), [2, 5])
}

#[test]
fn every_option_of_the_other_launchers_is_known() {
    let ours = mpirun("--help all").run().succeeds();
    let known = options_in(&ours);
    let open_mpi = Run::new("mpirun.openmpi").words("--allow-run-as-root --help all").run().stdout;
    let hydra = Run::new("mpiexec.mpich").arg("--help").run().stdout;
    let listed = fs::read_to_string(repository().join("tests/programs/launch/options.txt")).unwrap();
    let others = listed.lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace).collect();
    for theirs in [options_in(&open_mpi), options_in(&hydra), others] {
        assert!(theirs.len() > 35, "{theirs:?}");
        assert_eq!(Vec::from_iter(theirs.difference(&known)), [&""; 0]);
    }
}

#[test]
fn every_word_of_the_placement_grammars_is_understood() {
    let parts = "hwthread core l1cache L2CACHE l3 numa socket package board machine";
    for (flag, words) in [
        ("--map-by", parts),
        ("--map-by", "slot node seq ppr:2:node ppr:1:sock pe-list=0 pe-list=0:ordered core:2 l1dcache l4ucache"),
        ("--map-by", ":OVERSUBSCRIBE :span :hwtcpus :corecpus :noinherit core:PE=1,oversubscribe node:pe=1:span"),
        ("--rank-by", parts),
        ("--rank-by", "slot node fill span socket:span numa:fill"),
        ("--bind-to", parts),
        ("--bind-to", "none rr cpu-list cpu-list:ordered core:2 core:overload-allowed,if-supported :overload l2icache"),
    ] {
        for word in words.split(' ') {
            let said = mpirun(&format!("-n 3 {flag} {word} echo ran")).run().fails(0, &[]);
            assert_eq!((&*said.stdout, &*said.stderr), ("ran\nran\nran\n", ""), "{flag} {word}");
        }
    }
}

#[test]
fn a_refusal_gives_its_reason() {
    for (flags, reason) in [
        ("--stdin all", "one rank reads"),
        ("-s 0-3", "one rank reads"),
        ("--map-by dist:span", "not placed by their devices"),
        ("-bind-to gpu1", "not placed by their devices"),
        ("-membind interleave:0,1", "numactl"),
        ("--output tag,xml", "plain text"),
        ("--runtime-options autorestart", "not restarted"),
        ("--mca orte_max_restarts 3", "not restarted"),
        ("--forward-signals SIGALRM", "are always HUP"),
        ("-rmk cobalt", "--hostfile"),
        ("-launcher lsf -H far", "only by ssh"),
        ("--preload-binary -H far", "same path on every host"),
    ] {
        assert_eq!(mpirun(flags).words("echo ran").run().fails(1, &["not supported", reason]).stdout, "");
    }
    assert_eq!(
        mpirun("-n 1 -launcher lsf -s --display-comm echo ran").run().fails(0, &["ignoring --display-comm"]).stdout,
        "ran\n"
    );
}

#[test]
fn a_program_is_not_taken_for_a_file_to_write() {
    let directory = scratch();
    fs::copy("/bin/true", directory.path().join("a.out")).unwrap();
    for flags in ["-trace ./a.out input", "-profile -n 2 ./a.out"] {
        mpirun(flags).directory(&directory).run().fails(1, &["needs a file to write"]);
    }
    mpirun("-n 1 ./a.out").directory(&directory).run().succeeds();
}

#[test]
fn variables_bind_ranks_unless_an_option_does() {
    let (mpirun, [a, b]) = on_two_cpus();
    let (first, second, both, free) = (&*format!("[{a}]"), &*format!("[{b}]"), &*format!("[{a}, {b}]"), "not bound");
    let mask = |cpu: usize| format!("{:x}{}", 1 << (cpu % 4), "0".repeat(cpu / 4));
    for (name, value, expected) in [
        ("OMPI_MCA_hwloc_base_binding_policy", "none", &[free, free][..]),
        ("PRTE_MCA_hwloc_default_binding_policy", "hwthread", &[first, second, first]),
        ("PRTE_MCA_rmaps_default_mapping_policy", "slot:PE=2", &[both]),
        ("OMPI_MCA_hwloc_base_cpu_list", "1", &[second]),
        ("HYDRA_BINDING", &format!("user:{b},{a}"), &[second, first]),
        ("I_MPI_PIN", "disable", &[free, free]),
        ("I_MPI_PIN_DOMAIN", "auto", &[both]),
        ("I_MPI_PIN_DOMAIN", "1:compact", &[first, second, first]),
        ("I_MPI_PIN_DOMAIN", &format!("[{},{}]", mask(b), mask(a)), &[second, first]),
        ("I_MPI_PIN_PROCESSOR_LIST", &format!("{b},{a}"), &[second, first]),
        ("I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", &a.to_string(), &[second]),
    ] {
        assert_eq!(bindings(mpirun(&format!("-n {}", expected.len())).env(name, value)), expected, "{name}={value}");
    }
    assert_eq!(bindings(mpirun("-n 1 -genv I_MPI_PIN_DOMAIN omp -genv OMP_NUM_THREADS 1")), [first]);
    assert_eq!(bindings(mpirun(&format!("-n 2 -cpu-bind list:{b}:{a},{b}"))), [second, both]);
    assert_eq!(bindings(mpirun("-n 3 --map-by pe-list=0,1:ordered")), [first, second, first]);
    for flags in ["-n 1 --bind-to hwthread", "-n 1 --mca hwloc_base_binding_policy hwthread"] {
        let job = mpirun(flags).env("OMPI_MCA_hwloc_base_binding_policy", "none").env("I_MPI_PIN", "0");
        assert_eq!(bindings(job), [first], "{flags}");
    }
}

#[test]
fn variables_place_and_end_jobs() {
    let directory = scratch();
    fs::write(directory.path().join("hosts"), "a slots=3\nb slots=3\n").unwrap();
    let map = |flags: &str, name, value| {
        let job = mpirun(flags).words("--do-not-launch false").env("OMPI_MCA_orte_default_hostfile", "hosts");
        let printed = job.env(name, value).directory(&directory).run().succeeds();
        printed.lines().filter_map(|line| line.split(' ').next_back()).collect::<String>()
    };
    assert_eq!(map("", "I_MPI_PERHOST", "2"), "aabb");
    assert_eq!(map("-ppn 1", "I_MPI_PERHOST", "2"), "ab");
    assert_eq!(map("-n 3", "OMPI_MCA_rmaps_base_mapping_policy", "node"), "aba");
    assert_eq!(map("-n 3 --byslot", "OMPI_MCA_rmaps_base_bynode", "1"), "aaa");
    assert_eq!(map("-H c", "HYDRA_HOST_FILE", "hosts"), "c");
    assert_eq!(map("--map-by seq:file=hosts", "HYDRA_RMK", "user"), "ab");
    assert_eq!(map("-rmk user -H c", "LSB_MCPU_HOSTS", "d 1"), "c");

    mpirun("-n 1 sleep 1000").env("I_MPI_JOB_TIMEOUT", "0.1").run().fails(110, &["0.1 s"]);
    mpirun("-n 1 --rtos timeout=0:0.1 sleep 1000").env("MPIEXEC_TIMEOUT", "1000").run().fails(110, &["0.1 s"]);
    mpirun("-n 1 true").env("MPIEXEC_TIMEOUT", "soon").run().fails(1, &["MPIEXEC_TIMEOUT", "\"soon\""]);
    mpirun("-n 1 true").env("HYDRA_MEMBIND", "bind:0").run().fails(0, &["ignoring HYDRA_MEMBIND", "numactl"]);
    let lenient = mpirun("-n 3 -disable-auto-cleanup -print-all-exitcodes").shell("exit $((PMI_RANK % 2 * 7))");
    lenient.run().fails(7, &["exit statuses: 0,7,0"]);
}

/// The host of each rank, where the file `hosts` has these lines.
fn hosts_of(job: Run, lines: &str) -> String {
    let directory = scratch();
    fs::write(directory.path().join("hosts"), lines).unwrap();
    let printed = job.words("-launcher fork --do-not-launch false").directory(&directory).run().succeeds();
    printed.lines().filter_map(|line| line.split(' ').next_back()).collect()
}

#[test]
fn a_host_file_is_read_as_by_the_launcher_whose_flag_names_it() {
    assert_eq!(hosts_of(mpirun("-f hosts"), "a\nb"), "ab");
    assert_eq!(hosts_of(mpirun("-f hosts -n 3").env("LSB_MCPU_HOSTS", "a 4 b 4"), "a\nb"), "aba");
    assert_eq!(hosts_of(mpirun("-n 6").env("HYDRA_HOST_FILE", "hosts"), "a:2\nb:2"), "aabbaa");
    assert_eq!(hosts_of(mpirun("-H a,b -n 4").env("HYDRA_HOST_FILE", "hosts"), "c"), "aabb");
    assert_eq!(hosts_of(mpirun("-machinefile hosts"), "a\nb\na\nb"), "aabb");
    assert_eq!(hosts_of(mpirun("-machinefile hosts -ppn 1"), "a\nb\na\nb"), "abab");
    let filled = mpirun("-f hosts --mca synthetic_topology core:2").env("I_MPI_PERHOST", "allcores");
    assert_eq!(hosts_of(filled, "a\nb"), "aabb");
}

#[test]
fn a_host_is_the_same_with_and_without_its_domain() {
    let within = |allocation| mpirun("--hostfile hosts").env("LSB_MCPU_HOSTS", allocation);
    assert_eq!(hosts_of(within("a 1 b 2"), "b.x\na\n^a.x"), "bb");
    assert_eq!(hosts_of(within("a.x 1 b.x 2"), "b"), "b.xb.x");
    mpirun("-H a.y true").env("LSB_MCPU_HOSTS", "a.x 1").run().fails(1, &["a.y is not in the allocation"]);
}

#[test]
fn variables_set_parameters_that_are_not_set_otherwise() {
    let seen = |flags: &str| {
        let job = mpirun(flags).words("-n 1 printenv FERRY_BTL_TCP_IF_INCLUDE FERRY_BTL_TCP_PORT_RANGE");
        job.env("HYDRA_IFACE", "lo").env("MPIEXEC_PORT_RANGE", "5000:5009").run().succeeds()
    };
    assert_eq!(seen(""), "lo\n10\n");
    assert_eq!(seen("--mca btl_tcp_if_include eth9"), "eth9\n10\n");
}

#[test]
fn options_change_the_environment_and_the_command() {
    let shown = |flags: &str| {
        let job = mpirun("-n 1").words(flags).shell("echo $AA/$AB/$C $(pwd)");
        job.env("AA", "1").env("AB", "2").env("C", "3").directory("/").run().succeeds()
    };
    assert_eq!(shown("--unset-env A* -gwdir /usr"), "//3 /usr\n");
    assert_eq!(shown("-genvexcl AA,C"), "/2/ /\n");
    assert_eq!(shown("--prepend-env C[:] 0 --append-env C[,] 4"), "1/2/0:3,4 /\n");
    assert_eq!(shown("--mca mca_base_env_list AA=5;C=6 -x C=7"), "5/2/7 /\n");
    let agent = mpirun("-n 1 --runtime-options").arg("exec-agent=env 'C=a b'").words("printenv C");
    assert_eq!(agent.run().succeeds(), "a b\n");

    let far = |flags| mpirun(flags).args(["-launcher-exec", r#"sh -c 'exec env -u A -u B sh -c "exec $*"'"#]);
    let job = far("-H far -genvlist B").shell("echo $A$B").env("A", "a").env("B", "b");
    assert_eq!(job.run().succeeds(), "b\n");
    assert_eq!(mpirun("-launcher fork -hosts a,b -prepend-pattern %h echo").run().sorted_lines(), ["a", "b"]);
}

#[test]
fn options_direct_the_output() {
    let directory = scratch();
    let shown =
        |flags: &str| mpirun("-n 3").words(flags).shell("echo $PMI_RANK").directory(&directory).run().succeeds();
    let read = |path| fs::read_to_string(directory.path().join(path)).unwrap();
    assert_eq!(shown("-output-from 1 --output rank"), "[1] 1\n");
    assert_eq!((shown("--output file=a:b:nocopy"), read("a:b.2")), ("".into(), "2\n".into()));
    assert_eq!((shown("--output-filename d:nojobid,nocopy"), read("d/rank.1/stdout")), ("".into(), "1\n".into()));
    assert_eq!((shown("--output dir=e").len(), read("e/1/rank.0/stdout")), (6, "0\n".into()));
    let job = mpirun("-n 1 --report-pid - true").start();
    let pid = job.id();
    assert_eq!(job.wait().succeeds(), format!("{pid}\n"));
}

//! How programs come to load Ferry: built by its wrappers, or built for another MPI.

use std::fs;

use ferry_tests::{Abi, Run, build, build_with, check_with, mpirun, prefix, repository, scratch, tool, wrapper};

const CENSUS: &str = "launch/census";

#[test]
fn the_example_checks_its_answer() {
    let heat = build("../../examples/heat", Abi::Standard);
    assert!(mpirun("-n 6").arg(heat).words("50 200").run().succeeds().ends_with("correct\n"));
}

#[test]
fn ranks_by_the_hundred_all_meet() {
    assert_eq!(check_with(CENSUS, Abi::Standard, 256, "").matches("/256").count(), 256);
}

#[test]
fn a_recorded_search_path_is_overruled() {
    // Each program's own path leads to a library of the right name that is not Ferry.
    let decoys = repository().join("target/test-programs/decoys");
    fs::create_dir_all(&decoys).unwrap();
    for name in ["libmpi_abi.so.1", "libmpi.so.40", "libmpich.so.12"] {
        Run::new("cc").words("-shared -x c /dev/null -o").arg(decoys.join(name)).run().succeeds();
    }
    let rpath = format!("-Wl,-rpath,{},--disable-new-dtags", decoys.display());
    for abi in Abi::ALL {
        let program = build_with(CENSUS, abi, &[&rpath]);
        assert!(Run::new("readelf").arg("-d").arg(&program).run().succeeds().contains("(RPATH)"));
        Run::new(&program).run().fails(127, &["undefined symbol"]);
        assert_eq!(mpirun("-n 3").arg(program).run().succeeds().matches("/3").count(), 3);
    }
}

#[test]
fn the_auditor_is_used_only_where_no_mpi_program_is_in_sight() {
    let directory = scratch();
    fs::copy(build(CENSUS, Abi::OpenMpi), directory.path().join("census")).unwrap();
    let show = "echo ${LD_AUDIT:+audited}";
    fs::write(directory.path().join("job.sh"), format!("{show}\nLD_LIBRARY_PATH=/usr/lib ./census >&2")).unwrap();
    fs::write(directory.path().join("job.py"), "import os, mpi4py.MPI\nprint('audited' * ('LD_AUDIT' in os.environ))")
        .unwrap();
    let printed =
        |command: &[&str]| mpirun("-n 1 -x PROGRAM=census").args(command).directory(&directory).run().succeeds();
    assert_eq!(printed(&["sh", "-c", &format!("{show}; ./census >&2")]), "\n");
    assert_eq!(printed(&["sh", "job.sh"]), "\n");
    assert_eq!(printed(&["/usr/bin/python3", "job.py"]), "\n");
    assert_eq!(printed(&["--mca", "redirection", "audit", "sh", "job.sh"]), "audited\n");
    assert_eq!(printed(&["sh", "-c", &format!("{show}; ./$PROGRAM >&2")]), "audited\n");
}

#[test]
fn valgrind_and_sanitizers_are_not_upset() {
    for abi in Abi::ALL {
        let checked = mpirun("-n 2 valgrind -q").arg(build(CENSUS, abi)).run().fails(0, &[]);
        assert!(checked.stdout.contains("/2") && !checked.stderr.contains("Invalid free"), "{}", checked.stderr);
        let sanitized = build_with(CENSUS, abi, &["-fsanitize=address"]);
        mpirun("-n 2 -x ASAN_OPTIONS=detect_leaks=0").shell("$0; exit").arg(sanitized).run().succeeds();
    }
}

#[test]
fn scripts_and_interpreters_need_no_flag() {
    let closes_descriptors = "import subprocess, sys; subprocess.run(sys.argv[1:], check=True)";
    for (abi, library) in Abi::ALL.into_iter().zip(["libmpi_abi.so.1", "libmpi.so.40", "libmpich.so.12"]) {
        let wrapped = mpirun("-n 3 python3 -c").arg(closes_descriptors).arg(build(CENSUS, abi));
        assert_eq!(wrapped.run().succeeds().matches("/3").count(), 3);
        let interpreter = mpirun("-n 1 python3").arg(repository().join("tests/programs/launch/interpreter.py"));
        assert_eq!(interpreter.arg(library).run().succeeds(), "Ferry\n");
    }
}

#[test]
fn ranks_that_miss_ferrys_library_never_run_as_jobs_of_their_own() {
    const UNREDIRECTED: &str = "env -u LD_AUDIT -u LD_LIBRARY_PATH -u LD_PRELOAD -u PMI_FD";
    let (directory, programs) = (scratch(), repository().join("tests/programs"));
    let job = |flags: &str| mpirun(flags).directory(&directory).run();
    for abi in [Abi::OpenMpi, Abi::Mpich] {
        let compiler = wrapper(abi, "mpicc").arg("-I").arg(&programs).arg(programs.join("launch/unguarded.c"));
        compiler.directory(&directory).run().succeeds();
        let said = job(&format!("-n 3 {UNREDIRECTED} ./a.out")).fails_saying(&["another MPI than Ferry", "LD_AUDIT"]);
        assert_eq!(said.stdout, "");
        job("-n 3 env -i PATH=/usr/bin ./a.out 1000").fails(1, &["lost its environment", "/libmpi"]);
    }
    // These mean to be alone, or have a launcher of their own.
    assert_eq!(job(&format!("-n 1 {UNREDIRECTED} ./a.out")).succeeds(), "one of 1\n");
    assert_eq!(job(&format!("-n 2 --mca singleton 1 {UNREDIRECTED} ./a.out")).sorted_lines(), ["one of 1"; 2]);
    for redirection in [UNREDIRECTED, ""] {
        let nested = job(&format!("-n 2 {redirection} mpiexec.mpich -localhost 127.0.0.1 -n 3 ./a.out"));
        assert_eq!(nested.sorted_lines(), ["one of 3"; 6]);
    }
}

#[test]
fn a_rank_with_an_empty_environment_does_not_either() {
    let census = build(CENSUS, Abi::Standard);
    for script in ["exec env -i $0", "env -i $0; true"] {
        let said = mpirun("-n 3").shell(script).arg(&census).run().fails(1, &["lost its environment"]);
        assert_eq!(said.stdout, "");
    }
    assert!(mpirun("-n 1 env -i").arg(&census).run().succeeds().ends_with("/1\n"));
    let child = mpirun("-n 3").arg(build("launch/ending", Abi::Standard)).arg("command");
    assert!(child.arg(format!("env -i {}", census.display())).run().succeeds().contains("/1\n"));
    let nested = mpirun("-n 2").arg(prefix().join("bin/mpirun")).words("-n 3").arg(&census);
    assert_eq!(nested.run().succeeds().matches("/3").count(), 6);
}

#[test]
fn a_second_copy_in_one_process_is_refused() {
    let script = "import ctypes\nfor name in 'libmpi.so.40', 'libmpi.so.12': ctypes.CDLL(name).MPI_Init(None, None)";
    mpirun("-n 1 python3 -c").arg(script).run().fails_saying(&["another copy of Ferry"]);
}

#[test]
fn a_profiling_tool_sees_the_calls() {
    let source = repository().join("tests/programs/launch/tool.c");
    for abi in Abi::ALL {
        let linked = mpirun("-n 3").arg(build_with(CENSUS, abi, &[source.to_str().unwrap()]));
        let preload = format!("LD_PRELOAD={}", build_with("launch/tool", abi, &["-shared", "-fPIC"]).display());
        let preloaded = mpirun("-n 3 -x").arg(preload).arg(build(CENSUS, abi));
        let library = build_with("launch/tool", abi, &["-shared", "-fPIC"]);
        let with_own_path = mpirun("-n 3").arg(build_with(
            CENSUS,
            abi,
            &[library.to_str().unwrap(), "-Wl,-rpath,/,--disable-new-dtags"],
        ));
        for job in [linked, preloaded, with_own_path] {
            assert_eq!(job.run().succeeds().matches("the tool saw 3 calls").count(), 3, "{abi:?}");
        }
    }
}

#[test]
fn an_unknown_mpi_library_is_refused_by_name() {
    let directory = scratch();
    let script = "cc -shared -x c /dev/null -o libmpi.so.20 -Wl,-soname,libmpi.so.20 && \
        echo 'int main() {}' | cc -x c - -x none -Wl,--no-as-needed libmpi.so.20";
    Run::new("env").shell(script).directory(&directory).run().succeeds();
    mpirun("-n 2 ./a.out").directory(&directory).run().fails(1, &["libmpi.so.20", "cannot stand in"]);
}

#[test]
fn a_copied_prefix_builds_and_runs_with_its_own_files() {
    let directory = scratch();
    let copy = directory.path().join("my ferry");
    Run::new("cp").arg("-a").arg(prefix()).arg(&copy).run().succeeds();
    let loaded = Run::new(copy.join("bin/mpirun")).words("-n 1 -x LD_DEBUG=libs").arg(build(CENSUS, Abi::Standard));
    loaded.run().fails(0, &[&format!("calling init: {}/lib/libmpi_abi.so.1", copy.display())]);

    fs::write(directory.path().join("a.cc"), "#include <mpi.h>\nint main() { MPI_Init(0, 0); return MPI_Finalize(); }")
        .unwrap();
    let command = Run::new(copy.join("bin/mpic++")).words("-show a.cc").run().succeeds();
    assert!(command.contains(&format!("-I\"{}/include\"", copy.display())), "{command}");
    Run::new("env").shell(&format!("{command} ./a.out")).directory(&directory).run().succeeds();
}

#[test]
fn the_wrappers_answer_build_systems() {
    let answer = |query| tool("mpicc").words(query).env("OMPI_CC", "ccache gcc").run().succeeds();
    assert_eq!(answer("--showme:compile"), format!("-I{}/include\n", prefix().display()));
    assert_eq!(answer("-showme:libs"), "mpi_abi\n");
    assert!(answer("-show").starts_with("ccache gcc -I") && answer("-link_info").ends_with("-lmpi_abi\n"));
    assert!(answer("-cc=clang -show -c a.c").starts_with("clang") && !answer("-show -c a.c").contains("-lmpi"));
    assert!(answer("--showme:version").starts_with("mpicc: Ferry "));
    tool("mpicc").arg("-v").run().succeeds();
    assert!(tool("mpicc").words("-cc=echo -xc -").run().succeeds().contains("-lmpi_abi"));
    tool("mpicc").arg("-showme:nonsense").run().fails(1, &["showme:nonsense"]);
}

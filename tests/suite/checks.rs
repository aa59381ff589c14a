//! The mistakes that `mpirun --check` finds, and what it does about them.

use ferry_tests::{Abi, Run, TCP, build, check_with, marked, mpirun, repository, scratch, tool};

use crate::diagnosis::hang;

fn mistake(flags: &str, abi: Abi, way: &str) -> Run {
    mpirun(&format!("-n 3 {flags}")).arg(build("mistakes", abi)).arg(way)
}

/// Each way must give one finding of its kind, at its line, and run to its end.
fn finds_once(kind: &str, ways: &[(&str, &str)]) {
    let setups = Abi::ALL.into_iter().zip(["--check", &format!("--check {TCP}"), "--check"].map(String::from)).cycle();
    let jobs =
        Vec::from_iter(ways.iter().zip(setups).map(|((way, _), (abi, flags))| mistake(&flags, abi, way).start()));
    for (job, (way, phrase)) in jobs.into_iter().zip(ways) {
        let outcome =
            job.wait().fails(1, &["--check has 1 finding:", phrase, &format!("at {} in", marked("mistakes.c", way))]);
        assert_eq!(outcome.stderr.matches(&format!("fails the check of {kind}\n")).count(), 1, "{}", outcome.stderr);
        assert_eq!(outcome.stdout, "done\n".repeat(3));
    }
}

#[test]
fn deadlocks_that_buffering_hides() {
    let send = "ends before its receive is posted";
    finds_once(
        "buffering",
        &[("head-on", send), ("waited", send), ("to-itself", send), ("early-root", "leaves the collective")],
    );
}

#[test]
fn counts_that_overrun_a_heap_block() {
    let past = |bytes, of| format!("{bytes} bytes past the end of its heap block of {of} bytes");
    finds_once(
        "overrun",
        &[("count", &past(4, 40)), ("column", &past(12, 40)), ("blocks", &past(8, 40)), ("window", &past(16, 16))],
    );
}

#[test]
fn mistakes_with_windows() {
    finds_once(
        "modified",
        &[("origin", "MPI_Win_fence"), ("unflushed", "MPI_Win_unlock_all"), ("requested", "MPI_Wait")],
    );
    finds_once("epochs", &[("unfenced", "still open at MPI_Win_free"), ("locked", "still locked")]);
    finds_once("freed", &[("freed", "memory that the window exposes")]);
}

#[test]
fn other_mistakes_let_the_program_go_on() {
    finds_once("types", &[("types", "on ranks 0-2")]);
    finds_once("arguments", &[("alias", "MPI_IN_PLACE")]);
    finds_once("leftovers", &[("forgotten", "never completed")]);
    let outcome = mistake("--check", Abi::Standard, "skipped").run().fails(1, &["fails the check of collectives"]);
    assert_eq!(outcome.stdout, "done\n".repeat(3));
}

#[test]
fn what_is_sound_or_not_certain_is_no_finding() {
    for job in ["exact", "only-late", "polled"].map(|way| mistake("--check", Abi::Standard, way).start()) {
        assert_eq!(job.wait().fails(0, &[]).stderr, "");
    }
}

#[test]
fn what_only_looks_like_a_mistake_is_no_finding() {
    let (directory, programs) = (scratch(), repository().join("tests/programs"));
    let compile = |flags: &str| tool("mpicc").words(flags).directory(directory.path());
    compile("-shared -fPIC -o liballocator.so").arg(programs.join("allocator.c")).run().succeeds();
    compile("").arg(programs.join("unusual.c")).words("-L. -lallocator -Wl,-rpath,$ORIGIN").run().succeeds();
    let job = || mpirun("-n 3 --check ./a.out").directory(directory.path());
    assert_eq!(job().run().fails(0, &[]).stderr, "");
    job().arg("overrun").run().fails(1, &["--check has 1 finding:", "4004 bytes past the end"]);
}

#[test]
fn findings_are_left_out_or_made_errors_by_kind() {
    assert_eq!(
        mistake("--check-ignore types --check-ignore epochs", Abi::Standard, "types").run().fails(0, &[]).stderr,
        ""
    );
    mistake("--check-ignore overrun", Abi::Standard, "types").run().fails(1, &["check of types"]);
    for (kind, way, class) in
        [("types", "types", "TYPE"), ("overrun", "count", "BUFFER"), ("buffering", "head-on", "OTHER")]
    {
        let job = mistake(&format!("--check-errors {kind}"), Abi::Standard, way);
        let phrases = [&*format!("failed with MPI_ERR_{class}"), &marked("mistakes.c", way)];
        assert!(!job.run().fails_saying(&phrases).stderr.contains("finding"));
    }
    mistake("--check-ignore typos", Abi::Standard, "types").run().fails(1, &["typos", "a list of arguments"]);
}

#[test]
fn findings_are_left_out_by_library() {
    let (directory, programs) = (scratch(), repository().join("tests/programs"));
    let compile = |flags: &str| tool("mpicc").words(flags).directory(directory.path());
    compile("-shared -fPIC -Dmain=solve -o libsloppy-1.so").arg(programs.join("mistakes.c")).run().succeeds();
    let main = b"int solve(int, char **); int main(int argc, char **argv) { solve(argc, argv); }";
    compile("-g -x c - -L. -lsloppy-1 -Wl,-rpath,$ORIGIN").input(main).run().succeeds();
    let job = |library| {
        mpirun("-n 3 --check-ignore-library").words(library).words("./a.out types").directory(directory.path())
    };
    job("sloppy").run().succeeds();
    job("other").run().fails(1, &["at libsloppy-1.so+0x", "<stdin>:1 in main"]);
}

#[test]
fn under_another_launcher_findings_fail_the_rank() {
    let job = Run::new("mpiexec.mpich").words("-n 3").arg(build("mistakes", Abi::Standard)).arg("types");
    assert_eq!(job.env("FERRY_CHECK", "1").run().fails(1, &["fails the check of types"]).stdout, "done\n".repeat(3));
}

#[test]
fn what_other_mpis_let_pass_still_works_and_is_found() {
    let programs = [
        ("arguments", ""),
        ("loose_messages", ""),
        ("loose_collectives", ""),
        ("loose_files", "data"),
        ("loose_epochs", "tolerant"),
    ];
    let directory = scratch();
    let start = |(name, mode)| {
        mpirun("-n 3 --check --initial-errhandler mpi_errors_return")
            .arg(build(name, Abi::Standard))
            .words(mode)
            .directory(directory.path())
            .start()
    };
    for job in programs.map(start) {
        let report = job.wait().fails(1, &["--check has"]).stderr;
        assert!(
            !report.contains("not true") && !report.contains("failed with") && !report.contains("ferry: deadlock"),
            "{report}"
        );
    }
}

#[test]
fn checks_compare_type_signatures() {
    hang("-n 2", "types").run().succeeds();
    hang("-n 2 --check", "prefix").run().succeeds();
    let complaint = "rank 0 (tag 5) has MPI_INT as element 0, where MPI_FLOAT is expected";
    hang("-n 2 --check", "types").run().fails(1, &["rank 1", "MPI_Irecv", complaint]);
    let calls = [
        ("persistent", "MPI_Recv_init"),
        ("matched", "MPI_Mrecv"),
        ("bcast", "MPI_Bcast"),
        ("igather", "MPI_Igather"),
        ("alltoallw", "MPI_Alltoallw"),
        ("put", "MPI_Put"),
    ];
    for (way, call) in calls {
        hang("-n 2 --check", way).run().fails(1, &[call, "MPI_INT", "MPI_FLOAT", "as element 1"]);
    }
    hang("-n 3 --check", "reduction").run().fails(1, &["MPI_Allreduce_init", "MPI_INT", "MPI_FLOAT"]);
}

#[test]
fn checks_cover_a_message_that_cannot_leave_at_once() {
    for transport in ["", TCP] {
        for way in ["first", "queued"] {
            let complaint = "has MPI_FLOAT as element 0, where MPI_INT is expected";
            hang(&format!("{transport} -n 3 --check"), way).run().fails(1, &[complaint]);
        }
        hang(&format!("{transport} -n 3 --check --mca unexpected_limit 100000"), "flooded").run().succeeds();
    }
}

#[test]
fn checks_follow_any_number_of_requests() {
    let many = || mpirun("-n 3 --check").arg(build("many_watched", Abi::Standard)).arg("3000");
    assert_eq!(many().run().fails(0, &[]).stderr, "");
    many().arg("overlap").run().fails(1, &["overlaps that of an MPI_Irecv"]);
}

#[test]
fn checks_find_mistakes() {
    hang("-n 3", "misordered").run().succeeds();
    hang("-n 3 --check", "misordered").run().fails(1, &["blocking form of MPI_"]);
    hang("-n 3 --check", "restarted").run().fails(1, &["MPI_Ssend_init", "changed or freed before MPI_Wait"]);
    hang("-n 3 --check", "overlap").run().fails(1, &["overlaps that of an MPI_Irecv"]);
    hang("-n 3 --check", "modified").run().fails(1, &["MPI_Issend", "changed or freed before MPI_Wait"]);
    let leaks = [
        "MPI_Irecv fails the check of leftovers",
        "persistent requests never freed: 1",
        "communicators never freed: 1",
        "never received: rank ",
        "sent a message with tag 6",
    ];
    hang("-n 3 --check", "leaks").run().fails(1, &leaks);
}

#[test]
fn checks_pass_sound_programs() {
    for program in ["messages", "collectives", "communicators", "windows"] {
        check_with(program, Abi::Standard, 3, "--check");
    }
    assert_eq!(mpirun("-n 3 --check").arg(build("traffic", Abi::Mpich)).run().fails(0, &[]).stderr, "");
}

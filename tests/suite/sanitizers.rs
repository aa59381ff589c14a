//! Valgrind and the sanitizers say nothing of sound programs, and find the mistakes in others' buffers.

use ferry_tests::{Abi, Run, TCP, build, build_with, marked, mpirun, scratch};

const VALGRIND: &str = "valgrind -q --error-exitcode=9 --leak-check=full";

fn is_silent(job: Run) {
    assert_eq!(job.directory(scratch().path()).run().fails(0, &[]).stderr, "");
}

#[test]
fn valgrind_is_silent() {
    for (abi, flags) in [(Abi::Standard, "-n 3"), (Abi::OpenMpi, &format!("-n 2 {TCP}"))] {
        is_silent(mpirun(flags).words(VALGRIND).arg(build("tidy", abi)));
    }
    is_silent(mpirun("-n 2").words(VALGRIND).arg(build("bad_buffers", Abi::Mpich)).arg("padded"));
}

#[test]
fn the_sanitizers_are_silent() {
    for sanitizer in ["-fsanitize=address", "-fsanitize=leak", "-fsanitize=thread"] {
        for (abi, flags) in Abi::ALL.into_iter().zip(["", TCP, "--check --profile /dev/null"]) {
            is_silent(mpirun(&format!("-n 3 {flags}")).arg(build_with("tidy", abi, &[sanitizer])));
        }
    }
}

#[test]
fn valgrind_finds_bad_buffers() {
    for (way, complaint) in [("sent", "naddressable"), ("allocated", "naddressable"), ("unset", "ninitialised")] {
        // A quick build inlines little, and the program's own frame may lie past the 12 that valgrind shows.
        let job = mpirun("-n 2").words(VALGRIND).arg("--num-callers=24");
        let job = job.arg(build("bad_buffers", Abi::Standard)).arg(way);
        job.run().fails(9, &[complaint, &marked("bad_buffers.c", way)]);
    }
}

#[test]
fn the_sanitizers_find_bad_buffers() {
    let job = |sanitizer, way| mpirun("-n 2").arg(build_with("bad_buffers", Abi::Standard, &[sanitizer])).arg(way);
    for way in ["sent", "received", "allocated"] {
        job("-fsanitize=address", way).run().fails(1, &["heap-buffer-overflow", &marked("bad_buffers.c", way)]);
    }
    job("-fsanitize=thread", "raced").run().fails(66, &["data race", "scribble"]);
}

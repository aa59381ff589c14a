//! The three Fortran bindings, from our modules and from Open MPI's and MPICH's.

mod sentinels;

use std::fs;

use ferry_tests::{Abi, Run, mpirun, our_wrapper, repository, scratch, tool, wrapper};

#[test]
fn mpif_h() {
    check("fortran_include.f");
}

#[test]
fn use_mpi() {
    check("fortran_module.f90");
}

#[test]
fn use_mpi_f08() {
    check("fortran_f08.F90");
}

#[test]
fn default_integers_may_have_8_bytes() {
    for (abi, binding) in
        Abi::ALL.into_iter().flat_map(|abi| ["mpif_h", "mpi", "mpi_f08"].map(|binding| (abi, binding)))
    {
        let compiler = our_wrapper(abi, "mpifort").words(&format!("-fdefault-integer-8 -DUSE_{binding}"));
        assert_eq!(run(compiler, "fortran_integers.F90"), "Ferry has integers of 8 bytes\n");
    }
}

/// Intel's `mpif.h` has MPICH's values and common blocks.
#[test]
fn as_they_have_with_intels_ilp64_library() {
    let libraries = ferry_tests::prefix().join("lib/ferry/mpich");
    let headers = format!("-I/usr/include/{}-linux-gnu/mpich", std::env::consts::ARCH);
    let with_rpath = "-lmpi_ilp64 -Wl,--disable-new-dtags,-rpath,/usr/lib";
    for (linking, flags) in [("-lmpi_ilp64", ""), (with_rpath, ""), ("", "-ilp64")] {
        let compiler = Run::new("gfortran").words("-fdefault-integer-8 -fallow-argument-mismatch -DILP64 -DUSE_mpif_h");
        let compiler = compiler.arg(&headers).arg("-Wl,--no-as-needed").words(linking);
        let compiler = compiler.arg("-L").arg(&libraries).words("-lmpifort -lmpi");
        assert_eq!(run_with(flags, compiler, "fortran_integers.F90"), "Ferry has integers of 8 bytes\n");
    }
}

#[test]
fn wrappers_that_start_together_share_one_build_of_the_modules() {
    let cache = scratch();
    let show = || tool("mpifort").arg("-showme:incdirs").env("XDG_CACHE_HOME", cache.path()).start();
    let answers = [show(), show(), show()].map(|wrapper| wrapper.wait().succeeds());
    assert!(answers.iter().all(|answer| *answer == answers[0]));
    let modules = answers[0].split_whitespace().last().unwrap();
    assert!(modules.starts_with(cache.path().to_str().unwrap()));
    assert!(fs::exists(format!("{modules}/mpi_f08.mod")).unwrap());
}

#[test]
fn one_prefix_serves_two_versions_of_gfortran() {
    let cache = scratch();
    let wrapper = |compiler| tool("mpifort").env("FERRY_FC", compiler).env("XDG_CACHE_HOME", cache.path());
    let [one, other] = ["gfortran", "gfortran-11"].map(|compiler| {
        run(wrapper(compiler).arg("-DSECTIONS"), "fortran_f08.F90");
        wrapper(compiler).arg("-showme:incdirs").run().succeeds()
    });
    assert_ne!(one, other);
}

#[test]
fn a_compiler_that_is_not_gfortran_gets_modules_of_its_own() {
    let directory = scratch();
    let compiler = directory.path().join("other");
    fs::write(&compiler, "if [ \"$1\" = --version ]; then echo Other Fortran; else exec gfortran \"$@\"; fi").unwrap();
    let wrapper = tool("mpifort").env("FERRY_FC", format!("sh {}", compiler.display()));
    run(wrapper.env("XDG_CACHE_HOME", directory.path()), "fortran_f08.F90");
}

#[test]
fn a_missing_compiler_is_named() {
    tool("mpifort")
        .env("FERRY_FC", "no-such-fortran")
        .arg("a.f90")
        .run()
        .fails_saying(&["no-such-fortran", "FERRY_FC"]);
}

fn check(program: &str) {
    for abi in Abi::ALL {
        let flags = match abi {
            Abi::OpenMpi => "-fallow-argument-mismatch",
            Abi::Standard | Abi::Mpich => "-DSECTIONS",
        };
        run(wrapper(abi, "mpifort").env("XDG_CACHE_HOME", repository().join("target/cache")).words(flags), program);
        if abi != Abi::Standard {
            run(our_wrapper(abi, "mpifort").words(flags), program);
        }
    }
    run(our_wrapper(Abi::Standard, "mpifort").words("-DSECTIONS -fdefault-integer-8"), program);
}

/// The programs stop with a number that tells which of their checks failed.
fn run(compiler: Run, program: &str) -> String {
    run_with("", compiler, program)
}

fn run_with(flags: &str, compiler: Run, program: &str) -> String {
    let directory = scratch();
    compiler.directory(&directory).arg("-w").arg(repository().join("tests/programs").join(program)).run().succeeds();
    mpirun("-n 3").words(flags).arg(directory.path().join("a.out")).run().succeeds()
}

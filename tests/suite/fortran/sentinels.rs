//! Fortran's sentinels and functions, however the code was compiled, linked and loaded.

use std::fs;
use std::path::PathBuf;

use ferry_tests::{Abi, Outcome, Run, TempDir, build, build_with, mpirun, repository, scratch, tool, wrapper};

const BINDINGS: [&str; 3] = ["mpif_h", "mpi", "mpi_f08"];

/// Unlike GNU ld, it never takes a common block for a reference to the library's variable.
const GOLD: &str = "-fuse-ld=gold";
const HIDING: &str = "-Wl,--version-script=hiding.map";

#[test]
fn in_executables_and_shared_libraries() {
    for_each_binding(|project| {
        project.links("-DPROGRAM -fno-pie -no-pie -s").runs();
        project.plug_in("libkernel.so", "-Wl,-Bsymbolic -s");
        let main = "call MPI_Init(i); call sentinels; call MPI_Finalize(i); end";
        let compiler = project.compiler().words("-ffree-form -x f95 - -x none ./libkernel.so");
        compiler.input(main.as_bytes()).run().succeeds();
        project.runs();
    });
}

#[test]
fn in_plug_ins() {
    for_each_binding(|project| {
        project.plug_in("a.so", "-s");
        project.plug_in("b.so", &format!("{GOLD} -Wl,-Bsymbolic,--hash-style=sysv -s"));
        project.plug_in("hidden.so", &format!("{GOLD} {HIDING}"));
        project.hosts(
            "local:c lazy:a begin:c sentinels_:a local:b sentinels_:b close:b lazy:hidden sentinels_:hidden \
             deep:b sentinels_:b sentinels_:a end:c",
        );
        project.hosts("global:a global:c begin:c sentinels_:a deep:hidden sentinels_:hidden churn:b end:c");
    });
}

#[test]
fn a_buffer_where_an_unloaded_sentinel_was_is_a_buffer() {
    for abi in Abi::ALL {
        let project = Project::new(abi, "mpif_h");
        project.plug_in("a.so", GOLD);
        project.plug_in("b.so", GOLD);
        project.hosts("local:c begin:c local:a local:b sentinels_:b reuse:b sentinels_:a end:c");
    }
}

#[test]
fn our_sentinels_survive_hiding_and_stripping_and_c_knows_them() {
    for (binding, linker) in BINDINGS.into_iter().zip(["", GOLD, GOLD]) {
        let project = Project::new(Abi::Standard, binding);
        project.links("-c -fPIC -o plug-in.o -DSHARED_WITH_C -fvisibility=hidden");
        project.plug_in("a.so", &format!("{linker} {HIDING} -s ./c.so"));
        project.host("local:c begin:c deep:a sentinels_:a end:c").succeeds();
    }
}

#[test]
fn mpif_h_and_the_module_share_a_program_and_a_plug_in() {
    let project = Project::new(Abi::Standard, "mpi");
    let other = "subroutine reduces_included
        include 'mpif.h'
        n = 7
        call MPI_Allreduce(MPI_IN_PLACE, n, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_SELF, i)
        call MPI_Recv(i, 0, MPI_INTEGER, MPI_PROC_NULL, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE, i); if (n /= 7) stop 1; end";
    fs::write(project.directory.path().join("other.f90"), other).unwrap();
    project.plug_in("a.so", &format!("-fPIC other.f90 {GOLD} {HIDING}"));
    project.hosts("local:c begin:c local:a sentinels_:a reduces_included_:a end:c");

    let compiler = tool("mpifort").env("XDG_CACHE_HOME", cache()).directory(&project.directory).arg(source());
    let options = "other.f90 ./c.so -DUSE_mpi -DPROGRAM -DSHARED_WITH_C -flto -Werror=lto-type-mismatch";
    compiler.words(options).run().succeeds();
    project.runs();
}

#[test]
fn sentinels_that_cannot_be_found_are_reported() {
    let project = Project::new(Abi::OpenMpi, "mpif_h");
    project.plug_in("a.so", &format!("{HIDING} -s"));
    project.host("local:c begin:c local:a reduces_static_data_:a end:c").fails(0, &["a.so hides MPI's common blocks"]);
}

#[test]
fn under_the_options_that_projects_use() {
    let options = [
        "-fdefault-real-8 -fno-underscoring -std=f2003 -fimplicit-none -fno-automatic",
        "-fdefault-real-8 -fdefault-double-8 -fsecond-underscore -std=f2008 -fcheck=all -fpack-derived",
        "-fdefault-real-16 -ff2c -std=f2018 -fopenmp",
        "-freal-4-real-8 -freal-8-real-16 -O2 -flto",
        "-fdefault-integer-8 -DINT=integer -DBOOL=logical",
    ];
    for binding in BINDINGS {
        let project = Project::new(Abi::Standard, binding);
        for options in options {
            project.links(&format!("-DPROGRAM -s {options}")).runs();
        }
    }
    Project::new(Abi::Standard, "mpif_h").links("-DPROGRAM -std=f95").runs();
    Project::new(Abi::Standard, "mpif_h").links("-DPROGRAM -fdefault-integer-8").runs();
    Project::new(Abi::Standard, "mpi").links("-DPROGRAM -finteger-4-integer-8 -DBOOL=logical(8)").runs();
    Project::new(Abi::Standard, "mpi").links("-DPROGRAM -freal-8-real-4").runs();
}

#[test]
fn the_vendors_mpif_h_under_another_mangling_and_wider_reals() {
    for abi in [Abi::OpenMpi, Abi::Mpich] {
        Project::new(abi, "mpif_h").links("-DPROGRAM -fno-underscoring -fdefault-real-8").runs();
    }
}

#[test]
fn mpif_h_suits_any_line_length() {
    let directory = scratch();
    for options in ["-ffixed-line-length-72", "-ffixed-line-length-132", "-ffixed-line-length-none", "-ffree-form"] {
        for integers in ["", "-fdefault-integer-8"] {
            let compiler = tool("mpifort").words(&format!("-fsyntax-only -Wall -Werror {options} {integers} -x f77 -"));
            let compiler = compiler.directory(&directory).env("XDG_CACHE_HOME", cache());
            compiler.input(b"      implicit none\n      include 'mpif.h'\n      end\n").run().succeeds();
        }
    }
}

#[test]
fn options_in_the_compilers_command_leave_the_modules_alone() {
    let project = Project::new(Abi::Standard, "mpi_f08");
    let compiler = project.compiler().env("FERRY_FC", "gfortran -fdefault-real-8 -freal-8-real-16 -std=f2003");
    compiler.arg("-DPROGRAM").arg(source()).run().succeeds();
    project.runs();
}

#[test]
fn kinds_that_cannot_work_are_refused_with_the_reason() {
    for binding in BINDINGS {
        let project = Project::new(Abi::Standard, binding);
        let compile = |options| project.compiler().words(options).arg("-c").arg(source()).run();
        if binding != "mpif_h" {
            compile("-fdefault-integer-8").fails(1, &["with -fdefault-integer-8", "declare them with no kind"]);
        } else {
            compile("-finteger-4-integer-8").fails(1, &["with -finteger-4-integer-8", "`use mpi` can"]);
            compile("-freal-8-real-4").fails(1, &["with -freal-8-real-4", "MPI_WTIME"]);
        }
    }
}

/// As CMake does it, which asks the wrapper for its flags and then leaves it out.
#[test]
fn the_compiler_alone_refuses_them_too() {
    let flags = tool("mpifort").env("XDG_CACHE_HOME", cache()).arg("-showme:compile").run().succeeds();
    for (options, phrase) in [
        ("-fdefault-integer-8 -DUSE_mpif_h", "needs-4-byte-integers"),
        ("-finteger-4-integer-8 -DUSE_mpif_h", "needs-4-byte-integers"),
        ("-freal-8-real-4 -DUSE_mpif_h", "needs-8-byte-reals"),
        ("-fdefault-integer-8 -DINT=integer -DUSE_mpi", "passed INTEGER(8) to INTEGER(4)"),
        ("-fdefault-integer-8 -DINT=integer -DUSE_mpi_f08", "no specific subroutine"),
    ] {
        let directory = scratch();
        let compiler = Run::new("gfortran").directory(&directory).words(&flags).words(options);
        compiler.arg("-c").arg(source()).run().fails(1, &[phrase]);
    }
}

fn for_each_binding(test: impl Fn(&Project)) {
    for abi in Abi::ALL {
        BINDINGS.iter().for_each(|binding| test(&Project::new(abi, binding)));
    }
}

/// A directory in which `fortran_sentinels.F90` is built and run.
struct Project {
    directory: TempDir,
    abi: Abi,
    binding: &'static str,
}

impl Project {
    fn new(abi: Abi, binding: &'static str) -> Self {
        let directory = scratch();
        let file = |name| directory.path().join(name);
        fs::copy(build("fortran_c_half", abi), file("child")).unwrap();
        fs::copy(build_with("fortran_c_half", abi, &["-shared", "-fPIC"]), file("c.so")).unwrap();
        fs::write(file("hiding.map"), "{ global: sentinels_; reduces_*; local: *; };").unwrap();
        Self { directory, abi, binding }
    }

    fn compiler(&self) -> Run {
        let compiler = wrapper(self.abi, "mpifort").env("XDG_CACHE_HOME", cache()).directory(&self.directory);
        let compiler = if self.abi == Abi::Standard { compiler } else { compiler.arg("-fallow-argument-mismatch") };
        compiler.words(&format!("-w -DUSE_{} -DABI_{}", self.binding, self.abi.name()))
    }

    #[track_caller]
    fn links(&self, options: &str) -> &Self {
        self.compiler().arg(source()).words(options).run().succeeds();
        self
    }

    #[track_caller]
    fn plug_in(&self, name: &str, options: &str) {
        if !self.directory.path().join("plug-in.o").exists() {
            self.links("-c -fPIC -o plug-in.o");
        }
        self.compiler().words(&format!("-shared plug-in.o -o {name} {options}")).run().succeeds();
    }

    #[track_caller]
    fn runs(&self) {
        self.assert_quiet(mpirun("-n 3 ./a.out").directory(&self.directory).run());
    }

    /// The steps are those of `fortran_host.c`, with `a` for `./a.so`.
    fn host(&self, steps: &str) -> Outcome {
        let host = repository().join("tests/programs/fortran_host.c");
        Run::new("cc").directory(&self.directory).arg(host).words("-o host -ldl -pthread").run().succeeds();
        let steps = steps.split_whitespace().map(|step| step.replace(':', ":./") + ".so");
        let in_place = if self.abi == Abi::Mpich { "mpipriv1_+4" } else { "mpi_fortran_in_place_+0" };
        mpirun("-n 3 ./host").args(steps).env("IN_PLACE", in_place).directory(&self.directory).run()
    }

    #[track_caller]
    fn hosts(&self, steps: &str) {
        self.assert_quiet(self.host(steps));
    }

    #[track_caller]
    fn assert_quiet(&self, outcome: Outcome) {
        assert_eq!((outcome.status, &*outcome.stderr), (0, ""), "{:?} with {}", self.abi, self.binding);
    }
}

fn source() -> PathBuf {
    repository().join("tests/programs/fortran_sentinels.F90")
}

fn cache() -> PathBuf {
    repository().join("target/cache")
}

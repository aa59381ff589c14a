//! Building for Open MPI's and MPICH's ABIs, and what becomes of a program that mixes them.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use ferry_tests::{Abi, Run, TempDir, mpirun, our_wrapper, prefix, repository, scratch, stack, tool, wrapper};

const VENDORS: [Abi; 2] = [Abi::OpenMpi, Abi::Mpich];

#[test]
fn c_programs_run_on_ferry() {
    let (directory, programs) = (scratch(), repository().join("tests/programs"));
    for (abi, name) in
        VENDORS.into_iter().flat_map(|abi| ["attributes", "communicators", "windows"].map(|name| (abi, name)))
    {
        let sources = [name, "is_ferry"].map(|name| programs.join(name).with_extension("c"));
        let compiler = our_wrapper(abi, "mpicc").words("-Werror=implicit-function-declaration -I").arg(&programs);
        compiler.args(sources).words("-lm -pthread").directory(&directory).run().succeeds();
        mpirun("-n 3 ./a.out").directory(&directory).run().succeeds();
    }
}

#[test]
fn what_is_built_runs_on_the_vendors_own_library() {
    let (directory, programs) = (scratch(), repository().join("tests/programs"));
    let system = Path::new("/usr/lib").join(format!("{}-linux-gnu", std::env::consts::ARCH));
    for (ours, debians) in [("libmpi.so.12", "libmpich.so.12"), ("libmpifort.so.12", "libmpichfort.so.12")] {
        symlink(system.join(debians), directory.path().join(ours)).unwrap();
    }
    let launchers = [
        "mpirun.openmpi --allow-run-as-root --oversubscribe --mca pml ob1 --mca btl self,vader",
        "mpiexec.mpich -localhost 127.0.0.1",
    ];
    for ((abi, launcher), name) in VENDORS.into_iter().zip(launchers).zip(["Open ", "MPICH"]) {
        let run = || {
            let job = Run::new("env").env("LD_LIBRARY_PATH", format!(".:{}", system.display())).env("LD_BIND_NOW", "1");
            job.words(launcher).words("-n 3 ./a.out").directory(&directory).run().succeeds()
        };
        let sources = ["projects/which.c", "programs/vendor_symbols.c"].map(|it| repository().join("tests").join(it));
        our_wrapper(abi, "mpicc").args(sources).directory(&directory).run().succeeds();
        assert_eq!(run(), format!("{name} on 3\n"));
        for binding in ["mpif_h", "mpi", "mpi_f08"] {
            let compiler =
                our_wrapper(abi, "mpifort").arg(format!("-DUSE_{binding}")).arg(programs.join("fortran_integers.F90"));
            compiler.directory(&directory).run().succeeds();
            assert_eq!(run(), format!("{name} has integers of 4 bytes\n"));
        }
    }
}

#[test]
fn types_have_the_vendors_mangled_names_and_sizes() {
    let types = "Aint Offset Count Fint Status Comm Datatype Errhandler File Group Info Message Op Request Win T_enum \
        T_cvar_handle T_pvar_handle T_pvar_session User_function Comm_copy_attr_function Grequest_query_function";
    let lines = types.split(' ').map(|name| format!("puts(typeid(MPI_{name}).name());"));
    let status = r#"printf("%zu %zu %zu", sizeof(MPI_Status), alignof(MPI_Status), offsetof(MPI_Status, MPI_TAG));"#;
    let headers = "#include <mpi.h>\n#include <cstddef>\n#include <cstdio>\n#include <typeinfo>\n";
    let source = format!("{headers}int main() {{ {} {status} }}", String::from_iter(lines));
    for abi in VENDORS {
        let [ours, theirs] = [our_wrapper(abi, "mpicxx"), wrapper(abi, "mpicxx")].map(|compiler| {
            let directory = scratch();
            compiler
                .words("-DOMPI_SKIP_MPICXX -x c++ -")
                .input(source.as_bytes())
                .directory(&directory)
                .run()
                .succeeds();
            Run::new(directory.path().join("a.out")).run().succeeds()
        });
        assert_eq!(ours, theirs);
    }
}

#[test]
fn every_header_suits_strict_compilers() {
    for abi in Abi::ALL {
        for options in ["-x c -std=c99", "-x c++ -std=c++11"] {
            let compiler =
                our_wrapper(abi, "mpicc").words(options).words("-Wall -Wextra -pedantic -Werror -fsyntax-only -");
            compiler.input(b"#include <mpi.h>\n#include <mpi-ext.h>\nMPI_Comm comm = MPI_COMM_WORLD;").run().succeeds();
        }
    }
}

#[test]
fn the_headers_claim_the_release_that_is_asked_for() {
    let expanded = |abi: &str, macros: &str| {
        let compiler = tool("mpicc").words("-E -P -x c -").arg(format!("-abi={abi}"));
        let text = compiler.input(format!("#include <mpi.h>\n{macros}").as_bytes()).run().succeeds();
        text.lines().last().unwrap().to_owned()
    };
    let open_mpi = "OPEN_MPI OMPI_MAJOR_VERSION OMPI_MINOR_VERSION OMPI_RELEASE_VERSION MPI_VERSION";
    assert_eq!(expanded("openmpi", open_mpi), "1 4 1 99 3");
    assert_eq!(expanded("openmpi-5.0.8", open_mpi), "1 5 0 8 3");
    assert_eq!(expanded("mpich-5.0", "MPICH_VERSION MPI_VERSION"), "\"5.0.99\" 5");
    tool("mpicc").words("-abi=intel -show").run().fails(1, &["\"intel\"", "standard, openmpi or mpich"]);
    tool("mpicc").words("-abi=mpich-five -show").run().fails(1, &["\"five\" is not a release"]);
}

#[test]
fn programs_are_built_against_debians_hdf5() {
    let in_c = ["hdf5", "mpicc", "hdf5.c", "-lhdf5_@ABI@"];
    let in_fortran = ["hdf5_fortran", "mpifort", "hdf5.f90", "-lhdf5_@ABI@_fortran -lhdf5_@ABI@"];
    VENDORS.into_iter().for_each(|abi| stack::build_and_run(abi, &[in_c, in_fortran]));
}

#[test]
fn pkg_config_and_a_plain_compiler_find_each_abi() {
    let (directory, source) = (scratch(), repository().join("tests/projects/which.c"));
    let builds = |flags: &str, root: &Path| {
        let compiler = Run::new("env").shell(&format!(r#"cc "$0" {flags}"#)).arg(&source).env("P", root);
        compiler.env("PKG_CONFIG_PATH", root.join("lib/pkgconfig")).directory(&directory).run().succeeds();
        let job = Run::new(root.join("bin/mpiexec")).words("-n 3 ./a.out");
        assert_eq!(job.directory(&directory).run().succeeds(), "Ferry on 3\n");
    };
    for (abi, package) in Abi::ALL.into_iter().zip(["ferry", "ompi-c", "mpich"]) {
        let root =
            if abi == Abi::Standard { prefix().into() } else { prefix().join(format!("lib{}", abi.directory())) };
        builds(&format!("$(pkg-config --cflags --libs {package})"), &root);
        builds("-I$P/include -L$P/lib -lmpi", &root);
    }
}

#[test]
fn a_library_of_another_abi_is_refused_when_it_is_linked() {
    for abi in VENDORS {
        let (directory, setting) = (with_library(abi), format!("FERRY_ABI={}", abi.name()));
        for library in ["-L. -lpart", "-L . -l part", "./libpart.so"] {
            let linked = tool("mpicc").words("main.c").words(library).directory(&directory).run();
            linked.fails(1, &["libpart.so was built for", abi.title(), &setting]);
        }
        our_wrapper(abi, "mpicc").words("main.c ./libpart.so -lmpi").directory(&directory).run().succeeds();
        mpirun("-n 3 ./a.out").directory(&directory).run().succeeds();
    }
}

#[test]
fn or_else_when_mpi_starts() {
    for abi in VENDORS {
        let (directory, setting) = (with_library(abi), format!("FERRY_ABI={}", abi.name()));
        let command = tool("mpicc").words("-show main.c -lmpi_abi ./libpart.so").run().succeeds();
        Run::new("env").shell(&command).directory(&directory).run().succeeds();
        mpirun("-n 3 ./a.out").directory(&directory).run().fails_saying(&["libpart.so was built for", &setting]);
    }
}

#[test]
fn or_else_when_a_handle_of_another_abi_is_used() {
    let directory = with_library(Abi::Mpich);
    wrapper(Abi::Mpich, "mpicc").words("-c part.c").directory(&directory).run().succeeds();
    tool("mpicc").words("main.c part.o").directory(&directory).run().succeeds();
    mpirun("-n 3 ./a.out").directory(&directory).run().fails_saying(&["that is MPI_COMM_WORLD", "FERRY_ABI=mpich"]);
}

#[test]
fn a_library_of_crays_mpi_is_refused_by_name() {
    let directory = with_library(Abi::Mpich);
    let script = "cc -shared -x c /dev/null -o libmpi_gnu_123.so.12 && \
        mpicc.mpich -c -fPIC part.c && cc -shared part.o -Wl,--no-as-needed,-rpath,$PWD -L. -l:libmpi_gnu_123.so.12 -o libpart.so";
    Run::new("env").shell(script).directory(&directory).run().succeeds();
    let (phrases, link) = (["libpart.so needs libmpi_gnu_123.so.12", "cannot stand in"], "main.c ./libpart.so");
    our_wrapper(Abi::Mpich, "mpicc").words(link).directory(&directory).run().fails(1, &phrases);
    wrapper(Abi::Mpich, "mpicc").words(link).directory(&directory).run().succeeds();
    mpirun("-n 3 ./a.out").directory(&directory).run().fails_saying(&phrases);
}

/// A directory with `libpart.so`, which a vendor's wrapper has built, and a `main.c` that calls it.
fn with_library(abi: Abi) -> TempDir {
    let directory = scratch();
    let part = "#include <mpi.h>\nint part(void) { return MPI_Barrier(MPI_COMM_WORLD); }";
    let main = "#include <mpi.h>\nint part(void);\nint main(void) { MPI_Init(0, 0); return part() || MPI_Finalize(); }";
    for (name, text) in [("part.c", part), ("main.c", main)] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    wrapper(abi, "mpicc").words("-shared -fPIC part.c -o libpart.so").directory(&directory).run().succeeds();
    directory
}

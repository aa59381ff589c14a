//! Every procedure is called by a program that checks what it does. `abis.rs` shows that each is exported.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ferry_api::Api;
use ferry_tests::{Abi, build, build_with, mpirun, repository, scratch};

#[test]
fn the_tour_works_through_the_vendors_abis() {
    for abi in [Abi::OpenMpi, Abi::Mpich] {
        let directory = scratch();
        mpirun("-n 3").directory(&directory).arg(build("tour/main", abi)).run().succeeds();
    }
}

#[test]
fn every_procedure_is_called() {
    let api = Api::load();
    let mut called = BTreeSet::new();
    let large = header_for_large_counts(&api);
    for flags in [&[][..], &["-include", large.to_str().unwrap(), "-Werror=incompatible-pointer-types"]] {
        called.extend(calls_of(&build_with("tour/main", Abi::Standard, flags), "-n 3", "", 0));
        called.extend(calls_of(&build_with("random/main", Abi::Standard, flags), "-n 2", "1 700", 0));
    }
    let plain = "attributes communicators datatypes errors messages partitioned ports sessions spawn texts windows";
    let special = [
        ("files", "", "data", 0),
        ("file_views", "", "data", 0),
        ("tool_interface", "--mca connect_timeout 77 --mca pml_monitoring_enable 2", "", 0),
        ("launch/ending", "", "abort 7", 7),
    ];
    for (name, flags, arguments, status) in plain.split(' ').map(|name| (name, "", "", 0)).chain(special) {
        called.extend(calls_of(&build(name, Abi::Standard), &format!("-n 3 {flags}"), arguments, status));
    }

    let in_c = api.procedures.iter().filter(|procedure| !procedure.is("extension") && !procedure.is("fortran"));
    let names = in_c.flat_map(|it| it.sizes().iter().map(|&large| it.c_name() + if large { "_c" } else { "" }));
    assert_eq!(names.filter(|name| !called.contains(name)).collect::<Vec<_>>(), [""; 0], "no test calls these");
}

/// The loader binds a function at its first call, and can tell of that. What it binds before `main` proves nothing.
fn calls_of(program: &Path, flags: &str, arguments: &str, status: i32) -> Vec<String> {
    let (directory, logs) = (scratch(), scratch());
    let tracing = format!("-x LD_DEBUG=bindings -x LD_DEBUG_OUTPUT={}/log", logs.path().display());
    mpirun(flags).words(&tracing).directory(&directory).arg(program).words(arguments).run().fails(status, &[]);
    let calls_in = |log: String| {
        let once_running = log.split_once("transferring control").unwrap_or_default().1;
        once_running.lines().filter_map(|line| Some(line.split(['`', '\'']).nth(1)?.to_owned())).collect::<Vec<_>>()
    };
    logs.path().read_dir().unwrap().flat_map(|log| calls_in(fs::read_to_string(log.unwrap().path()).unwrap())).collect()
}

/// Makes a program call the `_c` form of every procedure that has one.
fn header_for_large_counts(api: &Api) -> PathBuf {
    let growing = api.procedures.iter().filter(|procedure| procedure.has_large_form());
    let renamings: String = growing.map(|procedure| format!("#define {0} {0}_c\n", procedure.c_name())).collect();
    let path = repository().join("target/large_counts.h");
    fs::write(&path, format!("#include <mpi.h>\n#define LARGE_COUNTS\n{renamings}")).unwrap();
    path
}

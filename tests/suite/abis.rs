//! The table and the libraries, held to the headers and libraries that Debian has for Open MPI and MPICH.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use ferry_api::Api;
use ferry_api::generate::{exports, header};
use ferry_tests::{Abi, Run, mpirun, prefix, repository, scratch, wrapper};

const VENDORS: [Abi; 2] = [Abi::OpenMpi, Abi::Mpich];

#[test]
fn constants_and_handles_have_the_vendors_values() {
    let api = Api::load();
    for abi in VENDORS {
        let declared = words(&wrapper(abi, "mpicc").words("-E -dD -x c -").input(b"#include <mpi.h>").run().succeeds());
        let mut conditions = Vec::new();
        for constant in api.families.iter().flat_map(|family| &family.constants) {
            // Open MPI 4.1's header has the removed combiners only as traps.
            let is_trap =
                abi == Abi::OpenMpi && constant.name.contains("COMBINER") && constant.name.ends_with("_INTEGER");
            if let Some(value) = constant.value(abi).filter(|_| declared.contains(constant.name) && !is_trap) {
                conditions.push(format!("(long){} == {value}", constant.name));
            }
        }
        for handle in api.handles.iter().flat_map(|kind| &kind.handles).filter(|handle| declared.contains(handle.name))
        {
            match (abi, handle.open_mpi_object) {
                // Debian's MPICH was built without this type, and Open MPI traps these two.
                _ if matches!(handle.name, "MPI_INTEGER16" | "MPI_LB" | "MPI_UB") => {}
                (Abi::OpenMpi, Some(object)) => conditions.push(format!("(void *){} == &{object}", handle.name)),
                _ => conditions.push(format!("(int)(long){} == {}", handle.name, handle.mpich.unwrap())),
            }
        }
        assert!(conditions.len() > 250, "only {} of {abi:?}'s values were found", conditions.len());
        let checks: String = conditions.iter().map(|test| format!("if (!({test})) puts(\"{test}\");\n")).collect();
        let source = format!("#include <mpi.h>\n#include <stdio.h>\nint main(void) {{ {checks} }}");
        assert_eq!(compile_and_run(wrapper(abi, "mpicc"), "values.c", &source), "", "wrong for {abi:?}");
    }
}

#[test]
fn fortrans_constants_and_handles_have_the_vendors_values() {
    let api = Api::load();
    for abi in VENDORS {
        let mut values = Vec::new();
        for family in api.families.iter().filter(|family| family.c_type == "int" && family.name != "limit") {
            let is_odd_one = |value| abi == Abi::Mpich && family.name == "keyval" && value % 2 == 1;
            let in_fortran = |value| value + i64::from(is_odd_one(value));
            values.extend(family.constants.iter().map(|constant| (constant.name, constant.value(abi).map(in_fortran))));
        }
        for handle in api.handles.iter().flat_map(|kind| &kind.handles).filter(|handle| handle.name != "MPI_INTEGER16")
        {
            values.push((handle.name, if abi == Abi::Mpich { handle.mpich } else { handle.open_mpi_fortran }));
        }
        // A name that this version lacks is implicitly a real, and is passed over.
        let check = |(name, value): (&str, Option<i64>)| {
            Some(format!("if (kind({name}) == 4) call compare('{name}', &\n {name}, {})\n", value?))
        };
        let source = format!(
            "use mpi\nimplicit real*8 (m)\ninteger :: n = 0\n{}if (n < 200) print *, 'too few'\ncontains
            subroutine compare(name, theirs, ours)
                character(*) name
                class(*) theirs
                integer ours
                n = n + 1
                if (transfer(theirs, 0) /= ours) print *, name
            end subroutine\nend\n",
            values.into_iter().filter_map(check).collect::<String>()
        );
        assert_eq!(compile_and_run(wrapper(abi, "mpifort"), "values.f90", &source), "", "wrong for {abi:?}");
    }
}

#[test]
fn prototypes_agree_with_mpichs() {
    let declared = words(&wrapper(Abi::Mpich, "mpicc").words("-E -x c -").input(b"#include <mpi.h>").run().succeeds());
    let mut source = String::from("#include <mpi.h>\n");
    // MPICH 4.0 differs from MPI 5.0 in these.
    let differing = ["Psend_init", "Pready_list", "Status_f2f08", "Status_f082f"];
    for procedure in Api::load().procedures.iter().filter(|procedure| !differing.contains(&&*procedure.name)) {
        for &large in procedure.sizes() {
            if declared.contains(&(procedure.c_name() + if large { "_c" } else { "" })) {
                source += &(header::prototype(procedure, Abi::Mpich, large, "") + ";\n");
            }
        }
    }
    assert!(source.lines().count() > 550);
    wrapper(Abi::Mpich, "mpicc").words("-fsyntax-only -x c -").input(source.as_bytes()).run().succeeds();
}

#[test]
fn the_libraries_export_what_the_table_says_and_no_more() {
    let api = Api::load();
    for abi in Abi::ALL {
        let listed: BTreeSet<_> = exports::exports(&api, abi).into_iter().map(|export| export.name).collect();
        let exported = symbols(&library(abi));
        assert_eq!(listed.symmetric_difference(&exported).collect::<Vec<_>>(), [""; 0], "{abi:?}");
    }
}

#[test]
fn every_procedure_of_the_standard_has_glue_and_is_exported() {
    let files = fs::read_dir(repository().join("crates/bindings/src/calls")).unwrap();
    let glue: String = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    let (mut in_c, mut in_fortran) = (Vec::new(), Vec::new());
    for procedure in Api::load().procedures.iter().filter(|procedure| !procedure.is("extension")) {
        let name = procedure.c_name();
        assert!(glue.contains(&format!("\npub fn {}(", procedure.glue)), "{name} has no glue");
        for &large in procedure.sizes().iter().filter(|_| !procedure.is("fortran")) {
            in_c.push(name.clone() + if large { "_c" } else { "" });
        }
        in_fortran.extend(procedure.in_fortran().then(|| name.to_lowercase() + "_"));
    }
    assert!(in_c.len() >= 690, "MPI 5.0 has 690 functions in C, and the table {}", in_c.len());
    for abi in Abi::ALL {
        let exported = symbols(&library(abi));
        for (names, profiling) in [(&in_c, "P"), (&in_fortran, "p")] {
            let names = names.iter().flat_map(|name| [name.clone(), format!("{profiling}{name}")]);
            assert_eq!(names.filter(|name| !exported.contains(name)).collect::<Vec<_>>(), [""; 0], "{abi:?}");
        }
    }
}

#[test]
fn every_procedure_of_the_vendors_is_exported() {
    let directory = PathBuf::from(format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let open_mpi = ["libmpi.so.40", "libmpi_mpifh.so.40", "libmpi_usempif08.so.40"];
    for (abi, names) in VENDORS.into_iter().zip([&open_mpi[..], &["libmpich.so.12", "libmpichfort.so.12"]]) {
        let ours = symbols(&library(abi));
        let is_public = |name: &String| {
            let is_c = name.starts_with("MPI_") && name.contains(char::is_lowercase) && !name.ends_with("_f");
            let is_fortran = name.starts_with("mpi_") && name.ends_with('_') && !name.contains("_f90_");
            // MPICH 4.0 has three procedures that the standard later named otherwise.
            (is_c && !name.ends_with("_f08") || is_fortran) && !name.starts_with("mpi_delete_error")
        };
        let theirs = names.iter().flat_map(|name| symbols(&directory.join(name))).filter(is_public);
        assert_eq!(theirs.filter(|name| !ours.contains(name)).collect::<Vec<_>>(), [""; 0], "{abi:?}");
    }
}

#[test]
fn the_libraries_need_only_the_c_runtime() {
    for abi in Abi::ALL {
        let dynamic = Run::new("readelf").arg("-d").arg(library(abi)).run().succeeds();
        for needed in dynamic.lines().filter(|line| line.contains("NEEDED")) {
            assert!(
                ["[libc.so", "[libm.so", "[libgcc_s.so", "[ld-linux"].iter().any(|name| needed.contains(name)),
                "{needed}"
            );
        }
    }
}

fn library(abi: Abi) -> PathBuf {
    prefix()
        .join(["lib/libmpi_abi.so.1", "lib/ferry/openmpi/libmpi.so.40", "lib/ferry/mpich/libmpi.so.12"][abi as usize])
}

fn symbols(library: &Path) -> BTreeSet<String> {
    let listing = Run::new("nm").words("-D --defined-only --format=just-symbols").arg(library).run().succeeds();
    listing.lines().map(String::from).collect()
}

fn words(text: &str) -> BTreeSet<String> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').map(String::from).collect()
}

fn compile_and_run(compiler: Run, name: &str, source: &str) -> String {
    let directory = scratch();
    fs::write(directory.path().join(name), source).unwrap();
    compiler.directory(&directory).arg("-w").arg(name).run().succeeds();
    mpirun("-n 1").arg(directory.path().join("a.out")).run().succeeds()
}

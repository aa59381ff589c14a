//! Builds the programs of `projects/stack` against Debian's libraries, with Open MPI's and MPICH's own files out of reach.

use crate::{Abi, Run, mpirun, prefix, repository, scratch};

/// Each program is its name, its wrapper, its source and its libraries. `@ABI@` stands for the ABI's name.
pub fn build_and_run(abi: Abi, programs: &[[&str; 4]]) {
    let (directory, sources) = (scratch(), repository().join("tests/projects/stack"));
    let own_prefix = prefix().join(format!("lib{}", abi.directory()));
    let isolated = |script: &str| {
        let architecture = format!("{}-linux-gnu", std::env::consts::ARCH);
        let mut sandbox = Run::new("bwrap").words("--dev-bind / /");
        for (root, name) in [("include", "mpich"), ("lib", "mpich"), ("lib", "openmpi"), ("lib", "fortran")] {
            sandbox = sandbox.words(&format!("--tmpfs /usr/{root}/{architecture}/{name}"));
        }
        let sandbox =
            sandbox.words("--ro-bind /dev/null /usr/bin/opal_wrapper --ro-bind /dev/null /usr/bin/mpicc.mpich");
        let sandbox = sandbox.env("XDG_CACHE_HOME", repository().join("target/cache")).env("SOURCES", &sources);
        let sandbox = sandbox.env("P", prefix()).env("OWN", &own_prefix).directory(&directory);
        sandbox.shell(&script.replace("@ABI@", abi.name())).run().succeeds();
    };

    let names = Vec::from_iter(programs.iter().map(|[name, ..]| *name));
    isolated(&format!(
        r#"cmake -S "$SOURCES" -B cmake -DMPI_HOME="$OWN" -DFLAVOUR=@ABI@ '-DPROGRAMS={}' && cmake --build cmake"#,
        names.join(";")
    ));
    for [name, wrapper, source, libraries] in programs {
        let includes = "-I/usr/include/hdf5/@ABI@ -I/usr/lib/petsc/include";
        isolated(&format!(
            r#"FERRY_ABI=@ABI@ "$P/bin/{wrapper}" {includes} "$SOURCES/{source}" {libraries} -o {name}"#
        ));
        for program in [format!("./{name}"), format!("cmake/{name}")] {
            assert_eq!(
                mpirun("-n 3").arg(&program).directory(&directory).run().succeeds(),
                "Ferry is right\n",
                "{program}"
            );
        }
    }
}

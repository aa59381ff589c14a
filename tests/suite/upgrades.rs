//! What the last release has built and stored, once this one is installed in its place. That release is built from git's history.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use ferry_tests::{Abi, prefix, repository};

use crate::checkpoints::{STOPPED, Site};

const RELEASE: &str = "a8f3851";

static RELEASED: LazyLock<PathBuf> = LazyLock::new(|| {
    let source = repository().join("target").join(RELEASE);
    let script = format!(
        "mkdir -p \"$0\"; git archive {RELEASE} | tar -x -C \"$0\"; cd \"$0\"; cargo xtask install --quick --prefix prefix"
    );
    let mut build = Command::new("sh");
    build.args(["-ec", &script]).arg(&source).current_dir(repository()).env_remove("CARGO_TARGET_DIR");
    assert!(build.status().unwrap().success());
    source
});

/// Has the release in `own`, and its source in `source`.
fn released_site() -> Site {
    let site = Site::with_marathon(Abi::Standard);
    site.shell(&format!("ln -s '{}' source; cp -a source/prefix own", RELEASED.display())).succeeds();
    site
}

fn upgrade(site: &Site) {
    site.shell(&format!("rm -r own; cp -a '{}' own", prefix().display())).succeeds();
}

#[test]
fn its_binaries_run() {
    let site = released_site();
    let fortran = ["fortran_include.f", "fortran_module.f90", "fortran_f08.F90"].map(|name| ("mpifort -w", name));
    let mut programs = Vec::new();
    for (wrapper, name) in fortran.into_iter().chain([("mpicc -Isource/tests/programs", "random/main.c")]) {
        let program = format!("./program{}", programs.len());
        site.shell(&format!("own/bin/{wrapper} source/tests/programs/{name} -o {program} -lm")).succeeds();
        programs.push(program);
    }
    site.shell("own/bin/mpicc source/tests/projects/which.c -o which").succeeds();
    upgrade(&site);
    for program in programs {
        site.shell(&format!("own/bin/mpirun -n 3 {program} 1 50")).succeeds();
    }
    assert_eq!(site.shell("./which; own/bin/mpirun -n 3 ./which").succeeds(), "Ferry on 1\nFerry on 3\n");
}

#[test]
fn its_profiles_open_with_the_same_figures() {
    let site = released_site();
    site.shell("own/bin/mpicc source/examples/heat.c -lm; own/bin/mpirun -n 3 --profile run.json ./a.out 50 200")
        .succeeds();
    let before = site.shell("own/bin/ferry report run.json").succeeds();
    upgrade(&site);
    let after = site.shell("own/bin/ferry report run.json").succeeds();
    let rows = |report: &str| -> Vec<String> {
        let is_figure =
            |line: &&str| ["MPI_", "Run time", "Point to point"].iter().any(|it| line.trim_start().starts_with(it));
        report.lines().filter(is_figure).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")).collect()
    };
    assert!(rows(&after).len() > 5 && rows(&before).starts_with(&rows(&after)), "{before}{after}");
}

#[test]
fn its_checkpoints_restart() {
    let site = released_site();
    site.shell("own/bin/mpicc source/tests/programs/marathon.c -o marathon").succeeds();
    let job = site.start("own/bin/mpirun -n 3 ./marathon");
    site.await_rounds();
    site.shell("own/bin/ferry checkpoint $(cat pid) saved --stop").succeeds();
    site.await_end(job).fails(STOPPED, &[]);
    upgrade(&site);
    let job = site.start("own/bin/ferry restart saved");
    site.await_rounds();
    site.checkpoint("saved --stop").succeeds();
    site.await_end(job).fails(STOPPED, &[]);
    site.finish(site.start("own/bin/ferry restart saved"), 3);
}

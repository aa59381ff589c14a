//! Build systems find Ferry, and not the system's MPIs, in a prefix that was moved to a path with a space.

use ferry_tests::{Run, TempDir, path_with, prefix, repository, scratch};

const EVERY_LANGUAGE: &[&str] = &["c", "cc", "f90"];

#[test]
fn cmake() {
    builds("cmake -B cmake -DCMAKE_RUNTIME_OUTPUT_DIRECTORY=$PWD && cmake --build cmake", EVERY_LANGUAGE);
}

#[test]
fn meson() {
    builds("meson setup meson && ninja -C meson && cp meson/which-c meson/which-cc meson/which-f90 .", EVERY_LANGUAGE);
}

#[test]
fn autoconf() {
    builds("aclocal && autoconf && ./configure && make", EVERY_LANGUAGE);
}

#[test]
fn pkg_config() {
    let search = r#"export PKG_CONFIG_PATH="$PWD/moved ferry/lib/pkgconfig""#;
    builds(&format!(r#"{search} && eval "cc which.c -o which-c $(pkg-config --cflags --libs mpi-c)""#), &["c"]);
}

#[test]
fn environment_modules() {
    let project = project();
    let script = r#". /usr/share/modules/init/sh; mkdir site; ln -s "$PWD/moved ferry/share/modulefiles/ferry" site/ferry
        module use "$PWD/site"; module load ferry; mpicc which.c && mpirun -n 3 ./a.out && echo "$MPI_HOME""#;
    let printed = Run::new("env").shell(script).directory(&project).run().succeeds();
    assert_eq!(printed, format!("Ferry on 3\n{}/moved ferry\n", project.path().display()));
}

/// Runs a script in a copy of `tests/projects`, and then the programs that it made, with `mpirun` and without.
fn builds(script: &str, extensions: &[&str]) {
    let project = project();
    let path = path_with(&project.path().join("moved ferry"));
    let shell = |script: &str| Run::new("env").shell(script).directory(&project).env("PATH", &path).run().succeeds();
    shell(script);
    for extension in extensions {
        assert_eq!(
            shell(&format!("./which-{extension} && mpirun -n 3 ./which-{extension}")),
            "Ferry on 1\nFerry on 3\n"
        );
    }
}

fn project() -> TempDir {
    let project = scratch();
    Run::new("cp").arg("-a").arg(repository().join("tests/projects/.")).arg(project.path()).run().succeeds();
    Run::new("cp").arg("-a").arg(prefix()).arg(project.path().join("moved ferry")).run().succeeds();
    project
}

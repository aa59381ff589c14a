//! Each way to install, and the packages that are built against Ferry. `cargo xtask test --all` runs these, which
//! take minutes and need PyPI and crates.io. Those that install from git see only what is committed.

use std::process::Command;

use ferry_tests::{path_with, prefix, repository, scratch};

const VENV: &str = "/usr/bin/python3 -m venv venv; . venv/bin/activate";
const CLONE: &str = r#"git clone -q "$REPOSITORY" clone"#;

/// Needs the commands in `$PWD/$1/bin`, and uses them for our ABI and for another's with several libraries.
const USE: &str = r#"use() {
    PATH=$PWD/$1/bin:$PATH
    test "$(command -v mpicc)" = "$PWD/$1/bin/mpicc"
    mpicc "$REPOSITORY/tests/projects/which.c" -o which
    mpifort.openmpi "$REPOSITORY/examples/pi.f90" -o pi
    ./which; mpirun -n 3 ./which; mpirun -n 2 ./pi
}"#;
const USED: &str = "Ferry on 1\nFerry on 3\npi is 3.14159265, say 2 ranks\n";

const PRIMES: &str = r#"python "$REPOSITORY/examples/primes.py""#;

#[test]
fn the_tarball_and_the_wheel() {
    script(r#"cd "$REPOSITORY"; cargo xtask dist --quick"#);
    let unpack = r#"mkdir "a b"; tar -xf "$REPOSITORY"/target/dist/*.tar.gz -C "a b" --strip-components=1"#;
    assert_eq!(script(&format!("{unpack}; use 'a b'")), USED);

    let needed = script(&format!("{unpack}; readelf -d a*/lib/libmpi_abi.so.1 a*/bin/ferry | grep NEEDED"));
    let is_basic = |line: &str| ["[libc.", "[libm.", "[libgcc_s.", "[ld-linux"].iter().any(|name| line.contains(name));
    assert!(needed.lines().all(is_basic), "{needed}");

    let install = r#"pip -q install "$REPOSITORY"/target/dist/*.whl mpi4py"#;
    let printed = script(&format!("{VENV}; {install}; use venv; {PRIMES}; mpirun -n 4 {PRIMES}"));
    assert_eq!(printed, format!("{USED}{}{}", primes(1), primes(4)));
}

#[test]
fn pip_from_git() {
    let install = r#"pip -q install --config-settings profile=dev "git+file://$PWD/clone""#;
    assert_eq!(script(&format!("{VENV}; {CLONE}; {install}; rm -rf clone; use venv")), USED);
}

#[test]
fn cargo_from_git() {
    let install = r#"cargo install --debug --root root --git "file://$PWD/clone" ferry-mpi"#;
    assert_eq!(script(&format!("{CLONE}; {install}; rm -rf clone; export XDG_DATA_HOME=$PWD/data; use root")), USED);
}

#[test]
fn mpi4py_builds_on_the_standard_abi() {
    let install = "CFLAGS=-O0 pip -q install --no-cache-dir --no-binary mpi4py mpi4py";
    let needs = "readelf -d $(find venv -name 'MPI.*.so') | grep -q libmpi_abi.so.1";
    assert_eq!(script(&format!("{VENV}; {install}; {needs}; mpirun -n 3 {PRIMES}")), primes(3));
}

#[test]
fn the_mpi_crate_builds() {
    let build = r#"cp -r "$REPOSITORY"/tests/projects/rsmpi/* .; cargo build --target-dir target"#;
    let needs = "readelf -d target/debug/which | grep -q libmpi_abi.so.1";
    assert_eq!(script(&format!("{build}; {needs}; mpirun -n 3 target/debug/which")), "Ferry on 3\n");
}

/// Runs bash in an empty directory with no time limit, and returns what it printed.
#[track_caller]
fn script(text: &str) -> String {
    let (directory, mut bash) = (scratch(), Command::new("bash"));
    bash.args(["-ec", &format!("{USE}\n{text}")]).env("REPOSITORY", repository()).env("PATH", path_with(prefix()));
    let output = bash.current_dir(&directory).output().unwrap();
    assert!(output.status.success(), "{text}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn primes(ranks: u32) -> String {
    format!("2262 primes below 20000, say {ranks} ranks of Ferry\n")
}

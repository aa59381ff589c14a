//! Each way to install, and the packages that are built against Ferry. `cargo xtask test --all` runs these, which
//! take minutes and need PyPI, crates.io and conda-forge. Those that install from git see only what is committed.

use std::process::Command;

use ferry_tests::{Abi, path_with, prefix, repository, scratch, stack};

const VENV: &str = "/usr/bin/python3 -m venv venv; . venv/bin/activate";
const CLONE: &str = r#"git clone -q "$REPOSITORY" clone"#;

/// Needs the commands in `$PWD/$1/bin`, and uses them for our ABI and for another's with several libraries.
const USE: &str = r#"use() {
    PATH=$PWD/$1/bin:$PATH
    test "$(command -v mpicc)" = "$PWD/$1/bin/mpicc"
    mpicc "$REPOSITORY/tests/projects/which.c" -o which
    mpifort.openmpi "$REPOSITORY/examples/pi.f90" -o pi
    FERRY_ABI=mpich mpifort "$REPOSITORY/examples/pi.f90" -o pi-mpich
    ./which; mpirun -n 3 ./which; mpirun -n 2 ./pi; mpirun -n 2 env ./pi-mpich
}"#;
const USED: &str = "Ferry on 1\nFerry on 3\npi is 3.14159265, say 2 ranks\npi is 3.14159265, say 2 ranks\n";

/// The launcher and the ranks alike, by that glibc's own loader.
const ON_OLD_GLIBC: &str = r#"mv "a b" ferry; tools=~/.cache/ferry/linux-64; old=$tools/x86_64-conda-linux-gnu/sysroot/lib64
    FERRY_CC=$tools/bin/x86_64-conda-linux-gnu-gcc ferry/bin/mpicc "$REPOSITORY/examples/heat.c" -lm -o heat
    bwrap --dev-bind / / --ro-bind $old/ld-2.28.so "$(realpath /lib64/ld-linux-x86-64.so.2)" --setenv LD_LIBRARY_PATH $old:$tools/lib \
        ferry/bin/mpirun -n 4 ./heat 50 200"#;

/// What is installed afterwards vanishes with the mount namespace.
const PRIVATE_SYSTEM: &str = r#"mkdir layers; mount -t tmpfs none layers
    for top in usr etc var; do
        mkdir layers/$top{,.work}; mount -t overlay -o lowerdir=/$top,upperdir=layers/$top,workdir=layers/$top.work none /$top
    done"#;

/// Builds each of the Fortran tests by a command, and runs it.
const FORTRAN: &str = r#"export XDG_CACHE_HOME=$PWD/cache; programs=$REPOSITORY/tests/programs; fortran() {
    for source in fortran_include.f fortran_module.f90 fortran_f08.F90 fortran_integers.F90; do
        "$@" -w "$programs/$source"; mpirun -n 3 ./a.out
    done
}"#;

const PRIMES: &str = r#"python "$REPOSITORY/examples/primes.py""#;

#[test]
fn the_tarball_the_wheel_and_the_debian_package() {
    script(r#"cd "$REPOSITORY"; cargo xtask dist --quick"#);
    let unpack =
        r#"mkdir "a b"; tar -xf "$REPOSITORY"/target/dist/*-$(uname -m)-linux.tar.gz -C "a b" --strip-components=1"#;
    assert_eq!(script(&format!("{unpack}; use 'a b'")), USED);

    let needed = script(&format!("{unpack}; readelf -d a*/lib/libmpi_abi.so.1 a*/bin/ferry | grep NEEDED"));
    let is_basic = |line: &str| {
        ["[libc.", "[libm.", "[libdl.", "[libpthread.", "[libgcc_s.", "[ld-linux"]
            .iter()
            .any(|name| line.contains(name))
    };
    assert!(needed.lines().all(is_basic), "{needed}");

    let newest = "find a* -type f -exec objdump -T {} + 2>&1 | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1";
    assert_eq!(script(&format!("{unpack}; {newest}")), "GLIBC_2.28\n");
    assert!(script(&format!("{unpack}; {ON_OLD_GLIBC}")).ends_with("correct\n"));

    let install = r#"dpkg -i "$REPOSITORY"/target/dist/*_$(dpkg --print-architecture).deb >&2
        update-alternatives --set mpi /usr/lib/ferry/bin/mpicc >&2; update-alternatives --set mpirun /usr/lib/ferry/bin/mpirun >&2
        ln -s /usr system; use system; dpkg -r ferry-mpi >&2; readlink -f /usr/bin/mpicc | grep -c -v ferry"#;
    assert_eq!(script_in(&["unshare", "--mount"], &format!("{PRIVATE_SYSTEM}; {install}")), format!("{USED}1\n"));

    let install = r#"pip -q install "$REPOSITORY"/target/dist/*_$(uname -m).whl mpi4py"#;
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
fn the_conda_recipe() {
    let create = "micromamba create --yes --quiet --channel conda-forge";
    let build =
        "tools/bin/rattler-build build --recipe clone/packaging/conda --channel conda-forge --output-dir channel";
    let install = format!(r#"{create} --prefix "$PWD/ferry" --channel "file://$PWD/channel" ferry-mpi"#);
    assert_eq!(
        script(&format!(
            r#"{CLONE}; ({create} --prefix "$PWD/tools" rattler-build; {build}; {install}) >&2; use ferry"#
        )),
        USED
    );
}

#[test]
fn programs_are_built_against_debians_solvers() {
    let scalapack = ["scalapack", "mpifort", "scalapack.f90", "-lscalapack-@ABI@"];
    stack::build_and_run(Abi::Mpich, &[scalapack]);
    let others = [
        scalapack,
        ["fftw", "mpicc", "fftw.c", "-lfftw3_mpi -lfftw3 -lm"],
        ["boost", "mpicxx", "boost.cc", "-lboost_mpi -lboost_serialization"],
        ["petsc", "mpicc", "petsc.c", "-lpetsc_real"],
        ["petsc_fortran", "mpifort", "petsc.F90", "-lpetsc_real"],
    ];
    stack::build_and_run(Abi::OpenMpi, &others);
}

#[test]
fn flang_passes_the_fortran_tests() {
    script(&format!("{FORTRAN}; export FERRY_FC=flang-22; fortran mpifort; fortran mpifort -fdefault-integer-8"));
}

/// With Ferry's modules, and with Intel MPI's own.
#[test]
fn so_does_intels_compiler() {
    let install = r#"micromamba create --yes --quiet --channel conda-forge --prefix "$PWD/ifx" ifx_impl_linux-64; /usr/bin/python3 -m venv venv; venv/bin/pip -q install impi-devel"#;
    let intels = "$FERRY_FC -I venv/include -I venv/include/mpi -L venv/lib -Wl,--no-as-needed";
    script(&format!(
        r#"{FORTRAN}; {install}; export FERRY_FC="$PWD/ifx/bin/ifx -static-intel"
        fortran mpifort -DSECTIONS; fortran mpifort -DSECTIONS -i8; fortran {intels} -DSECTIONS -lmpifort -lmpi
        for binding in mpif_h mpi; do
            $FERRY_FC -i8 -I venv/include/mpi/ilp64 -I venv/include -DILP64 -DUSE_$binding "$programs/fortran_integers.F90" \
                -L venv/lib -lmpi_ilp64 -lmpifort -lmpi
            mpirun -n 3 ./a.out | grep -q 'Ferry has integers of 8 bytes'
        done"#
    ));
}

#[test]
fn mpi4py_builds_on_the_standard_abi() {
    let install = "CFLAGS=-O0 pip -q install --no-cache-dir --no-binary mpi4py mpi4py";
    let needs = "readelf -d $(find venv -name 'MPI.*.so') | grep -q libmpi_abi.so.1";
    assert_eq!(script(&format!("{VENV}; {install}; {needs}; mpirun -n 3 {PRIMES}")), primes(3));
}

#[test]
fn mpi4pys_wheel_is_kept_from_an_mpi_in_its_environment() {
    let run = format!(r#""$REPOSITORY/target/prefix/bin/mpirun" -n 3 {PRIMES}"#);
    let printed = script(&format!("{VENV}; pip -q install mpi4py; {run}; pip -q install impi-rt; {run}"));
    assert_eq!(printed, primes(3).repeat(2));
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
    script_in(&[], text)
}

#[track_caller]
fn script_in(wrapper: &[&str], text: &str) -> String {
    let (directory, mut bash) = (scratch(), Command::new("env"));
    bash.args(wrapper)
        .args(["bash", "-ec", &format!("{USE}\n{text}")])
        .env("REPOSITORY", repository())
        .env("PATH", path_with(prefix()));
    let output = bash.current_dir(&directory).output().unwrap();
    assert!(output.status.success(), "{text}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn primes(ranks: u32) -> String {
    format!("2262 primes below 20000, say {ranks} ranks of Ferry\n")
}

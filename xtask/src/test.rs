//! Runs every test, after installing what the tests need.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};

use crate::install::install;
use crate::{cargo, criu, run, workspace};

/// Debian's names.
const PACKAGES: &[&str] = &[
    // The other MPIs: their headers and libraries to build against, and their launchers.
    "libmpich-dev libopenmpi-dev mpich openmpi-bin",
    // Other users of the library.
    "g++ gfortran gfortran-11 python3 python3-mpi4py",
    // A distribution's library to build against, containers, modulefiles, and a tool that the loader's auditor would upset.
    "bubblewrap environment-modules libhdf5-mpich-dev libhdf5-openmpi-dev valgrind",
    // Build systems, and the manual's reader.
    "autoconf autoconf-archive automake cmake make man-db meson pkgconf",
    // The shells that completions are for.
    "fish zsh",
    // A cluster on one machine.
    "iproute2 libfabric1 libpmix-dev munge openssh-client openssh-server procps slurm-client slurmctld slurmd",
    // Another batch system, and a file's capabilities.
    "gridengine-client gridengine-exec gridengine-master libcap2-bin",
    // An NFS server for the emulated node.
    "nfs-kernel-server",
    // UCX, and the headers for the stand-in provider.
    "libfabric-dev libucx0",
    // The headers for the stand-in GPUs.
    "libamdhip64-dev python3-pip",
    // Debuggers' tools, a terminal with a display for it, and a browser for the page of a profile.
    "binutils chromium gdb xauth xterm xvfb",
    // Linters.
    "mypy pyflakes3 shellcheck",
];

const PACKAGES_FOR_ALL: &str = "git lammps lammps-examples libclang-dev python3-dev python3-venv \
    flang-22 libboost-mpi-dev libfftw3-mpi-dev libflang-22-dev libpetsc-real-dev libscalapack-mpich-dev libscalapack-openmpi-dev";

/// The suite's modules that try the launcher and the packaging, and not the library's entry points, or that need the
/// switches of a quick build.
const NOT_ON_RELEASE: &str = "batch_systems build_systems checkpoints checks clusters command_lines containers doctor endings fast_paths launcher layers manual other_launchers parameters placement providers upgrades vendor_abis";
/// These only wait for a network's time limits.
const WAITING: [&str; 2] = ["a_stopped_rank_is_not_lost", "when_one_of_three_hosts_is_cut_off"];

/// The arguments go to the test binaries: a name picks the tests that contain it.
pub fn test(all: bool, quick: bool, arguments: &[String]) -> Result<()> {
    install_packages(&PACKAGES.join(" "))?;
    if all {
        install_packages(PACKAGES_FOR_ALL)?;
    }
    let (mut test, quick_prefix) = (cargo(), workspace().join("target/prefix"));
    install(&quick_prefix, true)?;
    test.args(["test", "--workspace", "--no-fail-fast"]).args(all.then_some("--features=ferry-tests/all"));
    test.arg("--").args(arguments).env("FERRY_TEST_PREFIX", &quick_prefix);
    test.env("FERRY_TEST_CUDA_HEADERS", cuda_headers()?);
    if is_root() {
        install_packages(criu::PACKAGES)?;
        test.env("FERRY_CRIU", criu::provide()?);
    } else {
        eprintln!("Leaving out the tests of clusters and checkpoints, which only root can set up.");
        test.args([
            "--skip",
            "batch_systems::",
            "--skip",
            "clusters::",
            "--skip",
            "checkpoints::",
            "--skip",
            "upgrades::",
        ]);
    }
    if quick {
        return run(&mut test);
    }
    // The tests leave the processors idle for much of their time.
    let (release_prefix, mut build) = (workspace().join("target/release-prefix"), Command::new("nice"));
    build.arg("-n19").arg(env::current_exe()?).args(["install", "--prefix"]).arg(&release_prefix);
    together(|| run(&mut test), || run(&mut build))?;
    let fabrics = || if is_root() && arguments.is_empty() { test_fabrics(&release_prefix) } else { Ok(()) };
    together(|| test_release(&release_prefix, arguments), fabrics)
}

fn together(first: impl FnOnce() -> Result<()>, second: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread::scope(|scope| {
        let second = scope.spawn(second);
        first().and(second.join().expect("it does not panic"))
    })
}

fn test_fabrics(prefix: &Path) -> Result<()> {
    run(Command::new(workspace().join("lab/fabrics")).arg(prefix).args(["programs", "transport"]))
}

/// A release build has entry points of its own, with the short paths inline.
fn test_release(prefix: &Path, arguments: &[String]) -> Result<()> {
    let skipped = NOT_ON_RELEASE.split(' ').map(|module| format!("--skip={module}::"));
    let skipped = skipped.chain(WAITING.map(|test| format!("--skip={test}")));
    let mut test = cargo();
    test.args(["test", "--workspace", "--test=suite", "--"]).args(skipped).args(arguments);
    run(test.env("FERRY_TEST_PREFIX", prefix).env("FERRY_TEST_CUDA_HEADERS", cuda_headers()?))
}

/// Debian has them only in `non-free`, so they come from NVIDIA's package for Python.
fn cuda_headers() -> Result<PathBuf> {
    let root = env::home_dir().context("there is no home directory")?.join(".cache/ferry/cuda");
    let headers = root.join("nvidia/cuda_runtime/include");
    if !headers.exists() {
        let mut pip = Command::new("/usr/bin/python3");
        run(pip
            .args(["-m", "pip", "install", "--quiet", "--no-deps", "nvidia-cuda-runtime-cu12", "--target"])
            .arg(root))?;
    }
    Ok(headers)
}

fn install_packages(packages: &str) -> Result<()> {
    let Ok(listing) = Command::new("dpkg-query").args(["-W", "-f=${db:Status-Status} ${Package}\n"]).output() else {
        eprintln!("This is not Debian, so see to it yourself that these are installed: {packages}");
        return Ok(());
    };
    let listing = String::from_utf8_lossy(&listing.stdout);
    let installed: Vec<_> = listing.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<_> = packages.split(' ').filter(|package| !installed.contains(package)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let apt = || {
        let mut apt = Command::new(if is_root() { "env" } else { "sudo" });
        apt.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]);
        apt
    };
    run(apt().arg("update"))?;
    run(apt().args(["install", "-y", "--no-install-recommends"]).args(missing))
}

fn is_root() -> bool {
    fs::metadata("/proc/self").is_ok_and(|process| std::os::unix::fs::MetadataExt::uid(&process) == 0)
}

//! Builds the programs in `tests/programs` and runs them under an installed Ferry.
//!
//! ```text
//! check("ring", &[1, 3]);                               // every ABI, on 1 and on 3 ranks
//! check_with("ring", Abi::Standard, 4, TCP);            // one ABI, with flags for mpirun
//! mpirun("-n 2").arg(build("faults", Abi::Mpich)).arg("abort").run().fails(7, &["rank 1"]);
//! ```
//!
//! The prefix is the one that `FERRY_TEST_PREFIX` names, or else `target/prefix`, where `cargo xtask test` installs.

mod build;
mod cluster;
mod places;
mod run;
pub mod stack;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

pub use build::{build, build_with, our_wrapper, wrapper};
pub use cluster::Cluster;
pub use ferry_api::Abi;
pub use places::marked;
pub use run::{Checked, Outcome, Run, Running, eventually, is_alive};
pub use tempfile::TempDir;

/// Flags that force a transport.
pub const TCP: &str = "--mca btl tcp,self";
pub const OFI: &str = "--mca btl ofi,self -x FI_PROVIDER=tcp -x FI_TCP_IFACE=lo";
pub const UCX: &str = "--mca btl ucx,self -x UCX_TLS=tcp";

/// Runs `programs/NAME.c`, built for each ABI, on each number of ranks.
#[track_caller]
pub fn check(name: &str, rank_counts: &[u32]) {
    for abi in Abi::ALL {
        for &ranks in rank_counts {
            check_with(name, abi, ranks, "");
        }
    }
}

/// Runs `programs/NAME.c` once, with more flags for `mpirun`, and returns what it printed.
#[track_caller]
pub fn check_with(name: &str, abi: Abi, ranks: u32, flags: &str) -> String {
    mpirun(&format!("{flags} -n {ranks}")).arg(build(name, abi)).run().succeeds()
}

/// Our `mpirun`, with flags that spaces separate.
pub fn mpirun(flags: &str) -> Run {
    tool("mpirun").words(flags)
}

/// One of the prefix's commands.
pub fn tool(name: &str) -> Run {
    Run::new(prefix().join("bin").join(name))
}

pub fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let prefix = env::var_os("FERRY_TEST_PREFIX").map_or_else(|| repository().join("target/prefix"), Into::into);
        prefix.canonicalize().unwrap_or_else(|_| panic!("no Ferry in {}; run `cargo xtask test`", prefix.display()))
    });
    &PREFIX
}

/// `PATH` with a prefix's commands first.
pub fn path_with(prefix: &Path) -> String {
    format!("{}:{}", prefix.join("bin").display(), env::var("PATH").unwrap())
}

/// One of the `ferry` crate's examples, which `cargo test` builds beside the tests.
pub fn rust_example(name: &str) -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(2).unwrap().join("examples").join(name)
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// An empty directory that is removed when dropped.
pub fn scratch() -> TempDir {
    tempfile::tempdir().unwrap()
}

//! Three hosts, `h1` to `h3`, made of namespaces by the script `tests/cluster`. Commands run on a fourth, `head`.

use std::ffi::OsStr;
use std::path::Path;

use crate::{Run, Running, TempDir, eventually, prefix, repository, scratch};

pub struct Cluster {
    keeper: Running,
    directory: TempDir,
}

impl Cluster {
    pub fn with_ssh() -> Self {
        Self::start("ssh")
    }

    pub fn with_slurm() -> Self {
        Self::start("slurm")
    }

    pub fn with_grid_engine() -> Self {
        Self::start("grid_engine")
    }

    /// Where commands run. Every host sees it.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Run {
        let keeper = self.keeper.id();
        let enter = format!("--target={keeper} --net --uts --mount --pid=/proc/{keeper}/ns/pid_for_children");
        let inside = Run::new("nsenter").words(&enter).args(["env", "--chdir"]).arg(self.directory());
        inside.arg(program).env("SLURM_CONF", self.directory().join("slurm.conf"))
    }

    pub fn mpirun(&self, flags: &str) -> Run {
        self.command(prefix().join("bin/mpirun")).words(flags)
    }

    /// The bytes that have left host `hN` by its cable.
    pub fn bytes_from(&self, host: u32) -> u64 {
        let table = self.command("cat").arg("/proc/net/dev").run().succeeds();
        let counters = table.split_once(&format!("cable{host}:")).unwrap().1;
        counters.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn cut_cable(&self, host: u32) {
        self.command("ip").words(&format!("link set cable{host} nomaster")).run().succeeds();
    }

    /// Waits until no host has a living process with one of these names.
    #[track_caller]
    pub fn await_end_of(&self, names: &str) {
        let is_gone = || self.command("pgrep").words("--runstates=D,R,S,T --exact").arg(names).run().status == 1;
        eventually(&format!("{names} had ended on every host"), is_gone);
    }

    fn start(service: &str) -> Self {
        let directory = scratch();
        let unshare = Run::new("unshare").words("--net --uts --pid --fork --kill-child --mount-proc");
        let keeper = unshare.arg(repository().join("tests/cluster")).arg(directory.path()).arg(service).start();
        keeper.await_output(|text| text.ends_with("ready\n"));
        Self { keeper, directory }
    }
}

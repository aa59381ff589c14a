//! Joining a job that another launcher started: `srun`, Hydra or Open MPI's `mpirun`.

mod local_peers;
mod pmi;
mod pmix;

use std::collections::HashSet;
use std::ffi::{c_int, c_void};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::{env, process};

use ferry_params::Params;
use ferry_system::topology::Hardware;
use ferry_system::{host_name, random};

use crate::protocol::{Description, Identity};
use crate::{Error, RankMap, Result, tripwires};

/// Where launchers say how many processes they started, whether or not they offer a way to join them.
const SIZE_VARIABLES: [&str; 4] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "MV2_COMM_WORLD_SIZE"];

/// Where launchers say how to join them.
pub const CONTACT_VARIABLES: [&str; 4] = ["PMI_FD", "PMI_PORT", "PMIX_NAMESPACE", "PMIX_RANK"];

const PROGRAM_KEY: &str = "ferry-program";

pub struct Foreign {
    pub server: Box<dyn ProcessManager>,
    /// Whether MPI is finalized. The PMI or PMIx finalize waits for exit, since a later session could not connect
    /// again.
    pub finalized: AtomicBool,
    process: u32,
    app_number: OnceLock<u32>,
}

/// What PMI and PMIx have in common.
pub trait ProcessManager: Send + Sync {
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;
    /// Waits for every rank, and makes what they have put visible.
    fn fence(&self) -> Result<()>;
    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>>;
    /// A number for each rank's host, if the server knows.
    fn hosts(&self) -> Option<Vec<u32>>;
    fn publish_name(&self, service: &str, port: &str) -> Result<()>;
    fn lookup_name(&self, service: &str) -> Result<String>;
    fn unpublish_name(&self, service: &str) -> Result<()>;
    fn abort(&self, status: u8);
    fn finalize(&self);
}

/// What a server says of a rank as it connects.
struct RankInfo {
    rank: u32,
    size: u32,
    app_number: u32,
    universe_size: u32,
}

type Connected = (Box<dyn ProcessManager>, RankInfo);

impl Foreign {
    pub fn is_offered() -> bool {
        CONTACT_VARIABLES.into_iter().any(|name| tripwires::real_value(name).is_some())
    }

    /// Gives nothing if no launcher started this process. Collective.
    pub fn join(params: &Params, hardware: &Hardware) -> Result<Option<(Arc<Self>, Identity, OwnedFd)>> {
        let Some((server, info)) = connect(params)? else { return Ok(None) };
        if info.rank == 0 {
            server.put("ferry-job", &random::<40>())?;
        }
        if is_slurm() {
            server.put(PROGRAM_KEY, &program_digest())?;
        }
        let layout = layout(&*server, info.size)?;
        server.fence()?;
        let drawn = server.get(0, "ferry-job")?;
        let parts = drawn.split_first_chunk().and_then(|(id, secret)| Some((*id, secret.try_into().ok()?)));
        let (id, secret) = parts.ok_or_else(|| Error::Refused("the launcher has damaged the job's secret".into()))?;
        let (id, universe_size) = (u64::from_le_bytes(id), info.universe_size.max(info.size));
        let job = Description { id, secret, layout, universe_size, parent: None };

        let (memory, (oversubscribed, bindings)) = local_peers::exchange(&job, info.rank, hardware, || server.fence())?;
        let ancestor = Some(local_peers::launching_ancestor());
        let identity =
            Identity { job, rank: info.rank, app_number: info.app_number, oversubscribed, bindings, ancestor };
        let foreign = Arc::new(Self {
            server,
            finalized: AtomicBool::new(false),
            process: process::id(),
            app_number: OnceLock::new(),
        });
        foreign.clone().finalize_at_exit();
        Ok(Some((foreign, identity, memory)))
    }

    /// Slurm does not say which line of a `--multi-prog` file a rank comes from. So programs are numbered in the order of their
    /// first ranks, when that is first asked.
    pub fn app_number(&self, me: &Identity) -> u32 {
        let count_earlier = || {
            let own = self.server.get(me.rank, PROGRAM_KEY).ok()?;
            let programs = (0..me.rank).map_while(|rank| self.server.get(rank, PROGRAM_KEY).ok());
            Some(programs.take_while(|program| *program != own).collect::<HashSet<_>>().len() as u32)
        };
        *self
            .app_number
            .get_or_init(|| (me.app_number == 0 && is_slurm()).then(count_earlier).flatten().unwrap_or(me.app_number))
    }

    fn finalize_at_exit(self: Arc<Self>) {
        unsafe extern "C" {
            fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
        }
        extern "C" fn finalize(foreign: *mut c_void) {
            // SAFETY: the reference that was leaked below.
            let foreign = unsafe { &*foreign.cast::<Foreign>() };
            if foreign.process == process::id() && foreign.finalized.swap(false, Ordering::Relaxed) {
                foreign.server.finalize();
            }
        }
        extern "C" fn at_exit(_status: c_int, foreign: *mut c_void) {
            finalize(foreign);
        }
        let (foreign, mut key) = (Arc::into_raw(self).cast_mut().cast(), 0);
        // SAFETY: the argument is never freed, and neither is this library once it has joined a job.
        unsafe {
            on_exit(at_exit, foreign);
            // If `main` ends in `pthread_exit`, PMIx's thread would keep the process from ever exiting.
            if rustix::thread::gettid() == rustix::process::getpid()
                && libc::pthread_key_create(&mut key, Some(finalize)) == 0
            {
                libc::pthread_setspecific(key, foreign);
            }
        }
    }
}

fn connect(params: &Params) -> Result<Option<Connected>> {
    if let Some(descriptor) = number("PMI_FD") {
        return pmi::Pmi::inherit(descriptor as i32).map(Some);
    }
    if let Some(port) = tripwires::real_value("PMI_PORT") {
        return pmi::Pmi::dial(&port).map(Some);
    }
    if tripwires::real_value("PMIX_NAMESPACE").is_some() {
        return pmix::Pmix::connect(&params.pmix_library).map(Some);
    }
    // The shell of `srun --pty` is the first task of a step, whose other tasks do not run what is typed there.
    let is_in_slurm_shell = env::var_os("SLURM_PTY_PORT").is_some() && number("SLURM_PROCID") == Some(0);
    let mut sizes = SIZE_VARIABLES.into_iter().filter(|name| !(is_in_slurm_shell && name.starts_with("SLURM_")));
    match sizes.find(|name| number(name).is_some_and(|size| size > 1)) {
        None => Ok(None),
        Some(variable) => Err(Error::Refused(format!(
            "{variable} shows that a launcher started this process as one of several, but it offers neither PMI_FD \
             nor PMIx to join them by. Use Ferry's mpirun, `srun --mpi=pmi2` or `srun --mpi=pmix`; or, to make \
             each process a job of its own, set FERRY_SINGLETON=1"
        ))),
    }
}

fn layout(server: &dyn ProcessManager, size: u32) -> Result<RankMap> {
    if let Some(hosts) = server.hosts() {
        return Ok(RankMap::from_names(hosts));
    }
    server.put("ferry-host", host_name().as_bytes())?;
    server.fence()?;
    Ok(RankMap::from_names((0..size).map(|rank| server.get(rank, "ferry-host")).collect::<Result<Vec<_>>>()?))
}

fn is_slurm() -> bool {
    env::var_os("SLURM_STEP_ID").is_some() && env::var_os("SLURM_PROCID").is_some()
}

/// Of the command line without the arguments' digits, since Slurm may have put each rank's number there.
fn program_digest() -> [u8; 8] {
    let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let (program, arguments) = line.split_at(line.iter().position(|&byte| byte == 0).unwrap_or(0));
    let words = (program, Vec::from_iter(arguments.iter().filter(|byte| !byte.is_ascii_digit())));
    BuildHasherDefault::<DefaultHasher>::new().hash_one(words).to_le_bytes()
}

fn number(variable: &str) -> Option<u32> {
    tripwires::real_value(variable)?.parse().ok()
}

//! How a process comes by its job.

use std::os::fd::OwnedFd;
use std::sync::Mutex;
use std::{env, process};

use ferry_params::{Answer, Params};
use ferry_system::host_name;
use ferry_system::topology::Hardware;

use super::{Job, StartedBy};
use crate::foreign::Foreign;
use crate::launcher::Launcher;
use crate::protocol::{ADDRESS_VARIABLE, CLAIM_VARIABLE, Description, Identity};
use crate::{Error, RankMap, Result, stdio, tripwires, wire};

impl Job {
    /// Finds this process's job. A process that no launcher started, or that a rank started, is a job of one rank.
    pub fn join(params: &Params) -> Result<Self> {
        let hardware = Hardware::new(&params.synthetic_topology, &params.synthetic_cpus).map_err(Error::Refused)?;
        let process = process::id().to_string();
        let claimant = env::var(CLAIM_VARIABLE).ok();
        if claimant.as_ref() == Some(&process) {
            return Err(Error::SecondCopy);
        }
        // Our launcher hides other launchers from its ranks, so one that shows was started below a rank.
        let is_nested = env::var_os(ADDRESS_VARIABLE).is_some() && Foreign::is_offered();
        let may_join = (claimant.is_none() || is_nested) && !params.singleton;
        let launched = if may_join { Self::launched(params, &hardware, is_nested)? } else { None };
        let mut job = Self { hardware, ..launched.map_or_else(Self::alone, Ok)? };
        if params.oversubscribed != Answer::Auto {
            job.me.oversubscribed = params.oversubscribed == Answer::Yes;
        }
        // SAFETY: this races only with C code that reads the environment while MPI starts, which no MPI allows.
        unsafe {
            env::set_var(CLAIM_VARIABLE, process);
            // This process's children are jobs of their own, with any MPI.
            tripwires::present().chain(is_nested.then_some(ADDRESS_VARIABLE)).for_each(|name| env::remove_var(name));
        }
        Ok(job)
    }

    /// One rank of a job that exists only in this process's memory.
    pub fn simulated(rank: u32, size: u32, ranks_per_host: u32) -> Self {
        let layout = RankMap::uniform(size, ranks_per_host);
        let host_name = format!("host{}", layout.host_of(rank));
        let job = Description { id: 1, secret: [0; 32], layout, universe_size: size, parent: None };
        let me = Identity { job, rank, app_number: 0, oversubscribed: false, bindings: String::new(), ancestor: None };
        Self::new(me, host_name, None, StartedBy::Nobody(Mutex::default()))
    }

    fn launched(params: &Params, hardware: &Hardware, is_nested: bool) -> Result<Option<Self>> {
        let (started_by, me, memory) = if let Some(address) = env::var(ADDRESS_VARIABLE).ok().filter(|_| !is_nested) {
            let Some((ours, me, memory)) = Launcher::join(&address)? else { return Ok(None) };
            (StartedBy::Ferry(ours), me, memory)
        } else if let Some((theirs, me, memory)) = Foreign::join(params, hardware)? {
            (StartedBy::Foreign(theirs), me, memory)
        } else {
            return Launcher::ensure_none_waits().map(|()| None);
        };
        stdio::buffer_output(params.stream_buffering);
        Ok(Some(Self::new(me, host_name(), Some(memory), started_by)))
    }

    fn alone() -> Result<Self> {
        let job = Description::new(RankMap::uniform(1, 1));
        let me =
            Identity { job, rank: 0, app_number: 0, oversubscribed: false, bindings: String::new(), ancestor: None };
        Ok(Self::new(me, host_name(), Some(wire::new_shared_memory()?), StartedBy::Nobody(Mutex::default())))
    }

    fn new(me: Identity, host_name: String, memory: Option<OwnedFd>, started_by: StartedBy) -> Self {
        let neighbours = me.job.layout.ranks_on(me.job.layout.host_of(me.rank));
        let (hardware, locality, own_launcher) = Default::default();
        Self { me, host_name, neighbours, hardware, locality, memory, started_by, own_launcher }
    }
}

#[cfg(test)]
mod tests {
    use ferry_system::topology::Locality;

    use super::*;

    #[test]
    fn parameters_say_what_the_host_is_like() {
        let (synthetic_topology, synthetic_cpus) = ("package:2 l3:2 core:2".into(), "5-6".into());
        let (singleton, oversubscribed) = (true, Answer::Yes);
        let params = Params { synthetic_topology, synthetic_cpus, singleton, oversubscribed, ..Params::default() };
        let job = Job::join(&params).unwrap();
        assert!(job.is_oversubscribed());
        assert_eq!(job.locality(), Locality { package: 4, numa: 0, l3: u32::MAX });
    }
}

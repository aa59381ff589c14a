//! The variables that a program is started with.

use std::collections::BTreeMap;
use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::path::PathBuf;

use ferry_boot::protocol::{ADDRESS_VARIABLE, CLAIM_VARIABLE};
use ferry_boot::{App, CONTACT_VARIABLES, tripwires};

use super::Launch;
use crate::process::variable;

/// The variables that differ from rank to rank: Open MPI's, Hydra's and ours.
pub const RANK_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_RANK", "PMI_RANK", "FERRY_RANK"];
pub const LOCAL_RANK_VARIABLES: [&str; 3] =
    ["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_NODE_RANK", "MPI_LOCALRANKID"];
/// Sets the parameter `synthetic_cpus`.
pub const SYNTHETIC_CPUS_VARIABLE: &str = "FERRY_SYNTHETIC_CPUS";

pub struct Environment(pub BTreeMap<OsString, OsString>);

impl Environment {
    /// All but the variables that differ from rank to rank.
    pub fn of(app: &App, launch: &Launch) -> Self {
        let added = launch.environment.iter().chain(&app.environment).cloned();
        let mut environment = Self(env::vars_os().chain(added).collect());
        environment.0.retain(|name, _| !launch.withheld.contains(name));
        let of_outer_jobs = [ADDRESS_VARIABLE, CLAIM_VARIABLE].into_iter().chain(CONTACT_VARIABLES);
        let of_each_rank = RANK_VARIABLES.into_iter().chain(LOCAL_RANK_VARIABLES).chain([SYNTHETIC_CPUS_VARIABLE]);
        for name in of_outer_jobs.chain(tripwires::VARIABLES).chain(of_each_rank) {
            environment.0.remove(OsStr::new(name));
        }
        if launch.must_join {
            tripwires::VARIABLES.into_iter().for_each(|name| environment.set(name, tripwires::VALUE));
            let (name, value) = tripwires::MPICH_SETTING;
            environment.0.entry(name.into()).or_insert(value.into());
        }
        let (job, local_size) = (&launch.description, launch.ranks.len() as u32);
        for (names, count) in [
            (&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "FERRY_SIZE"][..], job.layout.size()),
            (&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"], local_size),
            (&["OMPI_UNIVERSE_SIZE"], job.universe_size),
        ] {
            names.iter().for_each(|name| environment.set(name, count.to_string()));
        }
        environment
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(OsStr::new(name))
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.0.get(OsStr::new(name)).map(OsString::as_os_str).filter(|value| !value.is_empty())
    }

    /// The items of a list with colons.
    pub fn paths(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.get(name).into_iter().flat_map(env::split_paths)
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn prepend(&mut self, name: &str, item: OsString) {
        self.remove_items(name, |other| other == item);
        self.set(name, Vec::from_iter([&*item].into_iter().chain(self.get(name))).join(OsStr::new(":")));
    }

    pub fn append(&mut self, name: &str, item: OsString) {
        self.set(name, Vec::from_iter(self.get(name).into_iter().chain([&*item])).join(OsStr::new(":")));
    }

    pub fn remove_items(&mut self, name: &str, is_unwanted: impl Fn(&OsStr) -> bool) {
        if self.paths(name).any(|item| is_unwanted(item.as_ref())) {
            let kept = self.paths(name).map(OsString::from).filter(|item| !is_unwanted(item));
            self.set(name, Vec::from_iter(kept).join(OsStr::new(":")));
        }
    }

    /// As `exec` takes them.
    pub fn strings(&self) -> io::Result<Vec<CString>> {
        self.0.iter().map(|(name, value)| variable(name, value)).collect()
    }
}

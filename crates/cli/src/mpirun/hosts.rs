//! Every host that the launcher knows of, and which of them a program may use.

use std::collections::HashMap;
use std::env;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use super::host_list::{self, HostEntry, is_same_host, short_name};
use super::{AppContext, allocation};
use crate::binding::Size;

#[derive(Default)]
pub struct HostTable {
    /// The first is the one that `mpirun` runs on.
    pub all: Vec<HostRecord>,
    by_short_name: HashMap<String, Vec<usize>>,
    /// Empty outside a batch job.
    pub allocation: Vec<HostSlots>,
    /// Each is read once, since it may be a pipe.
    files: HashMap<PathBuf, Vec<HostEntry>>,
}

#[derive(Default)]
pub struct HostRecord {
    pub name: String,
    /// The ranks that are running there.
    pub ranks: u32,
    /// Known once the host has been asked. Until then it is taken to be like this one.
    pub size: Option<Size>,
    /// Whether a placement has depended on its size.
    pub size_matters: bool,
    pub binding: Option<String>,
    /// Whether the job has gone on without it.
    pub is_lost: bool,
    pub user: Option<String>,
    pub port: Option<u16>,
}

/// Slots of one host.
#[derive(Clone, Copy, Debug)]
pub struct HostSlots {
    pub host: usize,
    /// By default, a slot for each core.
    pub slots: Option<u32>,
    pub max_slots: Option<u32>,
    /// The slots as Hydra counts them: the number written at this mention, or one.
    pub written: u32,
}

impl HostTable {
    pub const HERE: usize = 0;

    pub fn new() -> Result<Self> {
        let name = env::var("SLURMD_NODENAME").unwrap_or_else(|_| ferry_system::host_name());
        let mut hosts = Self::only(name);
        hosts.allocation = allocation::find()?.into_iter().map(|entry| hosts.add(entry)).collect();
        Ok(hosts)
    }

    pub fn only(name: String) -> Self {
        Self { all: vec![HostRecord { name, ..HostRecord::default() }], ..Self::default() }
    }

    /// Each of the allocation, the host file and `--host` chooses among the hosts of the one before.
    pub fn for_program(&mut self, program: &AppContext) -> Result<Vec<HostSlots>> {
        let mut shares = self.allocation.clone();
        if let Some(path) = &program.host_file {
            if !self.files.contains_key(path) {
                self.files.insert(path.clone(), host_list::read_host_file(path)?);
            }
            shares = self.choose(&shares, self.files[path].clone(), None)?;
        }
        if let Some(list) = &program.app.hosts {
            let entries = host_list::parse_list(list).with_context(|| format!("bad host list {list:?}"))?;
            shares = self.choose(&shares, entries, Some(1))?;
        }
        if shares.is_empty() {
            shares.push(HostSlots { host: Self::HERE, slots: None, max_slots: None, written: 1 });
        }
        Ok(shares)
    }

    /// Finds the host of an entry, which may be written `+nK` for the Kth of these hosts.
    pub fn resolve(&mut self, among: &[HostSlots], mut entry: HostEntry) -> Result<HostSlots> {
        if let Some(relative) = entry.name.strip_prefix('+') {
            let shares = merged(among);
            let share = relative.strip_prefix('n').and_then(|index| shares.get(index.parse::<usize>().ok()?));
            let share = share.with_context(|| format!("+{relative} is not one of the {} hosts given", shares.len()))?;
            entry.name = self.all[share.host].name.clone();
        }
        Ok(self.add(entry))
    }

    fn choose(&mut self, among: &[HostSlots], entries: Vec<HostEntry>, default: Option<u32>) -> Result<Vec<HostSlots>> {
        let offered: HashMap<_, _> = merged(among).into_iter().map(|share| (share.host, share)).collect();
        let mut chosen = entries.into_iter().map(|entry| self.resolve(among, entry)).collect::<Result<Vec<_>>>()?;
        let mut mentions = HashMap::<_, u32>::new();
        chosen.iter().for_each(|share| *mentions.entry(share.host).or_default() += 1);
        for share in &mut chosen {
            let (slots, max_slots) = match offered.get(&share.host) {
                Some(offer) => (offer.slots, offer.max_slots),
                None if among.is_empty() => (default, None),
                None => bail!("the host {} is not in the allocation or host file", self.all[share.host].name),
            };
            // A host that is named several times has a slot for each mention.
            share.slots = share.slots.or(if mentions[&share.host] > 1 { Some(1) } else { slots });
            share.max_slots = share.max_slots.or(max_slots);
        }
        Ok(chosen)
    }

    fn add(&mut self, entry: HostEntry) -> HostSlots {
        let HostEntry { name, slots, max_slots, user, port, binding } = entry;
        let host = if is_same_host(&name, &self.all[Self::HERE].name) || is_this_host(&name) {
            Self::HERE
        } else {
            let namesakes = self.by_short_name.entry(short_name(&name).into()).or_default();
            namesakes.iter().copied().find(|&host| is_same_host(&name, &self.all[host].name)).unwrap_or_else(|| {
                namesakes.push(self.all.len());
                self.all.push(HostRecord { name, ..HostRecord::default() });
                self.all.len() - 1
            })
        };
        let known = &mut self.all[host];
        (known.user, known.port) = (user.or(known.user.take()), port.or(known.port));
        known.binding = binding.or(known.binding.take());
        HostSlots { host, slots, max_slots, written: slots.unwrap_or(1) }
    }
}

/// One entry for each host, in order of first mention.
pub fn merged(shares: &[HostSlots]) -> Vec<HostSlots> {
    let (mut merged, mut places) = (Vec::<HostSlots>::new(), HashMap::new());
    for &share in shares {
        let place = *places.entry(share.host).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(first) => first.slots = Some(first.slots.unwrap_or(1).saturating_add(share.slots.unwrap_or(1))),
            None => merged.push(share),
        }
    }
    merged
}

/// Judged by the name alone: asking DNS could take longer than the job.
fn is_this_host(name: &str) -> bool {
    match name.parse::<IpAddr>() {
        Ok(address) => address.is_loopback(),
        Err(_) => name == "localhost" || is_same_host(name, &ferry_system::host_name()),
    }
}

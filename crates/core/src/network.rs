//! Chooses the network that a job needs, opens it, and publishes this rank's address.

use std::io;
use std::sync::Arc;

use ferry_boot::Job;
use ferry_boot::checkpoint::ADDRESS_KEY;
use ferry_params::{Answer, FastPath, Params};
use ferry_system::limits;
use ferry_transport::fabric::{self, AdapterChoice, Family};
use ferry_transport::shm::LANES;
use ferry_transport::tcp::{self, Tcp};
use ferry_transport::{Directory, Name, Network, Peer, ofi, ucx};

use crate::{Result, error};

#[derive(Clone, Copy, PartialEq)]
pub enum NetworkKind {
    Ucx,
    Ofi,
    Tcp,
}

/// One for the first lane or one for each, all of one kind.
pub struct Networks {
    pub kind: NetworkKind,
    pub lanes: Vec<Box<dyn Network>>,
}

/// Opens the network, unless shared memory reaches every rank.
pub fn open(job: &Arc<Job>, params: &Params, is_threaded: bool) -> Result<Option<Networks>> {
    if !is_needed(job, params) {
        return Ok(None);
    }
    limits::allow_many_descriptors();
    let (kind, first) = open_best(job, params)?;
    let wants_lanes = match params.network_lanes {
        Answer::Auto => !job.is_oversubscribed() && job.has_spare_cpus(),
        answer => answer == Answer::Yes,
    };
    let mut lanes = vec![first];
    if is_threaded && wants_lanes && FastPath::Lanes.is_on() {
        // An adapter has only so many endpoints, and lanes only save time.
        let others = (1..LANES).map(|lane| kind.open(job, params, lane)).collect::<io::Result<Vec<_>>>();
        lanes.extend(others.unwrap_or_default());
    }
    let published = publish(job, kind, lanes.iter().map(|network| network.address()));
    published.map_err(|cause| error!(Other, "cannot publish this rank's address: {cause}"))?;
    Ok(Some(Networks { kind, lanes }))
}

/// A line for the kind of network, and one for each lane's address.
pub(crate) fn publish(job: &Job, kind: NetworkKind, addresses: impl Iterator<Item = String>) -> ferry_boot::Result<()> {
    job.publish(ADDRESS_KEY, addresses.fold(kind.name().to_owned(), |text, address| text + "\n" + &address).as_bytes())
}

/// Whether a rank of this job has a network for each lane. Waits until it has started.
pub(crate) fn has_lanes(job: &Job, rank: Peer) -> bool {
    job.lookup(rank.0, ADDRESS_KEY).is_ok_and(|published| published.split(|&byte| byte == b'\n').count() > LANES)
}

pub(crate) fn is_needed(job: &Job, params: &Params) -> bool {
    job.host_count() > 1 || (job.size() > 1 && !params.btl.shm)
}

/// The job's ranks, as one lane's network of this kind finds them.
pub(crate) fn directory(job: &Arc<Job>, kind: NetworkKind, lane: usize) -> Arc<Directory> {
    let (job_for_lookup, ours) = (job.clone(), kind.name());
    let lookup = move |rank| {
        let published = job_for_lookup.lookup(rank, ADDRESS_KEY).map_err(io::Error::other)?;
        let published = String::from_utf8_lossy(&published);
        let mut lines = published.lines();
        match (lines.next().unwrap_or_default(), lines.nth(lane)) {
            (theirs, Some(address)) if theirs == ours => Ok(address.into()),
            (theirs, _) => Err(io::Error::other(format!(
                "its host uses {theirs} and this one uses {ours}; run with --mca btl ^ofi,ucx --mca pml ob1"
            ))),
        }
    };
    Arc::new(Directory::new(Name { job: job.id(), rank: job.rank() }, job.size(), &job.secret(), Box::new(lookup)))
}

/// Tries the drivers that suit the host's adapter, and then TCP. Without TCP, a driver serves with or without an adapter.
fn open_best(job: &Arc<Job>, params: &Params) -> Result<(NetworkKind, Box<dyn Network>)> {
    use NetworkKind::*;
    let adapters =
        if job.host_count() > 1 || !params.btl.tcp { adapter_choice(job, params).candidates() } else { Vec::new() };
    let active = adapters.iter().find(|adapter| adapter.is_active);
    let drivers = if active.is_some_and(|it| it.family == Family::Verbs) { [Ucx, Ofi] } else { [Ofi, Ucx] };
    let mut drivers = Vec::from_iter(drivers.into_iter().filter(|kind| kind.is_allowed(params)));
    let mut causes = Vec::new();
    if params.btl.tcp && !drivers.is_empty() {
        let lockable = limits::lockable_memory().filter(|&bytes| bytes < limits::LEAST_LOCKABLE_MEMORY);
        causes.extend(match (active, lockable) {
            (Some(_), None) => None,
            (Some(_), Some(bytes)) => {
                Some(format!("`ulimit -l` is {} KiB; make it unlimited, in the batch system too", bytes >> 10))
            }
            (None, _) => Some("its link is down; see `ibstat` or `rdma link`".into()),
        });
        drivers
            .retain(|&kind| causes.is_empty() && (kind == Ofi || active.is_some_and(|it| it.family == Family::Verbs)));
    }
    for kind in drivers {
        match kind.open(job, params, 0) {
            Ok(network) => return Ok((kind, network)),
            Err(cause) => causes.push(format!("cannot use {}: {cause}", kind.name())),
        }
    }
    if !params.btl.tcp {
        let none_allowed =
            format!("the {} ranks cannot all reach each other: btl allows none of tcp, ofi and ucx", job.size());
        return Err(error!(Other, "{}", if causes.is_empty() { none_allowed } else { causes.join("\n  ") }));
    }
    if let Some(adapter) = active.or(adapters.first()).filter(|_| !causes.is_empty()) {
        let remedy = "mend that (see ucx_library and ofi_library), or say --mca btl ^ofi,ucx if TCP is meant";
        job.warn(format!(
            "the job uses TCP, which is far slower than the adapter {}\n  {}\n  {remedy}",
            adapter.name,
            causes.join("\n  ")
        ));
    }
    Ok((Tcp, Tcp.open(job, params, 0).map_err(|cause| error!(Other, "cannot listen for TCP connections: {cause}"))?))
}

impl NetworkKind {
    fn name(self) -> &'static str {
        ["UCX", "libfabric", "TCP"][self as usize]
    }

    fn is_allowed(self, params: &Params) -> bool {
        [params.btl.ucx, params.btl.ofi, params.btl.tcp][self as usize]
    }

    fn open(self, job: &Arc<Job>, params: &Params, lane: usize) -> io::Result<Box<dyn Network>> {
        let directory = directory(job, self, lane);
        match self {
            Self::Ucx => ucx::open(directory, fabric_settings(job, params, &params.ucx_library)),
            Self::Ofi => ofi::open(directory, fabric_settings(job, params, &params.ofi_library)),
            Self::Tcp => Ok(Box::new(Tcp::open(directory, &params.into())?)),
        }
    }
}

fn adapter_choice(job: &Job, params: &Params) -> AdapterChoice {
    let (hardware, names) = (job.hardware().clone(), params.btl_tcp_if_include.clone());
    let index = job.local_index(job.rank()).unwrap_or(0) as usize;
    AdapterChoice { hardware, localities: job.initial_localities(), index, names }
}

fn fabric_settings(job: &Arc<Job>, params: &Params, library: &str) -> fabric::Settings {
    let (tcp::Settings { include, timeout, .. }, spans_hosts) = (params.into(), job.host_count() > 1);
    let listener = job.clone();
    fabric::Settings {
        library: library.into(),
        adapter: adapter_choice(job, params),
        needs_adapter: params.btl.tcp,
        provider: None,
        interfaces: if include.is_empty() && !spans_hosts { vec!["lo".into()] } else { include },
        spans_hosts,
        peers_may_die: params.mpi_ft_enable,
        gpu_direct: params.gpu_direct,
        ranks: job.size() as usize,
        timeout,
        warn: Arc::new(move |text| listener.warn(text)),
    }
}

//! Chooses the network that a job needs, opens it, and publishes this rank's address.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ferry_boot::Job;
use ferry_boot::checkpoint::ADDRESS_KEY;
use ferry_params::Params;
use ferry_transport::ofi::{self, Ofi};
use ferry_transport::tcp::{self, Tcp};
use ferry_transport::{Directory, Name, Network};

use crate::{Result, ensure, error};

/// Opens the network, unless shared memory reaches every rank.
///
/// libfabric is used when it is the only one allowed, or when a job spans hosts and a fast provider is there.
pub fn open(job: &Arc<Job>, params: &Params) -> Result<Option<Box<dyn Network>>> {
    let spans_hosts = job.host_count() > 1;
    if !is_needed(job, params) {
        return Ok(None);
    }
    let tolerates_faults = params.mpi_ft_enable;
    let (tcp, ofi) = (params.btl.tcp, params.btl.ofi && !tolerates_faults);
    ensure!(tcp || !tolerates_faults, Other, "fault tolerance needs shared memory or tcp, which btl does not allow");
    ensure!(tcp || ofi, Other, "the {} ranks cannot all reach each other: btl allows neither tcp nor ofi", job.size());

    let fabric = (ofi && (!tcp || (spans_hosts && ofi::has_adapter()))).then(|| open_ofi(job, params));
    let (kind, network) = match fabric {
        Some(Ok(network)) => ("ofi", network),
        Some(Err(error)) if !tcp => return Err(error),
        _ => ("tcp", open_tcp(directory(job, "tcp"), &tcp_settings(params))?),
    };
    publish(job, kind, &*network).map_err(|cause| error!(Other, "cannot publish this rank's address: {cause}"))?;
    Ok(Some(network))
}

pub(crate) fn publish(job: &Job, kind: &str, network: &dyn Network) -> ferry_boot::Result<()> {
    job.publish(ADDRESS_KEY, format!("{kind} {}", network.address()).as_bytes())
}

pub(crate) fn is_needed(job: &Job, params: &Params) -> bool {
    job.host_count() > 1 || (job.size() > 1 && !params.btl.shm)
}

pub(crate) fn open_tcp(directory: Arc<Directory>, settings: &tcp::Settings) -> Result<Box<dyn Network>> {
    let tcp = Tcp::open(directory, settings);
    Ok(Box::new(tcp.map_err(|cause| error!(Other, "cannot listen for TCP connections: {cause}"))?))
}

pub(crate) fn tcp_settings(params: &Params) -> tcp::Settings {
    tcp::Settings {
        include: params.btl_tcp_if_include.clone(),
        exclude: params.btl_tcp_if_exclude.clone(),
        ports: Some(params.tcp_ports()).filter(|ports| *ports.start() != 0),
        timeout: Duration::from_secs(params.host_timeout.max(1).into()),
    }
}

fn open_ofi(job: &Arc<Job>, params: &Params) -> Result<Box<dyn Network>> {
    let tcp::Settings { include: mut domains, timeout, .. } = tcp_settings(params);
    let (fast_only, spans_hosts, library) = (params.btl.tcp, job.host_count() > 1, params.ofi_library.clone());
    if domains.is_empty() && !spans_hosts {
        domains.push("lo".into());
    }
    let choice = ofi::ProviderFilter { fast_only, spans_hosts, domains, library, is_strict: false };
    let ofi = Ofi::open(directory(job, "ofi"), &choice, timeout);
    Ok(Box::new(ofi.map_err(|cause| error!(Other, "cannot use libfabric: {cause}"))?))
}

/// The job's ranks, as a network of this kind finds them.
pub(crate) fn directory(job: &Arc<Job>, kind: &'static str) -> Arc<Directory> {
    let job_for_lookup = job.clone();
    let lookup = move |rank| {
        let published = job_for_lookup.lookup(rank, ADDRESS_KEY).map_err(io::Error::other)?;
        match String::from_utf8_lossy(&published).split_once(' ').unwrap_or_default() {
            (theirs, address) if theirs == kind => Ok(address.into()),
            (theirs, _) => Err(io::Error::other(format!(
                "its host uses {theirs} and this one uses {kind}; run with --mca btl ^ofi --mca pml ob1"
            ))),
        }
    };
    Arc::new(Directory::new(Name { job: job.id(), rank: job.rank() }, job.size(), &job.secret(), Box::new(lookup)))
}

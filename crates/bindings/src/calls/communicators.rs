//! Making, asking about and freeing communicators.

use std::sync::{Arc, Mutex};

use ferry_core::construct::SHARED_MEMORY;
use ferry_core::group::Group;
use ferry_core::info::Info;
use ferry_core::{Comm, Process, Request, Result, construct, ensure_strict, locked};

use super::info::with_memory_kinds;
use crate::abi::ObjectKind;
use crate::attributes::duplicate;
use crate::constants::{self, UNDEFINED};
use crate::handlers::{self, Errhandler};
use crate::world::Session;
use crate::{Abi, Checks, Entry, Freed, Handle, Lazy, Object, Outcome};

/// `None` for `MPI_COMM_NULL`.
pub(crate) type NewComm = Option<Arc<Comm>>;
type Duplicate = Handle<Arc<Comm>>;

const HARDWARE_KEY: &str = "mpi_hw_resource_type";

pub fn comm_size(comm: &Comm) -> Result<usize> {
    Ok(comm.size())
}

pub fn comm_rank(comm: &Comm) -> Result<usize> {
    Ok(comm.rank())
}

pub fn comm_group(comm: &Comm) -> Result<Group> {
    Ok(comm.group().clone())
}

pub fn comm_test_inter(comm: &Comm) -> Result<bool> {
    Ok(comm.is_inter())
}

pub fn comm_remote_size(comm: &Comm) -> Result<usize> {
    // For an intra-communicator, MPICH answers with its size and Open MPI with 0.
    Checks.or(comm.require_remote().map(Group::size), if crate::abi::linked() == Abi::Mpich { comm.size() } else { 0 })
}

pub fn comm_remote_group(comm: &Comm) -> Result<Group> {
    comm.require_remote().cloned()
}

pub fn comm_compare(comm1: &Comm, comm2: &Comm) -> Result<i32> {
    Ok(comm1.compare(comm2) as i32)
}

pub fn comm_get_info(comm: &Entry<Arc<Comm>>) -> Result<Info> {
    Ok(with_memory_kinds(comm.hints(), &comm.object))
}

pub fn comm_set_info(comm: &Comm, info: Info) -> Result<()> {
    comm.set_hints(&info);
    Ok(())
}

pub fn comm_dup(comm: &Entry<Arc<Comm>>) -> Outcome<Duplicate> {
    comm_dup_with_info(comm, Info::new())
}

pub fn comm_dup_with_info(comm: &Entry<Arc<Comm>>, info: Info) -> Outcome<Duplicate> {
    duplicate(comm, with_hints(construct::dup(comm)?, &info))
}

pub fn comm_idup(comm: &Entry<Arc<Comm>>) -> Outcome<(Duplicate, Request)> {
    comm_idup_with_info(comm, Info::new())
}

pub fn comm_idup_with_info(comm: &Entry<Arc<Comm>>, info: Info) -> Outcome<(Duplicate, Request)> {
    let (new, request) = construct::idup(comm);
    match duplicate(comm, with_hints(new, &info)) {
        Ok(new) => Ok((new, request)),
        Err(failure) => comm.engine().free_request(request).map_err(Into::into).and(Err(failure)),
    }
}

pub fn comm_create(comm: &Comm, group: &Group) -> Result<NewComm> {
    Ok(construct::create(comm, group)?.map(Arc::new))
}

pub fn comm_create_group(comm: &Comm, group: &Group, tag: i32) -> Result<NewComm> {
    Ok(construct::create_group(comm, group, tag)?.map(Arc::new))
}

pub fn comm_create_from_group(
    process: &Arc<Process>,
    group: &Entry<Group>,
    stringtag: &str,
    info: Info,
    errhandler: Option<&Errhandler>,
) -> Result<NewComm> {
    check_handler(errhandler)?;
    Ok(construct::from_group(process, group, stringtag)?.map(|comm| with_hints(in_session_of(group, comm), &info)))
}

pub fn comm_split(comm: &Comm, color: i32, key: i32) -> Result<NewComm> {
    let is_valid = color >= 0 || color == UNDEFINED;
    ensure_strict!(comm.process(), is_valid, Arg, "the color is {color}, which is negative and not MPI_UNDEFINED");
    Ok(construct::split(comm, (color != UNDEFINED).then_some(color as u64), key)?.map(Arc::new))
}

/// An unguided split stores in `info` what it split by.
pub fn comm_split_type(
    comm: &Entry<Arc<Comm>>,
    split_type: i32,
    key: i32,
    info: Option<&Mutex<Info>>,
) -> Result<NewComm> {
    let mut hints = info.map(|info| locked(info).clone()).unwrap_or_default();
    // A rank that passes `MPI_UNDEFINED` cannot tell whether the others look for a resource, so all always do.
    let is_unguided = split_type == constants::COMM_TYPE_HW_UNGUIDED;
    if let Some(resource) = construct::dividing_resource(comm, is_unguided)?.filter(|_| is_unguided) {
        hints.insert(HARDWARE_KEY, resource);
        if let Some(info) = info {
            locked(info).insert(HARDWARE_KEY, resource);
        }
    } else if is_unguided {
        hints = Info::new();
    }
    let color = match (split_type, hints.get("mpi_pset_name")) {
        (UNDEFINED, _) => None,
        (constants::COMM_TYPE_SHARED, _) => construct::color_by_resource(comm, SHARED_MEMORY),
        (constants::COMM_TYPE_RESOURCE_GUIDED, Some(name)) => {
            // Only a session knows process sets.
            construct::color_by_process_set(comm, name).filter(|_| Session::of(&comm.object).is_some())
        }
        (
            constants::COMM_TYPE_HW_GUIDED | constants::COMM_TYPE_HW_UNGUIDED | constants::COMM_TYPE_RESOURCE_GUIDED,
            _,
        ) => hints.get(HARDWARE_KEY).and_then(|resource| construct::color_by_resource(comm, resource)),
        _ => Some(color_by_open_mpi_type(comm, split_type)),
    };
    Ok(construct::split(comm, color, key)?.map(|new| with_hints(new, &hints)))
}

/// Open MPI's own split types leave a rank that may run on several instances alone, and not without a communicator.
fn color_by_open_mpi_type(comm: &Comm, split_type: i32) -> u64 {
    let resource = match split_type {
        constants::COMM_TYPE_CLUSTER => return 0,
        constants::COMM_TYPE_HWTHREAD => "PU",
        constants::COMM_TYPE_CORE => "Core",
        constants::COMM_TYPE_L1CACHE => "L1Cache",
        constants::COMM_TYPE_L2CACHE => "L2Cache",
        constants::COMM_TYPE_L3CACHE => "L3Cache",
        constants::COMM_TYPE_SOCKET => "Package",
        constants::COMM_TYPE_NUMA => "NUMANode",
        _ => SHARED_MEMORY,
    };
    construct::color_by_resource(comm, resource).unwrap_or_else(|| construct::own_color(comm))
}

pub fn intercomm_create(
    local_comm: &Comm,
    local_leader: i32,
    peer_comm: Lazy<&Comm>,
    remote_leader: Lazy<i32>,
    tag: Lazy<i32>,
) -> Result<Arc<Comm>> {
    let remote = || Ok((peer_comm.get()?, remote_leader.get()?, tag.get()?));
    construct::intercomm(local_comm, local_leader, remote).map(Arc::new)
}

pub fn intercomm_create_from_groups(
    process: &Arc<Process>,
    local_group: &Entry<Group>,
    local_leader: i32,
    remote_group: Lazy<&Group>,
    remote_leader: Lazy<i32>,
    stringtag: &str,
    info: Info,
    errhandler: Option<&Errhandler>,
) -> Result<NewComm> {
    check_handler(errhandler)?;
    if local_group.is_empty() || remote_group.get().is_ok_and(Group::is_empty) {
        return Ok(None);
    }
    let remote = || Ok((remote_group.get()?, remote_leader.get()?));
    let comm = construct::intercomm_from_groups(process, local_group, local_leader, stringtag, remote)?;
    Ok(Some(with_hints(in_session_of(local_group, comm), &info)))
}

pub fn intercomm_merge(intercomm: &Comm, high: bool) -> Result<Arc<Comm>> {
    construct::merge(intercomm, high).map(Arc::new)
}

/// Operations under way keep what they need of the communicator.
pub fn comm_free(comm: Freed<Arc<Comm>>) -> Outcome {
    comm.delete_attributes()?;
    handlers::leave_behind(comm.process(), &comm.object);
    comm.release().map(drop)
}

/// Tells a new communicator the id of its handle.
pub(crate) fn adopt(comm: &Comm, object: &Object) {
    comm.set_owner(object.id);
    if matches!(object.id, constants::COMM_WORLD | constants::COMM_SELF) {
        handlers::initialise(object);
    }
}

pub(crate) fn with_hints(comm: Comm, hints: &Info) -> Arc<Comm> {
    comm.set_hints(hints);
    Arc::new(comm)
}

/// Lets a communicator use the buffer of the session that its group comes from.
fn in_session_of(group: &Entry<Group>, mut comm: Comm) -> Comm {
    comm.session_buffer = Session::of(&group.object).map(|session| session.send_buffer.clone());
    comm
}

fn check_handler(handler: Option<&Errhandler>) -> Result<()> {
    handler.map_or(Ok(()), |handler| handler.check_kind(ObjectKind::Comm))
}

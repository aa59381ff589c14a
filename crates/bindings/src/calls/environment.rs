//! Starting and ending, sessions, and what a program can ask about its surroundings.

use std::thread;

use ferry_core::construct::PROCESS_SETS;
use ferry_core::group::Group;
use ferry_core::info::Info;
use ferry_core::{Process, Result, construct, ensure, ensure_strict, error, memory};

use super::info::{MEMORY_KINDS, with_memory_kinds};
use crate::abi::ObjectKind;
use crate::constants::{THREAD_FUNNELED, THREAD_MULTIPLE, THREAD_SERIALIZED, THREAD_SINGLE};
use crate::handlers::Errhandler;
use crate::world::{self, Session, WorldStage};
use crate::{Abi, Address, Caller, Checks, Entry, Freed, Lazy, Outcome};

const THREAD_LEVELS: [(&str, i32); 4] = [
    ("MPI_THREAD_SINGLE", THREAD_SINGLE),
    ("MPI_THREAD_FUNNELED", THREAD_FUNNELED),
    ("MPI_THREAD_SERIALIZED", THREAD_SERIALIZED),
    ("MPI_THREAD_MULTIPLE", THREAD_MULTIPLE),
];

pub fn init() -> Result<()> {
    world::init(THREAD_SINGLE)
}

pub fn init_thread(required: Lazy<i32>) -> Result<i32> {
    let required = Checks.or(required.get(), THREAD_SINGLE)?;
    world::init(required).map(|()| required)
}

pub fn finalize() -> Outcome {
    world::finalize()
}

pub fn initialized() -> Result<bool> {
    Ok(world::stage() > WorldStage::Unborn)
}

pub fn finalized() -> Result<bool> {
    Ok(world::stage() == WorldStage::Finalized)
}

pub fn query_thread() -> Result<i32> {
    Ok(world::world_session().map_or(THREAD_SINGLE, |session| session.thread_level))
}

pub fn is_thread_main() -> Result<bool> {
    Ok(world::world_session().is_some_and(|session| session.main_thread.id() == thread::current().id()))
}

/// Ends the whole job, as the standard allows, whichever communicator is given.
pub fn abort(errorcode: i32) -> Result<()> {
    world::abort(errorcode, &format!("MPI_Abort was called with the error code {errorcode}"))
}

pub fn session_init(info: Info, errhandler: Option<&Errhandler>) -> Result<Session> {
    errhandler.map_or(Ok(()), |handler| handler.check_kind(ObjectKind::Session))?;
    let is_threaded = world::process().is_ok_and(|process| process.engine().is_threaded());
    let default = if is_threaded { THREAD_MULTIPLE } else { THREAD_SINGLE };
    let level = Checks.or(info.get("thread_level").map_or(Ok(default), thread_level), default)?;
    Ok(Session { requested_memory: info.hint(MEMORY_KINDS), ..Session::open(level)? })
}

pub fn session_finalize(session: Freed<Session>) -> Outcome {
    Session::close()?;
    world::retire_objects(session.object.id);
    session.release().map(drop)
}

pub fn session_get_info(session: &Entry<Session>) -> Result<Info> {
    let level = THREAD_LEVELS.iter().filter(|(_, level)| *level == session.thread_level);
    Ok(with_memory_kinds(level.map(|(name, _)| ("thread_level", name)).collect(), &session.object))
}

pub fn session_get_num_psets(_session: &Session, _info: Info) -> Result<usize> {
    Ok(PROCESS_SETS.len())
}

pub fn session_get_nth_pset(_session: &Session, _info: Info, n: usize) -> Result<&'static str> {
    let name = PROCESS_SETS.get(n).copied();
    name.ok_or_else(|| error!(Arg, "n is {n}, but there are {} process sets", PROCESS_SETS.len()))
}

pub fn session_get_pset_info(process: &Process, _session: &Session, pset_name: &str) -> Result<Info> {
    Ok(Info::from_iter([("mpi_size", construct::process_set(process, pset_name)?.size())]))
}

pub fn group_from_session_pset(process: &Process, _session: &Session, pset_name: &str) -> Result<Group> {
    construct::process_set(process, pset_name)
}

/// Open MPI's ABI has no values for the constants that came after 4.0.
pub fn get_version(caller: Caller) -> Result<(i32, i32)> {
    Ok(if caller.abi == Abi::OpenMpi { (4, 0) } else { (5, 0) })
}

pub fn get_library_version(caller: Caller) -> Result<String> {
    let abi = ["standard", "Open MPI", "MPICH"][caller.abi as usize];
    Ok(format!("Ferry {} (MPI 5.0, {abi} ABI)", env!("CARGO_PKG_VERSION")))
}

pub fn get_processor_name() -> Result<String> {
    Ok(world::process().map_or_else(|_| ferry_core::host_name(), |process| process.job().host_name().into()))
}

/// Says, for each kind of resource that `MPI_Comm_split_type` knows, whether the process is confined to one of them.
pub fn get_hw_resource_info() -> Result<Info> {
    construct::hardware_info(&world::params())
}

#[inline(always)]
pub fn wtime() -> Result<f64> {
    Ok(ferry_core::clock::seconds())
}

pub fn wtick() -> Result<f64> {
    Ok(1e-9)
}

/// Only a profiling library gives it a meaning.
pub fn pcontrol() -> Result<()> {
    Ok(())
}

pub fn alloc_mem(size: usize, info: Info) -> Result<Address> {
    let alignment = info.hint("mpi_minimum_memory_alignment").unwrap_or(1_usize);
    let is_valid = alignment.is_power_of_two();
    ensure_strict!(Checks, is_valid, InfoValue, "mpi_minimum_memory_alignment is {alignment}, no power of two");
    Ok(memory::allocate(world::running().map(AsRef::as_ref), size, if is_valid { alignment } else { 1 })?.cast())
}

pub fn free_mem(base: Address) -> Result<()> {
    // SAFETY: the standard requires that it came from `MPI_Alloc_mem`, and is no longer in use.
    unsafe { memory::free(base.cast()) };
    Ok(())
}

/// Whether or not the program has loaded the driver yet.
pub fn query_supported_gpu() -> Result<bool> {
    Ok(true)
}

pub fn query_unsupported_gpu() -> Result<bool> {
    Ok(false)
}

/// MPICH numbers CUDA, Level Zero and HIP from 0.
pub fn gpu_query_support(gpu_type: i32) -> Result<bool> {
    ensure!((0..3).contains(&gpu_type), Arg, "gpu_type is {gpu_type}, which is no MPIX_GPU_SUPPORT constant");
    Ok(gpu_type != 1)
}

fn thread_level(name: &str) -> Result<i32> {
    let level = THREAD_LEVELS.iter().find(|(known, _)| *known == name).map(|&(_, level)| level);
    level.ok_or_else(|| error!(InfoValue, "thread_level is {name}, which is no level of thread support"))
}

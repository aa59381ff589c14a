//! Process creation and management.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use ferry_core::dynamic::SpawnCommand;
use ferry_core::info::Info;
use ferry_core::{Comm, Process, Result, dynamic, ensure, error};

use crate::convert::AnyHandle;
use crate::handles::{self, Entry, Handle};
use crate::{Array, Checks, Freed, InOut, Lazy, Outcome, constants, handlers, world};

pub fn comm_spawn(
    command: Lazy<OsString>,
    argv: Lazy<Vec<OsString>>,
    maxprocs: Lazy<i32>,
    info: Lazy<Info>,
    root: i32,
    comm: &Comm,
    array_of_errcodes: Option<Array<i32>>,
) -> Result<Arc<Comm>> {
    spawn(comm, root, array_of_errcodes, || {
        let (command, arguments) = (command.get()?, argv.get()?);
        Ok(vec![SpawnCommand { command, arguments, processes: maxprocs.get()?, hints: info.get()? }])
    })
}

pub fn comm_spawn_multiple(
    array_of_commands: Lazy<Vec<OsString>>,
    array_of_argv: Lazy<Vec<Vec<OsString>>>,
    array_of_maxprocs: Lazy<Vec<i32>>,
    array_of_info: Lazy<Vec<Info>>,
    root: i32,
    comm: &Comm,
    array_of_errcodes: Option<Array<i32>>,
) -> Result<Arc<Comm>> {
    spawn(comm, root, array_of_errcodes, || {
        let lines = array_of_commands.get()?.into_iter().zip(array_of_argv.get()?);
        let settings = array_of_maxprocs.get()?.into_iter().zip(array_of_info.get()?);
        let program =
            |((command, arguments), (processes, hints))| SpawnCommand { command, arguments, processes, hints };
        Ok(lines.zip(settings).map(program).collect())
    })
}

/// Null once the communicator has been disconnected or freed.
pub fn comm_get_parent(_process: &Arc<Process>) -> Result<Option<Handle<Arc<Comm>>>> {
    Ok(Entry::find(PARENT.load(Relaxed)).map(Entry::handle))
}

pub fn open_port(process: &Arc<Process>, _info: Info) -> Result<String> {
    dynamic::open_port(process)
}

pub fn close_port(process: &Arc<Process>, port_name: &str) -> Result<()> {
    Checks.or(dynamic::close_port(process, port_name), ())
}

pub fn comm_accept(port_name: Lazy<String>, root: i32, comm: &Comm) -> Result<Arc<Comm>> {
    dynamic::accept(comm, root, || port_name.get()).map(Arc::new)
}

pub fn comm_connect(port_name: Lazy<String>, info: Lazy<Info>, root: i32, comm: &Comm) -> Result<Arc<Comm>> {
    dynamic::connect(comm, root, || Ok((port_name.get()?, info.get()?))).map(Arc::new)
}

pub fn comm_join(fd: i32) -> Result<Arc<Comm>> {
    ensure!(fd >= 0, Arg, "the socket's descriptor is {fd}");
    // SAFETY: the user keeps it open during the call.
    dynamic::join(world::runtime()?.alone(), unsafe { BorrowedFd::borrow_raw(fd) }).map(Arc::new)
}

/// A predefined communicator stays as it is.
pub fn comm_disconnect(handle: InOut<AnyHandle>, comm: Lazy<Freed<Arc<Comm>>>) -> Outcome {
    let AnyHandle(id) = handle.get()?;
    if matches!(id, constants::COMM_WORLD | constants::COMM_SELF) {
        Checks.tolerate(|| error!(Comm, "a predefined communicator cannot be disconnected"))?;
        let runtime = world::world_model()?;
        dynamic::disconnect(if id == constants::COMM_WORLD { runtime.world() } else { runtime.alone() })?;
        return handle.nullify();
    }
    let comm = comm.get()?;
    comm.delete_attributes()?;
    dynamic::disconnect(&comm.value)?;
    comm.release().map(drop)
}

pub fn publish_name(process: &Arc<Process>, service_name: &str, _info: Info, port_name: &str) -> Result<()> {
    dynamic::publish_name(process, service_name, port_name)
}

pub fn lookup_name(process: &Arc<Process>, service_name: &str, _info: Info) -> Result<String> {
    dynamic::lookup_name(process, service_name)
}

pub fn unpublish_name(process: &Arc<Process>, service_name: &str, _info: Info) -> Result<()> {
    Checks.or(dynamic::unpublish_name(process, service_name), ())
}

/// Connects a spawned job to its parents. It is part of starting MPI, since they block in `MPI_Comm_spawn` until then.
pub(crate) fn meet_parent(runtime: &ferry_core::Runtime) -> Result<()> {
    if let Some(parent) = runtime.meet_parent()? {
        let parent = &handles::insert(parent)?.object;
        handlers::initialise(parent);
        PARENT.store(parent.id, Relaxed);
    }
    Ok(())
}

static PARENT: AtomicU32 = AtomicU32::new(0);

/// Either all processes start or none does. Only the root knows how many have not.
fn spawn(
    comm: &Comm,
    root: i32,
    codes: Option<Array<i32>>,
    programs: impl FnOnce() -> Result<Vec<SpawnCommand>>,
) -> Result<Arc<Comm>> {
    let mut asked = 0;
    let children = dynamic::spawn(comm, root, || {
        let programs = programs()?;
        asked = programs.iter().map(|it| it.processes.max(0) as usize).sum();
        Ok(programs)
    });
    let (code, count) = match &children {
        Ok(children) => (constants::SUCCESS, children.partners().size()),
        Err(error) => (error.class() as i32, asked),
    };
    codes.map_or(Ok(()), |codes| codes.fill(std::iter::repeat_n(code, count)))?;
    children.map(Arc::new)
}

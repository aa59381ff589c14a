//! Process creation and management.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use ferry_core::dynamic::Program;
use ferry_core::info::Info;
use ferry_core::{Comm, Process, Result, ensure};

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
        Ok(vec![Program {
            command: command.get()?,
            arguments: argv.get()?,
            processes: maxprocs.get()?,
            hints: info.get()?,
        }])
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
        let wishes = array_of_maxprocs.get()?.into_iter().zip(array_of_info.get()?);
        let program = |((command, arguments), (processes, hints))| Program { command, arguments, processes, hints };
        Ok(lines.zip(wishes).map(program).collect())
    })
}

/// Null once the communicator has been disconnected or freed.
pub fn comm_get_parent(_process: &Arc<Process>) -> Result<Option<Handle<Arc<Comm>>>> {
    Ok(Entry::find(PARENT.load(Relaxed)).map(Entry::handle))
}

pub fn open_port(process: &Arc<Process>, _info: Info) -> Result<String> {
    process.open_port()
}

pub fn close_port(process: &Arc<Process>, port_name: &str) -> Result<()> {
    Checks.or(process.close_port(port_name), ())
}

pub fn comm_accept(port_name: Lazy<String>, root: i32, comm: &Comm) -> Result<Arc<Comm>> {
    comm.accept(root, || port_name.get()).map(Arc::new)
}

pub fn comm_connect(port_name: Lazy<String>, info: Lazy<Info>, root: i32, comm: &Comm) -> Result<Arc<Comm>> {
    comm.connect(root, || Ok((port_name.get()?, info.get()?))).map(Arc::new)
}

pub fn comm_join(process: &Arc<Process>, fd: i32) -> Result<Arc<Comm>> {
    ensure!(fd >= 0, Arg, "the socket's descriptor is {fd}");
    // SAFETY: the user keeps it open during the call.
    process.join(unsafe { BorrowedFd::borrow_raw(fd) }).map(Arc::new)
}

/// A predefined communicator stays as it is.
pub fn comm_disconnect(first: InOut<AnyHandle>, comm: Lazy<Freed<Arc<Comm>>>) -> Outcome {
    let AnyHandle(id) = first.get()?;
    if matches!(id, constants::COMM_WORLD | constants::COMM_SELF) && !Checks.is_strict() {
        let process = world::world_model()?;
        if id == constants::COMM_WORLD { process.world() } else { process.alone() }.disconnect()?;
        return first.nullify();
    }
    let comm = comm.get()?;
    comm.delete_attributes()?;
    comm.value.disconnect()?;
    comm.release().map(drop)
}

pub fn publish_name(process: &Arc<Process>, service_name: &str, _info: Info, port_name: &str) -> Result<()> {
    process.publish_name(service_name, port_name)
}

pub fn lookup_name(process: &Arc<Process>, service_name: &str, _info: Info) -> Result<String> {
    process.lookup_name(service_name)
}

pub fn unpublish_name(process: &Arc<Process>, service_name: &str, _info: Info) -> Result<()> {
    Checks.or(process.unpublish_name(service_name), ())
}

/// Part of starting MPI, since the parents wait for it.
pub(crate) fn meet_parent(process: &Process) -> Result<()> {
    if let Some(parent) = process.meet_parent()? {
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
    programs: impl FnOnce() -> Result<Vec<Program>>,
) -> Result<Arc<Comm>> {
    let mut asked = 0;
    let count = |programs: &Vec<Program>| asked = programs.iter().map(|it| it.processes.max(0) as usize).sum();
    let children = comm.spawn(root, || programs().inspect(count));
    let (code, count) = match &children {
        Ok(children) => (constants::SUCCESS, children.partners().size()),
        Err(error) => (error.class() as i32, asked),
    };
    codes.map_or(Ok(()), |codes| codes.fill(std::iter::repeat_n(code, count)))?;
    children.map(Arc::new)
}

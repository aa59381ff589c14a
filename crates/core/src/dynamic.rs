//! Dynamic processes: spawn, ports, names and join.
//!
//! All end in [`connect_groups`], where the roots of two groups exchange their members' addresses. They differ only in
//! how the roots find each other. Arguments that matter only at the root are closures, which only the root calls.

use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Zeroable, cast_slice, pod_read_unaligned, try_cast_slice};
use ferry_boot::App;
use ferry_params::REGISTRY;
use ferry_transport::{AuthKey, tcp};

use crate::info::Info;
use crate::peers::ProcessAddress;
use crate::port::{self, HandshakeSocket, Port};
use crate::traffic::Traffic;
use crate::{Comm, Context, Process, Result, coll, ensure, error};

/// One program of a spawn.
pub struct SpawnCommand {
    pub command: OsString,
    pub arguments: Vec<OsString>,
    pub processes: i32,
    pub hints: Info,
}

pub fn spawn(comm: &Comm, root: i32, programs: impl FnOnce() -> Result<Vec<SpawnCommand>>) -> Result<Comm> {
    let process = comm.process();
    connect_groups(comm, root, |ours| {
        let apps = programs()?.into_iter().map(SpawnCommand::into_app).collect::<Result<Vec<_>>>()?;
        ensure!(apps.iter().any(|app| app.ranks > 0), Arg, "there is no process to spawn");
        let port = Port::open(&process.params().into())?;
        process.job().spawn(&apps, port.name().as_bytes()).map_err(|cause| error!(Spawn, "{cause}"))?;
        Ok(port.accept(ours, &|| process.engine().keep_up()))
    })
}

pub fn accept(comm: &Comm, root: i32, port: impl FnOnce() -> Result<String>) -> Result<Comm> {
    let process = comm.process();
    connect_groups(comm, root, |ours| Ok(process.ports.find(&port()?)?.accept(ours, &|| process.engine().keep_up())))
}

/// The hint `timeout` gives the seconds to wait for an accept.
pub fn connect(comm: &Comm, root: i32, port: impl FnOnce() -> Result<(String, Info)>) -> Result<Comm> {
    let process = comm.process();
    connect_groups(comm, root, |ours| {
        let (port, hints) = port()?;
        let seconds = hints.hint("timeout").unwrap_or(f64::from(process.params().connect_timeout));
        let timeout = Duration::try_from_secs_f64(seconds).ok().filter(|timeout| !timeout.is_zero());
        connect_to_port(process, &port, timeout.unwrap_or(Duration::MAX), ours)
    })
}

/// Collective. Once its members have all dropped the communicator, it no longer connects them.
pub fn disconnect(comm: &Comm) -> Result<()> {
    let (process, context) = (comm.process(), comm.context().of(Traffic::PointToPoint));
    for pending in process.engine().pending_messages().iter().filter(|pending| pending.key.context == context) {
        process.engine().wait_until(comm.lane(), || (!process.engine().is_pending(pending.request)).then_some(()));
    }
    coll::barrier(comm)?;
    // The barrier's last message may still be queued here, and this process may make no further MPI call.
    process.engine().keep_up();
    Ok(())
}

/// Collective. Makes an inter-communicator with a group of any jobs, whose root also calls this.
///
/// At the root, `exchange` gives our message to the other root and returns theirs. Its error is every member's.
pub(crate) fn connect_groups(comm: &Comm, root: i32, exchange: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<Comm> {
    comm.check_intra()?;
    let (process, is_root) = (comm.process(), coll::is_root(comm, root)?);
    let _until_connected = Unrecoverable::enter(process);
    let address = process.peers.own_address(process.engine());
    let addresses = coll::allgather_values(comm, &[address.clone().unwrap_or_else(|_| ProcessAddress::zeroed())])?;
    if let Some(rank) = addresses.iter().position(|address| bytemuck::bytes_of(address).iter().all(|&byte| byte == 0)) {
        return Err(address.err().unwrap_or_else(|| error!(Other, "rank {rank} cannot listen for other jobs")));
    }

    // The new context id is the exclusive or of a random number from each root.
    let exchanged = is_root.then(|| {
        let drawn = &AuthKey::random().0[..CONTEXT];
        let mut theirs = exchange(&[drawn, cast_slice(&addresses)].concat())?;
        theirs.iter_mut().zip(drawn).for_each(|(their, our)| *their ^= our);
        Ok(theirs)
    });
    let theirs = coll::broadcast_outcome(comm, exchanged, root)?;
    let (context, addresses) = theirs.split_at_checked(CONTEXT).unwrap_or_default();
    let addresses = try_cast_slice(addresses).ok().filter(|addresses| !addresses.is_empty());
    let addresses = addresses.ok_or_else(|| error!(Other, "the other side's list of processes is damaged"))?;
    let remote = process.peers.admit(process.engine(), addresses)?;
    let context = Context(pod_read_unaligned(context)).derive(0);
    Ok(Comm::new(process, context, comm.group().clone(), Some(remote)).in_session_of(comm))
}

/// Collective over the job. Meets the group that spawned it, if one did.
pub(crate) fn meet_parent(world: &Comm) -> Result<Option<Arc<Comm>>> {
    let Some(port) = world.process().job().parent().map(String::from_utf8_lossy) else { return Ok(None) };
    let parent = connect_groups(world, 0, |ours| connect_to_port(world.process(), &port, Duration::MAX, ours))?;
    parent.set_name("MPI_COMM_PARENT");
    Ok(Some(parent.into()))
}

/// Meets the process at the other end of a connected socket, which is left as it was. `alone` is `MPI_COMM_SELF`.
pub fn join(alone: &Comm, socket: BorrowedFd) -> Result<Comm> {
    connect_groups(alone, 0, |ours| {
        let socket = HandshakeSocket { socket, deadline: None, progress: &|| alone.engine().keep_up() };
        let theirs = socket.send(ours).and_then(|()| socket.receive());
        theirs.map_err(|why| error!(Other, "cannot join over the socket: {why}"))
    })
}

pub fn open_port(process: &Process) -> Result<String> {
    Ok(process.ports.keep(Port::open(&process.params().into())?))
}

pub fn close_port(process: &Process, name: &str) -> Result<()> {
    process.ports.close(name)
}

pub fn publish_name(process: &Process, service: &str, port: &str) -> Result<()> {
    process.job().publish_name(service, port).map_err(|cause| error!(Service, "{cause}"))
}

pub fn lookup_name(process: &Process, service: &str) -> Result<String> {
    process.job().lookup_name(service).map_err(|cause| error!(Name, "{cause}"))
}

pub fn unpublish_name(process: &Process, service: &str) -> Result<()> {
    process.job().unpublish_name(service).map_err(|cause| error!(Service, "{cause}"))
}

fn connect_to_port(process: &Process, port: &str, timeout: Duration, ours: &[u8]) -> Result<Vec<u8>> {
    let (me, settings) = (process.peers.name_of(process.me()), tcp::Settings::from(process.params()));
    port::connect(port, me, &settings, timeout, ours, &|| process.engine().keep_up())
}

/// While one exists, the other ranks could not recover from this rank's death, so the launcher would end the job even
/// under fault tolerance.
struct Unrecoverable<'a>(&'a Process);

impl<'a> Unrecoverable<'a> {
    fn enter(process: &'a Process) -> Self {
        let call = Self(process);
        call.count(1);
        call
    }

    fn count(&self, change: isize) {
        if self.0.is_resilient() {
            let mut calls = self.0.unrecoverable_calls.lock().unwrap();
            *calls = calls.wrapping_add_signed(change);
            self.0.job().set_dispensable(*calls == 0);
        }
    }
}

impl Drop for Unrecoverable<'_> {
    fn drop(&mut self) {
        self.count(-1);
    }
}

/// The bytes of a context, with which a root's message starts.
const CONTEXT: usize = size_of::<Context>();

impl SpawnCommand {
    fn into_app(self) -> Result<App> {
        let Self { command, arguments, processes, hints } = self;
        ensure!(processes >= 0, Arg, "cannot spawn {processes} processes of {command:?}");
        let lines = hints.verbatim("env").unwrap_or_default().as_bytes().split(|&byte| byte == b'\n');
        let variables = lines.filter_map(|line| {
            let mut parts = line.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            Some((parts.next()?.into(), parts.next()?.into()))
        });
        let parameters =
            REGISTRY.iter().filter(|it| matches!(it.name, "mpi_initial_errhandler" | "mpi_memory_alloc_kinds"));
        let parameters = parameters.filter_map(|it| Some((it.variable().into(), hints.verbatim(it.name)?.into())));
        Ok(App {
            program: command,
            arguments,
            ranks: processes as u32,
            environment: variables.chain(parameters).collect(),
            directory: hints.verbatim("wdir").map(Into::into),
            path: hints.verbatim("path").map(Into::into),
            hosts: hints.get("host").or(hints.get("hosts")).map(Into::into),
        })
    }
}

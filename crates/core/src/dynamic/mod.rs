//! Dynamic processes: spawn, ports, names and join.
//!
//! All of them end in [`Comm::meet`], where the roots of two groups trade their members' cards. They differ only in
//! how the roots find each other.

mod guests;
mod line;
mod port;

use std::ffi::{OsStr, OsString};
use std::os::fd::BorrowedFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Zeroable, cast_slice, pod_read_unaligned, try_cast_slice};
use ferry_boot::App;
use ferry_params::REGISTRY;
use ferry_transport::Key;

use self::guests::Card;
pub(crate) use self::guests::{Guests, Tie};
use self::line::Line;
use self::port::Port;
pub(crate) use self::port::Ports;
use crate::comm::{Context, Traffic};
use crate::info::Info;
use crate::network::tcp_settings;
use crate::{Class, Comm, Error, Process, Result, ensure, error};

/// One program of a spawn.
pub struct Program {
    pub command: OsString,
    pub arguments: Vec<OsString>,
    pub processes: i32,
    pub hints: Info,
}

/// In each of these calls, what the closure gives is asked for at the root only.
impl Comm {
    pub fn spawn(&self, root: i32, programs: impl FnOnce() -> Result<Vec<Program>>) -> Result<Self> {
        let process = self.process();
        self.meet(root, |ours| {
            let apps = programs()?.into_iter().map(Program::into_app).collect::<Result<Vec<_>>>()?;
            ensure!(apps.iter().any(|app| app.ranks > 0), Arg, "there is no process to spawn");
            let port = Port::open(&tcp_settings(process.params()))?;
            process.job().spawn(&apps, port.name().as_bytes()).map_err(|cause| error!(Spawn, "{cause}"))?;
            Ok(port.accept(ours, &|| process.keep_up()))
        })
    }

    pub fn accept(&self, root: i32, port: impl FnOnce() -> Result<String>) -> Result<Self> {
        let process = self.process();
        self.meet(root, |ours| Ok(process.ports.find(&port()?)?.accept(ours, &|| process.keep_up())))
    }

    /// The hint `timeout` gives the seconds to wait for an accept.
    pub fn connect(&self, root: i32, port: impl FnOnce() -> Result<(String, Info)>) -> Result<Self> {
        let process = self.process();
        self.meet(root, |ours| {
            let (port, hints) = port()?;
            let seconds = hints.hint("timeout").unwrap_or(f64::from(process.params().connect_timeout));
            let patience = Duration::try_from_secs_f64(seconds).ok().filter(|patience| !patience.is_zero());
            process.call(&port, patience.unwrap_or(Duration::MAX), ours)
        })
    }

    /// Collective. Once its members have all dropped the communicator, it no longer ties their fates together.
    pub fn disconnect(&self) -> Result<()> {
        let (process, context) = (self.process(), self.context().of(Traffic::PointToPoint));
        let pending = process.engine(self.lane()).pending_messages(|key| key.context == context);
        for request in pending {
            let is_over = || process.engine(self.lane()).slots().find_pending(request).is_none();
            process.wait_until(self.lane(), || is_over().then_some(()));
        }
        self.barrier()?;
        // The other side may be waiting for the barrier's last frame, and this process may now stay out of MPI.
        process.keep_up();
        Ok(())
    }

    /// Collective. Makes an inter-communicator with a group of any jobs, whose root also calls this.
    ///
    /// At the root, `trade` gives our message to the other root and returns theirs. Its error is every member's.
    pub(crate) fn meet(&self, root: i32, trade: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<Self> {
        self.check_intra()?;
        let (process, is_root) = (self.process(), self.is_root(root)?);
        let _until_met = process.indispensable();
        let card = process.card();
        let cards = self.allgather_values(&[card.clone().unwrap_or_else(|_| Card::zeroed())])?;
        if let Some(rank) = cards.iter().position(|card| bytemuck::bytes_of(card).iter().all(|&byte| byte == 0)) {
            return Err(card.err().unwrap_or_else(|| error!(Other, "rank {rank} cannot listen for other jobs")));
        }

        // Each root draws a number, and the two together make the context.
        let traded = is_root.then(|| {
            let drawn = &Key::random().0[..CONTEXT];
            let mut theirs = trade(&[drawn, cast_slice(&cards)].concat())?;
            theirs.iter_mut().zip(drawn).for_each(|(their, our)| *their ^= our);
            Ok(theirs)
        });
        let theirs = self.share(traded, root)?;
        let (context, cards) = theirs.split_at_checked(CONTEXT).unwrap_or_default();
        let cards = try_cast_slice(cards).ok().filter(|cards| !cards.is_empty());
        let remote =
            process.admit(cards.ok_or_else(|| error!(Other, "the other side's list of processes is damaged"))?)?;
        let mut comm =
            Self::new(process, Context(pod_read_unaligned(context)).derive(0), self.group().clone(), Some(remote));
        comm.session_buffer = self.session_buffer.clone();
        Ok(comm)
    }

    /// Gives every rank the root's outcome.
    pub(crate) fn share(&self, outcome: Option<Result<Vec<u8>>>, root: i32) -> Result<Vec<u8>> {
        let (class, mut bytes) = match outcome.unwrap_or(Ok(Vec::new())) {
            Ok(bytes) => (0, bytes),
            Err(error) => (error.class() as usize, error.detail().into()),
        };
        let mut head = [class, bytes.len()];
        self.broadcast_values(&mut head, root)?;
        bytes.resize(head[1], 0);
        self.broadcast_values(&mut bytes, root)?;
        match Class::from_value(head[0] as i32) {
            Some(class) => Err(Error::new(class, String::from_utf8_lossy(&bytes))),
            None => Ok(bytes),
        }
    }
}

impl Process {
    /// Collective over the job. Meets the group that spawned it, if one did.
    pub fn meet_parent(&self) -> Result<Option<Arc<Comm>>> {
        let Some(port) = self.job().parent().map(String::from_utf8_lossy) else { return Ok(None) };
        let parent = self.world().meet(0, |ours| self.call(&port, Duration::MAX, ours))?;
        parent.set_name("MPI_COMM_PARENT");
        Ok(Some(parent.into()))
    }

    /// Meets the process at the other end of a connected socket, which is left as it was.
    pub fn join(&self, socket: BorrowedFd) -> Result<Comm> {
        self.alone().meet(0, |ours| {
            let line = Line { socket, deadline: None, progress: &|| self.keep_up() };
            line.send(ours)
                .and_then(|()| line.receive())
                .map_err(|why| error!(Other, "cannot join over the socket: {why}"))
        })
    }

    pub fn open_port(&self) -> Result<String> {
        Ok(self.ports.keep(Port::open(&tcp_settings(self.params()))?))
    }

    pub fn close_port(&self, name: &str) -> Result<()> {
        self.ports.close(name)
    }

    pub fn publish_name(&self, service: &str, port: &str) -> Result<()> {
        self.job().publish_name(service, port).map_err(|cause| error!(Service, "{cause}"))
    }

    pub fn lookup_name(&self, service: &str) -> Result<String> {
        self.job().lookup_name(service).map_err(|cause| error!(Name, "{cause}"))
    }

    pub fn unpublish_name(&self, service: &str) -> Result<()> {
        self.job().unpublish_name(service).map_err(|cause| error!(Service, "{cause}"))
    }

    fn call(&self, port: &str, patience: Duration, ours: &[u8]) -> Result<Vec<u8>> {
        port::connect(port, self.name_of(self.me()), &tcp_settings(self.params()), patience, ours, &|| self.keep_up())
    }
}

/// The bytes of a context, with which a root's message starts.
const CONTEXT: usize = size_of::<Context>();

impl Program {
    fn into_app(self) -> Result<App> {
        let Self { command, arguments, processes, hints } = self;
        let ranks =
            u32::try_from(processes).map_err(|_| error!(Arg, "cannot spawn {processes} processes of {command:?}"))?;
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
            ranks,
            environment: variables.chain(parameters).collect(),
            directory: hints.verbatim("wdir").map(Into::into),
            path: hints.verbatim("path").map(Into::into),
            hosts: hints.get("host").or(hints.get("hosts")).map(Into::into),
        })
    }
}

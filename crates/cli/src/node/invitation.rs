//! Agents that a batch system starts, and that call `mpirun` back over TCP.
//!
//! An *invitation* says where to call, and holds a key that both ends prove to know. It travels on the start command's standard
//! input, or where that goes nowhere in a private file, and never on a command line.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, mem};

use anyhow::{Context, Result};
use ferry_boot::wire;
use ferry_params::Params;
use ferry_system::locked;
use ferry_transport::tcp::{AcceptHandler, Dialer, Listener, Settings};
use ferry_transport::{AuthKey, Name};
use rustix::process::{WaitId, WaitIdOptions, waitid};
use serde::{Deserialize, Serialize};

use super::TreePosition;
use super::link::{AgentLink, LOGIN, Mailbox, StartCommand};

/// In place of an invitation's path.
const STANDARD_INPUT: &str = "-";

#[derive(Serialize, Deserialize)]
struct Invitation {
    address: String,
    key: [u8; 16],
    timeout: Duration,
    /// Each host's name and node.
    hosts: Vec<(String, u32)>,
}

/// Takes the agents' calls.
pub struct Reception {
    listener: Listener,
    key: AuthKey,
    expected: Arc<Expected>,
    /// Each is disconnected once a start command has ended.
    commands: Vec<Receiver<()>>,
    files: Vec<PathBuf>,
}

/// By node, where its connection goes.
#[derive(Default)]
struct Expected(Mutex<HashMap<u32, Sender<TcpStream>>>);

impl AcceptHandler for Expected {
    fn on_connection(&self, caller: Name, _: &str, stream: TcpStream) {
        locked(&self.0).remove(&caller.rank).map(|link| link.send(stream));
    }
}

impl Reception {
    pub fn open(params: &Params) -> Result<Self> {
        let (key, expected) = (AuthKey::random(), Arc::<Expected>::default());
        let listener = Listener::open(&Settings::from(params), key, expected.clone());
        let listener = listener.context("cannot listen for the other hosts")?;
        Ok(Self { listener, key, expected, commands: Vec::new(), files: Vec::new() })
    }

    /// Starts the agents for these positions by one command, which `command` makes from the agents' arguments.
    pub fn invite(
        &mut self,
        positions: Vec<TreePosition>,
        command: impl FnOnce(&[OsString]) -> Result<Vec<OsString>>,
        has_stdin: bool,
        mailbox: &Mailbox,
    ) -> Result<Vec<AgentLink>> {
        let hosts = Vec::from_iter(positions.iter().map(|position| (position.name.clone(), position.node)));
        let nodes = Vec::from_iter(positions.iter().map(|position| position.node));
        let (address, timeout) = (self.listener.address().to_string(), positions[0].timeout.max(LOGIN));
        let mut invitation = wire::encode(&Invitation { address, key: self.key.0, timeout, hosts });
        let place = if has_stdin { STANDARD_INPUT.into() } else { self.write_file(&mem::take(&mut invitation))? };

        let ((their_input, mut input), (mut output, their_output)) = (io::pipe()?, io::pipe()?);
        let command = StartCommand::run(&command(&[place.into()])?, [their_input.as_fd(), their_output.as_fd()])?;
        let mut links = Vec::new();
        for position in positions {
            let (sender, call) = mpsc::channel();
            locked(&self.expected.0).insert(position.node, sender);
            links.push(AgentLink::await_call(position, call, command.clone(), mailbox)?);
        }
        let (expected, (is_running, has_ended)) = (self.expected.clone(), mpsc::channel());
        let leader = command.processes.leader;
        self.commands.push(has_ended);
        ferry_system::spawn("start-command", move || {
            _ = input.write_all(&invitation);
            drop(input);
            _ = io::copy(&mut output, &mut io::sink());
            _ = waitid(WaitId::Pid(leader), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            // The agents that have not called by now never will.
            nodes.iter().for_each(|node| drop(locked(&expected.0).remove(node)));
            drop::<Sender<()>>(is_running);
        })?;
        Ok(links)
    }

    /// Lets the start commands tell their batch system that all went well.
    pub fn await_commands(&self, deadline: Instant) {
        self.commands.iter().for_each(|it| _ = it.recv_timeout(deadline.saturating_duration_since(Instant::now())));
    }

    /// The home directory is the one place that hosts are sure to share.
    fn write_file(&mut self, invitation: &[u8]) -> Result<PathBuf> {
        let name = format!(".ferry-agent-{:016x}", u64::from_ne_bytes(ferry_system::random()));
        let path = env::home_dir().context("there is no home directory")?.join(name);
        let file = File::options().write(true).create_new(true).mode(0o600).open(self.files.push_mut(path.clone()));
        file.and_then(|mut file| file.write_all(invitation))
            .with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

impl Drop for Reception {
    fn drop(&mut self) {
        self.files.iter().for_each(|path| _ = fs::remove_file(path));
    }
}

/// The agent's side: reads the invitation at this place, and calls.
pub fn accept(place: &Path) -> Result<TcpStream> {
    let invitation = match place == STANDARD_INPUT {
        true => wire::read(&mut io::stdin()),
        false => File::open(place).and_then(|mut file| {
            let invitation = wire::read(&mut file)?;
            _ = fs::remove_file(place);
            Ok(invitation)
        }),
    };
    let Invitation { address, key, timeout, hosts } =
        invitation.with_context(|| format!("cannot read mpirun's invitation from {}", place.display()))?;
    let own_name = env::var("SLURMD_NODENAME").unwrap_or_default();
    let own = hosts.iter().find(|(name, _)| hosts.len() == 1 || *name == own_name);
    let &(_, node) =
        own.with_context(|| format!("the host {own_name:?} is not among those that mpirun has asked for"))?;
    let (me, key, callers) = (Name { job: 0, rank: node }, AuthKey(key), hosts.len() as u32);
    let stream = Dialer { me, key, timeout, handshake_timeout: timeout, callers }.dial(&address.parse()?, || true);
    let stream = stream.context("cannot call mpirun; see btl_tcp_if_include and btl_tcp_port_min")?;
    let stream = stream.context("mpirun has refused the call")?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}

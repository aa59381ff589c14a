//! The head's view of the launcher's daemons, here called nodes. A host gets one when it first gets a rank.

use std::collections::{BTreeSet, HashMap};
use std::env;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use ferry_params::Params;

use crate::binding::Binding;
use crate::mpirun::{HostTable, Starter, StarterKind};
use crate::node::{CheckpointStep, Node, NodeCommand, NodeEvent, RankCommand, Recipient, TreePosition};
use crate::prefix::install_prefix;
use crate::process::{INTERRUPTIONS, describe_signal};

pub struct Tree {
    pub hosts: HostTable,
    /// The root, on this host.
    pub node: Node,
    /// Also the pattern for the nodes yet to be started.
    pub root: TreePosition,
    /// The node of each host that has one.
    nodes: HashMap<usize, u32>,
    last_node: u32,
    pub params: Params,
    starter: Starter,
}

impl Tree {
    pub fn new(params: Params, remote_prefix: Option<PathBuf>) -> Result<Self> {
        let hosts = HostTable::new()?;
        let timeout = Duration::from_secs(params.host_timeout.max(1).into());
        let name = hosts.all[HostTable::HERE].name.clone();
        let starter = Starter::choose(&params, remote_prefix.map_or_else(install_prefix, Ok)?.join("bin/ferry"))?;
        // In a job that survives the loss of a host, no other may depend on that one.
        let radix = if starter.calls_back() || params.mpi_ft_enable { u32::MAX } else { params.routed_radix.max(1) };
        let root = TreePosition { node: 0, name, radix, timeout, reserved_pids: None };
        let node = Node::new(root.clone())?;
        Ok(Self { hosts, node, root, nodes: HashMap::new(), last_node: 0, params, starter })
    }

    /// Whether `mpirun` itself starts this host's ranks.
    pub fn is_own(&self, host: usize) -> bool {
        self.nodes[&host] == 0
    }

    /// Gives each of these hosts a node if it has none. Commands can follow at once: they wait in the links until it is up.
    ///
    /// Under Slurm the nodes are one step. That includes this host if there are others, since only the tasks of one step share
    /// a Slingshot network.
    pub fn reach(&mut self, hosts: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut new = BTreeSet::from_iter(hosts.into_iter().filter(|host| !self.nodes.contains_key(host)));
        let is_one_step = self.starter.kind == StarterKind::Slurm;
        if !(is_one_step && new.len() > 1 && env::var_os("SLURMD_NODENAME").is_some()) && new.remove(&HostTable::HERE) {
            self.nodes.insert(HostTable::HERE, 0);
        }
        for hosts in Vec::from_iter(new).chunks(if is_one_step { usize::MAX } else { 1 }) {
            let (records, mut positions) =
                (Vec::from_iter(hosts.iter().map(|&host| &self.hosts.all[host])), Vec::new());
            for (&host, record) in hosts.iter().zip(&records) {
                self.last_node += 1;
                self.nodes.insert(host, self.last_node);
                positions.push(TreePosition { node: self.last_node, name: record.name.clone(), ..self.root });
            }
            let command = |arguments: &[_]| self.starter.command(&records, arguments);
            if self.starter.calls_back() {
                let has_stdin = self.starter.kind != StarterKind::Pbs;
                self.node.invite(positions, command, has_stdin, &self.params)?;
            } else {
                let connect = NodeCommand::Connect { position: positions.remove(0), agent: command(&[])? };
                self.node.deliver(Recipient::Node(self.root.parent_of(self.last_node)), connect);
            }
        }
        Ok(())
    }

    /// Asks hosts that have been [reached](Self::reach) for their sizes, and waits for the answers. No rank may be running yet.
    pub fn measure(&mut self, hosts: &[usize], binding: &Binding, deadline: Option<Instant>) -> Result<()> {
        for &host in hosts {
            self.send(host, RankCommand::Measure { host, binding: binding.clone() });
        }
        while let Some(&awaited) = hosts.iter().find(|&&host| self.hosts.all[host].size.is_none()) {
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                bail!("the job has run out of its time limit, waiting for the host {}", self.hosts.all[awaited].name);
            }
            let wakeup = self.node.progress(deadline, None)?;
            if let Some(signal) = wakeup.signals.into_iter().find(|signal| INTERRUPTIONS.contains(signal)) {
                bail!("ended the job on {}", describe_signal(signal));
            }
            for event in wakeup.events {
                match event {
                    NodeEvent::Measured { host, size } => {
                        let host = &mut self.hosts.all[host];
                        host.size = Some(size.map_err(|why| anyhow!("on {}, {why}", host.name))?);
                    }
                    NodeEvent::Interrupted(signal) => bail!("ended the job on {}", describe_signal(signal)),
                    NodeEvent::HostLost(name, reason) => bail!("lost the host {name}: {reason}"),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn send(&mut self, host: usize, command: RankCommand) {
        self.node.deliver(Recipient::Node(self.nodes[&host]), NodeCommand::Ranks(command));
    }

    pub fn send_step(&mut self, host: usize, step: CheckpointStep) {
        self.node.deliver(Recipient::Node(self.nodes[&host]), NodeCommand::Checkpoint(step));
    }

    pub fn broadcast(&mut self, command: RankCommand) {
        self.node.deliver(Recipient::All, NodeCommand::Ranks(command));
    }

    /// The hosts that are out of reach without this one, itself included.
    pub fn cut_off(&self, name: &str) -> Vec<usize> {
        let leads_through = |mut node: u32, lost: u32| {
            while node > lost {
                node = self.root.parent_of(node);
            }
            node == lost
        };
        let lost = self.nodes.iter().find(|&(&host, _)| self.hosts.all[host].name == name).map(|(_, &node)| node);
        let below = self.nodes.iter().filter(|&(_, &node)| lost.is_some_and(|lost| leads_through(node, lost)));
        below.map(|(&host, _)| host).collect()
    }
}

//! The head's view of the launcher's daemons, here called nodes. A host gets one when it first gets a rank.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use ferry_params::Params;

use crate::binding::Binding;
use crate::mpirun::HostTable;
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
    pub params: Params,
    remote_prefix: PathBuf,
}

impl Tree {
    pub fn new(params: Params, remote_prefix: Option<PathBuf>) -> Result<Self> {
        let hosts = HostTable::new()?;
        let timeout = Duration::from_secs(params.host_timeout.max(1).into());
        let name = hosts.all[HostTable::HERE].name.clone();
        let root = TreePosition { node: 0, name, radix: params.routed_radix.max(1), timeout, reserved_pids: None };
        let remote_prefix = remote_prefix.map_or_else(install_prefix, Ok)?;
        let (node, nodes) = (Node::new(root.clone())?, [(HostTable::HERE, 0)].into());
        Ok(Self { hosts, node, root, nodes, params, remote_prefix })
    }

    /// Starts a node on the host if it has none. Commands can follow at once:
    /// they wait in the links until the node is up.
    pub fn reach(&mut self, host: usize) -> Result<()> {
        if !self.nodes.contains_key(&host) {
            let (node, details) = (self.nodes.len() as u32, &self.hosts.all[host]);
            let agent = details.agent_command(&self.remote_prefix.join("bin/ferry"), &self.params)?;
            let position = TreePosition { node, name: details.name.clone(), ..self.root };
            self.node.deliver(Recipient::Node(self.root.parent_of(node)), NodeCommand::Connect { position, agent });
            self.nodes.insert(host, node);
        }
        Ok(())
    }

    /// Asks hosts for their sizes, and waits for the answers. No rank may be running yet.
    pub fn measure(&mut self, hosts: &[usize], binding: &Binding, deadline: Option<Instant>) -> Result<()> {
        for &host in hosts {
            self.reach(host)?;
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

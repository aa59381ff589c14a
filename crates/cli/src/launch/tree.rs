//! The head's view of its nodes. A host gets a node when it first gets a rank.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use ferry_params::Params;

use crate::mpirun::Hosts;
use crate::node::{Address, Binding, Event, INTERRUPTIONS, Node, Order, RankOrder, Station, Step, describe_signal};
use crate::prefix::Prefix;

pub struct Tree {
    pub hosts: Hosts,
    /// The root, on this host.
    pub node: Node,
    root: Station,
    /// The node of each host that has one.
    nodes: HashMap<usize, u32>,
    pub params: Params,
    remote_prefix: Prefix,
}

impl Tree {
    pub fn new(params: Params, remote_prefix: Option<PathBuf>) -> Result<Self> {
        let hosts = Hosts::new()?;
        let patience = Duration::from_secs(params.host_timeout.max(1).into());
        let name = hosts.all[Hosts::HERE].name.clone();
        let root = Station { node: 0, name, radix: params.routed_radix.max(1), patience, reserved_pids: None };
        let remote_prefix = remote_prefix.map_or_else(Prefix::of_this_program, |path| Ok(Prefix(path)))?;
        Ok(Self {
            hosts,
            node: Node::new(root.clone())?,
            root,
            nodes: [(Hosts::HERE, 0)].into(),
            params,
            remote_prefix,
        })
    }

    /// Orders can follow at once: they wait in the links until the node is up.
    pub fn reach(&mut self, host: usize) -> Result<()> {
        if !self.nodes.contains_key(&host) {
            let (node, details) = (self.nodes.len() as u32, &self.hosts.all[host]);
            let command = details.agent_command(&self.remote_prefix.ferry(), &self.params)?;
            let station = Station { node, name: details.name.clone(), ..self.root };
            self.node.deliver(Address::Node(self.root.parent_of(node)), Order::Connect { station, command });
            self.nodes.insert(host, node);
        }
        Ok(())
    }

    /// Asks hosts for their sizes, and waits for the answers. No rank may be running yet.
    pub fn measure(&mut self, hosts: &[usize], binding: &Binding, deadline: Option<Instant>) -> Result<()> {
        for &host in hosts {
            self.reach(host)?;
            self.send(host, RankOrder::Measure { host, binding: binding.clone() });
        }
        while let Some(&awaited) = hosts.iter().find(|&&host| self.hosts.all[host].size.is_none()) {
            if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                bail!("the job has run out of its time limit, waiting for the host {}", self.hosts.all[awaited].name);
            }
            let turn = self.node.turn(deadline, None)?;
            if let Some(signal) = turn.signals.into_iter().find(|signal| INTERRUPTIONS.contains(signal)) {
                bail!("ended the job on {}", describe_signal(signal));
            }
            for event in turn.events {
                match event {
                    Event::Measured { host, size } => {
                        let host = &mut self.hosts.all[host];
                        host.size = Some(size.map_err(|why| anyhow!("on {}, {why}", host.name))?);
                    }
                    Event::Interrupted(signal) => bail!("ended the job on {}", describe_signal(signal)),
                    Event::HostLost { name, reason } => bail!("lost the host {name}: {reason}"),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    pub fn send(&mut self, host: usize, order: RankOrder) {
        self.node.deliver(Address::Node(self.nodes[&host]), Order::Ranks(order));
    }

    pub fn order_step(&mut self, host: usize, step: Step) {
        self.node.deliver(Address::Node(self.nodes[&host]), Order::Checkpoint(step));
    }

    /// Has the nodes yet to be started keep the process ids up to this one free.
    pub fn isolate_agents(&mut self, highest_pid: i32) {
        self.root.reserved_pids = Some(highest_pid);
    }

    pub fn signal(&mut self, job: Option<u32>, signal: i32) {
        self.node.deliver(Address::All, Order::Ranks(RankOrder::Signal { job, signal }));
    }

    /// Lets what the ranks have detached outlive the job.
    pub fn release(&mut self) {
        self.node.deliver(Address::All, Order::Ranks(RankOrder::Release));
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

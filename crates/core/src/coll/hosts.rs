//! Collectives in two levels: within each host, and between one leader for each. Data then crosses the network once for
//! a host, however many ranks it has and however they are numbered.

use rustc_hash::FxHashMap;

use super::team::{Team, View};
use super::{Blocks, all, broadcast, gather};
use crate::Comm;
use crate::datatype::Buffer;
use crate::group::Group;

/// The largest result of an allgather of which every rank keeps a second copy.
pub const MOST_GATHERED: usize = 64 << 20;

/// How a communicator lies on the hosts, as one rank sees it. Hosts are numbered in the order of their first ranks.
pub struct Hosts {
    /// The ranks on this host. The first leads.
    here: Group,
    place: usize,
    leaders: Group,
    host: usize,
    /// From the job's numbers for the hosts to ours.
    numbers: FxHashMap<u32, usize>,
}

impl Hosts {
    /// `None` if there is only one level, or if some ranks belong to another job, whose hosts only that job knows.
    pub fn of(comm: &Comm) -> Option<Self> {
        let (job, group, me) = (comm.process().job(), comm.group(), comm.process().me());
        if [1, job.size()].contains(&job.host_count()) || group.iter().any(|peer| peer.0 >= job.size()) {
            return None;
        }
        let (mut numbers, mut leaders) = (FxHashMap::default(), Vec::new());
        for peer in group.iter() {
            numbers.entry(job.host_of(peer.0)).or_insert_with(|| {
                leaders.push(peer);
                leaders.len() - 1
            });
        }
        let here = Group::from_peers(group.iter().filter(|peer| job.host_of(peer.0) == job.host_of(me.0)));
        let (place, host, has_levels) =
            (here.rank_of(me)?, numbers[&job.host_of(me.0)], (2..group.size()).contains(&leaders.len()));
        has_levels.then(|| Self { here, place, leaders: Group::from_peers(leaders), host, numbers })
    }

    fn within(&self) -> View<'_> {
        View::of(&self.here, self.place)
    }

    /// Only a leader has this view.
    fn between(&self) -> Option<View<'_>> {
        (self.place == 0).then(|| View::of(&self.leaders, self.host))
    }

    /// The views, each with its root, in which this rank takes part in passing data down from `root`, in order.
    pub fn descent(&self, comm: &Comm, root: usize) -> impl Iterator<Item = (View<'_>, usize)> + use<'_> {
        // A root that does not lead its host serves that first, and so its leader.
        let follower = self.here.rank_of(comm.group().peer(root)).filter(|&place| place > 0);
        let between = self.between().map(|leaders| (leaders, self.host_of(comm, root)));
        let within = Some((self.within(), follower.unwrap_or(0)));
        (if follower.is_some() { [within, between] } else { [between, within] }).into_iter().flatten()
    }

    fn host_of(&self, comm: &Comm, rank: usize) -> usize {
        self.numbers[&comm.process().job().host_of(comm.group().peer(rank).0)]
    }
}

pub async fn barrier<'a>(team: &mut Team<'a>, hosts: &'a Hosts) {
    let everyone = std::mem::replace(&mut team.view, hosts.within());
    gather::signal_by_tree(team).await;
    if let Some(leaders) = hosts.between() {
        team.view = leaders;
        all::barrier_by_doubling(team).await;
        team.view = hosts.within();
    }
    broadcast::broadcast_by_tree(team, &Buffer::EMPTY, 0).await;
    team.view = everyone;
}

/// The blocks are put together host by host, and each rank then sorts them into its output.
pub async fn allgather<'a>(team: &mut Team<'a>, hosts: &'a Hosts, own: &Buffer, output: &Blocks) {
    let (comm, mut ranks) = (team.comm, Vec::from_iter(0..team.size()));
    ranks.sort_by_cached_key(|&rank| hosts.host_of(comm, rank));
    let (mut host_lens, mut lens_here) = (vec![0; hosts.leaders.size()], Vec::new());
    for &rank in &ranks {
        let (host, len) = (hosts.host_of(comm, rank), output.get(rank).len());
        host_lens[host] += len;
        lens_here.extend((host == hosts.host).then_some(len));
    }
    let whole = team.scratch.take(host_lens.iter().sum());
    let by_host = Blocks::cut(&whole, &host_lens);

    let everyone = std::mem::replace(&mut team.view, hosts.within());
    gather::gather_directly(team, Some(own), &Blocks::cut(&by_host.get(hosts.host), &lens_here), 0).await;
    if let Some(leaders) = hosts.between() {
        team.view = leaders;
        all::allgather_in_view(team, None, &by_host, whole.len()).await;
        team.view = hosts.within();
    }
    broadcast::broadcast_in_view(team, &whole, 0).await;
    team.view = everyone;

    let mut start = 0;
    for block in ranks.into_iter().map(|rank| output.get(rank)) {
        block.copy_from(&whole.part(start..start + block.len()));
        start += block.len();
    }
}

//! Which host each rank runs on.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::iter;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::host_list::{COUNT_LIMIT, read_rank_file};
use super::hosts::{HostSlots, merged};
use super::{AppContext, HostTable};
use crate::binding::{Binding, Pin};

#[derive(Clone, Default)]
pub struct MapOptions {
    /// How ranks are shared out among the hosts.
    pub order: MapPolicy,
    /// How they are then numbered, if not in the same order.
    pub numbering: Option<MapPolicy>,
    pub per_host: Option<u32>,
    pub rank_file: Option<PathBuf>,
    pub avoid_this_host: bool,
    pub within_slots: bool,
    pub most_hosts: Option<u32>,
    /// The direction in which hosts are sorted by their slots, if they are.
    pub is_ascending: Option<bool>,
    /// Whether the command is spelt as only Hydra and Intel MPI take it, and so expects their order.
    pub is_hydras: bool,
    /// Whether a rank's cores were given as `PE=N`, and not as Hydra's `core:N`.
    pub slots_are_cores: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MapPolicy {
    /// Fill a host, then the next.
    #[default]
    Slot,
    /// Deal one rank to each host in turn.
    Node,
    /// One rank for each line of the host file.
    Lines,
    /// Only for numbering: one rank to each package, or other object, of each host in turn.
    Span,
}

/// Where one rank runs, and what.
#[derive(Clone, Debug)]
pub struct Placement {
    pub host: usize,
    pub app: u32,
    pub pin: Option<Pin>,
}

/// The placement of each rank, and the number of slots on the hosts that the job was offered.
type Plan = (Vec<Placement>, u32);

pub fn place(programs: &[AppContext], hosts: &mut HostTable, mapping: &MapOptions, binding: &Binding) -> Result<Plan> {
    let asked: u64 = programs.iter().map(|program| u64::from(program.app.ranks)).sum();
    ensure!(asked <= COUNT_LIMIT.into(), "a job cannot have more than {COUNT_LIMIT} ranks");
    if let Some(path) = &mapping.rank_file {
        return by_rank_file(programs, hosts, path).map(|placements| (placements, 0));
    }
    let (mut placements, mut offered) = (Vec::<Placement>::new(), Vec::new());
    for (app, program) in (0..).zip(programs) {
        let mut shares = hosts.for_program(program)?;
        shares.retain(|share| !(mapping.avoid_this_host && share.host == HostTable::HERE));
        ensure!(!shares.is_empty(), "--nolocal leaves no host to run on");
        shares.retain(|share| !hosts.all[share.host].is_lost);
        ensure!(!shares.is_empty(), "all of its hosts have been lost");
        let mut loads: Vec<u32> = hosts.all.iter().map(|host| host.ranks).collect();
        placements.iter().for_each(|placement| loads[placement.host] += 1);
        let goes_round = mapping.goes_round(&shares, binding);
        if goes_round {
            // No host need then be asked for its cores.
            shares.iter_mut().for_each(|share| share.slots = share.slots.or(Some(1)));
        }
        let mut rooms = rooms(&shares, hosts, &loads, mapping, binding)?;
        offered.extend(rooms.iter().map(|room| (room.host, room.slots)));

        let wanted = (program.app.ranks > 0).then_some(program.app.ranks);
        let chosen = if mapping.order == MapPolicy::Lines {
            shares.iter().map(|share| share.host).cycle().take(wanted.map_or(shares.len(), |n| n as usize)).collect()
        } else if goes_round {
            go_round(shares, &rooms, &loads, wanted, mapping)
        } else {
            share_out(&mut rooms, wanted, mapping.order)?;
            number(rooms, mapping.numbering.unwrap_or(mapping.order))
        };
        placements.extend(chosen.into_iter().map(|host| Placement { host, app, pin: None }));
    }
    offered.sort_unstable();
    offered.dedup_by_key(|(host, _)| *host);
    Ok((placements, offered.iter().fold(0, |sum, (_, slots)| slots.saturating_add(sum))))
}

impl MapOptions {
    /// Hydra's order yields to any policy or limit that Hydra lacks.
    fn goes_round(&self, shares: &[HostSlots], binding: &Binding) -> bool {
        let has_policy = self.order != MapPolicy::Slot || self.numbering.is_some() || binding.per_object.is_some();
        let has_limit = self.within_slots || shares.iter().any(|share| share.max_slots.is_some());
        let counts_cores = self.slots_are_cores && self.per_host.is_none();
        self.is_hydras && !has_policy && !has_limit && !counts_cores
    }
}

/// Hydra's order: each entry of the list takes its count of ranks in turn, round after round. A program goes on where
/// the one before it stopped.
fn go_round(
    mut shares: Vec<HostSlots>,
    rooms: &[Capacity],
    loads: &[u32],
    wanted: Option<u32>,
    mapping: &MapOptions,
) -> Vec<usize> {
    let places: HashMap<_, _> = rooms.iter().enumerate().map(|(place, room)| (room.host, place)).collect();
    shares.retain(|share| places.contains_key(&share.host));
    if mapping.is_ascending.is_some() {
        shares.sort_by_key(|share| places[&share.host]);
    }
    if mapping.per_host.is_some() {
        shares.dedup_by_key(|share| share.host);
    }
    let turn = |share: &HostSlots| iter::repeat_n(share.host, mapping.per_host.unwrap_or(share.written) as usize);
    let round = shares.iter().flat_map(turn);
    let wanted = wanted.map_or_else(|| round.clone().take(COUNT_LIMIT as usize).count(), |count| count as usize);
    round.cycle().skip(rooms.iter().map(|room| loads[room.host] as usize).sum()).take(wanted).collect()
}

/// What one host can take of one program.
#[derive(Clone, Debug)]
struct Capacity {
    host: usize,
    slots: u32,
    /// Ranks that fit without oversubscription.
    free: u32,
    /// Ranks that are allowed at all.
    limit: u32,
    taken: u32,
    /// How many objects [`MapPolicy::Span`] goes round there.
    objects: u32,
}

fn rooms(
    shares: &[HostSlots],
    hosts: &mut HostTable,
    loads: &[u32],
    mapping: &MapOptions,
    binding: &Binding,
) -> Result<Vec<Capacity>> {
    let mut shares = merged(shares);
    shares.truncate(mapping.most_hosts.unwrap_or(COUNT_LIMIT) as usize);
    let counts_objects = binding.per_object.is_some() || mapping.numbering == Some(MapPolicy::Span);
    let goes_by_size = |share: &HostSlots| share.slots.is_none() || counts_objects;
    let own_size = shares.iter().any(goes_by_size).then(|| binding.size()).transpose()?;
    let room = |share: HostSlots| {
        let host = &mut hosts.all[share.host];
        host.size_matters |= goes_by_size(&share);
        let size = host.size.or(own_size);
        let per_host = mapping.per_host.or(size.and_then(|size| size.ranks));
        let (slots, load) = (share.slots.or(size.map(|size| size.cores)).unwrap_or(1), loads[share.host]);
        let fitting = (slots / binding.cores_each.unwrap_or(1)).max(1);
        let limit = if mapping.within_slots { fitting } else { share.max_slots.unwrap_or(u32::MAX) };
        let limit = limit.saturating_sub(load);
        let free = per_host.unwrap_or(fitting).saturating_sub(load).min(limit);
        Capacity { host: share.host, slots, free, limit, taken: 0, objects: size.map_or(1, |size| size.objects) }
    };
    let mut rooms: Vec<_> = shares.into_iter().map(room).collect();
    match mapping.is_ascending {
        Some(true) => rooms.sort_by_key(|room| room.slots),
        Some(false) => rooms.sort_by_key(|room| Reverse(room.slots)),
        None => {}
    }
    Ok(rooms)
}

/// Takes the free slots first, and spreads whatever is left evenly.
fn share_out(rooms: &mut [Capacity], wanted: Option<u32>, order: MapPolicy) -> Result<()> {
    let free = rooms.iter().fold(0, |sum, room| room.free.saturating_add(sum));
    let wanted = wanted.unwrap_or(free.clamp(1, COUNT_LIMIT));
    let mut left = wanted;
    if order == MapPolicy::Slot {
        for room in rooms.iter_mut() {
            room.taken = room.free.min(left);
            left -= room.taken;
        }
    }
    for ceiling in [|room: &Capacity| room.free, |room: &Capacity| room.limit] {
        while left > 0 && rooms.iter().any(|room| room.taken < ceiling(room)) {
            for room in rooms.iter_mut().filter(|room| room.taken < ceiling(room)).take(left as usize) {
                room.taken += 1;
                left -= 1;
            }
        }
    }
    ensure!(left == 0, "{wanted} ranks do not fit: max_slots or NOOVERSUBSCRIBE allows only {}", wanted - left);
    Ok(())
}

/// The host of each rank.
fn number(rooms: Vec<Capacity>, order: MapPolicy) -> Vec<usize> {
    let mut places: Vec<_> = rooms.iter().flat_map(|room| (0..room.taken).map(move |turn| (turn, room))).collect();
    match order {
        MapPolicy::Node => places.sort_by_key(|&(turn, _)| turn),
        MapPolicy::Span => places.sort_by_key(|&(turn, room)| turn / room.objects),
        MapPolicy::Slot | MapPolicy::Lines => {}
    }
    places.into_iter().map(|(_, room)| room.host).collect()
}

fn by_rank_file(programs: &[AppContext], hosts: &mut HostTable, path: &Path) -> Result<Vec<Placement>> {
    let (mut lines, mut placements) = (read_rank_file(path)?.into_iter(), Vec::new());
    for (app, program) in (0..).zip(programs) {
        let shares = hosts.for_program(program)?;
        let wanted = if program.app.ranks > 0 { program.app.ranks as usize } else { lines.len().max(1) };
        let placed = placements.len() + lines.len();
        ensure!(wanted <= lines.len(), "the rank file {} does not place rank {placed}", path.display());
        for (entry, pin) in lines.by_ref().take(wanted) {
            placements.push(Placement { host: hosts.resolve(&shares, entry)?.host, app, pin });
        }
    }
    Ok(placements)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mpirun::Options;

    fn hosts_of(command: &str) -> Result<String> {
        let options = Options::parse(command.split(' ').map(Into::into).collect())?;
        let mut hosts = HostTable::only("here".into());
        let (placements, _) = place(&options.programs, &mut hosts, &options.mapping, &options.binding)?;
        Ok(placements.iter().map(|placement| hosts.all[placement.host].name.as_str()).collect())
    }

    #[test]
    fn ranks_go_where_the_flags_say() {
        for (command, expected) in [
            ("-H a:2,b:3 x", "aabbb"),
            ("-H a,b,a x", "aab"),
            ("-H a:2,b:3 -n 3 x", "aab"),
            ("-H a:2,b:1 -n 6 x", "aaaabb"),
            ("-H a:1,b:3 --map-by node x", "abbb"),
            ("-H a:4,b:4 -n 5 --map-by node x", "ababa"),
            ("-H a:4,b:4 -n 5 --map-by node --rank-by slot x", "aaabb"),
            ("-H a:4,b:4 -n 6 --rank-by node x", "ababaa"),
            ("-H a,b -n 4 x", "aabb"),
            ("-H a,b -N 2 -n 8 x", "aaaabbbb"),
            ("-hosts a,b -ppn 2 x", "aabb"),
            ("-hosts a,b -n 4 x", "abab"),
            ("-hosts a,b,a -n 5 x", "abaab"),
            ("-hosts a:2,b:2 -n 6 x", "aabbaa"),
            ("-H a:3,b -ppn 2 -n 8 x", "aabbaabb"),
            ("-hosts a,a,b -ppn 1 -n 4 x", "abab"),
            ("-hosts a:2,b -n 2 x : -n 3 y", "aabaa"),
            ("-hosts a,b:2 -order-nodes descending -n 5 x", "bbabb"),
            ("-hosts a,b -map-by socket -n 4 x", "abab"),
            ("-hosts a:2,b:2 -bind-to core:2 x", "aabb"),
            ("-hosts a:2,b:2 --map-by slot:PE=2 x", "ab"),
            ("-hosts a:2,b:2 -rr x", "abab"),
            ("-H a:4,b:4 --map-by ppr:1:node x", "ab"),
            ("-H a:4,b:4 --map-by slot:PE=2 x", "aabb"),
            ("-H b,a,b --map-by seq x", "bab"),
            ("-H a:2,b:2 -n 1 x : -n 2 y", "aab"),
            ("-H a -n 2 x : -H b -n 1 y", "aab"),
            ("-H localhost,b --nolocal -n 2 x", "bb"),
            ("-H a:4,b:4 -n 4 --map-by socket:SPAN x", "aabb"),
            ("-H a:2,b:2 --map-by machine --rank-by span x", "abab"),
            ("-H a:2,b:2 --rank-by board:span x", "abab"),
            ("-H a:2,b:2 --map-by NO:oversub,pe=1 x", "abab"),
            ("-H a:2,b:2 -rr x", "abab"),
            ("-H a:2,b:2 --ppr 1:node x", "ab"),
            ("-H a,b,c --max-vm-size 2 x", "ab"),
            ("-H a:1,b:2 -order-nodes DESCENDING x", "bba"),
            ("-hosts-group n[1-2] x", "n1n2"),
            ("-H a:2 -n 3 --nooversubscribe --oversubscribe x", "aaa"),
        ] {
            assert_eq!(hosts_of(command).unwrap(), expected, "{command}");
        }
    }

    #[test]
    fn a_stated_limit_is_kept() {
        let error = hosts_of("-H a:2 -n 3 --map-by :NOOVERSUBSCRIBE x").unwrap_err();
        assert!(error.to_string().contains("allows only 2"), "{error}");
        assert!(hosts_of("-hosts a:2 -n 3 --nooversubscribe x").is_err());
    }
}

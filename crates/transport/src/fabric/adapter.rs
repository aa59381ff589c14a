//! A host's RDMA adapters, as sysfs lists them, and which of them each of its ranks takes.

use std::fs;
use std::path::{Path, PathBuf};

use ferry_system::topology::{Hardware, Locality, parse_list};
use ipnet::IpNet;

/// One port of an adapter.
#[derive(Clone, Debug, PartialEq)]
pub struct Adapter {
    pub name: String,
    pub port: u32,
    pub family: Family,
    pub is_active: bool,
    /// Whether its link is other than Ethernet, and then its rate in Gb/s. The greater is the job's network.
    class: (bool, u32),
    locality: Locality,
    /// Adapters of different subnets are not taken to reach each other.
    subnet: Option<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// InfiniBand, RoCE and iWARP.
    Verbs,
    Efa,
    Slingshot,
    OmniPath,
}

/// Where a rank is on its host, which decides its adapter.
#[derive(Clone, Default)]
pub struct AdapterChoice {
    pub hardware: Hardware,
    /// Those of the host's ranks.
    pub localities: Vec<Locality>,
    /// This rank's place among them.
    pub index: usize,
    /// The only adapters to use, as `mlx5_0` or `mlx5_0:1`, if any of the host's is among them.
    pub names: Vec<String>,
}

impl AdapterChoice {
    /// Those that may be used, whether their links are up or not.
    pub fn candidates(&self) -> Vec<Adapter> {
        let mut all = Vec::new();
        for device in entries("/sys/class/infiniband") {
            all.extend(entries(device.join("ports")).iter().filter_map(|port| self.read_port(&device, port)));
        }
        all.extend(entries("/sys/class/cxi").iter().map(|device| self.read_device(device, Family::Slingshot)));
        let is_named = |it: &Adapter| self.names.iter().any(|name| [&it.name, &it.with_port()].contains(&name));
        if all.iter().any(is_named) {
            all.retain(is_named);
        }
        all
    }

    /// An adapter for each [rail](super::rails), and which of them is this rank's own.
    pub(super) fn choose(&self) -> (Vec<Adapter>, usize) {
        let mut adapters = self.candidates();
        let best = adapters.iter().filter(|it| it.is_active).map(|it| it.class).max();
        adapters.retain(|it| it.is_active && Some(it.class) == best);
        adapters.sort_by_key(|it| it.subnet);
        let Some(own) = self.nearest(&adapters) else { return (Vec::new(), 0) };
        let rails = adapters.chunk_by(|one, next| one.subnet == next.subnet);
        let chosen = Vec::from_iter(rails.filter_map(|it| if it.contains(own) { Some(own) } else { self.nearest(it) }));
        let place = chosen.iter().position(|&it| it == own).unwrap_or(0);
        (chosen.into_iter().cloned().collect(), place)
    }

    fn nearest<'a>(&self, adapters: &'a [Adapter]) -> Option<&'a Adapter> {
        let places = Vec::from_iter(adapters.iter().map(|it| it.locality));
        adapters.get(share_out(&places, &self.localities).get(self.index).copied().unwrap_or(0))
    }

    fn read_port(&self, device: &Path, port: &Path) -> Option<Adapter> {
        let family = match name_of(&fs::read_link(device.join("device/driver")).unwrap_or_default()).as_str() {
            "efa" => Family::Efa,
            "hfi1" => Family::OmniPath,
            _ => Family::Verbs,
        };
        let read = |file| fs::read_to_string(port.join(file)).unwrap_or_default();
        let rate = read("rate").split([' ', '.']).next()?.parse().unwrap_or(0);
        let (is_active, is_ethernet) = (read("state").contains("ACTIVE"), read("link_layer").contains("Ethernet"));
        let subnet = match is_ethernet {
            true => crate::tcp::subnet_of(read("gid_attrs/ndevs/0").trim()),
            false => format!("{}/64", read("gids/0").trim()).parse().ok().as_ref().map(IpNet::trunc),
        };
        let (port, class) = (name_of(port).parse().ok()?, (!is_ethernet, rate));
        Some(Adapter { port, is_active, class, subnet, ..self.read_device(device, family) })
    }

    fn read_device(&self, device: &Path, family: Family) -> Adapter {
        let cpus = fs::read_to_string(device.join("device/local_cpulist")).ok().and_then(|list| parse_list(&list));
        let locality = cpus.map_or(Locality::ANYWHERE, |cpus| self.hardware.locality(&cpus.into_iter().collect()));
        Adapter {
            name: name_of(device),
            port: 1,
            family,
            is_active: true,
            class: (true, u32::MAX),
            locality,
            subnet: None,
        }
    }
}

impl Adapter {
    /// Such as `mlx5_0:1`.
    pub fn with_port(&self) -> String {
        format!("{}:{}", self.name, self.port)
    }
}

/// Each rank's adapter: the nearest that has not had its even share of the ranks yet.
fn share_out(adapters: &[Locality], ranks: &[Locality]) -> Vec<usize> {
    let (mut loads, mut chosen) = (vec![0; adapters.len()], vec![None; ranks.len()]);
    let share = ranks.len().div_ceil(adapters.len().max(1));
    let domains: [fn(&Locality) -> u32; 3] = [|it| it.numa, |it| it.package, |_| 0];
    for domain in domains {
        for (rank, choice) in ranks.iter().zip(&mut chosen).filter(|(_, choice)| choice.is_none()) {
            let is_near = |&at: &usize| domain(rank) != u32::MAX && domain(rank) == domain(&adapters[at]);
            *choice = (0..adapters.len()).filter(is_near).filter(|&at| loads[at] < share).min_by_key(|&at| loads[at]);
            choice.iter().for_each(|&at| loads[at] += 1);
        }
    }
    chosen.into_iter().flatten().collect()
}

fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(numa_nodes: &[u32]) -> Vec<Locality> {
        numa_nodes.iter().map(|&numa| Locality { package: numa / 2, numa, l3: numa }).collect()
    }

    #[test]
    fn ranks_take_the_nearest_adapter_and_leave_none_idle() {
        assert_eq!(share_out(&places(&[3, 0]), &places(&[0, 1, 2, 3])), [1, 1, 0, 0]);
        assert_eq!(share_out(&places(&[0, 0, 2, 2]), &places(&[2, 2, 0, 0])), [2, 3, 0, 1]);
        assert_eq!(share_out(&places(&[0, 2]), &places(&[0, 0, 0, 0])), [0, 0, 1, 1]);
        assert_eq!(share_out(&places(&[0, 2]), &places(&[3])), [1]);
        assert_eq!(share_out(&places(&[0, 1, 2]), &[Locality::ANYWHERE; 4]), [0, 1, 2, 0]);
    }
}

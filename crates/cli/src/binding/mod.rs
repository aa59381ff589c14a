//! Which CPUs each rank of a host runs on.

mod syntax;

use anyhow::{Context, Result, bail, ensure};
use ferry_system::topology::{Cpus, Hardware, ObjectType};
use serde::{Deserialize, Serialize};

pub use self::syntax::*;
use crate::words::{Unsupported, halves, keyword};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Binding {
    pub hardware: Hardware,
    pub off: bool,
    /// What a rank is bound to.
    pub unit: Option<ObjectType>,
    /// The objects that ranks are mapped to, round robin.
    pub spread: Option<ObjectType>,
    /// How many consecutive ranks go to each `spread` object.
    pub per_object: Option<u32>,
    /// How many `spread` objects count as one.
    pub stride: Option<u32>,
    /// The order in which ranks take the mapped places (`--rank-by`), if not that of the mapping.
    pub numbering: Option<Numbering>,
    /// Used only if nothing above says where ranks go.
    pub domain: Option<PinDomain>,
    pub cores_each: Option<u32>,
    /// CPUs to leave alone, as the kernel numbers them.
    pub excluded: Vec<usize>,
    pub only_cores: Option<Vec<usize>>,
    /// The CPUs of each rank on a host in turn, as the kernel numbers them.
    pub listed: Option<Vec<Cpus>>,
    pub threads_are_cores: bool,
    pub report: bool,
}

/// Each goes by a type of object; by default, by the one that the ranks were mapped to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Numbering {
    /// All of one object's ranks, then the next's.
    Fill(Option<ObjectType>),
    /// One rank of each object in turn.
    Round(Option<ObjectType>),
}

/// Intel MPI's way to bind: each rank gets the next so many neighbouring CPUs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum PinDomain {
    Cpus(u32),
    EqualShare,
}

/// How many ranks a host has room for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    pub cores: u32,
    /// What `ppr:N:WHAT` comes to there.
    pub ranks: Option<u32>,
    /// How many objects its ranks are numbered round.
    pub objects: u32,
}

/// A rank file's choice: cores, counted within each of some packages or else across the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub packages: Option<Vec<usize>>,
    pub cores: Option<Vec<usize>>,
}

impl Binding {
    /// The CPUs of this host that the job may use.
    pub fn cpus(&self) -> Result<Cpus> {
        let mut cpus = self.hardware.affinity()?;
        if let Some(cpu) = self.listed.iter().flatten().flatten().find(|cpu| !cpus.contains(cpu)) {
            bail!("there is no CPU {cpu} to bind to; the job may use {:?}", Vec::from_iter(cpus));
        }
        cpus.retain(|cpu| !self.excluded.contains(cpu));
        ensure!(!cpus.is_empty(), "every CPU that the job may use is excluded");
        if let Some(cores) = &self.only_cores {
            cpus = self.pick(self.core(), &cpus, cores)?.into_iter().flatten().collect();
        }
        Ok(cpus)
    }

    /// How many ranks this host has room for.
    pub fn size(&self) -> Result<Size> {
        let cpus = self.cpus()?;
        let count = |level: ObjectType| self.hardware.objects(level, &cpus).len() as u32;
        let ranks = self.spread.zip(self.per_object).map(|(level, each)| each.saturating_mul(count(level)));
        let objects = match self.numbering {
            Some(Numbering::Round(level)) => count(level.or(self.spread).unwrap_or(self.core())),
            _ => 1,
        };
        Ok(Size { cores: count(self.core()), ranks, objects })
    }

    /// Reads the value of `--bind-to`, or of `binding=` in a host file.
    pub fn bind_to(&mut self, text: &str) -> Result<()> {
        ensure!(!text.contains(';'), Unsupported("set I_MPI_PIN_DOMAIN or I_MPI_PIN_PROCESSOR_LIST instead"));
        let (what, details) = halves(text, ':');
        (self.off, self.unit, self.listed) = (false, None, None);
        let words = format!("none rr user cpu-list {OBJECTS}");
        match if what.is_empty() { "" } else { keyword(&plain_name(what)?, &words)? } {
            "" => {}
            // Unbound ranks still keep to the cores of `--cpu-list`.
            "none" | "cpu-list" => self.off = true,
            "rr" => self.unit = Some(ObjectType::Thread),
            "user" => {
                let cpus = |one: &str| cpu_list(&one.replace('+', ",")).map(Cpus::from_iter);
                self.listed = Some(details.split(',').map(cpus).collect::<Result<_>>()?);
                return Ok(());
            }
            level => self.unit = Some(object_type(level)?),
        }
        details.split([':', ',']).filter(|detail| !detail.is_empty()).try_for_each(|detail| self.qualify(detail))
    }

    pub fn is_chosen(&self) -> bool {
        self.off || self.unit.is_some() || self.listed.is_some() || self.domain.is_some()
    }

    /// The CPUs of each rank, or none if the ranks are to run anywhere. Between them they run `threads` threads.
    pub fn assign(&self, cpus: &Cpus, ranks: usize, threads: usize) -> Option<Vec<Cpus>> {
        let objects = |level: ObjectType| self.hardware.objects(level, cpus);
        let spread = self.spread.unwrap_or(ObjectType::Machine);
        let unit = self.unit.or(self.cores_each.map(|_| self.core())).or(self.spread);
        let groups = || joined(&objects(spread), self.stride.unwrap_or(1));
        let shares = match (&self.listed, unit, self.domain) {
            _ if self.off => None,
            (Some(listed), ..) => Some(listed.iter().cycle().take(ranks).cloned().collect()),
            (_, Some(unit), _) => Some(self.deal(&groups(), &objects(unit), ranks)),
            (.., Some(domain)) => Some(domains(objects(ObjectType::Core), domain, ranks)),
            _ if cpus.len().is_multiple_of(threads) => equal_shares(objects(ObjectType::Core), ranks, threads),
            _ => None,
        };
        let shares = shares.map(|shares| match self.numbering {
            Some(Numbering::Fill(level)) => renumber(shares, &objects(level.unwrap_or(spread)), false),
            Some(Numbering::Round(level)) => renumber(shares, &objects(level.unwrap_or(spread)), true),
            None => shares,
        });
        let is_confined = self.only_cores.is_some() || !self.excluded.is_empty();
        shares.or_else(|| is_confined.then(|| vec![cpus.clone(); ranks]))
    }

    pub fn pinned(&self, cpus: &Cpus, pin: &Pin) -> Result<Cpus> {
        let scopes = pin.packages.as_ref().map(|list| self.pick(ObjectType::Package, cpus, list)).transpose()?;
        let mut chosen = scopes.unwrap_or_else(|| vec![cpus.clone()]);
        if let Some(cores) = &pin.cores {
            chosen =
                chosen.iter().map(|scope| self.pick(self.core(), scope, cores)).collect::<Result<Vec<_>>>()?.concat();
        }
        Ok(chosen.into_iter().flatten().collect())
    }

    /// Hydra's `core:2` gives each rank two. Most of Open MPI's words only lift refusals that Ferry does not make.
    fn qualify(&mut self, detail: &str) -> Result<()> {
        if let Ok(each) = detail.parse() {
            ensure!(each > 0, "a rank cannot be bound to 0 of anything");
            self.cores_each = Some(each);
            return Ok(());
        }
        match keyword(halves(detail, '=').0, "overload-allowed no-overload if-supported ordered report limit")? {
            "ordered" if self.off => (self.off, self.cores_each) = (false, self.cores_each.or(Some(1))),
            "report" => self.report = true,
            "limit" => bail!(Unsupported("put so many ranks on each object with --map-by ppr:N:WHAT")),
            _ => {}
        }
        Ok(())
    }

    /// Maps the ranks to the objects round robin; within its object, each takes the next units.
    fn deal(&self, objects: &[Cpus], units: &[Cpus], ranks: usize) -> Vec<Cpus> {
        let within = |object| units.iter().filter(|unit| !unit.is_disjoint(object)).collect::<Vec<_>>();
        let mut supplies: Vec<_> = objects.iter().map(|object| within(object).into_iter().cycle()).collect();
        let (run, each) = (self.per_object.unwrap_or(1) as usize, self.cores_each.unwrap_or(1) as usize);
        let share = |rank: usize| supplies[rank / run % objects.len()].by_ref().take(each).flatten().copied().collect();
        (0..ranks).map(share).collect()
    }

    fn pick(&self, level: ObjectType, cpus: &Cpus, numbers: &[usize]) -> Result<Vec<Cpus>> {
        let objects = self.hardware.objects(level, cpus);
        let name = if level == ObjectType::Package { "package" } else { "core" };
        let missing = |number| format!("there is no {name} {number} to bind to; the job may use {}", objects.len());
        numbers.iter().map(|&number| objects.get(number).cloned().with_context(|| missing(number))).collect()
    }

    fn core(&self) -> ObjectType {
        if self.threads_are_cores { ObjectType::Thread } else { ObjectType::Core }
    }
}

/// Unasked, ranks are bound only if they fill the host, so that two small jobs never pile onto the same cores.
fn equal_shares(cores: Vec<Cpus>, ranks: usize, threads: usize) -> Option<Vec<Cpus>> {
    let units =
        if threads == cores.len() { cores } else { cores.into_iter().flatten().map(|cpu| [cpu].into()).collect() };
    let fills = ranks > 1 && units.len() == threads && threads.is_multiple_of(ranks);
    fills.then(|| units.chunks(threads / ranks).map(|share| share.iter().flatten().copied().collect()).collect())
}

fn domains(cores: Vec<Cpus>, domain: PinDomain, ranks: usize) -> Vec<Cpus> {
    let cpus: Vec<_> = cores.into_iter().flatten().collect();
    let size = match domain {
        PinDomain::Cpus(size) => size as usize,
        PinDomain::EqualShare => cpus.len() / ranks,
    };
    let domains = cpus.chunks_exact(size.clamp(1, cpus.len()));
    domains.cycle().take(ranks).map(|domain| domain.iter().copied().collect()).collect()
}

/// Merges each run of `count` objects into one.
fn joined(objects: &[Cpus], count: u32) -> Vec<Cpus> {
    objects.chunks(count as usize).map(|run| run.iter().flatten().copied().collect()).collect()
}

/// Sorts shares by the object that each lies in, or if they take turns, by how many came before it in that object.
fn renumber(shares: Vec<Cpus>, objects: &[Cpus], take_turns: bool) -> Vec<Cpus> {
    let mut counts = vec![0; objects.len()];
    let mut keyed = Vec::new();
    for share in shares {
        let home = objects.iter().position(|object| !object.is_disjoint(&share)).unwrap_or(0);
        counts[home] += usize::from(take_turns);
        keyed.push(((counts[home], home), share));
    }
    keyed.sort_by_key(|(key, _)| *key);
    keyed.into_iter().map(|(_, share)| share).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sets<const N: usize>(lists: &[[usize; N]]) -> Vec<Cpus> {
        lists.iter().map(|&list| list.into()).collect()
    }

    #[test]
    fn only_a_job_that_fills_the_host_is_bound_unasked() {
        let cores = || sets(&[[0, 4], [1, 5], [2, 6], [3, 7]]);
        assert_eq!(equal_shares(cores(), 4, 4), Some(cores()));
        assert_eq!(equal_shares(cores(), 2, 4), Some(sets(&[[0, 1, 4, 5], [2, 3, 6, 7]])));
        assert_eq!(equal_shares(cores(), 8, 8).unwrap()[..3], sets(&[[0], [4], [1]]));
        assert_eq!(equal_shares(cores(), 2, 2), None);
    }

    #[test]
    fn ranks_fill_objects_or_take_turns() {
        let packages = sets(&[[0, 1], [2, 3]]);
        let (filled, in_turn) = (sets(&[[0], [1], [2], [3]]), sets(&[[0], [2], [1], [3]]));
        assert_eq!(renumber(in_turn.clone(), &packages, false), filled);
        assert_eq!(renumber(filled.clone(), &packages, true), in_turn);
        assert_eq!(joined(&filled, 2), packages);
    }

    #[test]
    fn a_domain_keeps_a_cores_threads_together() {
        let cores = || sets(&[[0, 4], [1, 5], [2, 6], [3, 7]]);
        assert_eq!(domains(cores(), PinDomain::EqualShare, 2), sets(&[[0, 1, 4, 5], [2, 3, 6, 7]]));
        assert_eq!(domains(cores(), PinDomain::Cpus(3), 3), sets(&[[0, 1, 4], [2, 5, 6], [0, 1, 4]]));
    }

    #[test]
    fn ranks_are_dealt_round_packages() {
        let (packages, cores) =
            (sets(&[[0, 1, 2, 3], [4, 5, 6, 7]]), (0..8).map(|cpu| [cpu].into()).collect::<Vec<_>>());
        assert_eq!(Binding::default().deal(&packages, &cores, 3), sets(&[[0], [4], [1]]));
        let pairs = Binding { per_object: Some(2), cores_each: Some(2), ..Binding::default() };
        assert_eq!(pairs.deal(&packages, &cores, 3), sets(&[[0, 1], [2, 3], [4, 5]]));
    }
}

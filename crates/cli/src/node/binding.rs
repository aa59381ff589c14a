//! Which CPUs each rank of a host runs on.

use anyhow::{Context, Result, bail, ensure};
use ferry_boot::Cpus;
use serde::{Deserialize, Serialize};

use super::topology::{Level, Set, cpu_list};
use crate::words::{Unsupported, halves, keyword};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Binding {
    pub off: bool,
    /// What a rank is bound to.
    pub unit: Option<Level>,
    /// What the ranks are dealt round.
    pub spread: Option<Level>,
    /// How many consecutive ranks go to each of those.
    pub per_object: Option<u32>,
    /// How many of those count as one.
    pub stride: Option<u32>,
    /// The order in which ranks take the places that were dealt, if not that of the deal.
    pub numbering: Option<Numbering>,
    /// Used only if nothing above says where ranks go.
    pub domain: Option<Domain>,
    pub cores_each: Option<u32>,
    /// CPUs to leave alone, as the kernel numbers them.
    pub excluded: Vec<usize>,
    pub only_cores: Option<Vec<usize>>,
    /// The CPUs of each rank on a host in turn, as the kernel numbers them.
    pub listed: Option<Vec<Set>>,
    pub threads_are_cores: bool,
    pub report: bool,
}

/// Each goes by the objects of a level; by default, by those that the ranks were dealt round.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Numbering {
    /// All of one object's ranks, then the next's.
    Fill(Option<Level>),
    /// One rank of each object in turn.
    Round(Option<Level>),
}

/// Intel MPI's way to bind: each rank gets the next so many neighbouring CPUs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Domain {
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
        let mut cpus = Cpus::of_this_process()?;
        if let Some(cpu) = self.listed.iter().flatten().flatten().find(|cpu| !cpus.allowed.contains(cpu)) {
            bail!("there is no CPU {cpu} to bind to; the job may use {:?}", Vec::from_iter(cpus.allowed));
        }
        cpus.allowed.retain(|cpu| !self.excluded.contains(cpu));
        ensure!(!cpus.allowed.is_empty(), "every CPU that the job may use is excluded");
        if let Some(cores) = &self.only_cores {
            cpus.allowed = pick(self.core(), &cpus.allowed, cores)?.into_iter().flatten().collect();
        }
        Ok(cpus)
    }

    /// This host's.
    pub fn size(&self) -> Result<Size> {
        let cpus = self.cpus()?.allowed;
        let count = |level: Level| level.objects(&cpus).len() as u32;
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
        let words = format!("none rr user cpu-list {}", Level::NAMES);
        match if what.is_empty() { "" } else { keyword(&Level::plain_name(what)?, &words)? } {
            "" => {}
            // Unbound ranks still keep to the cores of `--cpu-list`.
            "none" | "cpu-list" => self.off = true,
            "rr" => self.unit = Some(Level::Thread),
            "user" => {
                let cpus = |one: &str| cpu_list(&one.replace('+', ",")).map(Set::from_iter);
                self.listed = Some(details.split(',').map(cpus).collect::<Result<_>>()?);
                return Ok(());
            }
            level => self.unit = Some(level.parse()?),
        }
        details.split([':', ',']).filter(|detail| !detail.is_empty()).try_for_each(|detail| self.qualify(detail))
    }

    pub fn is_chosen(&self) -> bool {
        self.off || self.unit.is_some() || self.listed.is_some() || self.domain.is_some()
    }

    /// The CPUs of each rank, or none if the ranks are to run anywhere. Between them they run `threads` threads.
    pub fn assign(&self, cpus: &Set, ranks: usize, threads: usize) -> Option<Vec<Set>> {
        let objects = |level: Level| level.objects(cpus);
        let spread = self.spread.unwrap_or(Level::Machine);
        let shares = match (self.unit.or(self.cores_each.map(|_| self.core())).or(self.spread), self.domain) {
            _ if self.off => None,
            _ if self.listed.is_some() => {
                self.listed.as_ref().map(|listed| listed.iter().cycle().take(ranks).cloned().collect())
            }
            (Some(unit), _) => {
                Some(self.deal(&joined(&objects(spread), self.stride.unwrap_or(1)), &objects(unit), ranks))
            }
            (None, Some(domain)) => Some(domains(objects(Level::Core), domain, ranks)),
            (None, None) if cpus.len().is_multiple_of(threads) => equal_shares(objects(Level::Core), ranks, threads),
            (None, None) => None,
        };
        let shares = shares.map(|shares| match self.numbering {
            Some(Numbering::Fill(level)) => renumber(shares, &objects(level.unwrap_or(spread)), false),
            Some(Numbering::Round(level)) => renumber(shares, &objects(level.unwrap_or(spread)), true),
            None => shares,
        });
        let is_confined = self.only_cores.is_some() || !self.excluded.is_empty();
        shares.or_else(|| is_confined.then(|| vec![cpus.clone(); ranks]))
    }

    pub fn pinned(&self, cpus: &Set, pin: &Pin) -> Result<Set> {
        let scopes = pin.packages.as_ref().map_or(Ok(vec![cpus.clone()]), |list| pick(Level::Package, cpus, list))?;
        let mut chosen = Set::new();
        for scope in scopes {
            match &pin.cores {
                Some(cores) => chosen.extend(pick(self.core(), &scope, cores)?.into_iter().flatten()),
                None => chosen.extend(scope),
            }
        }
        Ok(chosen)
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

    /// Deals the ranks round the objects; within its object, each takes the next units.
    fn deal(&self, objects: &[Set], units: &[Set], ranks: usize) -> Vec<Set> {
        let within = |object| units.iter().filter(|unit| !unit.is_disjoint(object)).collect::<Vec<_>>();
        let mut supplies: Vec<_> = objects.iter().map(|object| within(object).into_iter().cycle()).collect();
        let (run, each) = (self.per_object.unwrap_or(1) as usize, self.cores_each.unwrap_or(1) as usize);
        let share = |rank: usize| supplies[rank / run % objects.len()].by_ref().take(each).flatten().copied().collect();
        (0..ranks).map(share).collect()
    }

    fn core(&self) -> Level {
        if self.threads_are_cores { Level::Thread } else { Level::Core }
    }
}

/// Unasked, ranks are bound only if they fill the host, so that two small jobs never pile onto the same cores.
fn equal_shares(cores: Vec<Set>, ranks: usize, threads: usize) -> Option<Vec<Set>> {
    let units =
        if threads == cores.len() { cores } else { cores.into_iter().flatten().map(|cpu| [cpu].into()).collect() };
    let fills = ranks > 1 && units.len() == threads && threads.is_multiple_of(ranks);
    fills.then(|| units.chunks(threads / ranks).map(|share| share.iter().flatten().copied().collect()).collect())
}

fn domains(cores: Vec<Set>, domain: Domain, ranks: usize) -> Vec<Set> {
    let cpus: Vec<_> = cores.into_iter().flatten().collect();
    let size = match domain {
        Domain::Cpus(size) => size as usize,
        Domain::EqualShare => cpus.len() / ranks,
    };
    let domains = cpus.chunks_exact(size.clamp(1, cpus.len()));
    domains.cycle().take(ranks).map(|domain| domain.iter().copied().collect()).collect()
}

/// Makes one of every so many objects.
fn joined(objects: &[Set], count: u32) -> Vec<Set> {
    objects.chunks(count as usize).map(|run| run.iter().flatten().copied().collect()).collect()
}

/// Sorts shares by the object that each lies in, or if they take turns, by how many came before it in that object.
fn renumber(shares: Vec<Set>, objects: &[Set], take_turns: bool) -> Vec<Set> {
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

fn pick(level: Level, cpus: &Set, numbers: &[usize]) -> Result<Vec<Set>> {
    let objects = level.objects(cpus);
    let name = if level == Level::Package { "package" } else { "core" };
    let missing = |number| format!("there is no {name} {number} to bind to; the job may use {}", objects.len());
    numbers.iter().map(|&number| objects.get(number).cloned().with_context(|| missing(number))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sets<const N: usize>(lists: &[[usize; N]]) -> Vec<Set> {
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
        assert_eq!(domains(cores(), Domain::EqualShare, 2), sets(&[[0, 1, 4, 5], [2, 3, 6, 7]]));
        assert_eq!(domains(cores(), Domain::Cpus(3), 3), sets(&[[0, 1, 4], [2, 5, 6], [0, 1, 4]]));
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

//! Which CPUs each rank of a host runs on.

use anyhow::{Context, Result, bail, ensure};
use ferry_boot::Cpus;
use serde::{Deserialize, Serialize};

use super::topology::{Level, Set, cpu_list};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Binding {
    pub off: bool,
    /// What a rank is bound to.
    pub unit: Option<Level>,
    /// What the ranks are dealt round.
    pub spread: Option<Level>,
    /// How many consecutive ranks go to each of those.
    pub per_object: Option<u32>,
    pub cores_each: Option<u32>,
    pub only_cores: Option<Vec<usize>>,
    /// The CPUs of each rank on a host in turn, as the kernel numbers them.
    pub listed: Option<Vec<Set>>,
    pub threads_are_cores: bool,
    pub report: bool,
}

/// How many ranks a host has room for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Size {
    pub cores: u32,
    /// What `ppr:N:WHAT` comes to there.
    pub ranks: Option<u32>,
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
        Ok(Size { cores: count(self.core()), ranks })
    }

    /// Reads the value of `--bind-to`, or of `binding=` in a host file.
    ///
    /// Hydra's `core:2` gives each rank two. Open MPI's words after a colon (`overload-allowed`, `if-supported`) only
    /// lift refusals that Ferry does not make.
    pub fn bind_to(&mut self, text: &str) -> Result<()> {
        let (what, detail) = text.split_once(':').unwrap_or((text, ""));
        match what.to_lowercase().as_str() {
            "none" => self.off = true,
            "rr" => self.unit = Some(Level::Thread),
            "user" => {
                let cpus = |one: &str| cpu_list(&one.replace('+', ",")).map(Set::from_iter);
                self.listed = Some(detail.split(',').map(cpus).collect::<Result<_>>()?);
            }
            level => self.unit = Some(level.parse()?),
        }
        if let (Some(_), Ok(each)) = (self.unit, detail.parse()) {
            ensure!(each > 0, "a rank cannot be bound to 0 of anything");
            self.cores_each = Some(each);
        }
        Ok(())
    }

    pub fn is_chosen(&self) -> bool {
        self.off || self.unit.is_some() || self.listed.is_some()
    }

    /// The CPUs of each rank, or none if the ranks are to run anywhere. Between them they run `threads` threads.
    pub fn assign(&self, cpus: &Set, ranks: usize, threads: usize) -> Option<Vec<Set>> {
        let objects = |level: Level| level.objects(cpus);
        let shares = match self.unit.or(self.cores_each.map(|_| self.core())).or(self.spread) {
            _ if self.off => None,
            _ if self.listed.is_some() => {
                self.listed.as_ref().map(|listed| listed.iter().cycle().take(ranks).cloned().collect())
            }
            Some(unit) => {
                Some(self.deal(&self.spread.map_or_else(|| vec![cpus.clone()], objects), &objects(unit), ranks))
            }
            None if cpus.len().is_multiple_of(threads) => equal_shares(objects(Level::Core), ranks, threads),
            None => None,
        };
        shares.or_else(|| self.only_cores.as_ref().map(|_| vec![cpus.clone(); ranks]))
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
    fn ranks_are_dealt_round_packages() {
        let (packages, cores) =
            (sets(&[[0, 1, 2, 3], [4, 5, 6, 7]]), (0..8).map(|cpu| [cpu].into()).collect::<Vec<_>>());
        assert_eq!(Binding::default().deal(&packages, &cores, 3), sets(&[[0], [4], [1]]));
        let pairs = Binding { per_object: Some(2), cores_each: Some(2), ..Binding::default() };
        assert_eq!(pairs.deal(&packages, &cores, 3), sets(&[[0, 1], [2, 3], [4, 5]]));
    }
}

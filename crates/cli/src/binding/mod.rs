//! Which CPUs each rank of a host runs on.

mod automatic;
mod explicit;
mod pool;
mod syntax;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result, bail, ensure};
use ferry_system::topology::{Claims, Cpus, Hardware, ObjectType};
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
    /// Hydra's `rr`: one CPU each, in the order of their numbers.
    ByNumber,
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

/// A host's part of a job, and what it has to run on.
pub struct Workload<'a> {
    /// What [`Binding::cpus`] gave.
    pub cpus: &'a Cpus,
    /// The CPUs' worth of time that the cgroup allows.
    pub quota: Option<usize>,
    /// How many threads each rank runs, if it has said.
    pub threads: &'a [Option<usize>],
    /// What a rank file gives each rank.
    pub pins: &'a [Option<Cpus>],
    pub job_size: u32,
}

#[derive(Default)]
struct Layout {
    shares: Option<Vec<Cpus>>,
    /// The CPUs that the job counts on. A rank may be free to run on more.
    claimed: Cpus,
}

impl Layout {
    fn of(shares: Vec<Cpus>) -> Self {
        Self { claimed: shares.iter().flatten().copied().collect(), shares: Some(shares) }
    }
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
        let count = |level: ObjectType| self.hardware.split(level, &cpus).len() as u32;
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
        (self.off, self.unit, self.listed, self.domain) = (false, None, None, None);
        let words = format!("none rr user cpu-list {OBJECTS}");
        match if what.is_empty() { "" } else { keyword(&plain_name(what)?, &words)? } {
            "" => {}
            // Unbound ranks still keep to the cores of `--cpu-list`.
            "none" | "cpu-list" => self.off = true,
            "rr" => self.domain = Some(PinDomain::ByNumber),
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

    /// The CPUs of each rank, or none if the ranks are to run anywhere. Other jobs keep off them while the claims last.
    pub fn assign(&self, work: &Workload) -> (Option<Vec<Cpus>>, Claims) {
        // An attempt fails only if another job has just made a claim.
        loop {
            let claims = Claims::on(&self.hardware);
            let taken = claims.taken(work.cpus);
            let Layout { shares, claimed } = self.lay_out(work, &taken);
            if claims.claim((work.cpus - &taken).intersection(&claimed)) {
                return (shares, claims);
            }
        }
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

    /// `taken` has the CPUs that other jobs have claimed.
    fn lay_out(&self, work: &Workload, taken: &Cpus) -> Layout {
        let (cpus, ranks) = (work.cpus, work.threads.len());
        let is_pinned = work.pins.iter().any(Option::is_some);
        let layout = match self.explicit(cpus, ranks, taken) {
            _ if self.off => None,
            Some(shares) => Some(Layout::of(shares)),
            None if is_pinned => None,
            None => self.automatic(work, taken),
        };
        let Layout { shares, claimed } = layout.unwrap_or_default();
        let shares = shares.map(|shares| self.renumber(shares, cpus));
        if is_pinned {
            let shares = shares.unwrap_or_else(|| vec![cpus.clone(); ranks]).into_iter().zip(work.pins);
            return Layout::of(shares.map(|(share, pin)| pin.clone().unwrap_or(share)).collect());
        }
        let is_confined = self.only_cores.is_some() || !self.excluded.is_empty();
        Layout { shares: shares.or_else(|| is_confined.then(|| vec![cpus.clone(); ranks])), claimed }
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

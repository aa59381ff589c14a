//! Where ranks run when the user has said, in the terms of Open MPI, Hydra or Intel MPI.

use ferry_system::topology::{Cpus, ObjectType};

use super::pool::Policy;
use super::{Binding, Numbering, PinDomain};

impl Binding {
    /// The CPUs of each rank, or `None` if no option names any.
    pub(super) fn explicit(&self, cpus: &Cpus, ranks: usize, taken: &Cpus) -> Option<Vec<Cpus>> {
        let unit = self.unit.or(self.cores_each.map(|_| self.core())).or(self.spread);
        match (&self.listed, unit, self.domain) {
            (Some(listed), ..) => Some(listed.iter().cycle().take(ranks).cloned().collect()),
            (_, Some(unit), _) => Some(self.deal(cpus, unit, ranks, taken)),
            (.., domain) => domain.map(|domain| self.pin_domains(cpus, domain, ranks)),
        }
    }

    /// Puts shares in the order that `--rank-by` asks for.
    pub(super) fn renumber(&self, mut shares: Vec<Cpus>, cpus: &Cpus) -> Vec<Cpus> {
        let Some(numbering @ (Numbering::Fill(level) | Numbering::Round(level))) = self.numbering else {
            return shares;
        };
        let objects = self.hardware.objects(level.or(self.spread).unwrap_or(ObjectType::Machine), cpus);
        let mut counts = vec![0; objects.len()];
        let mut keyed = Vec::from_iter(shares.drain(..).map(|share| {
            let home = objects.iter().position(|object| !object.is_disjoint(&share)).unwrap_or(0);
            counts[home] += usize::from(matches!(numbering, Numbering::Round(_)));
            ((counts[home], home), share)
        }));
        keyed.sort_by_key(|(key, _)| *key);
        keyed.into_iter().map(|(_, share)| share).collect()
    }

    /// Maps the ranks to objects round robin. Within its object each takes the next units, and passes over those that
    /// other jobs have claimed if there are enough without them.
    fn deal(&self, cpus: &Cpus, unit: ObjectType, ranks: usize, taken: &Cpus) -> Vec<Cpus> {
        let (run, each) = (self.per_object.unwrap_or(1) as usize, self.cores_each.unwrap_or(1) as usize);
        let objects = self.units_by_object(cpus, unit, each);
        let homes = Vec::from_iter((0..ranks).map(|rank| rank / run % objects.len()));
        let mut supplies = Vec::new();
        for (object, mut units) in objects.into_iter().enumerate().take(ranks) {
            let needs = vec![each; homes.iter().filter(|&&home| home == object).count()];
            // With `--cpu-set` the user keeps jobs apart, and counts on getting the cores in order.
            let is_free = |unit: &Cpus| self.only_cores.is_some() || unit.is_disjoint(taken);
            if units.iter().filter(|unit| is_free(unit)).count() >= needs.len() * each {
                units.retain(is_free);
            }
            supplies.push(self.pool(units).share_out(&needs, Policy::Pack).into_iter());
        }
        homes.into_iter().filter_map(|home| supplies[home].next()).collect()
    }

    /// The units within each of the objects that ranks are mapped to, when a rank takes `each` of them.
    fn units_by_object(&self, cpus: &Cpus, unit: ObjectType, each: usize) -> Vec<Vec<Cpus>> {
        let (units, stride) = (self.hardware.objects(unit, cpus), self.stride.unwrap_or(1) as usize);
        let within = |objects: &[Cpus]| {
            Vec::from_iter(units.iter().filter(|unit| objects.iter().any(|it| !it.is_disjoint(unit))).cloned())
        };
        let objects = self.hardware.objects(self.spread.unwrap_or(ObjectType::Machine), cpus);
        let by_object = Vec::from_iter(objects.chunks(stride).map(within));
        let are_too_small = by_object.iter().all(|units| units.len() < each);
        let are_the_units = self.spread == Some(unit) && stride == 1 && self.per_object.is_none();
        if are_too_small || are_the_units { vec![units] } else { by_object }
    }

    fn pin_domains(&self, cpus: &Cpus, domain: PinDomain, ranks: usize) -> Vec<Cpus> {
        let in_order = || self.hardware.objects(ObjectType::Core, cpus).into_iter().flatten().collect();
        let (order, size): (Vec<_>, _) = match domain {
            PinDomain::Cpus(size) => (in_order(), size as usize),
            PinDomain::EqualShare => (in_order(), cpus.len() / ranks),
            PinDomain::ByNumber => (cpus.iter().copied().collect(), 1),
        };
        let domains = order.chunks_exact(size.clamp(1, order.len()));
        domains.cycle().take(ranks).map(|domain| domain.iter().copied().collect()).collect()
    }
}

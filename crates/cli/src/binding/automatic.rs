//! Where ranks run when the user has not said.

use ferry_system::topology::{Cpus, DOMAINS, ObjectType};

use super::pool::{Policy, Pool};
use super::{Binding, Layout, Workload};

impl Binding {
    /// Gives each thread a core that no other job has claimed, or failing that a hardware thread. Returns `None` if
    /// the kernel would do better.
    pub(super) fn automatic(&self, work: &Workload, taken: &Cpus) -> Option<Layout> {
        let needs = Vec::from_iter(work.threads.iter().map(|threads| threads.unwrap_or(1)));
        let (total, cpus) = (needs.iter().sum::<usize>(), work.cpus);
        if total == 1 || total > cpus.len() {
            return None;
        }
        let cores = self.hardware.objects(self.core(), cpus);
        let fills_host = total == cores.len() || total == cpus.len();
        // A quota means that the CPUs are shared with other containers, whose claims cannot be seen from here.
        if !fills_host && work.quota.is_some_and(|quota| quota < cpus.len()) {
            return None;
        }
        let free = Vec::from_iter(cores.iter().filter(|core| fills_host || core.is_disjoint(taken)).cloned());
        let shares = if total > free.len() {
            if free.len() < cores.len() {
                return None;
            }
            self.pool(self.hardware.objects(ObjectType::Thread, cpus)).share_out(&needs, Policy::Spread)
        } else if work.job_size == 2 && needs == [1, 1] && !self.threads_are_cores {
            // Two ranks gain more from talking through one cache than from having two.
            self.hardware.objects(ObjectType::Core, &self.pool(free).share_out(&[2], Policy::Spread)[0])
        } else {
            self.pool(free).share_out(&needs, Policy::Spread)
        };

        let claimed = shares.iter().flatten().copied().collect();
        // A rank that has not said how many threads it runs may run several, so spare cores are left open to it.
        let widened = |(share, threads): (Cpus, &Option<usize>)| match threads {
            None if 2 * total <= cores.len() => self.smallest_domain(&share, cpus),
            _ => share,
        };
        let shares = Vec::from_iter(shares.into_iter().zip(work.threads).map(widened));
        Some(Layout { shares: Some(shares).filter(|shares| shares.iter().any(|share| share != cpus)), claimed })
    }

    pub(super) fn pool(&self, units: Vec<Cpus>) -> Pool {
        Pool::new(&self.hardware, units)
    }

    fn smallest_domain(&self, core: &Cpus, cpus: &Cpus) -> Cpus {
        DOMAINS.into_iter().fold(cpus.clone(), |outer, kind| {
            self.hardware.split(kind, &outer).into_iter().find(|domain| domain.is_superset(core)).unwrap_or(outer)
        })
    }
}

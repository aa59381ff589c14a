//! Properties of the binding, on random hosts.

use ferry_system::topology::{DOMAINS, Locality};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn hosts() -> impl Strategy<Value = Binding> {
    let indexes = prop::sample::select(&["", "(indexes=core)", "(indexes=package:core)", "(indexes=numa:core)"]);
    let domains = prop::sample::select(&[["numa", "l3"], ["l3", "numa"]]);
    ([1..=2, 1..=2, 1..=3, 1..=5, 1..=2], domains, indexes).prop_map(|([p, a, b, c, t], [outer, inner], indexes)| {
        let description = format!("package:{p} {outer}:{a} {inner}:{b} core:{c} pu:{t}{indexes}");
        Binding { hardware: Hardware::new(&description, "").unwrap(), ..Binding::default() }
    })
}

fn lay_out(host: &Binding, cpus: &Cpus, threads: &[Option<usize>], taken: &Cpus) -> Layout {
    host.lay_out(&Workload { cpus, threads, pins: &[], job_size: 100, quota: None }, taken)
}

fn cores(host: &Binding, cpus: &Cpus) -> usize {
    host.hardware.objects(ObjectType::Core, cpus).len()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Default::default() })]

    #[test]
    fn ranks_share_no_cpu_with_each_other_or_with_another_job(
        host in hosts(),
        threads in prop::collection::vec(1..5_usize, 2..12),
        outside in prop::collection::btree_set(1..120_usize, 0..30),
        taken in prop::collection::btree_set(0..120_usize, 0..6),
    ) {
        let cpus = &host.cpus().unwrap() - &outside;
        let (taken, total) = (&taken & &cpus, threads.iter().sum::<usize>());
        let layout = lay_out(&host, &cpus, &Vec::from_iter(threads.iter().copied().map(Some)), &taken);
        let Some(shares) = layout.shares else {
            assert!(total > cores(&host, &cpus) - cores(&host, &taken) && (total > cpus.len() || !taken.is_empty()));
            return Ok(());
        };
        assert!(layout.claimed.is_subset(&cpus));
        assert_eq!(shares.iter().map(Cpus::len).sum::<usize>(), layout.claimed.len());
        assert!(layout.claimed.is_disjoint(&taken) || [cores(&host, &cpus), cpus.len()].contains(&total));
        for (share, need) in shares.iter().zip(threads) {
            assert_eq!(if total <= cores(&host, &cpus) { cores(&host, share) } else { share.len() }, need);
        }
    }

    #[test]
    fn ranks_stay_within_every_domain_that_has_room(host in hosts(), ranks in 2..20_usize, each in 1..7_usize, by_pe: bool) {
        let (cpus, host) = (host.cpus().unwrap(), Binding { cores_each: by_pe.then_some(each as u32), ..host });
        let ranks = ranks.min(cores(&host, &cpus) / each);
        prop_assume!(ranks > 1);
        let shares = lay_out(&host, &cpus, &vec![Some(each); ranks], &Cpus::new()).shares.unwrap();
        for kind in DOMAINS {
            let room: usize = host.hardware.objects(kind, &cpus).iter().map(|domain| cores(&host, domain) / each).sum();
            let within = shares.iter().filter(|share| host.hardware.enclosing(kind, share).is_some()).count();
            assert!(within == ranks || room < ranks, "{kind:?}: {shares:?}");
        }
    }

    #[test]
    fn single_threads_are_spread_evenly_and_in_order(host in hosts(), ranks in 2..60_usize, is_stated: bool) {
        let cpus = host.cpus().unwrap();
        let ranks = ranks.min(cores(&host, &cpus));
        let shares = lay_out(&host, &cpus, &vec![is_stated.then_some(1); ranks], &Cpus::new()).shares;
        let shares = shares.unwrap_or_else(|| vec![cpus.clone(); ranks]);
        let localities = Vec::from_iter(shares.iter().map(|share| host.hardware.locality(share)));
        let mut domains = host.hardware.core_localities().unwrap();
        domains.dedup();
        let loads = Vec::from_iter(domains.iter().map(|domain| localities.iter().filter(|it| *it == domain).count()));
        assert!(loads.iter().all(|load| load.abs_diff(ranks / domains.len()) <= 1), "{loads:?}");
        let in_order = domains.iter().zip(loads).flat_map(|(&domain, load)| vec![domain; load]);
        assert_eq!(in_order.collect::<Vec<Locality>>(), localities);
    }
}

#[test]
fn under_a_quota_only_a_job_that_fills_the_host_is_bound() {
    let host = Binding { hardware: Hardware::new("package:2 core:4", "").unwrap(), ..Binding::default() };
    let is_bound = |ranks, quota| {
        let (cpus, threads) = (&host.cpus().unwrap(), &vec![Some(1); ranks]);
        host.lay_out(&Workload { cpus, threads, pins: &[], job_size: 8, quota }, &Cpus::new()).shares.is_some()
    };
    assert!(is_bound(3, None) && is_bound(3, Some(8)) && is_bound(8, Some(4)));
    assert!(!is_bound(3, Some(4)));
}

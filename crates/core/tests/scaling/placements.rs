//! Seeded random machines, groups and calls.

use std::sync::Arc;

use ferry_core::datatype::{Buffer, Named};
use ferry_core::group::Group;
use ferry_core::simulation::Simulation;
use ferry_core::{Comm, Runtime};
use ferry_params::{AlgorithmFamily, Params, ReductionOrder};
use ferry_transport::Peer;
use ferry_transport::sim::NetworkModel;

use crate::simulation;
use crate::workload::{Call, Workload};

const TOPOLOGIES: [&str; 7] = [
    "core:1",
    "core:3",
    "core:19",
    "package:2 core:3",
    "package:2 numa:2 l3:2 core:2",
    "package:3 l3:3 core:3",
    "package:2 core:18",
];

#[test]
fn every_collective_is_right_under_any_placement() {
    for seed in 0..60 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let families = [AlgorithmFamily::Tree, AlgorithmFamily::Pipeline, AlgorithmFamily::Auto, AlgorithmFamily::Auto];
        let reduction_order = if seed % 3 == 0 { ReductionOrder::Ranks } else { ReductionOrder::Placement };
        let params = Params { coll_algorithm: families[seed as usize % 4], reduction_order, ..Params::default() };
        let ranks = random.usize(3..60);
        let (job, group) = scattered_job(random, ranks, &params);
        for call in Call::ALL {
            let longest = if call.has_blocks() { 150_000 / ranks } else { 100_000 };
            let workload = Workload {
                call,
                count: 1 + (random.usize(..longest) >> random.u32(..14)),
                root: random.usize(..ranks),
            };
            let outcomes = on_group(&job, &group, call as u64, async |comm| workload.is_right_on(comm).await);
            assert!(outcomes.iter().all(|&is_right| is_right), "seed {seed}: {workload:?}");
        }
    }
}

#[test]
fn a_sum_has_the_same_bits_whatever_the_call_and_the_count() {
    for seed in 0..8 {
        let (random, ranks) = (&mut fastrand::Rng::with_seed(seed), 11 + 5 * seed as usize);
        let (job, group) = scattered_job(random, ranks, &Params::default());
        let sums = sums_of_each_kind(&job, &group);
        assert!(sums.iter().all(|&bits| bits == sums[0]), "seed {seed}: {sums:x?}");
    }
}

#[test]
fn in_the_order_of_the_ranks_it_has_the_same_bits_under_any_placement() {
    fn aligned_sum(values: &[f64]) -> f64 {
        let (left, right) = values.split_at(values.len().next_power_of_two() / 2);
        if left.is_empty() { right[0] } else { aligned_sum(left) + aligned_sum(right) }
    }
    let params = Params { reduction_order: ReductionOrder::Ranks, ..Params::default() };
    for seed in 0..8 {
        let (random, ranks) = (&mut fastrand::Rng::with_seed(seed), 11 + 5 * seed as usize);
        let (job, group) = scattered_job(random, ranks, &params);
        let expected = aligned_sum(&Vec::from_iter((0..ranks).map(operand))).to_bits();
        assert!(sums_of_each_kind(&job, &group).iter().all(|&bits| bits == expected), "seed {seed}");
    }
}

/// A job on some machine, and a group of it: its first ranks, some of its ranks in order, or some in any order.
fn scattered_job(random: &mut fastrand::Rng, ranks: usize, params: &Params) -> (Simulation, Group) {
    let kind = random.u8(..3);
    let mut peers =
        Vec::from_iter((0..ranks + if kind > 0 { random.usize(..ranks) } else { 0 }).map(|it| Peer(it as u32)));
    let model = NetworkModel { seed: random.u64(..), ..NetworkModel::default() };
    let job = simulation(peers.len(), TOPOLOGIES[random.usize(..TOPOLOGIES.len())], model, params);
    random.shuffle(&mut peers);
    peers.truncate(ranks);
    if kind < 2 {
        peers.sort();
    }
    (job, Group::from_peers(peers))
}

/// Runs a program on a new communicator of the group, which `number` tells from earlier ones.
fn on_group<T>(job: &Simulation, group: &Group, number: u64, program: impl AsyncFn(&Comm) -> T) -> Vec<T> {
    let on_member = async |runtime: &Runtime| {
        let process: &Arc<_> = runtime.process();
        let comm = group.contains(process.me()).then(|| runtime.world().child(number, group.clone(), None))?;
        Some(program(&comm).await)
    };
    job.run(on_member).into_iter().flat_map(|outcome| outcome.expect("a rank hangs")).collect()
}

/// Of many magnitudes, so that nearly every order of addition rounds differently.
fn operand(rank: usize) -> f64 {
    let random = &mut fastrand::Rng::with_seed(rank as u64);
    (random.f64() - 0.5) * 1.3_f64.powi(random.i32(0..20))
}

/// The distinct values that the ranks get from short and long reductions of each kind, when all elements are alike.
fn sums_of_each_kind(job: &Simulation, group: &Group) -> Vec<u64> {
    let (mut sums, root) = (Vec::new(), group.size() - 2);
    let kinds = [Call::Reduce, Call::Allreduce, Call::ReduceScatter].into_iter();
    for (number, (call, count)) in kinds.flat_map(|call| [1, 700, 70_000].map(|count| (call, count))).enumerate() {
        let workload = Workload { call, count: if call.has_blocks() { count / group.size() + 1 } else { count }, root };
        let outputs = on_group(job, group, number as u64, async |comm| {
            let (given, got) = workload.lens(comm);
            let (mut input, mut output) = (vec![operand(comm.rank()); given], vec![0_u64; got]);
            // SAFETY: the values outlive the collective.
            unsafe {
                workload.perform(comm, Buffer::of_mut(&mut input), Buffer::of_mut(&mut output), Named::Double).await
            };
            output.dedup();
            output
        });
        sums.extend(outputs.into_iter().flatten());
    }
    sums.dedup();
    sums
}

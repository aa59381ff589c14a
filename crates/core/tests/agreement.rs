//! Agreement on simulated ranks, with deaths at every step of it.

use std::cell::Cell;

use ferry_core::simulation::Simulation;
use ferry_core::{Class, Runtime, ulfm};
use ferry_params::Params;
use ferry_transport::sim::NetworkModel;

const RANKS: u32 = 4;
/// More than each rank is ever polled in a run.
const STEPS: u32 = 70;

#[test]
fn all_decide_alike_whoever_dies_when() {
    for (first, step) in (0..RANKS).flat_map(|rank| (0..STEPS).map(move |step| (rank, step))) {
        let second = (first + 1 + step % (RANKS - 1)) % RANKS;
        check(step.into(), &[(first, step)]);
        for delay in [0, 3, 8] {
            check((step + delay).into(), &[(first, step), (second, step + delay)]);
        }
    }
}

/// Each death is of a rank, just before its program is polled for that many times.
fn check(seed: u64, deaths: &[(u32, u32)]) {
    // With so narrow a window, a rank can die with a message sent to some members and not to others.
    let model = NetworkModel { seed, latency: 1..=5000, window: 1, ..NetworkModel::default() };
    // SAFETY: the test starts no thread.
    let job = unsafe { Simulation::new(RANKS, model, &Params { mpi_ft_enable: true, ..Params::default() }) };
    let dead = Cell::new(0);
    let outcomes = job.run(async |runtime| {
        let (rank, mut polls, mut program) = (runtime.process().job().rank(), 0, Box::pin(agree_and_shrink(runtime)));
        std::future::poll_fn(|context| {
            if deaths.contains(&(rank, polls)) {
                job.network.kill(rank);
                dead.set(dead.get() | 1 << rank);
            }
            polls += 1;
            assert!(polls < STEPS || deaths.len() > 1 || dead.get() != 0, "some steps are never tried");
            if dead.get() >> rank & 1 == 1 { std::task::Poll::Pending } else { program.as_mut().poll(context) }
        })
        .await
    });

    let living = || (0..RANKS).filter(|rank| dead.get() >> rank & 1 == 0);
    let decided = outcomes[living().next().unwrap() as usize].clone();
    let (flag, error, members) = decided.clone().unwrap_or_else(|| panic!("a hang after {deaths:?}"));
    for rank in living() {
        assert_eq!(outcomes[rank as usize], decided, "after {deaths:?}");
        assert!(flag >> rank & 1 == 0 && members.contains(&rank), "rank {rank} is left out after {deaths:?}");
    }
    let absent = flag & ((1 << RANKS) - 1);
    assert_eq!(error, (absent != 0).then_some(Class::ProcFailed), "after {deaths:?}");
    assert!(members.iter().all(|rank| absent >> rank & 1 == 0), "a rank known dead is kept after {deaths:?}");
}

async fn agree_and_shrink(runtime: &Runtime) -> (i32, Option<Class>, Vec<u32>) {
    let world = runtime.world();
    let (flag, outcome) = ulfm::agreement(world).unwrap().on_flag(!(1 << world.rank())).await;
    let survivors = ulfm::agreement(world).unwrap().on_survivors().await.unwrap();
    (flag, outcome.err().map(|error| error.class()), survivors.group().iter().map(|peer| peer.0).collect())
}

//! The real core on many simulated ranks: rounds grow with the logarithm of the job, and a rank's memory hardly at all.
//!
//! `SIMULATED_RANKS=4096 cargo test -p ferry-core --test scaling rounds -- --nocapture` prints that table in `docs/scaling.md`.

mod bounds;
mod placements;
mod workload;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ferry_core::simulation::Simulation;
use ferry_params::Params;
use ferry_system::topology::Hardware;
use ferry_transport::sim::NetworkModel;

use self::workload::{Call, Workload};

/// The ticks of one latency in [`counting_rounds`].
const ROUND: u64 = 1000;

#[test]
fn rounds_are_logarithmic_and_memory_is_flat() {
    let largest = std::env::var("SIMULATED_RANKS").map_or(1024, |ranks| ranks.parse().unwrap());
    let mut smallest_memory = None;
    println!("| Ranks | Start-up | Barrier | Allreduce | Broadcast | Split | Peers | Memory |");
    for size in (3..).map(|power| 4u32.pow(power)).take_while(|&size| size <= largest) {
        let before = HELD.get();
        let job = simulation(size as usize, "core:1", counting_rounds(), &Params::default());
        let rounds = |start: u64| (job.network.now() - start) / ROUND;
        assert!(job.network.advance().is_none(), "starting sent a message");
        let mut row = vec![rounds(0)];
        // All that `MPI_Comm_split` sends is an allgather of 16 bytes from each rank.
        for workload in [Call::Barrier.of(0), Call::Allreduce.of(1), Call::Bcast.of(1), Call::Allgather.of(2)] {
            let start = job.network.now();
            run_checked(&job, workload);
            row.push(rounds(start));
        }
        let peers = (0..size).map(|rank| job.network.traffic(rank).peers).max().unwrap();
        let memory = (HELD.get() - before) / size as isize;
        let cells: Vec<String> = row.iter().map(u64::to_string).collect();
        println!("| {size} | {} | {peers} | {:.1} KiB |", cells.join(" | "), memory as f64 / 1024.0);

        assert!(row.iter().all(|&rounds| rounds <= 3 * u64::from(size.ilog2())), "{size} ranks took {row:?} rounds");
        assert!(peers <= 3 * size.ilog2(), "a rank of {size} has {peers} peers");
        assert!(memory < 2 * *smallest_memory.get_or_insert(memory), "a rank of {size} holds {memory} bytes");
    }
}

#[test]
fn delays_change_no_result_and_a_seed_repeats_its_run() {
    let run = |seed: u64| {
        let model = NetworkModel { seed, latency: 1..=5000, max_payload: 4096, window: 2, ..NetworkModel::default() };
        let job = simulation(3 + 5 * seed as usize, "core:1", model, &Params::default());
        for workload in
            [Call::Allreduce.of(40_000), Call::Bcast.of(40_000), Call::Allgather.of(2), Call::Allreduce.of(3)]
        {
            run_checked(&job, workload);
        }
        job.network.now()
    };
    (0..5).for_each(|seed| assert_eq!(run(seed), run(seed)));
}

/// With these times the clock counts rounds, and a hundredth of a round for each send.
fn counting_rounds() -> NetworkModel {
    NetworkModel { latency: ROUND..=ROUND, overhead: ROUND / 100, ..NetworkModel::default() }
}

/// Each host has a rank on every core of the topology.
fn simulation(size: usize, topology: &str, model: NetworkModel, params: &Params) -> Simulation {
    let host = Hardware::new(topology, "").unwrap().core_localities().unwrap();
    // SAFETY: no test here starts a thread.
    unsafe { Simulation::new(size as u32, NetworkModel { host, ..model }, params) }
}

fn run_checked(job: &Simulation, workload: Workload) {
    let outcomes = job.run(async |runtime| workload.is_right_on(runtime.world()).await);
    assert!(outcomes.iter().all(|&is_right| is_right == Some(true)), "{workload:?}");
}

thread_local! {
    /// The bytes that this thread has allocated and not freed.
    static HELD: Cell<isize> = const { Cell::new(0) };
}

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

struct CountingAllocator;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HELD.set(HELD.get() + layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HELD.set(HELD.get() - layout.size() as isize);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

//! The real core on many simulated ranks: rounds grow with the logarithm of the job, and a rank's memory hardly at all.
//!
//! `SIMULATED_RANKS=4096 cargo test -p ferry-core --test scaling -- --nocapture` prints the table in `docs/scaling.md`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use ferry_core::Runtime;
use ferry_core::coll::{self, Blocks, Collective, Reduction};
use ferry_core::comm::Sequence;
use ferry_core::datatype::{Buffer, Datatype, Named};
use ferry_core::op::{Builtin, Op, Reducer};
use ferry_core::simulation::Simulation;
use ferry_params::Params;
use ferry_transport::sim::NetworkModel;

#[test]
fn rounds_are_logarithmic_and_memory_is_flat() {
    let largest = std::env::var("SIMULATED_RANKS").map_or(1024, |ranks| ranks.parse().unwrap());
    let mut smallest_memory = None;
    println!("| Ranks | Start-up | Barrier | Allreduce | Broadcast | Split | Peers | Memory |");
    for size in (3..).map(|power| 4u32.pow(power)).take_while(|&size| size <= largest) {
        let before = HELD.get();
        // With these times the clock counts rounds, and a hundredth of a round for each send.
        let job = simulation(size, 1, NetworkModel { latency: 1000..=1000, overhead: 10, ..NetworkModel::default() });
        let rounds = |start: u64| (job.network.now() - start) / 1000;
        assert!(job.network.advance().is_none(), "starting sent a message");
        let mut row = vec![rounds(0)];
        for workload in [Workload::Barrier, Workload::Allreduce(1), Workload::Broadcast(1), Workload::Split] {
            let start = job.network.now();
            workload.run_on(&job);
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
        let job = simulation(3 + 5 * seed as u32, 1, model);
        for workload in
            [Workload::Allreduce(40_000), Workload::Broadcast(40_000), Workload::Split, Workload::Allreduce(3)]
        {
            workload.run_on(&job);
        }
        job.network.now()
    };
    (0..5).for_each(|seed| assert_eq!(run(seed), run(seed)));
}

#[test]
fn hosts_of_any_size_change_no_result() {
    for (size, ranks_per_host) in [(5, 2), (14, 4), (21, 6), (40, 36)] {
        let job = simulation(size, ranks_per_host, NetworkModel::default());
        let long = 1100 * size as usize;
        let workloads =
            [Workload::Allreduce(1), Workload::Allreduce(long), Workload::Broadcast(1), Workload::Broadcast(long)];
        workloads.into_iter().chain([Workload::Barrier, Workload::Split]).for_each(|workload| workload.run_on(&job));
    }
}

fn simulation(size: u32, ranks_per_host: u32, model: NetworkModel) -> Simulation {
    // SAFETY: no test here starts a thread.
    unsafe { Simulation::new(size, ranks_per_host, model, &Params::default()) }
}

#[derive(Clone, Copy)]
enum Workload {
    Barrier,
    /// Of this many values.
    Allreduce(usize),
    Broadcast(usize),
    /// All that `MPI_Comm_split` sends: an allgather of 16 bytes from each rank.
    Split,
}

impl Workload {
    fn run_on(self, job: &Simulation) {
        assert!(job.run(async |runtime| self.is_right_on(runtime).await).iter().all(|right| *right == Some(true)));
    }

    async fn is_right_on(self, runtime: &Runtime) -> bool {
        let world = runtime.world();
        let (rank, size) = (world.rank() as i64, world.size() as i64);
        let (mut values, expected): (Vec<i64>, &dyn Fn(i64) -> i64) = match self {
            Self::Barrier => (Vec::new(), &|_| 0),
            Self::Allreduce(len) => ((rank..).take(len).collect(), &|at| size * at + size * (size - 1) / 2),
            Self::Broadcast(len) => ((rank..).take(len).collect(), &|at| 1 + at),
            Self::Split => (vec![rank; 2 * world.size()], &|at| at / 2),
        };
        // SAFETY: the values outlive the collective.
        let buffer = unsafe { Buffer::of_mut(&mut values) };
        let reducer = Reducer::new(&Op::Builtin(Builtin::Sum), &Datatype::named(Named::Int64), 0).unwrap();
        let collective = match self {
            Self::Barrier => Collective::Barrier,
            Self::Allreduce(_) => Collective::Allreduce(Reduction { input: None, output: buffer, reducer }),
            Self::Broadcast(_) => Collective::Broadcast { buffer, root: 1 },
            Self::Split => Collective::Allgather { input: None, output: Blocks::within(&buffer, 16) },
        };
        coll::perform(world, &collective, world.next_number(Sequence::Blocking)).await.unwrap();
        values.iter().zip(0..).all(|(&value, at)| value == expected(at))
    }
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

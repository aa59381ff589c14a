//! What each collective costs on large machines, beside the least that it could.
//!
//! `FULL_SCALE=1 cargo test -p ferry-core --test scaling bounds -- --nocapture` prints the tables in `docs/scaling.md`.

use ferry_core::datatype::{Buffer, Named};
use ferry_core::simulation::Simulation;
use ferry_params::{Params, ReductionOrder, copies};
use ferry_transport::sim::SimTraffic;

use crate::workload::{Call, Workload};
use crate::{ROUND, counting_rounds, simulation};

/// How far above its bound a cost may be.
const SLACK: f64 = 1.5;

#[derive(Clone, Copy)]
struct Machine {
    hosts: usize,
    /// Of each host.
    topology: &'static str,
    ranks_per_host: usize,
}

/// Bytes over all ranks.
#[derive(Clone, Copy, Default)]
struct Bytes {
    copied: f64,
    across_sockets: f64,
    across_network: f64,
}

#[test]
fn two_sockets_of_64_cores() {
    Machine { hosts: 1, topology: "package:2 numa:4 l3:2 core:8", ranks_per_host: 128 }.check();
}

#[test]
fn hosts_of_56_cores() {
    let hosts = if is_full_scale() { 64 } else { 6 };
    Machine { hosts, topology: "package:2 numa:2 core:14", ranks_per_host: 56 }.check();
}

/// The reason why `reduction_order` is not `ranks` by default.
#[test]
fn an_order_that_ignores_placement_costs_more_than_15_percent() {
    println!("| Ranks on a host | Rounds | Copied | Across sockets | Across the network |");
    let hosts = if is_full_scale() { 64 } else { 4 };
    for (topology, ranks_per_host) in
        [("package:2 core:24", 48), ("package:2 numa:2 core:14", 56), ("package:2 l3:6 core:8", 96)]
    {
        let machine = Machine { hosts, topology, ranks_per_host };
        let [(rounds, free), (fixed_rounds, fixed)] = [ReductionOrder::Placement, ReductionOrder::Ranks].map(|order| {
            let job = machine.start(&Params { reduction_order: order, ..Params::default() });
            (rounds(&job, Call::Allreduce), bytes(&job, Call::Allreduce.of(machine.long_count(Call::Allreduce))))
        });
        let [copied, sockets, network] = [0, 1, 2].map(|column| fixed.columns()[column] / free.columns()[column]);
        let rounds = fixed_rounds as f64 / rounds as f64;
        println!("| {ranks_per_host} | {rounds:.2}× | {copied:.2}× | {sockets:.2}× | {network:.2}× |");
        assert!(network > 1.15);
    }
}

impl Machine {
    fn check(self) {
        let (job, least_rounds) = (self.start(&Params::default()), self.ranks().next_power_of_two().ilog2());
        let mut table = vec!["| Collective | Rounds | Copied | Across sockets | Across the network |".to_string()];
        let mut worst: f64 = 0.0;
        for call in Call::ALL.into_iter().filter(|&call| call != Call::Exscan) {
            let (rounds, long) = (rounds(&job, call), call.of(self.long_count(call)));
            let (costs, bounds) = (bytes(&job, long).columns(), self.bound(call).columns());
            let cell = |column: usize| match (costs[column] / (8 * long.count) as f64, bounds[column]) {
                (0.0, 0.0) => "0".into(),
                (cost, bound) => format!("{} ({})", figure(cost), figure(bound)),
            };
            table.push(format!("| {call:?} | {rounds} ({least_rounds}) | {} | {} | {} |", cell(0), cell(1), cell(2)));
            let ratios = (0..3).map(|column| costs[column] / (8 * long.count) as f64 / bounds[column]);
            worst = ratios.fold(worst.max(rounds as f64 / f64::from(least_rounds)), f64::max);
        }
        println!("{}", table.join("\n"));
        assert!(worst <= SLACK, "a cost is {worst} times its bound");
    }

    fn ranks(self) -> usize {
        self.hosts * self.ranks_per_host
    }

    fn start(self, params: &Params) -> Simulation {
        simulation(self.ranks(), self.topology, counting_rounds(), params)
    }

    /// Enough values for the algorithms for long data.
    fn long_count(self, call: Call) -> usize {
        match call {
            Call::Gather | Call::Scatter => 16 << 10,
            Call::Allgather if self.hosts == 1 => 1 << 10,
            Call::Alltoall => 64,
            Call::Scan => 512 * self.ranks(),
            _ if call.has_blocks() => (1 << 16) / self.ranks() + 1,
            _ => 1 << 16,
        }
    }

    /// In blocks, or in vectors for a call that has no blocks. `docs/scaling.md` says why none can be less.
    fn bound(self, call: Call) -> Bytes {
        let [ranks, hosts, here] = [self.ranks(), self.hosts, self.ranks_per_host].map(|count| count as f64);
        let (socket, elsewhere) = (here / 2.0, ranks - here);
        let (copied, across_sockets, across_network) = match call {
            Call::Barrier => (0.0, 0.0, 0.0),
            Call::Bcast => (ranks - 1.0 + hosts, hosts, hosts - 1.0),
            Call::Reduce => (ranks, hosts, hosts - 1.0),
            Call::Allreduce => (2.0 * ranks - 1.0, 2.0 * hosts, 2.0 * (hosts - 1.0)),
            Call::ReduceScatter => (ranks * ranks, ranks * hosts, ranks * (hosts - 1.0)),
            Call::Scan | Call::Exscan => (2.0 * ranks - 1.0, hosts, hosts - 1.0),
            Call::Gather | Call::Scatter => (2.0 * ranks - 1.0, socket, elsewhere),
            Call::Allgather => (ranks * (ranks + hosts), ranks * hosts, ranks * (hosts - 1.0)),
            Call::Alltoall => (ranks * (2.0 * ranks - 1.0), ranks * socket, ranks * elsewhere),
        };
        Bytes { copied, across_sockets, across_network }
    }
}

impl Bytes {
    fn columns(self) -> [f64; 3] {
        [self.copied, self.across_sockets, self.across_network]
    }
}

/// With one value from each rank.
fn rounds(job: &Simulation, call: Call) -> u64 {
    let start = job.network.now();
    run_unchecked(job, call.of(1));
    (job.network.now() - start) / ROUND
}

fn bytes(job: &Simulation, workload: Workload) -> Bytes {
    let count = || {
        let traffic = (0..job.ranks.len() as u32).map(|rank| job.network.traffic(rank));
        let sum = |(sockets, network), it: SimTraffic| (sockets + it.socket_bytes, network + it.network_bytes);
        let (sockets, network) = traffic.fold((0, 0), sum);
        [copies::bytes_written(), sockets, network]
    };
    let before = count();
    run_unchecked(job, workload);
    let after = count();
    let [copied, across_sockets, across_network] = [0, 1, 2].map(|column| (after[column] - before[column]) as f64);
    Bytes { copied, across_sockets, across_network }
}

/// All ranks use the same two arrays, since thousands of them would not fit in memory otherwise.
fn run_unchecked(job: &Simulation, workload: Workload) {
    let longest = workload.count * if workload.call.has_blocks() { job.ranks.len() } else { 1 };
    let [mut input, mut output] = [(); 2].map(|()| vec![0_i64; longest]);
    // SAFETY: the arrays outlive the run, in which one rank at a time uses them.
    let [input, output] = unsafe { [Buffer::of_mut(&mut input), Buffer::of_mut(&mut output)] };
    let finished = job.run(async |runtime| {
        let (given, got) = workload.lens(runtime.world());
        workload.perform(runtime.world(), input.part(0..8 * given), output.part(0..8 * got), Named::Int64).await;
    });
    assert!(finished.iter().all(Option::is_some), "{workload:?} hangs");
}

fn figure(value: f64) -> String {
    match value {
        ..100.0 => format!("{}", (value * 10.0).round() / 10.0),
        ..1e5 => format!("{value:.0}"),
        _ => format!("{:.2}M", value / 1e6),
    }
}

fn is_full_scale() -> bool {
    std::env::var_os("FULL_SCALE").is_some()
}

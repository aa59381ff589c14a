//! The twin of latency.c, on the `mpi` crate.

#[path = "../timing.rs"]
mod timing;

use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives, Destination, Source};

fn main() {
    let universe = mpi::initialize().unwrap();
    let world = universe.world();
    let (rank, other) = (world.rank(), world.process_at_rank(1 - world.rank()));
    let pingpong = |sent: &[f64], got: &mut [f64]| {
        if rank == 0 {
            other.send(sent);
        }
        other.receive_into_with_tag(got, 0);
        if rank == 1 {
            other.send(got);
        }
    };
    let times = timing::measure(pingpong, |sent, got| world.all_reduce_into(sent, got, SystemOperation::sum()));
    if rank == 0 {
        println!("{times} on {}", mpi::environment::library_version().unwrap());
    }
}

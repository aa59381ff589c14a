//! The twin of which.c, on the `mpi` crate.

use mpi::collective::SystemOperation;
use mpi::traits::{Communicator, CommunicatorCollectives};

fn main() {
    let universe = mpi::initialize().unwrap();
    let (world, mut ranks) = (universe.world(), 0);
    world.all_reduce_into(&1, &mut ranks, SystemOperation::sum());
    if world.rank() == 0 {
        println!("{:.5} on {ranks}", mpi::environment::library_version().unwrap());
    }
}

//! Works for a while, and then each rank waits for the next.

use ferry::op::Sum;

fn main() -> ferry::Result<()> {
    let world = ferry::init()?;
    for _ in 0..5 {
        world.all_reduce_value(1, Sum)?;
        world.scope(|scope| scope.barrier().map(drop))?;
    }
    let ring = world.duplicate();
    ring.set_name("ring");
    ring.receive(&mut [0_u8], (ring.rank() + 1) % ring.size(), 42).map(drop)
}

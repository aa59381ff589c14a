//! The twin of latency.c, on the `ferry` crate.

mod timing;

use ferry::op::Sum;

fn main() -> ferry::Result<()> {
    let world = ferry::init()?;
    if world.size() != 2 {
        world.abort(2, "this benchmark needs two ranks");
    }
    let rank = world.rank();
    let pingpong = |sent: &[f64], got: &mut [f64]| {
        if rank == 0 {
            world.send(sent, 1, 0).unwrap();
        }
        world.receive(got, 1 - rank, 0).unwrap();
        if rank == 1 {
            world.send(got, 0, 0).unwrap();
        }
    };
    let times = timing::measure(pingpong, |sent, got| world.all_reduce(sent, got, Sum).unwrap());
    if rank == 0 {
        println!("{times}");
    }
    Ok(())
}

//! The Rust twin of latency.c: nanoseconds for 8 bytes between two ranks.

use std::time::Instant;

use ferry::op::Sum;

const BATCHES: u32 = 15;
const ROUNDS: u32 = 20_000;

fn main() -> ferry::Result<()> {
    let world = ferry::init()?;
    if world.size() != 2 {
        world.abort(2, "this benchmark needs two ranks");
    }
    let (rank, sent, mut got) = (world.rank(), [1.0_f64], [0.0]);
    let (mut pingpong, mut allreduce) = (f64::INFINITY, f64::INFINITY);
    for _ in 0..BATCHES {
        pingpong = pingpong.min(nanoseconds(|| {
            if rank == 0 {
                world.send(&sent, 1, 0)?;
            }
            world.receive(&mut got, 1 - rank, 0)?;
            if rank == 1 { world.send(&sent, 0, 0) } else { Ok(()) }
        })?);
        allreduce = allreduce.min(nanoseconds(|| world.all_reduce(&sent, &mut got, Sum))?);
    }
    assert_eq!(got, [2.0]);
    if rank == 0 {
        println!("pingpong {:.0} allreduce {allreduce:.0}", pingpong / 2.0);
    }
    Ok(())
}

fn nanoseconds(mut round: impl FnMut() -> ferry::Result<()>) -> ferry::Result<f64> {
    let start = Instant::now();
    (0..ROUNDS).try_for_each(|_| round())?;
    Ok((start.elapsed() / ROUNDS).as_nanos() as f64)
}

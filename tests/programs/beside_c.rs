//! Rank 0 of a job whose other ranks run beside_rust.c. With an argument, rank 0 fails while the others wait for it.

#[derive(Clone, Copy, ferry::Data)]
struct Reading {
    sensor: u8,
    value: f64,
}

fn main() -> ferry::Result<()> {
    let world = ferry::init()?.duplicate();
    if std::env::args().len() > 1 {
        return if world.rank() == 0 { world.send(&[0], world.size(), 0) } else { world.barrier() };
    }
    let readings =
        (1..world.size()).map(|rank| world.receive_value::<Reading>(rank, 3).map(|(it, _)| (it.sensor, it.value)));
    let readings = readings.collect::<ferry::Result<Vec<_>>>()?;
    println!("{readings:?} sum to {}", world.all_reduce_value(0_i32, ferry::op::Sum)?);
    Ok(())
}

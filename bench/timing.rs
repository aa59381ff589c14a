//! The loops of latency.c, for its two Rust twins.

use std::time::Instant;

const BATCHES: u32 = 15;

/// Each closure does one round, with a buffer to send and one to receive in. Returns the line to print.
pub fn measure(mut pingpong: impl FnMut(&[f64], &mut [f64]), mut allreduce: impl FnMut(&[f64], &mut [f64])) -> String {
    let count = std::env::args().nth(1).map_or(1, |bytes| bytes.parse::<usize>().expect("a number of bytes") / 8);
    let (sent, mut got, rounds) = (vec![1.0; count], vec![0.0; count], 1 + 2_000_000 / (count + 200));
    let (mut one_way, mut reduction) = (f64::INFINITY, f64::INFINITY);
    for _ in 0..BATCHES {
        one_way = one_way.min(nanoseconds(rounds, || pingpong(&sent, &mut got)) / 2.0);
        reduction = reduction.min(nanoseconds(rounds, || allreduce(&sent, &mut got)));
    }
    assert!(got.iter().all(|&sum| sum == 2.0));
    format!("pingpong {one_way:.0} allreduce {reduction:.0}")
}

fn nanoseconds(rounds: usize, mut round: impl FnMut()) -> f64 {
    let start = Instant::now();
    (0..rounds).for_each(|_| round());
    start.elapsed().as_nanos() as f64 / rounds as f64
}

//! Particles drift around a ring. Each rank owns an arc of it, and hands on the particles that leave.
//!
//!     cargo build --example particles && mpirun -n 4 target/debug/examples/particles

use ferry::op::Sum;

const PARTICLES: u32 = 1000;
const STEPS: u32 = 100;

#[derive(Clone, Copy, ferry::Data)]
struct Particle {
    id: u32,
    /// In turns, from 0 to 1.
    angle: f64,
    speed: f64,
}

fn main() -> ferry::Result<()> {
    let world = ferry::init()?;
    let owner = |particle: &Particle| (particle.angle * world.size() as f64) as usize;

    let all = (0..PARTICLES).map(|id| Particle {
        id,
        angle: f64::from(id) / f64::from(PARTICLES),
        speed: f64::from(id % 7) / 500.0,
    });
    let mut own: Vec<_> = all.filter(|particle| owner(particle) == world.rank()).collect();

    for _ in 0..STEPS {
        let mut leaving = vec![Vec::new(); world.size()];
        for mut particle in own {
            particle.angle = (particle.angle + particle.speed).fract();
            leaving[owner(&particle)].push(particle);
        }
        own = world.all_to_all_vecs(&leaving)?.concat();
    }

    // A closure is a reduction too. Ties go to the lower id, so any number of ranks gives the same answer.
    let ahead = |a: Particle, b: Particle| if (b.angle, a.id) > (a.angle, b.id) { b } else { a };
    let nobody = Particle { id: u32::MAX, angle: -1.0, speed: 0.0 };
    let leader = world.all_reduce_value(own.iter().copied().fold(nobody, ahead), ahead)?;
    let count = world.all_reduce_value(own.len(), Sum)?;
    if world.rank() == 0 {
        println!("{count} particles; number {} is furthest round", leader.id);
    }
    Ok(())
}

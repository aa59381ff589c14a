//! Runs a job of any size inside one thread: real processes over the simulated network.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ferry_boot::Job;
use ferry_params::Params;
use ferry_transport::sim::{NetworkModel, Simulator};

use crate::runtime::Face;
use crate::tools::Frontend;
use crate::{Process, Runtime};

pub struct Simulation {
    pub ranks: Vec<Arc<Runtime>>,
    pub network: Simulator,
}

impl Simulation {
    /// The simulated network carries every message, also within a host.
    ///
    /// # Safety
    /// The processes, and what is made from them, stay on this thread.
    pub unsafe fn new(size: u32, model: NetworkModel, params: &Params) -> Self {
        let ranks_per_host = model.host.len() as u32;
        let network = Simulator::new(size, model);
        let face = Face { frontend: &NoFrontend, communicators: Vec::new };
        let job = |rank| Job::simulated(rank, size, ranks_per_host);
        // SAFETY: the caller's promise.
        let start = |rank| unsafe { Runtime::over(network.network(rank), job(rank), params.clone(), face) };
        Self { ranks: (0..size).map(start).collect(), network }
    }

    /// Runs a program on every rank until the network is still. A rank that is left waiting gives `None`.
    ///
    /// The program must await, never block, since no other rank runs meanwhile.
    pub fn run<T>(&self, program: impl AsyncFn(&Runtime) -> T) -> Vec<Option<T>> {
        let mut programs: Vec<_> = self.ranks.iter().map(|rank| Box::pin(program(rank))).collect();
        let mut outcomes: Vec<Option<T>> = programs.iter().map(|_| None).collect();
        let arrivals = std::iter::from_fn(|| self.network.advance().map(|peer| peer.0 as usize));
        for rank in (0..self.ranks.len()).chain(arrivals) {
            run_until_blocked(self.ranks[rank].process(), programs[rank].as_mut(), &mut outcomes[rank]);
        }
        outcomes
    }
}

struct NoFrontend;

impl Frontend for NoFrontend {
    fn current_call(&self) -> Option<&'static str> {
        None
    }
}

/// Runs one rank until it can do nothing more.
fn run_until_blocked<T>(process: &Process, mut program: Pin<&mut impl Future<Output = T>>, outcome: &mut Option<T>) {
    loop {
        if outcome.is_none()
            && let Poll::Ready(value) = program.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            *outcome = Some(value);
        }
        if !process.engine().progress(0) {
            return;
        }
    }
}

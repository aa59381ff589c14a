//! Runs a job of any size inside one thread: real processes over the simulated network.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use ferry_boot::Job;
use ferry_params::Params;
use ferry_transport::sim::{Model, Simulator};

use crate::Process;

pub struct Simulation {
    pub processes: Vec<Arc<Process>>,
    pub network: Simulator,
}

impl Simulation {
    /// The ranks take themselves to share hosts, though the same network carries all that they send.
    ///
    /// # Safety
    /// The processes, and what is made from them, stay on this thread.
    pub unsafe fn new(size: u32, ranks_per_host: u32, model: Model, params: &Params) -> Self {
        let network = Simulator::new(size, model);
        let job = |rank| Job::simulated(rank, size, ranks_per_host);
        // SAFETY: the caller's promise.
        let start = |rank| unsafe { Process::over(network.network(rank), job(rank), params.clone()) };
        Self { processes: (0..size).map(start).collect(), network }
    }

    /// Runs a program on every rank until the network is still. A rank that is left waiting gives `None`.
    ///
    /// The program must await, never block, since no other rank runs meanwhile.
    pub fn run<T>(&self, program: impl AsyncFn(&Arc<Process>) -> T) -> Vec<Option<T>> {
        let mut programs: Vec<_> = self.processes.iter().map(|process| Box::pin(program(process))).collect();
        let mut outcomes: Vec<Option<T>> = programs.iter().map(|_| None).collect();
        let arrivals = std::iter::from_fn(|| self.network.advance().map(|peer| peer.0 as usize));
        for rank in (0..self.processes.len()).chain(arrivals) {
            take_turn(&self.processes[rank], programs[rank].as_mut(), &mut outcomes[rank]);
        }
        outcomes
    }
}

/// Lets go of the predefined communicators, which would keep their processes alive.
impl Drop for Simulation {
    fn drop(&mut self) {
        self.processes.iter().for_each(|process| process.release_predefined());
    }
}

/// Runs one rank until it can do nothing more.
fn take_turn<T>(process: &Process, mut program: Pin<&mut impl Future<Output = T>>, outcome: &mut Option<T>) {
    loop {
        if outcome.is_none()
            && let Poll::Ready(value) = program.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            *outcome = Some(value);
        }
        if !process.progress(0) {
            return;
        }
    }
}

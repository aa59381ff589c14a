//! The shared file pointer: a counter of the view's bytes, in shared memory or else in rank 0.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use bytemuck::{bytes_of, bytes_of_mut};
use ferry_engine::Runner;

use crate::shared_region::{self, SharedRegion};
use crate::{Comm, Request, Result, Status};

pub(super) enum SharedPointer {
    Alone(AtomicI64),
    Mapped(SharedRegion),
    /// On rank 0 of several hosts, a task answers the others, also while the user computes.
    Server(Arc<AtomicI64>, Request),
    /// The lock keeps one thread from taking another's reply.
    Client(Mutex<()>),
}

const REQUEST: i32 = 0;
const REPLY: i32 = 1;

impl SharedPointer {
    /// Collective. The pointer starts at zero.
    pub fn new(comm: &Arc<Comm>) -> Result<Self> {
        Ok(if comm.size() == 1 {
            Self::Alone(0.into())
        } else if comm.uses_shm() {
            Self::Mapped(shared_region::allocate(comm, size_of::<AtomicI64>())?)
        } else if comm.rank() == 0 {
            let counter = Arc::<AtomicI64>::default();
            let task = serve(comm.clone(), counter.clone());
            Self::Server(counter, comm.engine().spawn(comm.lane(), 0, Runner::ProgressThread, task))
        } else {
            Self::Client(Mutex::default())
        })
    }

    /// Returns where the pointer was.
    pub fn advance(&self, comm: &Comm, bytes: i64) -> Result<i64> {
        comm.check_intact()?;
        let Self::Client(one_at_a_time) = self else { return Ok(self.counter().fetch_add(bytes, SeqCst)) };
        let (_guard, mut before) = (one_at_a_time.lock().unwrap(), 0);
        comm.engine().block_on(comm.lane(), async {
            comm.send_bytes(0, REQUEST, bytes_of(&bytes)).await?;
            comm.receive_bytes(Some(0), REPLY, bytes_of_mut(&mut before)).await
        })?;
        Ok(before)
    }

    /// On rank 0, while no other rank uses the pointer: moves it to a target, which may depend on where it is.
    pub fn update(&self, target: impl FnOnce(i64) -> Result<i64>) -> Result<()> {
        target(self.counter().load(SeqCst)).map(|target| self.counter().store(target, SeqCst))
    }

    /// The counter itself. Only rank 0 is sure to have it.
    fn counter(&self) -> &AtomicI64 {
        match self {
            Self::Alone(counter) => counter,
            Self::Server(counter, _) => counter,
            Self::Mapped(region) => region.word(0),
            Self::Client(_) => unreachable!("rank 0 has the counter"),
        }
    }

    /// Stops the task on rank 0. Call it once no rank will use the pointer again.
    pub fn close(&self, comm: &Comm) -> Result<()> {
        if let Self::Server(_, task) = self {
            let stopped = comm.engine().block_on(comm.lane(), comm.send_bytes(0, REQUEST, &[]));
            comm.engine().wait(*task).into_result().and(stopped)?;
        }
        Ok(())
    }
}

/// Ends at a request from rank 0 itself, or when a member dies.
async fn serve(comm: Arc<Comm>, counter: Arc<AtomicI64>) -> Result<Status> {
    loop {
        let mut bytes = 0;
        let request = comm.receive_bytes(None, REQUEST, bytes_of_mut(&mut bytes)).await?;
        if request.source == 0 {
            return Ok(request);
        }
        comm.send_bytes(request.source as usize, REPLY, bytes_of(&counter.fetch_add(bytes, SeqCst))).await?;
    }
}

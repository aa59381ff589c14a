//! The shared file pointer: a count of the view's bytes that rank 0 can reach directly, and the others without its help.

use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use crate::datatype::Buffer;
use crate::p2p::Mode;
use crate::process::{Runner, SharedRegion};
use crate::{ANY_SOURCE, Comm, Request, Result, Status};

pub(super) enum SharedPointer {
    Alone(AtomicI64),
    Mapped(SharedRegion),
    /// On rank 0 of several hosts, a task answers the others, also while the user computes.
    Serving(Arc<AtomicI64>, Request),
    /// The lock keeps one thread from taking another's answer.
    Asking(Mutex<()>),
}

const QUESTION: i32 = 0;
const ANSWER: i32 = 1;

impl SharedPointer {
    /// Collective. The pointer starts at zero.
    pub fn new(comm: &Arc<Comm>) -> Result<Self> {
        Ok(if comm.size() == 1 {
            Self::Alone(0.into())
        } else if comm.uses_shm() {
            Self::Mapped(comm.shared_region(size_of::<AtomicI64>())?)
        } else if comm.rank() == 0 {
            let counter = Arc::<AtomicI64>::default();
            Self::Serving(
                counter.clone(),
                comm.process().spawn(comm.lane(), 0, Runner::Helper, serve(comm.clone(), counter)),
            )
        } else {
            Self::Asking(Mutex::default())
        })
    }

    /// Returns where the pointer was.
    pub fn advance(&self, comm: &Comm, bytes: i64) -> Result<i64> {
        comm.check_intact()?;
        let Self::Asking(one_at_a_time) = self else { return Ok(self.counter().fetch_add(bytes, SeqCst)) };
        let (_guard, asked, mut before) = (one_at_a_time.lock().unwrap(), [bytes], [0]);
        // SAFETY: the call blocks.
        let (question, answer) = unsafe { (Buffer::of(&asked), Buffer::of_mut(&mut before)) };
        comm.sendrecv(&question, (0, QUESTION), answer, (0, ANSWER))?.into_result()?;
        Ok(before[0])
    }

    /// For rank 0, while the others wait for it.
    pub fn counter(&self) -> &AtomicI64 {
        match self {
            Self::Alone(counter) => counter,
            Self::Serving(counter, _) => counter,
            // SAFETY: the region is aligned, lives as long as `self`, and holds nothing but this counter.
            Self::Mapped(region) => unsafe { AtomicI64::from_ptr(region.as_ptr().cast()) },
            Self::Asking(_) => unreachable!("rank 0 has the counter"),
        }
    }

    /// Once no rank will ask again.
    pub fn close(&self, comm: &Comm) -> Result<()> {
        if let Self::Serving(_, task) = self {
            let stopped = comm.send(&Buffer::EMPTY, 0, QUESTION, Mode::Standard);
            comm.process().wait(*task).into_result().and(stopped)?;
        }
        Ok(())
    }
}

/// Ends at a question from rank 0 itself, or when a member dies.
async fn serve(comm: Arc<Comm>, counter: Arc<AtomicI64>) -> Result<Status> {
    let process = comm.process();
    loop {
        let mut bytes = [0];
        // SAFETY: the operation is over before the borrow ends.
        let question = unsafe { Buffer::of_mut(&mut bytes) };
        let question = process.completion(comm.irecv(question, ANY_SOURCE, QUESTION)?).await.into_result()?;
        if question.source == 0 {
            return Ok(question);
        }
        let before = [counter.fetch_add(bytes[0], SeqCst)];
        // SAFETY: as above.
        let answer = unsafe { Buffer::of(&before) };
        process.completion(comm.isend(&answer, question.source, ANSWER, Mode::Standard)?).await.into_result()?;
    }
}

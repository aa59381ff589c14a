//! Runs futures without a runtime: on the caller's stack, or as requests that progress polls.
//!
//! These futures wait for nothing but requests. A task's waker is just its own request, which the awaited request
//! notes down, and queues when it completes.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, RawWakerVTable, Waker};

use super::Process;
use crate::engine::{Role, State};
use crate::{Request, Result, Status};

pub struct Task {
    /// Taken while a thread polls it.
    future: Option<Pin<Box<dyn Future<Output = Result<Status>> + Send>>>,
    woken_meanwhile: bool,
    runner: Runner,
    /// What cancelling the task cancels.
    pub parts: [Request; 2],
}

/// Who polls. As a property of a task, the helper stands for "anyone": it must not run the user's code.
#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    User,
    Helper,
}

impl Task {
    pub fn is_being_polled(&self) -> bool {
        self.future.is_none()
    }
}

impl Process {
    #[inline(always)]
    pub fn block_on<T>(&self, lane: usize, future: impl Future<Output = T>) -> T {
        let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
        self.wait_until(lane, || match future.as_mut().poll(&mut context) {
            Poll::Ready(value) => Some(value),
            Poll::Pending => None,
        })
    }

    /// Starts a future at once, and returns a request that completes with its outcome.
    pub fn spawn(
        &self,
        lane: usize,
        owner: u32,
        runner: Runner,
        future: impl Future<Output = Result<Status>> + Send + 'static,
    ) -> Request {
        let mut engine = self.engine(lane);
        let (task, slot) = engine.slots().allocate(owner);
        slot.role = Role::Task(Task { future: None, woken_meanwhile: false, runner, parts: [Request::DONE; 2] });
        engine.slots().set_under_way(task, true);
        drop(engine);
        if !self.poll_task(task, Box::pin(future)) {
            self.attend();
        }
        task
    }

    /// Waits for a request and frees it. Generalized and persistent requests cannot be awaited.
    pub async fn completion(&self, request: Request) -> Status {
        self.until_complete(request).await;
        self.wait(request)
    }

    /// Waits for a request, and leaves it be.
    #[inline]
    pub fn until_complete(&self, request: Request) -> impl Future<Output = ()> + Send {
        poll_fn(move |context| self.poll_request(request, context))
    }

    #[inline]
    pub(crate) fn poll_request(&self, request: Request, context: &Context) -> Poll<()> {
        let mut engine = self.engine(request.lane());
        let slot = &mut engine.slots()[request];
        slot.awaited_by = current_task(context);
        if slot.state == State::Complete { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Polls up to `count` woken tasks, and says whether there was any for this runner.
    #[inline(never)]
    pub(super) fn run_woken(&self, lane: usize, count: usize, runner: Runner) -> bool {
        let mut ran = false;
        for _ in 0..count {
            let Some(task) = self.engine(lane).slots().woken.pop_front() else { break };
            let mut engine = self.engine(task.lane());
            let Some(Role::Task(state)) = engine.slots().find(task).map(|slot| &mut slot.role) else { continue };
            if state.runner == Runner::User && runner == Runner::Helper {
                engine.slots().woken.push_back(task);
            } else if let Some(future) = state.future.take() {
                drop(engine);
                self.poll_task(task, future);
                ran = true;
            } else {
                state.woken_meanwhile = true;
            }
        }
        ran
    }

    /// Says whether the task has finished.
    fn poll_task(&self, task: Request, mut future: Pin<Box<dyn Future<Output = Result<Status>> + Send>>) -> bool {
        // SAFETY: the data is a number, and the functions do nothing with it.
        let waker = unsafe { Waker::new(std::ptr::without_provenance(task.to_bits() as usize), &TASK_WAKER) };
        loop {
            if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                drop(future);
                self.engine(task.lane()).slots().finish(task, outcome.unwrap_or_else(Status::failed));
                return true;
            }
            let mut engine = self.engine(task.lane());
            let Role::Task(state) = &mut engine.slots()[task].role else { unreachable!("a task keeps its role") };
            if !std::mem::take(&mut state.woken_meanwhile) {
                state.future = Some(future);
                return false;
            }
        }
    }
}

static TASK_WAKER: RawWakerVTable =
    RawWakerVTable::new(|data| std::task::RawWaker::new(data, &TASK_WAKER), |_| (), |_| (), |_| ());

#[inline(always)]
fn current_task(context: &Context) -> Option<Request> {
    let waker = context.waker();
    std::ptr::eq(waker.vtable(), &TASK_WAKER).then(|| Request::from_bits(waker.data().addr() as u32))
}

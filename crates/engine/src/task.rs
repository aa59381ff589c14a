//! Runs futures without a runtime: on the caller's stack, or as requests that progress polls.
//!
//! These futures wait for nothing but requests. A task's waker is just its own request, which the awaited request
//! notes down, and queues when it completes.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, RawWakerVTable, Waker};

use ferry_error::Result;

use crate::lane::{RequestKind, RequestTable, State};
use crate::{Engine, Request, Status};

pub struct Task {
    /// Taken while a thread polls it.
    future: Option<Pin<Box<dyn Future<Output = Result<Status>> + Send>>>,
    woken_meanwhile: bool,
    runner: Runner,
    /// What cancelling the task cancels.
    pub parts: [Request; 2],
}

/// Which thread polls. A task that may run on the progress thread may run on the user's too, and runs none of the user's code.
#[derive(Clone, Copy, PartialEq)]
pub enum Runner {
    User,
    ProgressThread,
}

impl Task {
    pub fn is_being_polled(&self) -> bool {
        self.future.is_none()
    }
}

impl Engine {
    #[inline]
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
        let task = new_task(self.lane(lane).requests(), owner, runner);
        self.launch(task, Box::pin(future))
    }

    /// The same for a task of the user's, which is not made if the user has too many requests.
    #[inline]
    pub fn try_spawn<F: Future<Output = Result<Status>> + Send + 'static>(
        &self,
        lane: usize,
        owner: u32,
        runner: Runner,
        make: impl FnOnce() -> F,
    ) -> Result<Request> {
        let mut guard = self.lane(lane);
        guard.requests().check_room()?;
        let task = new_task(guard.requests(), owner, runner);
        drop(guard);
        Ok(self.launch(task, Box::pin(make())))
    }

    /// Has the cancellation of a task cancel these requests.
    pub fn cancel_with(&self, task: Request, parts: [Request; 2]) {
        if let RequestKind::Task(task) = &mut self.lane(task.lane()).requests()[task].kind {
            task.parts = parts;
        }
    }

    /// Waits for a request and frees it. Generalized and persistent requests cannot be awaited.
    pub async fn completion(&self, request: Request) -> Status {
        self.until_complete(request).await;
        self.wait(request)
    }

    /// Waits for a request, and leaves it be.
    pub fn until_complete(&self, request: Request) -> impl Future<Output = ()> + Send {
        poll_fn(move |context| self.poll_request(request, context))
    }

    pub fn poll_request(&self, request: Request, context: &Context) -> Poll<()> {
        let mut guard = self.lane(request.lane());
        let record = &mut guard.requests()[request];
        record.awaited_by = current_task(context);
        if record.state == State::Complete { Poll::Ready(()) } else { Poll::Pending }
    }

    /// Polls up to `count` woken tasks, and says whether there was any for this runner.
    #[inline(never)]
    pub(crate) fn run_woken(&self, lane: usize, count: usize, runner: Runner) -> bool {
        let mut ran = false;
        for _ in 0..count {
            let Some(task) = self.lane(lane).requests().woken.pop_front() else { break };
            let mut guard = self.lane(task.lane());
            let state = match guard.requests().find(task).map(|record| &mut record.kind) {
                Some(RequestKind::Task(state)) => state,
                Some(RequestKind::Persistent(persistent)) if persistent.round.is_some() => {
                    let partitions = persistent.partitions.clone();
                    drop(guard);
                    partitions.iter().for_each(|partitions| partitions.remind());
                    ran = true;
                    continue;
                }
                _ => continue,
            };
            if state.runner == Runner::User && runner == Runner::ProgressThread {
                guard.requests().woken.push_back(task);
            } else if let Some(future) = state.future.take() {
                drop(guard);
                self.poll_task(task, future);
                ran = true;
            } else {
                state.woken_meanwhile = true;
            }
        }
        ran
    }

    #[inline(always)]
    fn launch(&self, task: Request, future: Pin<Box<dyn Future<Output = Result<Status>> + Send>>) -> Request {
        if !self.poll_task(task, future) {
            self.ensure_progress();
        }
        task
    }

    /// Says whether the task has finished.
    fn poll_task(&self, task: Request, mut future: Pin<Box<dyn Future<Output = Result<Status>> + Send>>) -> bool {
        // SAFETY: the data is a number, and the functions do nothing with it.
        let waker = unsafe { Waker::new(std::ptr::without_provenance(task.to_bits() as usize), &TASK_WAKER) };
        loop {
            if let Poll::Ready(outcome) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                drop(future);
                self.lane(task.lane()).requests().finish(task, outcome.unwrap_or_else(Status::failed));
                return true;
            }
            let mut guard = self.lane(task.lane());
            let RequestKind::Task(state) = &mut guard.requests()[task].kind else {
                unreachable!("a task keeps its kind")
            };
            if !std::mem::take(&mut state.woken_meanwhile) {
                state.future = Some(future);
                return false;
            }
        }
    }
}

#[inline(always)]
fn new_task(requests: &mut RequestTable, owner: u32, runner: Runner) -> Request {
    let (task, record) = requests.allocate(owner);
    record.kind = RequestKind::Task(Task { future: None, woken_meanwhile: false, runner, parts: [Request::DONE; 2] });
    requests.set_under_way(task, true);
    task
}

static TASK_WAKER: RawWakerVTable =
    RawWakerVTable::new(|data| std::task::RawWaker::new(data, &TASK_WAKER), |_| (), |_| (), |_| ());

fn current_task(context: &Context) -> Option<Request> {
    let waker = context.waker();
    std::ptr::eq(waker.vtable(), &TASK_WAKER).then(|| Request::from_bits(waker.data().addr() as u32))
}

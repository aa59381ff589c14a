//! How `--check` finds the deadlocks that buffering hides.
//!
//! A standard send may wait for its receive, and a collective for all ranks. Under `--check` each is *held* until then. If the
//! job deadlocks, the launcher has the ranks on the cycle relent: they report their holds, and go on as they would have.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferry_boot::inspection::{Hold, Leeway, Relent};
use ferry_boot::stack::StackFrame;
use ferry_engine::{Awaited, Runner};
use ferry_params::CheckKind;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Process;
use crate::tools::Site;
use crate::tools::check::Mistake;
use crate::{Request, Status, error};

/// A rank may depend on another in ways that MPI does not see, as through a file. So no hold lasts longer.
const LONGEST_HOLD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Holds {
    /// Numbered in the order of their age.
    held: BTreeMap<u64, Held>,
    count: u64,
    /// The number of the hold that each of the user's requests stands for.
    by_request: FxHashMap<Request, u64>,
    /// The one that the launcher has last been told of, which it may blame after another rank's relenting has ended it.
    reported: Option<(u64, Held)>,
    /// The calls that have been released once, and so would only hold the program up again.
    exempt: FxHashSet<Option<StackFrame>>,
}

#[derive(Clone)]
struct Held {
    hold: Hold,
    call: &'static str,
    site: Arc<Site>,
    since: Instant,
    /// Signalled when the hold ends.
    event: Request,
    request: Option<Request>,
}

impl Process {
    /// Whether a call from there is to be held. Only Ferry's launcher would find the deadlock.
    pub(crate) fn may_hold(&self, site: &Site) -> bool {
        let is_wanted = self.job.has_our_launcher() && !self.tools.checker.ignores(CheckKind::Buffering, site);
        is_wanted && !self.holds.lock().unwrap().exempt.contains(&site.stack.first().cloned())
    }

    /// Starts `work`. Returns a request that completes with it, or when the hold is released.
    pub(crate) fn hold(
        self: &Arc<Self>,
        lane: usize,
        owner: u32,
        hold: Hold,
        site: Arc<Site>,
        work: impl Future<Output = Status> + Send + 'static,
    ) -> Request {
        let (engine, event, call) = (&self.engine, self.engine.event(lane, 0), self.tools.current_call());
        let number =
            self.holds.lock().unwrap().add(Held { hold, call, site, since: Instant::now(), event, request: None });
        let (worker, waiter) = (self.clone(), self.clone());
        let task = engine.spawn(lane, 0, Runner::ProgressThread, async move {
            let status = work.await;
            let held = worker.holds.lock().unwrap().remove(number);
            held.into_iter().for_each(|held| worker.engine.signal(held.event, status.clone()));
            Ok(Status::EMPTY)
        });
        engine.free_request(task).expect("the request is our own");
        let request =
            engine.spawn(lane, owner, Runner::ProgressThread, async move { Ok(waiter.engine.completion(event).await) });
        let holds = &mut *self.holds.lock().unwrap();
        if let Some(held) = holds.held.get_mut(&number) {
            held.request = Some(request);
            holds.by_request.insert(request, number);
        }
        request
    }

    /// What relenting could do for a wait that is being reported. `awaited` is `None` if the rank polls.
    pub(crate) fn leeway(&self, awaited: Option<Awaited>) -> Option<Leeway> {
        let request = if let Some(Awaited::Request(request)) = awaited { self.engine.round_of(request) } else { None };
        let holds = &mut *self.holds.lock().unwrap();
        let Some(&number) = request.and_then(|request| holds.by_request.get(&request)) else {
            return holds.held.last_key_value().map(|(&number, _)| Leeway { number, awaited: None });
        };
        let (_, held) = holds.reported.insert((number, holds.held[&number].clone()));
        Some(Leeway { number, awaited: Some(held.hold) })
    }

    /// Releases the holds that the launcher has asked for.
    pub(crate) fn relent_if_asked(&self) {
        match self.params.check.then(|| self.job.take_relent()).flatten() {
            Some(Relent { number, is_to_blame: true }) => {
                let culprit = self.holds.lock().unwrap().reported.take_if(|(reported, _)| *reported == number);
                culprit.into_iter().for_each(|(_, held)| self.blame(held));
            }
            Some(_) => self.release(|_| true),
            None => self.release_overdue_holds(),
        }
    }

    pub fn release_overdue_holds(&self) {
        let oldest = self.holds.lock().unwrap().held.values().next().cloned();
        if let Some(oldest) = oldest.filter(|held| held.since.elapsed() > LONGEST_HOLD) {
            self.release(|held| held.place() == oldest.place());
        }
    }

    fn blame(&self, culprit: Held) {
        let cause = match culprit.hold {
            Hold::Send { to, tag } => format!("the send to rank {to} with tag {tag} ends before its receive is posted"),
            Hold::EarlyReturn | Hold::Comparison => "this rank leaves the collective before all have entered it".into(),
        };
        let error = error!(Other, "the job deadlocks unless {cause}, which MPI does not promise");
        self.tools.judge_later(Mistake { kind: CheckKind::Buffering, call: culprit.call, site: &culprit.site, error });
        self.holds.lock().unwrap().exempt.insert(culprit.place().cloned());
        self.release(|held| held.place() == culprit.place());
    }

    fn release(&self, is_chosen: impl Fn(&Held) -> bool) {
        let mut holds = self.holds.lock().unwrap();
        let numbers = Vec::from_iter(holds.held.iter().filter(|(_, held)| is_chosen(held)).map(|(&number, _)| number));
        let released = Vec::from_iter(numbers.into_iter().filter_map(|number| holds.remove(number)));
        holds.exempt.extend(released.iter().map(|held| held.place().cloned()));
        drop(holds);
        released.into_iter().for_each(|held| self.engine.signal(held.event, Status::EMPTY));
    }
}

impl Holds {
    fn add(&mut self, held: Held) -> u64 {
        self.count += 1;
        self.held.insert(self.count, held);
        self.count
    }

    fn remove(&mut self, number: u64) -> Option<Held> {
        let held = self.held.remove(&number)?;
        held.request.and_then(|request| self.by_request.remove(&request));
        Some(held)
    }
}

impl Held {
    fn place(&self) -> Option<&StackFrame> {
        self.site.stack.first()
    }
}

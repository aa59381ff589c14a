//! The time in each call, for `mpirun --profile` and `--trace`.
//!
//! A thread sends the figures to the launcher every second or so, which therefore has them even if this rank crashes.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use ferry_boot::inspection::{CallTime, Flow, Profile, Sign, Span};
use ferry_params::Params;
use ferry_transport::Stop;
use rustc_hash::FxHashMap;

use super::Route;
use super::monitor::BUCKETS;
use crate::{Process, Result, error};

const INTERVAL: Duration = Duration::from_secs(1);
/// A rank with many peers has more to say, and says it less often.
const INTERVAL_FOR_EACH_PEER: Duration = Duration::from_millis(10);
const SPANS_IN_A_BATCH: usize = 1 << 15;

pub struct Profiler {
    start: Instant,
    start_since_epoch: Duration,
    has_finalized: AtomicBool,
    /// Held while figures are taken and sent, so that older ones never overtake newer.
    sending: Mutex<()>,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    /// By the address of the name.
    calls: FxHashMap<usize, CallTime>,
    inside: Option<(&'static str, Instant)>,
    spans: Vec<Span>,
    spans_left: usize,
}

impl Profiler {
    pub(super) fn new(params: &Params) -> Option<Self> {
        let spans_left = if params.trace.is_empty() { 0 } else { params.trace_limit as usize };
        (!params.profile.is_empty() || !params.trace.is_empty()).then(|| Self {
            start: Instant::now(),
            start_since_epoch: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            has_finalized: false.into(),
            sending: Mutex::default(),
            ledger: Ledger { spans_left, ..Ledger::default() }.into(),
        })
    }

    pub fn enter(&self, name: &'static str) {
        let now = Instant::now();
        ENTERED.set(Some(now));
        WAITED.set(Duration::ZERO);
        self.ledger.lock().unwrap().inside = Some((name, now));
    }

    pub fn leave(&self, name: &'static str) {
        self.account(name, 1);
    }

    /// Leaves a call that will be entered again, once it has run some of the user's code.
    pub fn pause(&self, name: &'static str) {
        self.account(name, 0);
    }

    fn account(&self, name: &'static str, calls: u64) {
        let Some(entered) = ENTERED.take() else { return };
        let (length, mut ledger) = (entered.elapsed(), self.ledger.lock().unwrap());
        ledger.inside = None;
        let call = ledger.calls.entry(name.as_ptr().addr()).or_insert_with(|| unused(name));
        call.count += calls;
        call.seconds += length.as_secs_f64();
        call.waiting += WAITED.get().min(length).as_secs_f64();
        if let Some(left) = ledger.spans_left.checked_sub(1) {
            let start = (self.start_since_epoch + (entered - self.start)).as_nanos() as u64;
            let span =
                Span { name: name.into(), thread: THREAD.with(|id| *id), start, length: length.as_nanos() as u64 };
            ledger.spans.push(span);
            ledger.spans_left = left;
        }
    }

    pub(super) fn add_waiting(length: Duration) {
        WAITED.set(WAITED.get() + length);
    }
}

impl Process {
    pub(crate) fn start_profiling(&self) -> Result<()> {
        if self.tools.profiler.is_none() {
            return Ok(());
        }
        if !self.job().has_our_launcher() {
            if self.job().rank() == 0 {
                eprintln!("ferry: this job gets no profile or trace, since only Ferry's mpirun writes them");
            }
            return Ok(());
        }
        let process = Arc::downgrade(&self.this());
        let report = move |stop: &Stop| {
            let mut interval = INTERVAL;
            while stop.sleep(interval) {
                let Some(process) = process.upgrade() else { return };
                process.send_profile(false);
                interval = INTERVAL.max(INTERVAL_FOR_EACH_PEER * process.flows(Route::External, None).len() as u32);
            }
        };
        self.start_service("ferry-profile", report).map_err(|cause| error!(Other, "cannot profile: {cause}"))
    }

    pub(super) fn send_last_profile(&self) {
        self.send_profile(true);
    }

    fn send_profile(&self, is_last: bool) {
        let Some(profiler) = &self.tools.profiler else { return };
        let _turn = profiler.sending.lock().unwrap();
        if profiler.has_finalized.fetch_or(is_last, Relaxed) && !is_last {
            return;
        }
        let mut ledger = profiler.ledger.lock().unwrap();
        let (mut calls, inside, spans) = (ledger.calls.clone(), ledger.inside, std::mem::take(&mut ledger.spans));
        drop(ledger);
        if let Some((name, entered)) = inside {
            let call = calls.entry(name.as_ptr().addr()).or_insert_with(|| unused(name));
            call.count += 1;
            call.seconds += entered.elapsed().as_secs_f64();
        }
        spans.chunks(SPANS_IN_A_BATCH).for_each(|batch| self.job().signal(Sign::Trace(batch.into())));
        self.job().signal(Sign::Profile(Box::new(Profile {
            seconds: profiler.start.elapsed().as_secs_f64(),
            inside: inside.map(|(name, _)| name.into()),
            calls: calls.into_values().collect(),
            point_to_point: self.flows(Route::External, None),
            internal: self.flows(Route::Internal, None),
            one_sided: self.flows(Route::OneSidedSent, Some(Route::OneSidedReceived)),
            sizes: self.sizes(),
        })));
    }

    /// The bytes of `answers` count too.
    fn flows(&self, route: Route, answers: Option<Route>) -> Vec<Flow> {
        let monitor = &self.tools.monitor;
        let flows = monitor.peers().map(|peer| {
            let (tally, answered) = (monitor.tally(route, peer), answers.map_or(0, |it| monitor.tally(it, peer).bytes));
            Flow { to: peer.0, messages: tally.messages, bytes: tally.bytes + answered }
        });
        flows.filter(|flow| flow.messages > 0).collect()
    }

    fn sizes(&self) -> Vec<u64> {
        let monitor = &self.tools.monitor;
        let total = |bucket| monitor.peers().map(|peer| monitor.bucket(Route::External, peer, bucket)).sum();
        let mut sizes: Vec<u64> = (0..BUCKETS).map(total).collect();
        sizes.truncate(sizes.iter().rposition(|&count| count > 0).map_or(0, |last| last + 1));
        sizes
    }
}

thread_local! {
    static ENTERED: Cell<Option<Instant>> = const { Cell::new(None) };
    static WAITED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    static THREAD: u32 = rustix::thread::gettid().as_raw_pid() as u32;
}

fn unused(name: &str) -> CallTime {
    CallTime { name: name.into(), ..CallTime::default() }
}

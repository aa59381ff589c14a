//! The time in each call, for `mpirun --profile` and `--trace`.
//!
//! A thread sends the figures to the launcher every second or so, which therefore has them even if this rank crashes.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant, SystemTime};

use ferry_boot::inspection::{CallTime, Flow, Profile, RankReport, Span};
use ferry_params::Params;
use ferry_system::Stop;
use rustc_hash::FxHashMap;

use super::monitor::BUCKETS;
use super::{Tools, TrafficClass};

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
    log: Mutex<CallLog>,
}

#[derive(Default)]
struct CallLog {
    /// Keyed by the address of the call's name, which is cheaper to hash than its text.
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
            log: CallLog { spans_left, ..CallLog::default() }.into(),
        })
    }

    pub fn enter(&self, name: &'static str) {
        let now = Instant::now();
        ENTERED.set(Some(now));
        WAITED.set(Duration::ZERO);
        self.log.lock().unwrap().inside = Some((name, now));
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
        let (length, mut log) = (entered.elapsed(), self.log.lock().unwrap());
        log.inside = None;
        let call = time_of(&mut log.calls, name);
        call.count += calls;
        call.seconds += length.as_secs_f64();
        call.waiting += WAITED.get().min(length).as_secs_f64();
        if let Some(left) = log.spans_left.checked_sub(1) {
            let start = (self.start_since_epoch + (entered - self.start)).as_nanos() as u64;
            let span =
                Span { name: name.into(), thread: THREAD.with(|id| *id), start, length: length.as_nanos() as u64 };
            log.spans.push(span);
            log.spans_left = left;
        }
    }

    pub(crate) fn add_waiting(length: Duration) {
        WAITED.set(WAITED.get() + length);
    }
}

impl Tools {
    /// Sends the launcher the profile every second or so, until told to stop.
    pub(crate) fn report_profile(&self, stop: &Stop) {
        let mut interval = INTERVAL;
        while stop.sleep(interval) {
            self.send_profile(false);
            interval = INTERVAL.max(INTERVAL_FOR_EACH_PEER * self.flows(TrafficClass::External, None).len() as u32);
        }
    }

    pub(crate) fn send_profile(&self, is_last: bool) {
        let Some(profiler) = &self.profiler else { return };
        let _in_order = profiler.sending.lock().unwrap();
        if profiler.has_finalized.fetch_or(is_last, Relaxed) && !is_last {
            return;
        }
        let mut log = profiler.log.lock().unwrap();
        let (mut calls, inside, spans) = (log.calls.clone(), log.inside, std::mem::take(&mut log.spans));
        drop(log);
        if let Some((name, entered)) = inside {
            let call = time_of(&mut calls, name);
            call.count += 1;
            call.seconds += entered.elapsed().as_secs_f64();
        }
        spans.chunks(SPANS_IN_A_BATCH).for_each(|batch| self.job.report(RankReport::Trace(batch.into())));
        self.job.report(RankReport::Profile(Box::new(Profile {
            seconds: profiler.start.elapsed().as_secs_f64(),
            inside: inside.map(|(name, _)| name.into()),
            calls: calls.into_values().collect(),
            point_to_point: self.flows(TrafficClass::External, None),
            internal: self.flows(TrafficClass::Internal, None),
            one_sided: self.flows(TrafficClass::OneSidedSent, Some(TrafficClass::OneSidedReceived)),
            sizes: self.sizes(),
        })));
    }

    /// The traffic of one class to each peer. The bytes of the class `answers` are added, but not its messages.
    fn flows(&self, class: TrafficClass, answers: Option<TrafficClass>) -> Vec<Flow> {
        let monitor = &self.monitor;
        let flows = monitor.peers().map(|peer| {
            let (tally, answered) = (monitor.tally(class, peer), answers.map_or(0, |it| monitor.tally(it, peer).bytes));
            Flow { to: peer.0, messages: tally.messages, bytes: tally.bytes + answered }
        });
        flows.filter(|flow| flow.messages > 0).collect()
    }

    fn sizes(&self) -> Vec<u64> {
        let monitor = &self.monitor;
        let total = |bucket| monitor.peers().map(|peer| monitor.bucket(TrafficClass::External, peer, bucket)).sum();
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

fn time_of<'a>(calls: &'a mut FxHashMap<usize, CallTime>, name: &'static str) -> &'a mut CallTime {
    calls.entry(name.as_ptr().addr()).or_insert_with(|| CallTime { name: name.into(), ..CallTime::default() })
}

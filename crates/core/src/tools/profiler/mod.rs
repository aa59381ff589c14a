//! The time in each call and at each call site, for `mpirun --profile` and `--trace`.
//!
//! Every call is counted and timed. A stack costs microseconds to unwind, so a procedure's time is charged to a site only
//! once it has added up to a [`QUANTUM`]: all long calls are charged exactly, and short ones by sampling. While a thread's calls
//! come so fast that even the clock would cost too much, it reads the kernel's coarse clock, which samples their time too.

mod sending;
mod thread_log;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, SystemTime};

use ferry_boot::Job;
use ferry_boot::profile::{Episode, EpisodeKind, FileTraffic, SiteTime, Span, Transfers};
use ferry_params::Params;
use ferry_transport::Peer;
use rustc_hash::FxHashMap;
use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use self::thread_log::{Counter, Slot, ThreadLog};
use super::{Site, Tools};

/// Like every time here, in nanoseconds.
const QUANTUM: u64 = 500_000;
/// The calls after which a thread chooses its clock anew.
const BATCH: u64 = 1024;
/// Calls that come closer together than this, on average, get the coarse clock.
const FAST_CALLS: u64 = 3_000;
/// The launcher follows every rank's episodes, so in a larger job only longer ones count.
const EPISODE_FOR_EACH_RANK: u64 = 20_000;
/// Hosts' clocks differ by up to half of this.
const EPISODE_ACROSS_HOSTS: u64 = 1_000_000;
/// Further files are counted together.
const MOST_FILES: usize = 100;

pub struct Profiler {
    start: u64,
    /// What to add to the monotonic clock, for the time since 1970.
    epoch: u64,
    /// The shortest wait, and the shortest time outside MPI, that is an [`Episode`]: by the precise clock, and by the coarse.
    shortest_episode: [u64; 2],
    awaiting_cpu_at_start: u64,
    is_tracing: bool,
    /// What the rank communicates through.
    pub(crate) transports: OnceLock<String>,
    has_finalized: AtomicBool,
    /// Held while figures are taken and sent, so that older ones never overtake newer.
    sending: Mutex<()>,
    log: Mutex<SharedLog>,
}

/// What threads add to only now and then.
#[derive(Default)]
struct SharedLog {
    /// The place in `site_times` for each site's id and call.
    site_numbers: FxHashMap<(u32, &'static str), u32>,
    site_times: Vec<SiteTime>,
    files: BTreeMap<PathBuf, FileTraffic>,
    spans_left: usize,
    unsent: Unsent,
}

#[derive(Default)]
struct Unsent {
    sites: Vec<(&'static str, Arc<Site>)>,
    episodes: Vec<Episode>,
    spans: Vec<Span>,
}

impl Profiler {
    pub(super) fn new(params: &Params, job: &Job) -> Option<Self> {
        let is_wanted = !params.profile.is_empty() || !params.trace.is_empty();
        if is_wanted && !job.has_our_launcher() && job.rank() == 0 {
            eprintln!("ferry: this job gets no profile or trace, since only Ferry's mpirun writes them");
        }
        (is_wanted && job.has_our_launcher()).then(|| {
            let (start, is_tracing) = (precise_time(), !params.trace.is_empty());
            let least = if job.host_count() > 1 { EPISODE_ACROSS_HOSTS } else { QUANTUM };
            let shortest = least.max(EPISODE_FOR_EACH_RANK * u64::from(job.size()));
            let spans_left = if is_tracing { params.trace_limit as usize } else { 0 };
            Self {
                start,
                epoch: (SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64).wrapping_sub(start),
                shortest_episode: [shortest, shortest + nanoseconds(clock_getres(ClockId::MonotonicCoarse)) * 3 / 2],
                awaiting_cpu_at_start: sending::awaiting_cpu(),
                is_tracing,
                transports: OnceLock::new(),
                has_finalized: false.into(),
                sending: Mutex::default(),
                log: SharedLog { spans_left, ..SharedLog::default() }.into(),
            }
        })
    }

    /// Notes a wait of this thread's that ends now, for `peer` if that is known.
    pub(crate) fn add_waiting(length: Duration, peer: Option<Peer>) {
        let Some(log) = ThreadLog::own().filter(|log| log.current().is_some()) else { return };
        let ([start, end, awaited], now, length) = (&log.wait, precise_time(), length.as_nanos() as u64);
        if log.waited.get() == 0 {
            start.set(now - length);
        }
        log.waited.add(length.max(1));
        end.set(now);
        awaited.set(peer.map_or(0, |peer| u64::from(peer.0) + 1));
    }

    pub(crate) fn count_file_access(&self, path: &Path, is_write: bool, bytes: usize, length: Duration) {
        let files = &mut self.log.lock().unwrap().files;
        let path = if files.len() < MOST_FILES || files.contains_key(path) { path } else { Path::new("other files") };
        let new = || FileTraffic { name: path.to_string_lossy().into(), ..FileTraffic::default() };
        let file = files.entry(path.into()).or_insert_with(new);
        let Transfers { calls, bytes: total, seconds } = if is_write { &mut file.written } else { &mut file.read };
        (*calls, *total, *seconds) = (*calls + 1, *total + bytes as u64, *seconds + length.as_secs_f64());
    }

    /// Chooses the clock for the next batch of calls. A batch ends by its count, so that the choice has no bearing on where
    /// the coarse clock's ticks fall.
    fn choose_clock(&self, log: &ThreadLog) {
        let ([calls_left, start], now) = (&log.batch, precise_time());
        let is_fast = calls_left.replace(BATCH) == 0 && now - start.get() < BATCH * FAST_CALLS && !self.is_tracing;
        start.set(now);
        if log.is_coarse.replace(is_fast.into()) != u64::from(is_fast) {
            log.left.set(time_by(log));
        }
    }
}

impl Tools {
    #[inline(always)]
    pub fn enter_call(&self, name: &'static str) {
        let Some(profiler) = &self.profiler else { return };
        let log = ThreadLog::own().unwrap_or_else(|| self.begin_thread(profiler));
        let (index, now) = (log.index_of(name), time_by(log));
        log.inside.set(index as u64 + 1);
        log.entered.set(now);
        if now.saturating_sub(log.left.get()) >= profiler.shortest_episode[log.is_coarse.get() as usize & 1] {
            self.note_arrival(profiler, log, &log.slots[index]);
        }
    }

    /// `calls` is 0 for a call that will be entered again, once it has run some of the user's code.
    #[inline]
    pub fn leave_call(&self, calls: u64) {
        let Some((profiler, log)) = self.profiler.as_ref().zip(ThreadLog::own()) else { return };
        let Some(slot) = log.current() else { return };
        let (now, [calls_left, _]) = (time_by(log), &log.batch);
        let length = now.saturating_sub(log.entered.get());
        log.inside.set(0);
        slot.count.add(calls);
        slot.time.add(length);
        if slot.is_local.get() == 0 {
            log.left.set(now);
        }
        calls_left.set(calls_left.get().saturating_sub(1));
        let is_due = slot.time.get() - slot.charged[0].get() >= QUANTUM || calls_left.get() == 0;
        if is_due || log.waited.get() > 0 || profiler.is_tracing {
            self.finish_call(profiler, log, slot, length);
        }
    }

    #[cold]
    fn begin_thread(&self, profiler: &Profiler) -> &'static ThreadLog {
        let log = ThreadLog::take();
        log.is_coarse.set(0);
        log.left.set(profiler.start);
        log
    }

    #[cold]
    fn note_arrival(&self, profiler: &Profiler, log: &ThreadLog, slot: &Slot) {
        if slot.is_local.get() == 0 {
            let (end, length) = (precise_time().wrapping_add(profiler.epoch), log.entered.get() - log.left.get());
            let (site, mut shared) = (self.site(), profiler.log.lock().unwrap());
            let kind = EpisodeKind::Arrival { site: shared.number_of(site, slot) };
            shared.unsent.episodes.push(Episode { end, length, kind });
        }
    }

    #[inline(never)]
    fn finish_call(&self, profiler: &Profiler, log: &ThreadLog, slot: &Slot, length: u64) {
        let (waited, is_coarse) = (log.waited.replace(0), log.is_coarse.get() != 0);
        let is_long = length >= profiler.shortest_episode[1];
        // A tick that falls into a short call with a wait most likely falls into the wait.
        slot.waiting.add(if is_coarse && waited > 0 && !is_long { length } else { waited.min(length) });
        if waited >= profiler.shortest_episode[0] {
            let [start, end, awaited] = log.wait.each_ref().map(Counter::get);
            let kind = EpisodeKind::Wait { peer: awaited.checked_sub(1).map(|peer| peer as u32) };
            let episode = Episode { end: end.wrapping_add(profiler.epoch), length: end - start, kind };
            profiler.log.lock().unwrap().unsent.episodes.push(episode);
        }
        if slot.time.get() - slot.charged[0].get() >= QUANTUM {
            let uncharged =
                |total: &Counter, charged: &Counter| (total.get() - charged.replace(total.get())) as f64 * 1e-9;
            let (site, mut shared) = (self.site(), profiler.log.lock().unwrap());
            let number = shared.number_of(site, slot);
            let time = &mut shared.site_times[number as usize];
            time.seconds += uncharged(&slot.time, &slot.charged[0]);
            time.waiting += uncharged(&slot.waiting, &slot.charged[1]);
        }
        if profiler.is_tracing
            && let shared = &mut *profiler.log.lock().unwrap()
            && let Some(left) = shared.spans_left.checked_sub(1)
        {
            let (name, start) = (name_of(slot).into(), log.entered.get().wrapping_add(profiler.epoch));
            shared.unsent.spans.push(Span { name, thread: log.thread.get() as u32, start, length });
            shared.spans_left = left;
        }
        if log.batch[0].get() == 0 || (is_coarse && is_long) {
            profiler.choose_clock(log);
        }
    }
}

impl SharedLog {
    fn number_of(&mut self, site: Arc<Site>, slot: &Slot) -> u32 {
        *self.site_numbers.entry((site.id, name_of(slot))).or_insert_with(|| {
            let number = self.site_times.len() as u32;
            self.site_times.push(SiteTime { site: number, seconds: 0.0, waiting: 0.0 });
            self.unsent.sites.push((name_of(slot), site));
            number
        })
    }
}

fn name_of(slot: &Slot) -> &'static str {
    slot.name.get().copied().unwrap_or_default()
}

#[inline]
fn time_by(log: &ThreadLog) -> u64 {
    nanoseconds(clock_gettime(if log.is_coarse.get() == 0 { ClockId::Monotonic } else { ClockId::MonotonicCoarse }))
}

fn precise_time() -> u64 {
    nanoseconds(clock_gettime(ClockId::Monotonic))
}

#[inline]
fn nanoseconds(time: Timespec) -> u64 {
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

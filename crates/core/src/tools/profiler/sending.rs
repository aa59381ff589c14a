//! Sends the launcher the profile every second or so, which therefore has it even if this rank crashes.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ferry_boot::inspection::RankReport;
use ferry_boot::profile::{CallTime, Flow, Profile, Timeline};
use ferry_system::Stop;
use ferry_system::topology::{affinity, format_list};
use rustix::process::getpid;

use super::thread_log::ThreadLog;
use super::{EPISODE_ACROSS_HOSTS, Unsent, name_of, precise_time, time_by};
use crate::tools::monitor::BUCKETS;
use crate::tools::{Tools, TrafficClass};

const INTERVAL: Duration = Duration::from_secs(1);
/// A rank with many peers has more to say, and says it less often.
const INTERVAL_FOR_EACH_PEER: Duration = Duration::from_millis(10);
const SPANS_IN_A_BATCH: usize = 1 << 15;

impl Tools {
    /// Sends the launcher the profile every second or so, until told to stop.
    pub(crate) fn report_profile(&self, stop: &Stop) {
        let mut interval = INTERVAL;
        while stop.sleep(interval) {
            self.send_profile(false);
            interval = INTERVAL.max(INTERVAL_FOR_EACH_PEER * self.flows(TrafficClass::External, None).len() as u32);
        }
    }

    /// For a session that follows the last finalize.
    pub(crate) fn resume_profile(&self) {
        if let Some(profiler) = &self.profiler {
            profiler.has_finalized.store(false, Relaxed);
        }
    }

    pub(crate) fn send_profile(&self, is_last: bool) {
        let Some(profiler) = &self.profiler else { return };
        // The call in progress is the rank's last, and its waits would otherwise be lost.
        if let Some(slot) = ThreadLog::own().and_then(ThreadLog::current) {
            self.leave_call(0);
            self.enter_call(name_of(slot));
        }
        let _in_order = profiler.sending.lock().unwrap();
        if profiler.has_finalized.fetch_or(is_last, Relaxed) && !is_last {
            return;
        }
        let (now, mut log) = (precise_time(), profiler.log.lock().unwrap());
        let (Unsent { sites: new_sites, episodes, spans }, sites) =
            (std::mem::take(&mut log.unsent), log.site_times.clone());
        let files = log.files.values().cloned().collect();
        drop(log);
        new_sites
            .into_iter()
            .for_each(|(call, site)| self.job.report(RankReport::Site(call.into(), site.stack.clone())));
        spans.chunks(SPANS_IN_A_BATCH).for_each(|batch| self.job.report(RankReport::Trace(batch.into())));
        let until = if is_last { u64::MAX } else { now.wrapping_add(profiler.epoch) };
        let skew = if self.job.host_count() > 1 { EPISODE_ACROSS_HOSTS / 2 } else { 0 };
        self.job.report(RankReport::Timeline(Timeline { episodes, until, skew }));
        self.job.report(RankReport::Profile(Box::new(Profile {
            seconds: (now - profiler.start) as f64 * 1e-9,
            inside: ThreadLog::all().into_iter().find_map(ThreadLog::current).map(|slot| name_of(slot).into()),
            calls: call_times(),
            sites,
            files,
            cpus: affinity(Some(getpid())).map(|cpus| format_list(&cpus)).unwrap_or_default(),
            awaiting_cpu: awaiting_cpu().saturating_sub(profiler.awaiting_cpu_at_start) as f64 * 1e-9,
            transports: profiler.transports.get().cloned().unwrap_or_default(),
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

/// The nanoseconds for which the process's first thread has been ready to run, and has had no CPU.
pub fn awaiting_cpu() -> u64 {
    let statistics = fs::read_to_string("/proc/self/schedstat").unwrap_or_default();
    statistics.split(' ').nth(1).and_then(|field| field.parse().ok()).unwrap_or(0)
}

/// Over all threads, with the calls that are in progress.
fn call_times() -> Vec<CallTime> {
    let mut calls = BTreeMap::new();
    let mut add = |name: &'static str, [count, time, waiting]: [u64; 3]| {
        let call = calls.entry(name).or_insert_with(|| CallTime { name: name.into(), ..CallTime::default() });
        call.count += count;
        call.seconds += time as f64 * 1e-9;
        call.waiting += waiting as f64 * 1e-9;
    };
    for log in ThreadLog::all() {
        for slot in log.slots.iter().filter(|slot| slot.name.get().is_some()) {
            add(name_of(slot), [slot.count.get(), slot.time.get(), slot.waiting.get()]);
        }
        if let Some(slot) = log.current() {
            add(name_of(slot), [1, time_by(log).saturating_sub(log.entered.get()), 0]);
        }
    }
    calls.into_values().collect()
}

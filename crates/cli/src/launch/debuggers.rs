//! Ranks that wait for a debugger, and the table by which a parallel debugger finds them all.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use ferry_boot::inspection::RankReport;
use ferry_boot::protocol::Reply;
use ferry_params::DebuggerWait;

use super::Head;
use crate::node::{ProcessInfo, RankId};
use crate::process::public_id;

const MOST_LISTED: usize = 32;

#[derive(Default)]
pub struct Debuggers {
    processes: BTreeMap<RankId, ProcessInfo>,
    is_published: bool,
    /// Whether the ranks may leave `MPI_Init`.
    has_released: bool,
}

/// `MPIR_PROCDESC`.
#[repr(C)]
struct ProcessDescriptor {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: c_int,
}

unsafe extern "C" {
    safe fn ferry_is_being_debugged() -> c_int;
    /// Returns once the debugger, if there is one, has attached to the ranks.
    fn ferry_publish_proctable(table: *const ProcessDescriptor, size: c_int);
}

/// The flags that go before the user's if a parallel debugger has started `mpirun`. It may keep `mpirun` stopped for long.
pub fn implied_flags() -> &'static [&'static str] {
    if ferry_is_being_debugged() == 0 {
        &[]
    } else {
        &["--wait-for-debugger", "start", "--mca", "host_timeout", "1000000"]
    }
}

impl Head {
    pub(super) fn note_process(&mut self, id: RankId, process: ProcessInfo) {
        self.debuggers.processes.insert(id, process);
        let size = self.jobs.size_of(0);
        if self.debuggers.has_released {
            self.reply(id, Reply::Proceed);
        } else if !self.debuggers.is_published
            && self.debuggers.processes.len() >= size
            && self.first_job().count() == size
        {
            self.publish_proctable();
            if ferry_is_being_debugged() != 0 {
                self.release_from_init();
            } else if self.tree.params.wait_for_debugger == DebuggerWait::Start {
                self.announce_wait_in_init();
            }
        }
    }

    pub(super) fn release_from_init(&mut self) {
        let is_holding = self.debuggers.is_published && self.tree.params.wait_for_debugger == DebuggerWait::Start;
        if is_holding && !std::mem::replace(&mut self.debuggers.has_released, true) {
            self.jobs.ids().into_iter().for_each(|id| self.reply(id, Reply::Proceed));
        }
    }

    /// A rank that fails tells of it first, and then waits.
    pub(super) fn announce_wait_after(&mut self, id: RankId, failure: Option<String>) {
        let is_waiting = self.tree.params.wait_for_debugger == DebuggerWait::Error;
        if let Some((failure, process)) = failure.filter(|_| is_waiting).zip(self.debuggers.processes.get(&id)) {
            let report = self.inspector.with_last_words(id, &failure);
            let advice = format!("\n  it waits for a debugger: gdb -p {}", process.pid);
            self.output.say(&if self.jobs.options.debugging.gdb { report } else { report + &advice });
        }
    }

    /// The first line about a rank's failure, if that is what it reports.
    pub(super) fn failure_in(&self, id: RankId, report: &RankReport) -> Option<String> {
        match report {
            RankReport::Failing(message, _) => Some(message.clone()),
            RankReport::Crashed(..) => Some(format!("ferry: {} has crashed", self.describe(id))),
            _ => None,
        }
    }

    fn announce_wait_in_init(&mut self) {
        let line =
            |(id, process): (&RankId, &ProcessInfo)| format!("  {}: gdb -p {}\n", self.describe(*id), process.pid);
        let mut ranks: String = self.first_job().take(MOST_LISTED).map(line).collect();
        if self.jobs.size_of(0) > MOST_LISTED {
            ranks += "  ...\n";
        }
        let release =
            format!("They all go on once a debugger continues any of them, or after kill -CONT {}.", public_id());
        self.output.say(&format!("ferry: the ranks wait in MPI_Init for a debugger\n{ranks}  {release}"));
    }

    /// The table lasts as long as this process.
    fn publish_proctable(&mut self) {
        let text = |bytes: &[u8]| CString::new(bytes).unwrap_or_default().into_raw().cast_const();
        let descriptor = |(&id, process): (&RankId, &ProcessInfo)| ProcessDescriptor {
            host_name: text(self.tree.hosts.all[self.jobs[id].host].name.as_bytes()),
            executable_name: text(process.executable.as_os_str().as_bytes()),
            pid: process.pid,
        };
        let table = Vec::from_iter(self.first_job().map(descriptor)).leak();
        self.debuggers.is_published = true;
        // SAFETY: the table has that many entries, and is never freed.
        unsafe { ferry_publish_proctable(table.as_ptr(), table.len() as c_int) };
    }

    fn first_job(&self) -> impl Iterator<Item = (&RankId, &ProcessInfo)> {
        self.debuggers.processes.iter().take_while(|(id, _)| id.job == 0)
    }
}

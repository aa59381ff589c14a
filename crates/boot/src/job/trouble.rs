//! Crashes, debuggers and aborts.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::{env, process, ptr, thread};

use ferry_params::{DebuggerWait, Params};

use super::{Job, StartedBy};
use crate::crash::{self, Reader};
use crate::debugger;
use crate::inspection::RankReport;
use crate::launcher::split_address;
use crate::protocol::{ADDRESS_VARIABLE, RankRequest, abort_status};
use crate::python::{self, PythonThread};

impl Job {
    /// Readies the process to say where it is if it crashes or hangs, and holds it for a debugger if asked to.
    pub fn prepare_for_trouble(&self, params: &Params) {
        python::find_interpreter();
        if self.size() > 1 || self.parent().is_some() {
            python::watch_for_uncaught_exception();
        }
        if let Some(thread) = PythonThread::current() {
            self.report(RankReport::Python(rustix::thread::gettid().as_raw_pid(), thread));
        }
        let address = env::var(ADDRESS_VARIABLE).ok().filter(|_| self.has_our_launcher());
        let reader = match address.as_deref().and_then(split_address) {
            Some((name, slot)) => Some(Reader::Node { socket_name: name.into(), slot }),
            None => Reader::command(self.speaker()),
        };
        if let Some(reader) = reader.filter(|_| params.backtrace) {
            crash::catch(reader, params.wait_for_debugger == DebuggerWait::Error);
        }
        if params.wait_for_debugger == DebuggerWait::Start && self.parent().is_none() {
            self.hold_for_debugger();
        }
    }

    /// Under Ferry's launcher, all ranks go on once a debugger has let any of them.
    fn hold_for_debugger(&self) {
        let StartedBy::Ferry(launcher) = &self.started_by else {
            eprintln!("{} waits for a debugger: gdb -p {}", self.speaker(), process::id());
            return debugger::await_debugger();
        };
        while launcher.poll().is_some() && !launcher.may_proceed.load(Ordering::Relaxed) {
            if debugger::is_attached() {
                self.notify(&RankRequest::DebuggerAttached);
            }
            thread::sleep(debugger::POLL_INTERVAL);
        }
    }

    /// Ends the whole job. The message is printed as it is; if several ranks abort, only the first one's is.
    pub fn abort(&self, code: i32, message: &str) -> ! {
        // SAFETY: a null stream means all of them.
        unsafe { libc::fflush(ptr::null_mut()) };
        if let Some(own_launcher) = self.own_launcher.get() {
            // That launcher ends what this process spawned. It gets no message, which could appear after the prompt.
            let _ = own_launcher.tell(&RankRequest::Abort { code, message: String::new() });
        }
        if !self.notify(&RankRequest::Abort { code, message: message.into() }) {
            let _ = std::io::stderr().write_all(format!("{}\n", message.trim_end()).as_bytes());
        }
        if let StartedBy::Foreign(foreign) = &self.started_by {
            foreign.server.abort(abort_status(code));
        }
        // SAFETY: always safe. The program's exit handlers are skipped because they may call MPI.
        unsafe { libc::_exit(abort_status(code).into()) }
    }
}

//! Processes that ranks have started outside their own groups, as `timeout` and `setsid` do.

use std::collections::HashSet;
use std::fs;

use ferry_boot::protocol::ADDRESS_VARIABLE;
use rustix::process::{getpid, set_child_subreaper};

use super::process::send_signal;

/// Kills them when dropped. They are told from the launcher's other descendants, such as `ssh`, by their environment.
pub struct Strays {
    mark: String,
}

impl Strays {
    pub fn of(socket_name: &str) -> Self {
        // Orphans then stay below this process, so that finding them takes no search of the whole host.
        let _ = set_child_subreaper(Some(getpid()));
        Self { mark: format!("{ADDRESS_VARIABLE}={socket_name}/") }
    }

    fn includes(&self, pid: i32) -> bool {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|entry| entry.starts_with(self.mark.as_bytes()))
    }
}

impl Drop for Strays {
    /// Searches until it meets nobody new, since processes fork and change parents meanwhile.
    fn drop(&mut self) {
        let mut seen = HashSet::new();
        loop {
            let (known, mut waiting) = (seen.len(), children(getpid().as_raw_pid()));
            while let Some(pid) = waiting.pop() {
                waiting.extend(children(pid));
                if seen.insert(pid) && self.includes(pid) {
                    send_signal(pid, libc::SIGKILL);
                }
            }
            if seen.len() == known {
                return;
            }
        }
    }
}

fn children(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

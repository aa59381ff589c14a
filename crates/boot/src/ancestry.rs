//! Which process started which.

use std::fs;

use rustix::process::Pid;

/// None for a process that is gone, or whose parent is outside this PID namespace.
pub fn parent_of(pid: Pid) -> Option<Pid> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).ok()?;
    status.lines().find_map(|line| Pid::from_raw(line.strip_prefix("PPid:")?.trim().parse().ok()?))
}

//! What `/proc` tells of other processes.

use std::fs;

use rustix::process::Pid;

/// None for a process that is gone, or whose parent is outside this PID namespace.
pub fn parent_of(pid: Pid) -> Option<Pid> {
    let status = fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid())).ok()?;
    status.lines().find_map(|line| Pid::from_raw(line.strip_prefix("PPid:")?.trim().parse().ok()?))
}

/// Whether a process was started with a `NAME=value` that begins with one of these.
pub fn has_variable(pid: i32, starts: &[&str]) -> bool {
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(|entry| starts.iter().any(|start| entry.starts_with(start.as_bytes())))
}

/// A process and its descendants.
pub fn family(pid: i32) -> Vec<i32> {
    let (mut found, mut waiting) = (Vec::new(), vec![pid]);
    while let Some(pid) = waiting.pop() {
        waiting.extend(children(pid));
        found.push(pid);
    }
    found
}

pub fn numbers_in(directory: &str) -> Vec<i32> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

pub fn children(pid: i32) -> Vec<i32> {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: String = threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

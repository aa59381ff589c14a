//! Whether the program's other threads are asleep for good, as the idle workers of OpenMP or a BLAS library are.
//!
//! Such a thread waits, with no time limit, for a futex that only this process can wake, or for a signal other than
//! those that `mpirun` passes on to a job that is to go on.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::Path;

use libc::{FUTEX_CMD_MASK, FUTEX_PRIVATE_FLAG, FUTEX_WAIT, FUTEX_WAIT_BITSET, SIGUSR1, SIGUSR2};

use crate::procfs::{Status, mappings};
use crate::thread::is_library_task;

/// The signals with which a user steers a job, as the kernel writes a set.
const USER_SIGNALS: u64 = 1 << (SIGUSR1 - 1) | 1 << (SIGUSR2 - 1);

/// A reading for [`is_steady`](super::is_steady). `None` unless all are asleep.
pub fn sleeping_threads(except: &[u32]) -> Option<Vec<(i32, String)>> {
    let mut sleepers = Vec::new();
    for task in fs::read_dir("/proc/self/task").ok()?.flatten() {
        let (id, task): (i32, _) = (task.file_name().to_str()?.parse().ok()?, task.path());
        if except.contains(&(id as u32)) || is_library_task(&task) {
            continue;
        }
        let status = Status::of(id)?;
        // The first thread stays in the list after it has ended.
        if !status.field("State")?.starts_with('Z') && !is_asleep(&task, &status)? {
            return None;
        }
        sleepers.push((id, status.field("voluntary_ctxt_switches")?.into()));
    }
    Some(sleepers)
}

fn is_asleep(task: &Path, status: &Status) -> Option<bool> {
    // The call's number, and then its arguments in hexadecimal. A thread that runs has just the word `running`.
    let call = fs::read_to_string(task.join("syscall")).ok()?;
    let (number, arguments) = call.split_once(' ')?;
    let argument = |index| u64::from_str_radix(arguments.split(' ').nth(index)?.strip_prefix("0x")?, 16).ok();
    let handles_user = status.signals("SigCgt")? & !status.signals("SigBlk")? & USER_SIGNALS != 0;
    Some(match number.parse().ok()? {
        libc::SYS_futex => {
            let (operation, has_limit) = (argument(1)? as i32, argument(3)? != 0);
            let is_wait = matches!(operation & FUTEX_CMD_MASK, FUTEX_WAIT | FUTEX_WAIT_BITSET);
            is_wait && !has_limit && (operation & FUTEX_PRIVATE_FLAG != 0 || is_private(argument(0)?)?)
        }
        libc::SYS_rt_sigtimedwait => {
            argument(2)? == 0 && !handles_user && word_at(task, argument(0)?)? & USER_SIGNALS == 0
        }
        libc::SYS_rt_sigsuspend => !handles_user,
        #[cfg(target_arch = "x86_64")]
        libc::SYS_pause => !handles_user,
        // This is `pause` where there is no such call.
        libc::SYS_ppoll => argument(1)? as u32 == 0 && argument(2)? == 0 && !handles_user,
        _ => false,
    })
}

/// Read through `/proc`, since the thread may have woken and freed that memory.
fn word_at(task: &Path, address: u64) -> Option<u64> {
    let mut bytes = [0; 8];
    File::open(task.join("mem")).ok()?.read_exact_at(&mut bytes, address).ok()?;
    Some(u64::from_ne_bytes(bytes))
}

/// Whether no other process shares the memory at an address. `pthread_join` waits for a futex that could be shared.
fn is_private(address: u64) -> Option<bool> {
    let mapping = mappings("self").ok()?.into_iter().find(|it| it.addresses.contains(&(address as usize)))?;
    Some(mapping.permissions[3] == b'p')
}

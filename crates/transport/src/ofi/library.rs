//! Loads libfabric, with the settings that its providers take only from the environment.

use std::ffi::c_int;
use std::ops::Deref;
use std::os::fd::RawFd;
use std::sync::{Arc, Mutex};
use std::{env, fs, io};

use ferry_system::locked;

use super::sys;
use crate::fabric::driver::{load_library, text};
use crate::fabric::{Adapter, Family, Settings};

/// It stays loaded, since providers leave exit handlers behind.
static LOADED: Mutex<Vec<(String, Arc<Library>)>> = Mutex::new(Vec::new());

pub struct Library {
    functions: sys::Functions,
    /// Those that were open before it was loaded, which are the program's.
    foreign_devices: Vec<RawFd>,
}

impl Library {
    pub fn load(settings: &Settings, adapter: Option<&Adapter>) -> io::Result<Arc<Self>> {
        let mut loaded = locked(&LOADED);
        if let Some((_, library)) = loaded.iter().find(|(name, _)| *name == settings.library) {
            return Ok(library.clone());
        }
        // A provider's default way to keep its cache of registrations true is to hook the allocator. Those that leave
        // registering to their user get no cache, since two could not watch the same memory.
        let registers_itself = adapter.is_some_and(|it| matches!(it.family, Family::Slingshot | Family::OmniPath));
        let ranks = settings.ranks.max(2).to_string();
        let mut variables = vec![
            ("FI_MR_CACHE_MONITOR", if registers_itself { "userfaultfd" } else { "disabled" }),
            ("FI_UNIVERSE_SIZE", &ranks),
            // Without a shared receive queue RxM takes 4 MiB for each peer, and crashes if one exits just after its last packet.
            ("FI_OFI_RXM_USE_SRX", "1"),
            // RxM's buffers come 1,024 at a time, in 16 MiB. Those outside the queue hold packets that come early.
            ("FI_OFI_RXM_MSG_RX_SIZE", "768"),
            // With matching in hardware alone, many senders to one rank can exhaust it.
            ("FI_CXI_RX_MATCH_MODE", "hybrid"),
            // These providers abort when a rank has not answered in time, though it may only be stopped.
            ("FI_PSM2_CONN_TIMEOUT", "1000000"),
            ("FI_PSM3_CONN_TIMEOUT", "1000000"),
        ];
        // EFA aborts if it is asked both for huge pages and to be safe for `fork`.
        if env::var_os("FI_EFA_USE_HUGE_PAGE").is_none() {
            variables.push(("FI_EFA_FORK_SAFE", "1"));
            // These keep registered pages from the child, the program's too, so they are set only where they must be.
            if !fork_copies_pinned_pages() {
                variables.extend([("RDMAV_FORK_SAFE", "1"), ("CXI_FORK_SAFE", "1")]);
            }
        }
        let foreign_devices = open_devices();
        // SAFETY: the functions' types are those of libfabric's headers.
        let functions = unsafe { sys::Functions::from_library(load_library(&settings.library, &variables)?) };
        let library = Arc::new(Self { functions: functions.map_err(io::Error::other)?, foreign_devices });
        Ok(loaded.push_mut((settings.library.clone(), library)).1.clone())
    }

    /// The verbs provider's libraries keep every adapter open for as long as they are loaded, and do not close it then.
    pub fn release_adapters(name: &str) {
        let mut loaded = locked(&LOADED);
        let is_unused = |library: &Arc<Self>| Arc::strong_count(library) == 1;
        let Some(place) = loaded.iter().position(|(it, library)| it == name && is_unused(library)) else { return };
        let foreign = loaded[place].1.foreign_devices.clone();
        let own_devices = || open_devices().into_iter().filter(|device| !foreign.contains(device));
        if own_devices().next().is_some() {
            loaded.remove(place);
            // SAFETY: the library that opened it is gone.
            own_devices().for_each(|device| unsafe { rustix::io::close(device) });
        }
    }

    /// The meaning of an error number of either sign.
    pub fn explain(&self, code: isize) -> String {
        // SAFETY: it returns a static string for any number.
        unsafe { text(self.fi_strerror(code.unsigned_abs() as c_int)) }
    }
}

impl Deref for Library {
    type Target = sys::Functions;

    fn deref(&self) -> &sys::Functions {
        &self.functions
    }
}

/// Before Linux 5.12, a parent that writes to a pinned page after a `fork` may get a copy that the adapter does not know.
fn fork_copies_pinned_pages() -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    release.split(['.', '-']).map_while(|number| number.parse::<u32>().ok()).ge([5, 12])
}

/// The descriptors of RDMA devices and of their queues of events.
fn open_devices() -> Vec<RawFd> {
    let target = |fd| fs::read_link(format!("/proc/self/fd/{fd}"));
    let mut all = ferry_system::procfs::numbers_in("/proc/self/fd");
    all.retain(|&fd| target(fd).is_ok_and(|it| is_device(&it.to_string_lossy())));
    all
}

fn is_device(target: &str) -> bool {
    target.starts_with("/dev/infiniband/") || target == "anon_inode:[infinibandevent]"
}

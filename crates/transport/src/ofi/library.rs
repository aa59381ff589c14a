//! Loads libfabric, with the settings that its providers take only from the environment.

use std::ffi::c_int;
use std::ops::Deref;
use std::sync::{Arc, Mutex};
use std::{env, io};

use ferry_system::locked;

use super::sys;
use crate::fabric::driver::{load_library, text};
use crate::fabric::{Adapter, Family, Settings};

/// From this many ranks on, RxM's one shared receive queue takes less memory than its 4 MiB for each peer.
const RANKS_FOR_SHARED_QUEUE: usize = 8;

/// It stays loaded, since providers leave exit handlers behind.
static LOADED: Mutex<Vec<(String, Arc<Library>)>> = Mutex::new(Vec::new());

pub struct Library(sys::Functions);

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
            // With matching in hardware alone, many senders to one rank can exhaust it.
            ("FI_CXI_RX_MATCH_MODE", "hybrid"),
        ];
        // Without this EFA aborts at a `fork` before Linux 5.13, and with it at a request for huge pages.
        if env::var_os("FI_EFA_USE_HUGE_PAGE").is_none() {
            variables.push(("FI_EFA_FORK_SAFE", "1"));
        }
        if adapter.is_some() && settings.ranks >= RANKS_FOR_SHARED_QUEUE {
            variables.extend([("FI_OFI_RXM_USE_SRX", "1"), ("FI_OFI_RXM_MSG_RX_SIZE", "1024")]);
        }
        // SAFETY: the functions' types are those of libfabric's headers.
        let functions = unsafe { sys::Functions::from_library(load_library(&settings.library, &variables)?) };
        let library = Arc::new(Self(functions.map_err(io::Error::other)?));
        Ok(loaded.push_mut((settings.library.clone(), library)).1.clone())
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
        &self.0
    }
}

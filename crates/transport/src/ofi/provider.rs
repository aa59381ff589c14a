//! Loads libfabric and finds a provider with reliable datagrams, and remote reads and writes.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{self, NonNull};
use std::sync::OnceLock;
use std::{env, io};

use super::sys;

/// The providers that drive hardware made for the purpose, as their names begin.
const FAST: [&str; 7] = ["cxi", "efa", "verbs;ofi_rxm", "opx", "psm2", "psm3", "gni"];

/// EFA offers this fabric beside its own. It sends at most about 8 KiB, though it states the limit for reads.
const SHORT_SENDS: &str = "efa-direct";

const STRICT_MAX_MESSAGE: usize = 100_000;

/// Which provider will do. `FI_PROVIDER` narrows the field first.
#[derive(Clone, Debug)]
pub struct ProviderFilter {
    /// Whether to refuse one that only wraps sockets.
    pub fast_only: bool,
    pub spans_hosts: bool,
    /// The domains (interfaces or adapters) to prefer, by name.
    pub domains: Vec<String>,
    /// What to load. A process keeps the first that it asks for.
    pub library: String,
    /// Whether to keep rules that only hardware has, to try them out: every registration mode that the provider can
    /// be asked for, and short messages.
    pub is_strict: bool,
}

/// One entry of the list that libfabric offers.
pub struct Provider {
    list: NonNull<sys::Info>,
    pub info: *mut sys::Info,
    pub library: &'static Library,
    is_strict: bool,
}

impl Provider {
    pub fn find(choice: &ProviderFilter) -> io::Result<Self> {
        let library = Library::load(&choice.library)?;
        let mut list = ptr::null_mut();
        // SAFETY: a copy of no information is a zeroed one, with every attribute structure allocated.
        let code = unsafe {
            let hints =
                (library.dupinfo)(ptr::null()).as_mut().ok_or_else(|| failure!("libfabric is out of memory"))?;
            hints.caps = sys::MSG | sys::SEND | sys::RECV;
            hints.caps |= if choice.spans_hosts { sys::REMOTE_COMM } else { sys::LOCAL_COMM };
            hints.caps |= sys::RMA | sys::READ | sys::WRITE | sys::REMOTE_READ | sys::REMOTE_WRITE;
            hints.mode = sys::MODE_CONTEXT | sys::MODE_CONTEXT2;
            hints.ep_attr.kind = sys::EP_RDM;
            hints.domain_attr.threading = sys::THREAD_DOMAIN;
            hints.domain_attr.resource_mgmt = sys::RM_ENABLED;
            hints.domain_attr.mr_mode = match choice.is_strict {
                true => sys::MR_BASIC,
                false => sys::MR_LOCAL | sys::MR_VIRT_ADDR | sys::MR_ALLOCATED | sys::MR_PROV_KEY | sys::MR_ENDPOINT,
            };
            let code = (library.getinfo)(sys::API_VERSION, ptr::null(), ptr::null(), 0, hints, &mut list);
            (library.freeinfo)(hints);
            code
        };
        let list = NonNull::new(list).ok_or_else(|| {
            let asked = env::var("FI_PROVIDER").map_or(String::new(), |name| format!(" (FI_PROVIDER is {name:?})"));
            failure!("no provider has reliable datagrams and remote access{asked}: {}", library.explain(code as isize))
        })?;
        let mut provider = Self { list, info: list.as_ptr(), library, is_strict: choice.is_strict };
        let mut offers = Vec::new();
        while !provider.info.is_null() {
            let fast = FAST.iter().any(|name| provider.name().starts_with(name));
            let entry = provider.entry();
            // SAFETY: each name is null or a string.
            let (fabric, domain) = unsafe { (text(entry.fabric_attr.name), text(entry.domain_attr.name)) };
            if (fast || !choice.fast_only) && fabric != SHORT_SENDS {
                offers.push(((!fast, !choice.domains.contains(&domain)), provider.info));
            }
            provider.info = entry.next;
        }
        provider.info =
            offers.into_iter().min_by_key(|offer| offer.0).ok_or_else(|| failure!("no fast provider is present"))?.1;
        Ok(provider)
    }

    pub fn entry(&self) -> &sys::Info {
        // SAFETY: every entry has all its attributes, and the list lives as long as `self`.
        unsafe { &*self.info }
    }

    pub fn name(&self) -> String {
        // SAFETY: the name is null or a string.
        unsafe { text(self.entry().fabric_attr.prov_name) }
    }

    pub fn max_message(&self) -> usize {
        let stated = self.entry().ep_attr.max_msg_size;
        if self.is_strict { stated.min(STRICT_MAX_MESSAGE) } else { stated }
    }

    /// Whether the end of a packet can be sent from any memory, as it is.
    pub fn gathers(&self) -> bool {
        !self.needs(sys::MR_LOCAL) && self.entry().tx_attr.iov_limit >= 2
    }

    pub fn needs(&self, registration_mode: c_int) -> bool {
        let strict = sys::MR_LOCAL | sys::MR_VIRT_ADDR | sys::MR_ALLOCATED | sys::MR_PROV_KEY;
        (if self.is_strict { strict } else { self.entry().domain_attr.mr_mode }) & registration_mode != 0
    }

    /// Whether a call succeeded (true) or must be tried again (false).
    pub fn check(&self, call: &str, code: isize) -> io::Result<bool> {
        if code >= 0 || code == -sys::EAGAIN {
            return Ok(code >= 0);
        }
        Err(failure!("{call} failed on the {} provider: {}", self.name(), self.library.explain(code)))
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        // SAFETY: the list came from `fi_getinfo`.
        unsafe { (self.library.freeinfo)(self.list.as_ptr()) }
    }
}

/// The few functions that libfabric exports. It stays loaded, since providers leave exit handlers behind.
pub struct Library {
    getinfo: sys::GetInfo,
    dupinfo: sys::DupInfo,
    freeinfo: sys::FreeInfo,
    pub fabric: sys::OpenFabric,
    strerror: sys::StrError,
    _handle: libloading::Library,
}

impl Library {
    /// The meaning of an error number of either sign.
    pub fn explain(&self, code: isize) -> String {
        // SAFETY: it returns a static string for any number.
        unsafe { text((self.strerror)(code.unsigned_abs() as c_int)) }
    }

    fn load(name: &str) -> io::Result<&'static Self> {
        static LIBRARY: OnceLock<Result<Library, libloading::Error>> = OnceLock::new();
        // SAFETY: the types are those of libfabric's header, and the handle is kept with the functions.
        let loaded = LIBRARY.get_or_init(|| unsafe {
            let handle = keeping_signal_handlers(|| libloading::Library::new(name))?;
            Ok(Self {
                getinfo: *handle.get(b"fi_getinfo")?,
                dupinfo: *handle.get(b"fi_dupinfo")?,
                freeinfo: *handle.get(b"fi_freeinfo")?,
                fabric: *handle.get(b"fi_fabric")?,
                strerror: *handle.get(b"fi_strerror")?,
                _handle: handle,
            })
        });
        loaded.as_ref().map_err(|error| failure!("{error}"))
    }
}

/// The PSM libraries, which libfabric may depend on, take over these signals as they load.
fn keeping_signal_handlers<T>(load: impl FnOnce() -> T) -> T {
    // SAFETY: the structure is plain data, which the call fills.
    let save = |signal| unsafe {
        let mut action = std::mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        (signal, action)
    };
    let handlers = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGABRT, libc::SIGINT, libc::SIGTERM].map(save);
    let loaded = load();
    for (signal, action) in handlers {
        // SAFETY: this puts back what was there.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    loaded
}

/// # Safety
/// The pointer must be null or point to a C string.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}

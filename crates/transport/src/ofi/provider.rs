//! Finds a provider with reliable datagrams and remote access, and says what suits it.

use std::ffi::{CString, c_int};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{env, io};

use super::library::Library;
use super::sys;
use crate::fabric::driver::text;
use crate::fabric::{Adapter, Settings};

/// From 1.18 on, EFA uses the RDMA of every adapter that has it.
const API_VERSIONS: [u32; 2] = [1 << 16 | 9, 1 << 16 | 18];

const MODES: u64 = sys::FI_CONTEXT | sys::FI_CONTEXT2 | sys::FI_ASYNC_IOV;
const REGISTRATION_MODES: u32 = sys::FI_MR_LOCAL
    | sys::FI_MR_RAW
    | sys::FI_MR_VIRT_ADDR
    | sys::FI_MR_ALLOCATED
    | sys::FI_MR_PROV_KEY
    | sys::FI_MR_ENDPOINT;

/// EFA offers this fabric beside its own. It sends at most about 8 KiB, though it states the limit for reads.
const SHORT_SENDS: &str = "efa-direct";

/// How to use a provider. A packet is no longer than it sends eagerly, and so without registering anything.
#[derive(Clone, Copy)]
pub struct Tuning {
    pub packet: usize,
    pub receives: usize,
    pub burst: usize,
    pub rendezvous_threshold: Option<usize>,
}

const fn tuning(packet_kib: usize, receives: usize, burst: usize, threshold_kib: usize) -> Tuning {
    let rendezvous_threshold = if threshold_kib > 0 { Some(threshold_kib << 10) } else { None };
    Tuning { packet: packet_kib << 10, receives, burst, rendezvous_threshold }
}

/// The providers that drive hardware made for the purpose, the best first. The last three carry out a remote read in the
/// target's polls, which tell it nothing, so a target that naps between them would serve a few megabytes a second.
const FAST: [(&str, Tuning); 6] = [
    ("cxi", tuning(16, 512, 32, 64)),
    ("efa", tuning(8, 512, 32, 64)),
    ("verbs;ofi_rxm", tuning(16, 64, 32, 64)),
    ("opx", tuning(64, 64, 32, 0)),
    ("psm2", tuning(64, 64, 32, 0)),
    ("psm3", tuning(64, 64, 32, 0)),
];
/// Over sockets each packet costs a system call, and packets beat a remote read.
const SOCKETS: Tuning = tuning(128, 16, 8, 0);
/// RxM cuts a long packet into pieces of 16 KiB, and copies each.
const SOCKETS_UNDER_RXM: Tuning = tuning(128, 16, 8, 64);

/// One entry of a list that libfabric offers.
pub struct Provider {
    list: NonNull<sys::fi_info>,
    pub info: *mut sys::fi_info,
    pub library: Arc<Library>,
}

// SAFETY: the list is this value's own, and is only read.
unsafe impl Send for Provider {}
// SAFETY: as for `Send`.
unsafe impl Sync for Provider {}

impl Provider {
    pub fn find(settings: &Settings, adapter: Option<&Adapter>) -> io::Result<Self> {
        let library = Library::load(settings, adapter)?;
        let plain = Self::best(&library, settings, adapter, settings.provider.as_deref(), 0)?;
        // RxM and EFA leave atomic operations to the target's processor.
        let atomics = (!plain.name().contains("ofi_rxm") && !plain.is_efa()).then_some(u64::from(sys::FI_ATOMIC));
        let (mut provider, mut extras) = (plain, 0);
        // Asked for at once, these would rule out providers that are faster than those that have them.
        for extra in atomics.into_iter().chain(settings.gpu_direct.then_some(sys::FI_HMEM)) {
            let is_same = |it: &Self| it.name() == provider.name() && it.domain_name() == provider.domain_name();
            let abler = Self::best(&library, settings, adapter, Some(&provider.name()), extras | extra);
            if let Some(abler) = abler.ok().filter(is_same) {
                (provider, extras) = (abler, extras | extra);
            }
        }
        match provider.entry().mode & !MODES {
            0 => Ok(provider),
            modes => {
                Err(failure!("the {} provider needs the modes {modes:#x}, which were not offered", provider.name()))
            }
        }
    }

    pub fn entry(&self) -> &sys::fi_info {
        // SAFETY: the list lives as long as `self`.
        unsafe { &*self.info }
    }

    pub fn attributes(&self) -> (&sys::fi_domain_attr, &sys::fi_ep_attr, &sys::fi_tx_attr, &sys::fi_rx_attr) {
        let entry = self.entry();
        // SAFETY: every entry has all its attributes.
        unsafe { (&*entry.domain_attr, &*entry.ep_attr, &*entry.tx_attr, &*entry.rx_attr) }
    }

    pub fn name(&self) -> String {
        // SAFETY: every entry has these attributes, and the name is null or a string.
        unsafe { text((*self.entry().fabric_attr).prov_name) }
    }

    pub fn is_efa(&self) -> bool {
        self.name() == "efa"
    }

    pub fn domain_name(&self) -> String {
        // SAFETY: the name is null or a string.
        unsafe { text(self.attributes().0.name) }
    }

    pub fn tuning(&self) -> Tuning {
        let slow = if self.name().ends_with("ofi_rxm") { SOCKETS_UNDER_RXM } else { SOCKETS };
        self.place_among_fast().map_or(slow, |place| FAST[place].1)
    }

    pub fn needs(&self, registration_mode: u32) -> bool {
        self.attributes().0.mr_mode as u32 & registration_mode != 0
    }

    /// Whether a call succeeded (true) or must be tried again (false).
    pub fn check(&self, call: &str, code: isize) -> io::Result<bool> {
        if code >= 0 || code == -(libc::EAGAIN as isize) {
            return Ok(code >= 0);
        }
        Err(failure!("{call} failed on the {} provider: {}", self.name(), self.library.explain(code)))
    }

    fn place_among_fast(&self) -> Option<usize> {
        FAST.iter().position(|(name, _)| *name == self.name())
    }

    fn best(
        library: &Arc<Library>,
        settings: &Settings,
        adapter: Option<&Adapter>,
        name: Option<&str>,
        more_capabilities: u64,
    ) -> io::Result<Self> {
        let list = offers(library, settings, name, more_capabilities)?;
        let (mut provider, mut ranked) = (Self { list, info: list.as_ptr(), library: library.clone() }, Vec::new());
        let mut remark = "";
        while !provider.info.is_null() {
            let (place, domain) = (provider.place_among_fast(), provider.domain_name());
            // EFA's domains are named like `rdmap0s6-rdm`.
            let is_on_adapter = adapter.is_some_and(|it| domain.split('-').next() == Some(&it.name));
            // SAFETY: every entry has these attributes, and the name is null or a string.
            let fabric = unsafe { text((*provider.entry().fabric_attr).name) };
            // PSM aborts if it cannot connect.
            if settings.peers_may_die && provider.name().starts_with("psm") {
                remark = " that survives a rank's death";
            } else if (place.is_some() || !settings.needs_adapter) && fabric != SHORT_SENDS {
                // Verbs serves an Omni-Path adapter too, but slowly.
                let is_makeshift = provider.name().starts_with("verbs") && domain.starts_with("hfi1");
                let order =
                    (is_makeshift, place.is_none(), !is_on_adapter, place, !settings.interfaces.contains(&domain));
                ranked.push((order, provider.info));
            }
            provider.info = provider.entry().next;
        }
        let best = ranked.into_iter().min_by_key(|(order, _)| *order);
        provider.info = best.ok_or_else(|| failure!("it has no provider for the adapter{remark}{}", restriction()))?.1;
        Ok(provider)
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        // SAFETY: the list came from `fi_getinfo`.
        unsafe { self.library.fi_freeinfo(self.list.as_ptr()) }
    }
}

fn offers(library: &Library, settings: &Settings, name: Option<&str>, more: u64) -> io::Result<NonNull<sys::fi_info>> {
    let (name, mut list) = (name.map(CString::new).transpose()?, ptr::null_mut());
    let messages = sys::FI_MSG | sys::FI_SEND | sys::FI_RECV;
    let memory = sys::FI_RMA | sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
    // SAFETY: a copy of no information is a zeroed one, with every attribute structure allocated. It frees its own name.
    let code = unsafe {
        let hints = library.fi_dupinfo(ptr::null()).as_mut().ok_or_else(|| failure!("libfabric is out of memory"))?;
        // Providers reach their own host through the adapter. Asked for both, EFA and OPX would set up shared memory too.
        let reach = if settings.spans_hosts { sys::FI_REMOTE_COMM } else { sys::FI_LOCAL_COMM };
        (hints.caps, hints.mode) = (u64::from(messages | memory) | more | reach, MODES);
        (*hints.ep_attr).type_ = sys::FI_EP_RDM;
        (*hints.fabric_attr).prov_name = name.map_or(ptr::null_mut(), |name| libc::strdup(name.as_ptr()));
        let domain = &mut *hints.domain_attr;
        (domain.threading, domain.resource_mgmt) = (sys::FI_THREAD_DOMAIN, sys::FI_RM_ENABLED);
        domain.mr_mode = (REGISTRATION_MODES | if more & sys::FI_HMEM != 0 { sys::FI_MR_HMEM } else { 0 }) as c_int;
        let version = library.fi_version().clamp(API_VERSIONS[0], API_VERSIONS[1]);
        let code = library.fi_getinfo(version, ptr::null(), ptr::null(), 0, hints, &mut list);
        library.fi_freeinfo(hints);
        code
    };
    let why = || library.explain(code as isize);
    NonNull::new(list)
        .ok_or_else(|| failure!("no provider has reliable datagrams and remote access{}: {}", restriction(), why()))
}

fn restriction() -> String {
    env::var("FI_PROVIDER").map_or(String::new(), |name| format!(" (FI_PROVIDER is {name:?})"))
}

//! A provider's open objects, and memory registered with them.

use std::ffi::c_void;
use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::object::{Object, call};
use super::provider::Provider;
use super::sys;
use crate::fabric::driver::{Access, Registered};
use crate::{AuthKey, Gpu};

/// Longer than any provider's name for an endpoint, or its raw key.
const LONGEST_NAME: usize = 256;
/// From `fi_ext.h` of libfabric 1.18.
const FI_OPT_EFA_EMULATED_READ: i32 = -(0xefa << 16) + 1;

pub struct Domain {
    pub endpoint: Arc<Object<sys::fid_ep>>,
    pub completions: Arc<Object<sys::fid_cq>>,
    /// Where EFA reports the errors that belong to no operation. Without it, it aborts.
    pub events: Option<Arc<Object<sys::fid_eq>>>,
    addresses: Arc<Object<sys::fid_av>>,
    domain: Arc<Object<sys::fid_domain>>,
    pub provider: Arc<Provider>,
}

pub type Region = Object<sys::fid_mr>;

/// A peer's key. One that was mapped from a raw key is given back.
pub struct Key {
    pub value: u64,
    mapped_in: Option<Arc<Object<sys::fid_domain>>>,
}

impl Domain {
    pub fn open(provider: Provider, ranks: usize) -> io::Result<Self> {
        let (info, provider, none) = (provider.info, Arc::new(provider), ptr::null_mut());
        // SAFETY: the calls are those of fi_fabric(3), fi_domain(3), fi_av(3), fi_cq(3), fi_eq(3) and fi_endpoint(3), each on
        // objects that the calls before it have opened.
        unsafe {
            let open = |out| provider.library.fi_fabric((*info).fabric_attr, out, none);
            let fabric = Arc::new(Object::open(&provider, "fi_fabric", vec![provider.clone()], open)?);
            let open = |out| call!(fabric, ops.domain(info, out, none));
            let domain = Arc::new(Object::open(&provider, "fi_domain", vec![fabric.clone()], open)?);
            let mut attr =
                sys::fi_av_attr { type_: provider.attributes().0.av_type, count: ranks, ..Default::default() };
            let open = |out| call!(domain, ops.av_open(&mut attr, out, none));
            let addresses = Arc::new(Object::open(&provider, "fi_av_open", vec![domain.clone()], open)?);
            // The size is left to the provider. Slingshot sizes the adapter's event queue by it, whose overflow is fatal.
            let mut attr = sys::fi_cq_attr { format: sys::FI_CQ_FORMAT_MSG, ..Default::default() };
            let open = |out| call!(domain, ops.cq_open(&mut attr, out, none));
            let completions = Arc::new(Object::open(&provider, "fi_cq_open", vec![domain.clone()], open)?);
            let open = |out| call!(fabric, ops.eq_open(&mut Default::default(), out, none));
            let events = provider.is_efa().then(|| Object::open(&provider, "fi_eq_open", vec![fabric.clone()], open));
            let events = events.transpose()?.map(Arc::new);
            let open = |out| call!(domain, ops.endpoint(info, out, none));
            let bound = Arc::new((addresses.clone(), completions.clone(), events.clone()));
            let endpoint = Object::open(&provider, "fi_endpoint", vec![bound], open)?;
            provider.check("fi_ep_bind", endpoint.bind(&addresses, 0))?;
            provider.check("fi_ep_bind", endpoint.bind(&completions, sys::FI_SEND | sys::FI_RECV))?;
            provider.check("fi_ep_bind", events.as_ref().map_or(0, |events| endpoint.bind(events, 0)))?;
            provider.check("fi_enable", endpoint.enable())?;
            Ok(Self { endpoint: endpoint.into(), completions, events, addresses, domain, provider })
        }
    }

    pub fn name(&self) -> io::Result<Vec<u8>> {
        let (mut name, mut len) = (vec![0_u8; LONGEST_NAME], LONGEST_NAME);
        // SAFETY: it writes at most `len` bytes.
        let code = unsafe { call!(self.endpoint, cm.getname(name.as_mut_ptr().cast(), &mut len)) };
        name.truncate(len);
        self.provider.check("fi_getname", code as isize).map(|_| name)
    }

    /// Whether this is an EFA adapter that leaves remote reads to the target's processor. A library too old to say does so.
    pub fn imitates_reads(&self) -> bool {
        let (mut answer, mut len, level) = (true, size_of::<bool>(), sys::FI_OPT_ENDPOINT as i32);
        self.provider.is_efa() && {
            // SAFETY: the option is a `bool`.
            unsafe {
                call!(self.endpoint, ops.getopt(level, FI_OPT_EFA_EMULATED_READ, (&raw mut answer).cast(), &mut len))
            };
            answer
        }
    }

    /// Turns another endpoint's name into an address to send to.
    pub fn resolve(&self, name: &[u8]) -> io::Result<sys::fi_addr_t> {
        // The provider takes the length for granted.
        let (name, mut address) = ([name, &[0; LONGEST_NAME]].concat(), 0);
        // SAFETY: it reads one name and writes one address.
        match unsafe { call!(self.addresses, ops.insert(name.as_ptr().cast(), 1, &mut address, 0, ptr::null_mut())) } {
            1 => Ok(address),
            _ => Err(failure!("the {} provider cannot use its address", self.provider.name())),
        }
    }

    pub fn register(&self, memory: NonNull<[u8]>, access: Access) -> io::Result<Registered<Region>> {
        let Self { provider, domain, endpoint, .. } = self;
        let rights = sys::FI_SEND | sys::FI_WRITE | sys::FI_REMOTE_READ;
        let rights = match access {
            Access::Source => rights,
            Access::Buffer | Access::OnGpu(_) => rights | sys::FI_RECV | sys::FI_READ,
            Access::Window => rights | sys::FI_RECV | sys::FI_READ | sys::FI_REMOTE_WRITE,
        };
        // A key is all that an outsider would need, so where the choice is ours it is random.
        let bits = 8 * provider.attributes().0.mr_key_size.clamp(1, 8);
        let key = u128::from_le_bytes(AuthKey::random().0) as u64 >> (64 - bits);
        let (start, is_bound) = (memory.as_ptr().cast::<c_void>(), provider.needs(sys::FI_MR_ENDPOINT));
        let part = sys::iovec { iov_base: start, iov_len: memory.len() };
        let mut attr = sys::fi_mr_attr {
            mr_iov: &part,
            iov_count: 1,
            access: rights.into(),
            requested_key: key,
            ..Default::default()
        };
        match access {
            Access::OnGpu(_) if provider.entry().caps & sys::FI_HMEM == 0 => {
                return Err(io::ErrorKind::Unsupported.into());
            }
            Access::OnGpu(Gpu::Cuda(ordinal)) => (attr.iface, attr.device.cuda) = (sys::FI_HMEM_CUDA, ordinal),
            Access::OnGpu(Gpu::Rocm(_)) => attr.iface = sys::FI_HMEM_ROCR,
            _ => {}
        }
        // SAFETY: the call is that of fi_mr(3). Registering does not touch the memory's contents.
        let region = unsafe {
            let open = |out| match attr.iface {
                sys::FI_HMEM_SYSTEM => {
                    call!(domain, mr.reg(start, memory.len(), attr.access, 0, key, 0, out, ptr::null_mut()))
                }
                _ => call!(domain, mr.regattr(&attr, 0, out)),
            };
            Region::open(provider, "fi_mr_reg", vec![if is_bound { endpoint.clone() } else { domain.clone() }], open)?
        };
        if is_bound {
            provider.check("fi_mr_bind", region.bind(endpoint, 0))?;
            provider.check("fi_mr_enable", region.enable())?;
        }
        let address = if provider.needs(sys::FI_MR_VIRT_ADDR) { start as u64 } else { 0 };
        Ok(Registered { packed_key: self.pack_key(&region)?, region, address })
    }

    pub fn import(&self, packed: &[u8]) -> io::Result<Key> {
        let (first, raw) = packed.split_first_chunk().ok_or_else(|| failure!("it has sent a damaged key"))?;
        let (mut value, mut raw) = (u64::from_le_bytes(*first), raw.to_vec());
        if raw.is_empty() {
            return Ok(Key { value, mapped_in: None });
        }
        let (raw_key, key_size) = (raw.as_mut_ptr(), raw.len());
        let mut map = sys::fi_mr_map_raw { flags: 0, base_addr: value, raw_key, key_size, key: &mut value };
        // SAFETY: the command takes this structure.
        self.provider.check("fi_mr_map_raw", unsafe { self.domain.control(sys::FI_MAP_RAW_MR, &mut map) })?;
        Ok(Key { value, mapped_in: Some(self.domain.clone()) })
    }

    /// The key, or else the base address and the raw key.
    fn pack_key(&self, region: &Region) -> io::Result<Vec<u8>> {
        if !self.provider.needs(sys::FI_MR_RAW) {
            // SAFETY: it is open.
            return Ok(unsafe { (*region.pointer).key }.to_le_bytes().into());
        }
        let mut len = self.provider.attributes().0.mr_key_size.max(LONGEST_NAME);
        let (mut base, mut raw) = (0_u64, vec![0; len]);
        let mut attr =
            sys::fi_mr_raw_attr { flags: 0, base_addr: &mut base, raw_key: raw.as_mut_ptr(), key_size: &mut len };
        // SAFETY: the command takes this structure, and writes at most `len` bytes.
        self.provider.check("fi_mr_raw_attr", unsafe { region.control(sys::FI_GET_RAW_MR, &mut attr) })?;
        Ok([&base.to_le_bytes(), &raw[..len]].concat())
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: the command takes the key that was mapped.
        self.mapped_in.iter().for_each(|domain| _ = unsafe { domain.control(sys::FI_UNMAP_KEY, &mut self.value) });
    }
}

pub fn descriptor(region: Option<&Region>) -> *mut c_void {
    // SAFETY: it is open.
    region.map_or(ptr::null_mut(), |region| unsafe { (*region.pointer).mem_desc })
}

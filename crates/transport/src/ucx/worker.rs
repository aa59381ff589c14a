//! UCX's library, a context and its one worker, and the memory and keys that belong to them.

use std::ffi::{CStr, CString};
use std::mem::{self, ManuallyDrop};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{env, io, slice};

use super::sys;
use crate::Gpu;
use crate::fabric::driver::{Access, Registered, load_library, text};
use crate::fabric::{Adapter, Settings};

/// UCX hooks the allocator for the sake of its caches of registrations and of memory types. Ferry has its own.
const VARIABLES: [(&str, &str); 9] = [
    // Its log would otherwise be mixed into the program's output.
    ("UCX_LOG_FILE", "stderr"),
    ("UCX_MEM_EVENTS", "n"),
    ("UCX_MEM_MMAP_HOOK_MODE", "none"),
    ("UCX_MEM_MALLOC_HOOKS", "n"),
    ("UCX_MEMTYPE_CACHE", "n"),
    ("UCX_RCACHE_ENABLE", "n"),
    ("UCX_IB_REG_METHODS", "direct"),
    // Links are made by datagrams, which a stopped rank does not acknowledge.
    ("UCX_UD_TIMEOUT", "1000000s"),
    // Each version knows only some of these.
    ("UCX_WARN_UNUSED_ENV_VARS", "n"),
];

pub struct Worker {
    /// It stays loaded, since its modules do.
    pub api: ManuallyDrop<sys::Functions>,
    context: sys::ucp_context_h,
    pub handle: sys::ucp_worker_h,
}

pub struct Region {
    pub memory_type: sys::ucs_memory_type_t,
    pub handle: sys::ucp_mem_h,
    worker: Arc<Worker>,
}

pub struct Key {
    pub handle: sys::ucp_rkey_h,
    worker: Arc<Worker>,
}

// SAFETY: the worker is serialized: any thread may call in, one at a time, and all that belongs to it has one owner.
unsafe impl Send for Worker {}
// SAFETY: as for the worker.
unsafe impl Sync for Worker {}
// SAFETY: as for the worker.
unsafe impl Send for Region {}
// SAFETY: as for the worker.
unsafe impl Sync for Region {}
// SAFETY: as for the worker.
unsafe impl Send for Key {}
// SAFETY: as for the worker.
unsafe impl Sync for Key {}

impl Worker {
    pub fn open(settings: &Settings, adapter: Option<&Adapter>) -> io::Result<Arc<Self>> {
        // SAFETY: the functions' types are those of UCX's headers.
        let api = unsafe { sys::Functions::from_library(load_library(&settings.library, &VARIABLES)?) };
        let api = ManuallyDrop::new(api.map_err(io::Error::other)?);
        let mut worker = Self { api, context: ptr::null_mut(), handle: ptr::null_mut() };
        let interfaces = (!settings.interfaces.is_empty()).then(|| settings.interfaces.join(","));
        let devices = adapter.map(Adapter::with_port).or(interfaces);
        // Left to itself, UCX goes on with TCP, or with no network at all, where it cannot use the adapter.
        let transports = settings.needs_adapter.then(|| "ib".into());
        // Over sockets it would copy each packet in pieces of 8 KiB, with a system call for each. On an adapter it would copy
        // long transfers too, since it counts the cost of registering memory that is registered already.
        let uncopied = Some(if adapter.is_some() { "16k" } else { "8k" }.into());
        // Its own rendezvous is never used, and rules out the adapters that cannot invalidate a key.
        let rendezvous = adapter.map(|_| "inf".into());
        let mut choices = vec![
            (c"NET_DEVICES", devices),
            (c"TLS", transports),
            (c"ZCOPY_THRESH", uncopied),
            (c"RNDV_THRESH", rendezvous),
            // Ferry connects by addresses, and a connection manager would keep every adapter open.
            (c"SOCKADDR_TLS_PRIORITY", Some("tcp".into())),
        ];
        worker.open_context(settings.ranks, &choices)?;
        // UCX knows a GPU's memory only through that vendor's transport, and warns of the vendor that is absent. Either one
        // would let a context open without the adapter, so the first context has tried the adapter alone.
        if settings.needs_adapter && settings.gpu_direct {
            // SAFETY: nothing belongs to the context yet.
            unsafe { worker.api.ucp_cleanup(mem::take(&mut worker.context)) };
            choices
                .extend([(c"TLS", Some("ib,cuda_copy,rocm_copy".into())), (c"WARN_INVALID_CONFIG", Some("n".into()))]);
            worker.open_context(settings.ranks, &choices)?;
        }
        let field_mask = sys::UCP_WORKER_PARAM_FIELD_THREAD_MODE.into();
        let params =
            sys::ucp_worker_params { field_mask, thread_mode: sys::UCS_THREAD_MODE_SERIALIZED, ..Default::default() };
        // SAFETY: the context is open.
        let status = unsafe { worker.api.ucp_worker_create(worker.context, &params, &mut worker.handle) };
        worker.check("ucp_worker_create", status).map(|()| worker.into())
    }

    /// Its address, and the longest active message that takes only one of the transport's.
    pub fn describe(&self) -> io::Result<(Vec<u8>, usize)> {
        let field_mask = (sys::UCP_WORKER_ATTR_FIELD_ADDRESS | sys::UCP_WORKER_ATTR_FIELD_MAX_AM_HEADER).into();
        let mut attr = sys::ucp_worker_attr { field_mask, ..Default::default() };
        // SAFETY: the address is valid until it is released.
        unsafe {
            self.check("ucp_worker_query", self.api.ucp_worker_query(self.handle, &mut attr))?;
            let address = slice::from_raw_parts(attr.address.cast::<u8>(), attr.address_length).to_vec();
            self.api.ucp_worker_release_address(self.handle, attr.address);
            Ok((address, attr.max_am_header))
        }
    }

    /// Whether the adapter carries out atomic operations, or the user has said what does. UCX 1.22 fails those that it would
    /// have to imitate, and only its report tells.
    pub fn has_atomics(&self, adapter: &Adapter) -> bool {
        let mut report = [0_u8; 4096];
        // SAFETY: the stream is closed before its memory is read.
        unsafe {
            let stream = libc::fmemopen(report.as_mut_ptr().cast(), report.len(), c"w".as_ptr());
            if !stream.is_null() {
                self.api.ucp_worker_print_info(self.handle, stream.cast());
                libc::fclose(stream);
            }
        }
        let report = String::from_utf8_lossy(&report);
        env::var_os("UCX_ATOMIC_MODE").is_some()
            || report.lines().any(|line| line.contains("atomics:") && line.contains(&adapter.with_port()))
    }

    pub fn register(self: &Arc<Self>, memory: NonNull<[u8]>, access: Access) -> io::Result<Registered<Region>> {
        let readable = sys::UCP_MEM_MAP_PROT_LOCAL_READ | sys::UCP_MEM_MAP_PROT_REMOTE_READ;
        let prot = match access {
            Access::Source => readable,
            Access::Buffer | Access::OnGpu(_) => readable | sys::UCP_MEM_MAP_PROT_LOCAL_WRITE,
            Access::Window => readable | sys::UCP_MEM_MAP_PROT_LOCAL_WRITE | sys::UCP_MEM_MAP_PROT_REMOTE_WRITE,
        };
        let fields = sys::UCP_MEM_MAP_PARAM_FIELD_ADDRESS | sys::UCP_MEM_MAP_PARAM_FIELD_LENGTH;
        let (field_mask, address) = ((fields | sys::UCP_MEM_MAP_PARAM_FIELD_PROT).into(), memory.as_ptr().cast());
        let mut params =
            sys::ucp_mem_map_params { field_mask, address, length: memory.len(), prot, ..Default::default() };
        if let Access::OnGpu(gpu) = access {
            params.field_mask |= u64::from(sys::UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE);
            params.memory_type = self.memory_type(gpu)?;
        }
        let (mut handle, mut packed, mut len) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: registering does not touch the memory's contents, and the packed key is valid until it is released.
        unsafe {
            self.check("ucp_mem_map", self.api.ucp_mem_map(self.context, &params, &mut handle))?;
            let region = Region { handle, memory_type: params.memory_type, worker: self.clone() };
            self.check("ucp_rkey_pack", self.api.ucp_rkey_pack(self.context, handle, &mut packed, &mut len))?;
            let packed_key = slice::from_raw_parts(packed.cast::<u8>(), len).to_vec();
            self.api.ucp_rkey_buffer_release(packed);
            Ok(Registered { region, address: address as u64, packed_key })
        }
    }

    /// A build of UCX without the vendor's module would register the memory, and then copy it with the processor.
    fn memory_type(&self, gpu: Gpu) -> io::Result<sys::ucs_memory_type_t> {
        let wanted = if matches!(gpu, Gpu::Cuda(_)) { sys::UCS_MEMORY_TYPE_CUDA } else { sys::UCS_MEMORY_TYPE_ROCM };
        let mut attr =
            sys::ucp_context_attr { field_mask: sys::UCP_ATTR_FIELD_MEMORY_TYPES.into(), ..Default::default() };
        // SAFETY: the context is open.
        self.check("ucp_context_query", unsafe { self.api.ucp_context_query(self.context, &mut attr) })?;
        if attr.memory_types >> wanted & 1 == 1 { Ok(wanted) } else { Err(io::ErrorKind::Unsupported.into()) }
    }

    pub fn import(self: &Arc<Self>, endpoint: sys::ucp_ep_h, packed: &[u8]) -> io::Result<Key> {
        let mut handle = ptr::null_mut();
        // SAFETY: a rank of this job has packed the key.
        let status = unsafe { self.api.ucp_ep_rkey_unpack(endpoint, packed.as_ptr().cast(), &mut handle) };
        self.check("ucp_ep_rkey_unpack", status).map(|()| Key { handle, worker: self.clone() })
    }

    pub fn check(&self, what: &str, status: sys::ucs_status_t) -> io::Result<()> {
        // SAFETY: every status has a static description.
        let reason = || unsafe { text(self.api.ucs_status_string(status)) };
        if status == sys::UCS_OK { Ok(()) } else { Err(failure!("UCX reports for {what}: {}", reason())) }
    }

    /// Each choice holds unless the user has set its variable, or a later choice has the same name.
    fn open_context(&mut self, ranks: usize, choices: &[(&CStr, Option<String>)]) -> io::Result<()> {
        let params = sys::ucp_params {
            field_mask: (sys::UCP_PARAM_FIELD_FEATURES | sys::UCP_PARAM_FIELD_ESTIMATED_NUM_EPS).into(),
            features: (sys::UCP_FEATURE_AM | sys::UCP_FEATURE_RMA | sys::UCP_FEATURE_AMO64).into(),
            estimated_num_eps: ranks,
            ..Default::default()
        };
        let is_open = |name: &CStr| env::var_os(format!("UCX_{}", name.to_string_lossy())).is_none();
        let (api, mut config) = (&self.api, ptr::null_mut());
        // SAFETY: the configuration is valid until it is released, and copies the strings.
        let status = unsafe {
            self.check("ucp_config_read", api.ucp_config_read(ptr::null(), ptr::null(), &mut config))?;
            for (name, value) in choices.iter().filter(|(name, _)| is_open(name)) {
                value
                    .as_deref()
                    .and_then(|it| CString::new(it).ok())
                    .map(|it| api.ucp_config_modify(config, name.as_ptr(), it.as_ptr()));
            }
            let status =
                api.ucp_init_version(sys::UCP_API_MAJOR, sys::UCP_API_MINOR, &params, config, &mut self.context);
            api.ucp_config_release(config);
            status
        };
        self.check("ucp_init", status)
    }
}

/// Whether a value of `UCX_TLS` leaves UCX a transport that runs on an adapter.
pub fn allows_adapter(list: &str) -> bool {
    if let Some(excluded) = list.strip_prefix('^') {
        let lacks = |name| excluded.split(',').any(|it| it == name);
        return !(lacks("ib") || (lacks("rc") && lacks("ud")));
    }
    // A transport that is marked so only helps others to connect.
    let mut families = list.split(',').filter(|it| !it.ends_with(":aux")).flat_map(|it| it.split(['\\', '_']));
    families.any(|it| ["all", "ib", "rc", "ud", "dc", "srd"].contains(&it))
}

impl Drop for Worker {
    fn drop(&mut self) {
        // SAFETY: nothing that belongs to either is left.
        unsafe {
            NonNull::new(self.handle).iter().for_each(|it| self.api.ucp_worker_destroy(it.as_ptr()));
            NonNull::new(self.context).iter().for_each(|it| self.api.ucp_cleanup(it.as_ptr()));
        }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: it is mapped, and not used again.
        unsafe { self.worker.api.ucp_mem_unmap(self.worker.context, self.handle) };
    }
}

impl Drop for Key {
    fn drop(&mut self) {
        // SAFETY: it is not used again.
        unsafe { self.worker.api.ucp_rkey_destroy(self.handle) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_users_transports_decide_whether_an_adapter_is_used() {
        for list in ["all", "ib,sm", "rc_x,cuda", "self,\\ud_verbs", "dc", "^tcp", "^ud", "^rc_mlx5,dc"] {
            assert!(allows_adapter(list), "{list}");
        }
        for list in ["tcp", "tcp,sm,self,cuda_copy", "tcp,knem,xpmem", "tcp,ud:aux", "^ib", "^cma,rc,ud,dc"] {
            assert!(!allows_adapter(list), "{list}");
        }
    }
}

//! PMIx, as `srun --mpi=pmix` and Open MPI's `mpirun` offer it, through the system's client library.

use std::ffi::{CStr, CString, c_char, c_int};
use std::{ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::{Connected, ProcessManager, RankInfo};
use crate::{Error, Result};

const WHOLE_JOB: u32 = u32::MAX - 1;
const SCOPE_GLOBAL: u8 = 3;
const TYPE_BOOL: u16 = 1;
const TYPE_UINT32: u16 = 14;
const TYPE_BYTES: u16 = 27;

pub struct Pmix {
    api: PmixApi,
    me: PmixProc,
    size: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct PmixProc {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct PmixValue {
    kind: u16,
    data: Data,
}

#[repr(C)]
union Data {
    flag: bool,
    number: u32,
    bytes: Bytes,
    widest: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Bytes(*const u8, usize);

#[repr(C)]
struct PmixInfo {
    key: [u8; 512],
    flags: u32,
    value: PmixValue,
}

#[repr(C)]
struct Published {
    publisher: PmixProc,
    key: [u8; 512],
    value: PmixValue,
}

macro_rules! api {
    ($($field:ident = $symbol:literal($($argument:ty),*) -> $result:ty;)+) => {
        struct PmixApi {
            $($field: unsafe extern "C" fn($($argument),*) -> $result,)+
        }

        impl PmixApi {
            fn load(path: &str) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are the PMIx standard's, and the library is never unloaded.
                unsafe {
                    let library = Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL | libc::RTLD_NODELETE)?;
                    Ok(Self { $($field: *library.get($symbol)?,)+ })
                }
            }
        }
    };
}

api! {
    init = b"PMIx_Init"(*mut PmixProc, *const PmixInfo, usize) -> c_int;
    finalize = b"PMIx_Finalize"(*const PmixInfo, usize) -> c_int;
    abort = b"PMIx_Abort"(c_int, *const c_char, *const PmixProc, usize) -> c_int;
    put = b"PMIx_Put"(u8, *const c_char, *const PmixValue) -> c_int;
    commit = b"PMIx_Commit"() -> c_int;
    fence = b"PMIx_Fence"(*const PmixProc, usize, *const PmixInfo, usize) -> c_int;
    get = b"PMIx_Get"(*const PmixProc, *const c_char, *const PmixInfo, usize, *mut *mut PmixValue) -> c_int;
    publish = b"PMIx_Publish"(*const PmixInfo, usize) -> c_int;
    lookup = b"PMIx_Lookup"(*mut Published, usize, *const PmixInfo, usize) -> c_int;
    unpublish = b"PMIx_Unpublish"(*const *const c_char, *const PmixInfo, usize) -> c_int;
    resolve_nodes = b"PMIx_Resolve_nodes"(*const u8, *mut *mut c_char) -> c_int;
    resolve_peers = b"PMIx_Resolve_peers"(*const c_char, *const u8, *mut *mut PmixProc, *mut usize) -> c_int;
    error_string = b"PMIx_Error_string"(c_int) -> *const c_char;
}

impl Pmix {
    pub fn connect(library: &str) -> Result<Connected> {
        let api = PmixApi::load(library).map_err(|cause| {
            Error::Refused(format!(
                "a PMIx launcher started this process, but its library cannot be loaded ({cause}). Give its path in \
                 FERRY_PMIX_LIBRARY, or use Ferry's mpirun or `srun --mpi=pmi2`"
            ))
        })?;
        let mut pmix = Self { api, me: PmixProc { namespace: [0; _], rank: 0 }, size: 0 };
        // SAFETY: it fills in the process.
        let status = unsafe { (pmix.api.init)(&mut pmix.me, ptr::null(), 0) };
        pmix.check("joining the job", status)?;
        pmix.size = pmix.number(WHOLE_JOB, "pmix.job.size")?;
        let (rank, size) = (pmix.me.rank, pmix.size);
        let app_number = pmix.number(rank, "pmix.appnum").unwrap_or(0);
        let universe_size = pmix.number(WHOLE_JOB, "pmix.univ.size").unwrap_or(size);
        Ok((Box::new(pmix), RankInfo { rank, size, app_number, universe_size }))
    }

    fn number(&self, rank: u32, key: &str) -> Result<u32> {
        let value = self.value(rank, key)?;
        // SAFETY: the kind says which field is set.
        if value.kind == TYPE_UINT32 { Ok(unsafe { value.data.number }) } else { Err(wrong_type(key)) }
    }

    fn value(&self, rank: u32, key: &str) -> Result<PmixValue> {
        let (process, name, mut value) = (PmixProc { rank, ..self.me }, c_string(key)?, ptr::null_mut());
        // SAFETY: on success the library gives us a value that it got from `malloc`.
        unsafe {
            self.check(key, (self.api.get)(&process, name.as_ptr(), ptr::null(), 0, &mut value))?;
            let copy = value.read();
            libc::free(value.cast());
            Ok(copy)
        }
    }

    fn check(&self, what: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: every status has a static description.
        let reason = unsafe { CStr::from_ptr((self.api.error_string)(status)) }.to_string_lossy();
        Err(Error::Refused(format!("the launcher's PMIx server reports {reason} for {what}")))
    }
}

impl ProcessManager for Pmix {
    fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        // SAFETY: the library copies the key and the bytes.
        self.check(key, unsafe { (self.api.put)(SCOPE_GLOBAL, c_string(key)?.as_ptr(), &PmixValue::borrowing(value)) })
    }

    fn fence(&self) -> Result<()> {
        let value = PmixValue { kind: TYPE_BOOL, data: Data { flag: true } };
        let collect = PmixInfo { key: padded("pmix.collect")?, flags: 0, value };
        // SAFETY: no list of processes means the whole job.
        unsafe {
            self.check("a commit", (self.api.commit)())?;
            self.check("a fence", (self.api.fence)(ptr::null(), 0, &collect, 1))
        }
    }

    fn get(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        // SAFETY: `PMIx_Get` made the value for us to free.
        unsafe { self.value(rank, key)?.into_bytes() }.ok_or_else(|| wrong_type(key))
    }

    fn hosts(&self) -> Option<Vec<u32>> {
        let (namespace, mut names, mut hosts) =
            (self.me.namespace.as_ptr(), ptr::null_mut(), vec![None; self.size as usize]);
        // SAFETY: on success each call gives us what it got from `malloc`: a string, or so many processes.
        unsafe {
            self.check("the hosts", (self.api.resolve_nodes)(namespace, &mut names))
                .ok()
                .filter(|()| !names.is_null())?;
            let list = CStr::from_ptr(names).to_string_lossy().into_owned();
            libc::free(names.cast());
            for (host, name) in (0..).zip(list.split(',')) {
                let (name, mut peers, mut count) = (c_string(name).ok()?, ptr::null_mut(), 0);
                self.check(
                    "a host's ranks",
                    (self.api.resolve_peers)(name.as_ptr(), namespace, &mut peers, &mut count),
                )
                .ok()?;
                for rank in (0..count).map(|index| (*peers.add(index)).rank).filter(|&rank| rank < self.size) {
                    hosts[rank as usize] = Some(host);
                }
                libc::free(peers.cast());
            }
        }
        hosts.into_iter().collect()
    }

    fn publish_name(&self, service: &str, port: &str) -> Result<()> {
        let entry = PmixInfo { key: padded(service)?, flags: 0, value: PmixValue::borrowing(port.as_bytes()) };
        // SAFETY: the library copies the entry.
        self.check(service, unsafe { (self.api.publish)(&entry, 1) })
    }

    fn lookup_name(&self, service: &str) -> Result<String> {
        let value = PmixValue { kind: 0, data: Data { widest: [0; _] } };
        let mut entry = Published { publisher: self.me, key: padded(service)?, value };
        // SAFETY: on success the library fills in the entry, with a value for us to free.
        let port = unsafe {
            self.check(service, (self.api.lookup)(&mut entry, 1, ptr::null(), 0))?;
            entry.value.into_bytes()
        };
        Ok(String::from_utf8_lossy(&port.ok_or_else(|| wrong_type(service))?).into())
    }

    fn unpublish_name(&self, service: &str) -> Result<()> {
        let key = c_string(service)?;
        // SAFETY: the list of keys ends with a null pointer.
        self.check(service, unsafe { (self.api.unpublish)([key.as_ptr(), ptr::null()].as_ptr(), ptr::null(), 0) })
    }

    fn abort(&self, status: u8) {
        // SAFETY: no list of processes means the whole job.
        unsafe { (self.api.abort)(status.into(), c"a rank has aborted the job".as_ptr(), ptr::null(), 0) };
    }

    fn finalize(&self) {
        // SAFETY: this is the last call.
        unsafe { (self.api.finalize)(ptr::null(), 0) };
    }
}

impl PmixValue {
    fn borrowing(bytes: &[u8]) -> Self {
        Self { kind: TYPE_BYTES, data: Data { bytes: Bytes(bytes.as_ptr(), bytes.len()) } }
    }

    /// # Safety
    /// The library made this value for us to free.
    unsafe fn into_bytes(self) -> Option<Vec<u8>> {
        // SAFETY: the kind says which field is set, and the bytes came from `malloc`.
        (self.kind == TYPE_BYTES).then(|| unsafe {
            let Bytes(start, length) = self.data.bytes;
            let bytes = if length == 0 { Vec::new() } else { slice::from_raw_parts(start, length).to_vec() };
            libc::free(start.cast_mut().cast());
            bytes
        })
    }
}

fn c_string(key: &str) -> Result<CString> {
    CString::new(key).map_err(|_| Error::Refused(format!("{key:?} has a null character in it")))
}

fn padded(key: &str) -> Result<[u8; 512]> {
    let mut array = [0; 512];
    let room =
        array[..511].get_mut(..key.len()).ok_or_else(|| Error::Refused(format!("{key:?} is too long for PMIx")))?;
    room.copy_from_slice(key.as_bytes());
    Ok(array)
}

fn wrong_type(key: &str) -> Error {
    Error::Refused(format!("the launcher's PMIx server has no value of the expected type for {key}"))
}

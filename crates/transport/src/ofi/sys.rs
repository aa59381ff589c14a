//! libfabric's binary interface, as far as it is used. Its structures only ever grow at the end, so those that the
//! library allocates are declared up to the last field needed.

use std::ffi::{c_char, c_int, c_void};

pub const API_VERSION: u32 = 1 << 16 | 9;

pub const MSG: u64 = 1 << 1;
pub const RMA: u64 = 1 << 2;
pub const READ: u64 = 1 << 8;
pub const WRITE: u64 = 1 << 9;
pub const RECV: u64 = 1 << 10;
pub const SEND: u64 = 1 << 11;
pub const REMOTE_READ: u64 = 1 << 12;
pub const REMOTE_WRITE: u64 = 1 << 13;
pub const COMPLETION: u64 = 1 << 24;
pub const DELIVERY_COMPLETE: u64 = 1 << 28;
pub const LOCAL_COMM: u64 = 1 << 51;
pub const REMOTE_COMM: u64 = 1 << 52;

pub const MODE_CONTEXT: u64 = 1 << 59;
pub const MODE_CONTEXT2: u64 = 1 << 52;

/// The old name for `MR_VIRT_ADDR`, `MR_ALLOCATED` and `MR_PROV_KEY` together. A provider cannot waive it.
pub const MR_BASIC: c_int = 1;
pub const MR_LOCAL: c_int = 1 << 2;
pub const MR_VIRT_ADDR: c_int = 1 << 4;
pub const MR_ALLOCATED: c_int = 1 << 5;
pub const MR_PROV_KEY: c_int = 1 << 6;
pub const MR_ENDPOINT: c_int = 1 << 9;

pub const EP_RDM: c_int = 3;
pub const THREAD_DOMAIN: c_int = 3;
pub const RM_ENABLED: c_int = 2;
pub const CQ_FORMAT_MSG: c_int = 2;
pub const ENABLE: c_int = 6;
pub const ADDR_UNSPEC: u64 = u64::MAX;
pub const EAGAIN: isize = libc::EAGAIN as isize;
pub const EAVAIL: isize = 259;

type Any = *mut c_void;
type OutPointer<T> = *mut *mut T;

pub type GetInfo = unsafe extern "C" fn(u32, *const c_char, *const c_char, u64, *const Info, OutPointer<Info>) -> c_int;
pub type DupInfo = unsafe extern "C" fn(*const Info) -> *mut Info;
pub type FreeInfo = unsafe extern "C" fn(*mut Info);
pub type OpenFabric = unsafe extern "C" fn(*mut FabricAttr, OutPointer<Fabric>, Any) -> c_int;
pub type StrError = unsafe extern "C" fn(c_int) -> *const c_char;
/// Endpoint, start, length, descriptor, peer, context.
type TransferFn = unsafe extern "C" fn(*mut Ep, *mut u8, usize, Any, u64, Any) -> isize;
/// The last argument is flags.
type RmaCall = unsafe extern "C" fn(*mut Ep, *const RmaMessage, u64) -> isize;

pub type Fabric = Object<FabricOps>;
pub type Av = Object<AvOps>;
pub type Cq = Object<CqOps>;

macro_rules! with_c_layout {
    ($($structure:item)+) => { $(#[repr(C)] $structure)+ };
}

with_c_layout! {
    pub struct Info {
        pub next: *mut Info,
        pub caps: u64,
        pub mode: u64,
        _addresses: [usize; 6],
        pub tx_attr: &'static mut TxAttr,
        pub rx_attr: &'static mut RxAttr,
        pub ep_attr: &'static mut EpAttr,
        pub domain_attr: &'static mut DomainAttr,
        pub fabric_attr: &'static mut FabricAttr,
    }

    pub struct TxAttr {
        _flags: [u64; 5],
        _sizes: [usize; 2],
        pub iov_limit: usize,
    }

    pub struct RxAttr {
        _flags: [u64; 6],
        pub size: usize,
    }

    pub struct EpAttr {
        pub kind: c_int,
        _protocol: [u32; 2],
        pub max_msg_size: usize,
    }

    pub struct DomainAttr {
        _domain: Any,
        pub name: *const c_char,
        pub threading: c_int,
        _progress: [c_int; 2],
        pub resource_mgmt: c_int,
        pub av_type: c_int,
        pub mr_mode: c_int,
        pub mr_key_size: usize,
    }

    pub struct FabricAttr {
        _fabric: Any,
        pub name: *const c_char,
        pub prov_name: *const c_char,
    }

    /// How every object starts.
    pub struct Fid {
        _class: usize,
        _context: Any,
        pub ops: &'static FidOps,
    }

    pub struct FidOps {
        _size: usize,
        pub close: unsafe extern "C" fn(*mut Fid) -> c_int,
        pub bind: unsafe extern "C" fn(*mut Fid, *mut Fid, u64) -> c_int,
        pub control: unsafe extern "C" fn(*mut Fid, c_int, Any) -> c_int,
    }

    /// An object with one table of operations.
    pub struct Object<Ops: 'static> {
        _fid: Fid,
        pub ops: &'static Ops,
    }

    pub struct FabricOps {
        _size: usize,
        pub domain: unsafe extern "C" fn(*mut Fabric, *mut Info, OutPointer<Domain>, Any) -> c_int,
    }

    pub struct Domain {
        _fid: Fid,
        pub ops: &'static DomainOps,
        pub mr: &'static MrOps,
    }

    pub struct DomainOps {
        _size: usize,
        pub av_open: unsafe extern "C" fn(*mut Domain, *mut AvAttr, OutPointer<Av>, Any) -> c_int,
        pub cq_open: unsafe extern "C" fn(*mut Domain, *mut CqAttr, OutPointer<Cq>, Any) -> c_int,
        pub endpoint: unsafe extern "C" fn(*mut Domain, *mut Info, OutPointer<Ep>, Any) -> c_int,
    }

    pub struct MrOps {
        _size: usize,
        /// Domain, start, length, access, offset, requested key, flags.
        pub reg: unsafe extern "C" fn(*mut Domain, *const u8, usize, u64, u64, u64, u64, OutPointer<Mr>, Any) -> c_int,
    }

    pub struct Mr {
        _fid: Fid,
        pub desc: Any,
        pub key: u64,
    }

    #[derive(Default)]
    pub struct AvAttr {
        pub kind: c_int,
        pub rx_ctx_bits: c_int,
        pub rest: [usize; 5],
    }

    pub struct AvOps {
        _size: usize,
        pub insert: unsafe extern "C" fn(*mut Av, *const u8, usize, *mut u64, u64, Any) -> c_int,
    }

    #[derive(Default)]
    pub struct CqAttr {
        pub size: usize,
        pub flags: u64,
        pub format: c_int,
        /// Zeros ask for no wait object.
        pub waiting: [c_int; 3],
        pub wait_set: usize,
    }

    pub struct CqOps {
        _size: usize,
        pub read: unsafe extern "C" fn(*mut Cq, *mut CqEntry, usize) -> isize,
        _readfrom: usize,
        pub readerr: unsafe extern "C" fn(*mut Cq, *mut CqError, u64) -> isize,
    }

    #[derive(Clone, Copy, Default)]
    pub struct CqEntry {
        pub context: usize,
        _flags: u64,
        pub len: usize,
    }

    #[derive(Default)]
    pub struct CqError {
        pub entry: CqEntry,
        _details: [u64; 4],
        pub err: c_int,
        _prov_errno: c_int,
        /// With room for the source address that later versions add.
        _err_data: [usize; 3],
    }

    pub struct Ep {
        _fid: Fid,
        _ops: Any,
        pub cm: &'static CmOps,
        pub msg: &'static MsgOps,
        pub rma: &'static RmaOps,
    }

    pub struct CmOps {
        _before: [usize; 2],
        pub getname: unsafe extern "C" fn(*mut Ep, *mut u8, *mut usize) -> c_int,
    }

    pub struct MsgOps {
        _size: usize,
        pub recv: TransferFn,
        _other_receives: [usize; 2],
        pub send: TransferFn,
        /// Endpoint, parts, descriptors, their number, peer, context.
        pub sendv: unsafe extern "C" fn(*mut Ep, *const libc::iovec, *mut Any, usize, u64, Any) -> isize,
    }

    pub struct RmaOps {
        _before: [usize; 3],
        pub readmsg: RmaCall,
        _other_writes: [usize; 2],
        pub writemsg: RmaCall,
    }

    pub struct RmaMessage {
        pub local: *const libc::iovec,
        pub desc: *mut Any,
        pub local_count: usize,
        pub peer: u64,
        pub remote: *const RemoteRange,
        pub remote_count: usize,
        pub context: Any,
        pub data: u64,
    }

    pub struct RemoteRange {
        pub address: u64,
        pub len: usize,
        pub key: u64,
    }
}

//! HIP's runtime, from ROCm 5.2 on. Only those calls and fields are used that its versions agree on.

use std::ffi::{c_char, c_int, c_uint};
use std::ops::Range;

use ferry_system::Library;

use crate::driver::{
    Block, Context, Driver, IpcHandle, Pitched, Place, Result, StreamHandle, ThreadState, call, functions, refusal,
};

const POINTER_BUFFER_ID: c_int = 7;
const HSA_VERSION_MAJOR: c_int = 0;
const COPY_BY_ADDRESS: c_int = 4;
const STREAM_NON_BLOCKING: c_uint = 1;
const REGISTER_PORTABLE: c_uint = 1;
/// In newer and in older versions, each of which refuses the other.
const IPC_LAZY_PEER_ACCESS: [c_uint; 2] = [1, 0];

functions!(Functions {
    hipGetLastError();
    hipPeekAtLastError();
    hipPointerGetAttributes(*mut Attributes, usize);
    hipPointerGetAttribute(*mut u64, c_int, usize);
    hipGetDevice(*mut c_int);
    hipSetDevice(c_int);
    hipThreadExchangeStreamCaptureMode(*mut c_int);
    hipStreamCreateWithFlags(*mut StreamHandle, c_uint);
    hipStreamQuery(StreamHandle);
    hipStreamSynchronize(StreamHandle);
    hipHostRegister(usize, usize, c_uint);
    hipMemcpyAsync(usize, usize, usize, c_int, StreamHandle);
    hipMemcpy3DAsync(*const Copy3d, StreamHandle);
    hipMemGetAddressRange(*mut usize, *mut usize, usize);
    hipIpcGetMemHandle(*mut IpcHandle, usize);
    hipIpcOpenMemHandle(*mut usize, IpcHandle, c_uint);
    hipIpcCloseMemHandle(usize);
});

// The layer under HIP, which tells whether it has been started without starting it.
functions!(Hsa {
    hsa_system_get_info(c_int, *mut u16);
});

/// `hipPointerAttribute_t`.
#[derive(Default)]
#[repr(C)]
struct Attributes {
    /// ROCm 6 numbered these anew.
    _memory_type: c_int,
    device: c_int,
    on_device: usize,
    on_host: usize,
    is_managed: c_int,
    _flags: c_uint,
}

/// `hipMemcpy3DParms`.
#[repr(C)]
struct Copy3d {
    from: Side,
    to: Side,
    extent: [usize; 3],
    kind: c_int,
}

#[derive(Default)]
#[repr(C)]
struct Side {
    array: usize,
    position: [usize; 3],
    start: usize,
    pitch: usize,
    width: usize,
    height: usize,
}

pub struct Hip {
    functions: Functions,
    hsa: Option<Hsa>,
    describe: unsafe extern "C" fn(c_int) -> *const c_char,
}

impl Hip {
    pub fn bind(library: &Library) -> Option<Self> {
        // SAFETY: the type is that of the vendor's header, and a driver's library is kept loaded.
        let describe = unsafe { library.symbol(c"hipGetErrorString") }?;
        Some(Self { functions: Functions::find(library)?, hsa: Hsa::find(library), describe })
    }

    fn check(&self, function: &'static str, status: c_int) -> Result<()> {
        // SAFETY: the description is a static string.
        if status == 0 { Ok(()) } else { Err(unsafe { refusal(function, status, (self.describe)(status)) }) }
    }

    fn attributes(&self, address: usize) -> Option<Attributes> {
        let mut found = Attributes::default();
        self.tentatively(|| call!(self.hipPointerGetAttributes(&mut found, address))).ok().map(|()| found)
    }

    /// For a call that may well be refused, which the program's next `hipGetLastError` must not hear of.
    fn tentatively<T>(&self, attempt: impl FnOnce() -> Result<T>) -> Result<T> {
        let had_no_error = call!(self.hipPeekAtLastError()).is_ok();
        attempt().inspect_err(|_| _ = had_no_error.then(|| call!(self.hipGetLastError())))
    }
}

impl Driver for Hip {
    fn context_of(&self, address: usize) -> Option<Context> {
        // Any call would start the runtime, before the program has set `HIP_VISIBLE_DEVICES` by its rank.
        // SAFETY: the attribute has 16 bits.
        let has_started =
            self.hsa.as_ref().is_none_or(|hsa| unsafe { (hsa.hsa_system_get_info)(HSA_VERSION_MAJOR, &mut 0) } == 0);
        let found = has_started.then(|| self.attributes(address))??;
        let is_on_device = found.is_managed != 0 || (found.on_device != 0 && found.on_host == 0);
        is_on_device.then_some(Context { handle: found.device as usize, life: 0 })
    }

    fn place_of(&self, address: usize) -> Option<Place> {
        self.attributes(address).filter(|found| found.is_managed == 0).map(|found| Place::Hip(found.device))
    }

    fn enter(&self, context: Context) -> Result<ThreadState> {
        let mut former = ThreadState::RELAXED;
        call!(self.hipGetDevice(&mut former.device))?;
        call!(self.hipSetDevice(context.handle as c_int))?;
        _ = call!(self.hipThreadExchangeStreamCaptureMode(&mut former.capture_mode));
        Ok(former)
    }

    fn leave(&self, mut former: ThreadState) {
        _ = call!(self.hipThreadExchangeStreamCaptureMode(&mut former.capture_mode));
        _ = call!(self.hipSetDevice(former.device));
    }

    fn new_stream(&self) -> Result<StreamHandle> {
        let mut stream = StreamHandle(0);
        call!(self.hipStreamCreateWithFlags(&mut stream, STREAM_NON_BLOCKING)).map(|()| stream)
    }

    fn is_alive(&self, stream: StreamHandle) -> bool {
        self.tentatively(|| call!(self.hipStreamQuery(stream))).is_ok()
    }

    fn pin(&self, memory: Range<usize>) -> Result<()> {
        self.tentatively(|| call!(self.hipHostRegister(memory.start, memory.len(), REGISTER_PORTABLE)))
    }

    unsafe fn start_copy(&self, stream: StreamHandle, block: &Block) -> Result<()> {
        let (width, kind) = (block.width, COPY_BY_ADDRESS);
        if block.is_run() {
            return self
                .tentatively(|| call!(self.hipMemcpyAsync(block.to.start, block.from.start, width, kind, stream)));
        }
        let [from, to] = [block.from, block.to].map(|Pitched { start, pitch, height }| Side {
            start,
            pitch,
            width,
            height,
            ..Side::default()
        });
        let copy = Copy3d { from, to, extent: [width, block.rows, block.planes], kind };
        self.tentatively(|| call!(self.hipMemcpy3DAsync(&copy, stream)))
    }

    fn wait(&self, stream: StreamHandle) -> Result<()> {
        call!(self.hipStreamSynchronize(stream))
    }

    fn allocation(&self, address: usize) -> Result<(Range<usize>, u64)> {
        let (mut start, mut len, mut id) = (0, 0, 0);
        self.tentatively(|| call!(self.hipMemGetAddressRange(&mut start, &mut len, address)))?;
        self.tentatively(|| call!(self.hipPointerGetAttribute(&mut id, POINTER_BUFFER_ID, address)))?;
        Ok((start..start + len, id))
    }

    fn export(&self, allocation: usize) -> Result<IpcHandle> {
        let mut handle = bytemuck::Zeroable::zeroed();
        self.tentatively(|| call!(self.hipIpcGetMemHandle(&mut handle, allocation))).map(|()| handle)
    }

    fn import(&self, handle: IpcHandle) -> Result<usize> {
        let mut start = 0;
        let mut open = |flags| self.tentatively(|| call!(self.hipIpcOpenMemHandle(&mut start, handle, flags)));
        open(IPC_LAZY_PEER_ACCESS[0]).or_else(|_| open(IPC_LAZY_PEER_ACCESS[1])).map(|()| start)
    }

    fn close_import(&self, allocation: usize) -> Result<()> {
        self.tentatively(|| call!(self.hipIpcCloseMemHandle(allocation)))
    }
}

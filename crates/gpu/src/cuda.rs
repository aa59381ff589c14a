//! CUDA's driver interface, which lies under its runtime too.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ops::Range;
use std::ptr;

use ferry_system::Library;

use crate::driver::{
    Block, Context, Driver, IpcHandle, Pitched, Place, Result, StreamHandle, ThreadState, call, functions, refusal,
};

const POINTER_CONTEXT: c_int = 1;
const POINTER_MEMORY_TYPE: c_int = 2;
const POINTER_SYNC_MEMOPS: c_int = 6;
const POINTER_BUFFER_ID: c_int = 7;
const POINTER_IS_MANAGED: c_int = 8;
const POINTER_DEVICE_ORDINAL: c_int = 9;
const CONTEXT_SYNC_MEMOPS: c_uint = 0x80;
const MEMORY_DEVICE: c_uint = 2;
const MEMORY_UNIFIED: c_uint = 4;
const STREAM_NON_BLOCKING: c_uint = 1;
const REGISTER_PORTABLE: c_uint = 1;
const IPC_LAZY_PEER_ACCESS: c_uint = 1;

functions!(Functions {
    cuGetErrorString(c_int, *mut *const c_char);
    cuPointerGetAttributes(c_uint, *const c_int, *const *mut c_void, usize);
    cuPointerSetAttribute(*const c_uint, c_int, usize);
    cuDeviceGet(*mut c_int, c_int);
    cuDevicePrimaryCtxRetain(*mut usize, c_int);
    cuDevicePrimaryCtxRelease_v2(c_int);
    cuDevicePrimaryCtxGetState(c_int, *mut c_uint, *mut c_int);
    cuCtxPushCurrent_v2(usize);
    cuCtxPopCurrent_v2(*mut usize);
    cuThreadExchangeStreamCaptureMode(*mut c_int);
    cuStreamCreate(*mut StreamHandle, c_uint);
    cuStreamSynchronize(StreamHandle);
    cuMemHostRegister_v2(usize, usize, c_uint);
    cuMemcpyAsync(usize, usize, usize, StreamHandle);
    cuMemcpy3DAsync_v2(*const Copy3d, StreamHandle);
    cuMemGetAddressRange_v2(*mut usize, *mut usize, usize);
    cuIpcGetMemHandle(*mut IpcHandle, usize);
    cuIpcOpenMemHandle_v2(*mut usize, IpcHandle, c_uint);
    cuIpcCloseMemHandle(usize);
});

// New in CUDA 12.0 and 12.1.
functions!(Identities {
    cuCtxGetId(usize, *mut u64);
});
functions!(ContextFlags {
    cuCtxGetFlags(*mut c_uint);
    cuCtxSetFlags(c_uint);
});

/// `CUDA_MEMCPY3D`.
#[repr(C)]
struct Copy3d {
    from: Side,
    to: Side,
    extent: [usize; 3],
}

#[derive(Default)]
#[repr(C)]
struct Side {
    position: [usize; 4],
    memory_type: c_uint,
    host: usize,
    device: usize,
    array: usize,
    reserved: usize,
    pitch: usize,
    height: usize,
}

pub struct Cuda {
    functions: Functions,
    identities: Option<Identities>,
    context_flags: Option<ContextFlags>,
}

impl Cuda {
    pub fn bind(library: &Library) -> Option<Self> {
        let (identities, context_flags) = (Identities::find(library), ContextFlags::find(library));
        Some(Self { functions: Functions::find(library)?, identities, context_flags })
    }

    fn check(&self, function: &'static str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let mut words = ptr::null();
        // SAFETY: it leaves a static string, or null.
        unsafe {
            (self.functions.cuGetErrorString)(status, &mut words);
            Err(refusal(function, status, words))
        }
    }

    /// Unlike the call for one attribute, this gives zeros for memory that the driver does not know.
    fn attributes<const N: usize>(&self, address: usize, names: [c_int; N]) -> Result<[u64; N]> {
        let mut values = [0; N];
        let places = values.each_mut().map(|value| ptr::from_mut(value).cast());
        call!(self.cuPointerGetAttributes(N as c_uint, names.as_ptr(), places.as_ptr(), address)).map(|()| values)
    }

    /// Otherwise the program's `cudaMemcpy` may return before its data is there for another stream to read. Memory from
    /// `cuMemCreate` has no such attribute, and takes it from its context.
    fn make_copies_synchronous(&self, context: Context, address: usize) {
        if call!(self.cuPointerSetAttribute(&1, POINTER_SYNC_MEMOPS, address)).is_err()
            && let Some(ContextFlags { cuCtxGetFlags: get, cuCtxSetFlags: set }) = self.context_flags
            && let Ok(former) = self.enter(context)
        {
            let mut flags = 0;
            // SAFETY: the context is current.
            _ = unsafe {
                get(&mut flags) == 0 && flags & CONTEXT_SYNC_MEMOPS == 0 && set(flags | CONTEXT_SYNC_MEMOPS) == 0
            };
            self.leave(former);
        }
    }

    /// Memory from a pool, or from `cuMemCreate`, belongs to no context. Ferry then borrows the device's primary one, and
    /// keeps a reference to it only if the program has none.
    fn primary_context(&self, ordinal: c_int) -> Result<usize> {
        let (mut device, mut flags, mut is_active, mut context) = (0, 0, 0, 0);
        call!(self.cuDeviceGet(&mut device, ordinal))?;
        call!(self.cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active))?;
        call!(self.cuDevicePrimaryCtxRetain(&mut context, device))?;
        if is_active != 0 {
            call!(self.cuDevicePrimaryCtxRelease_v2(device))?;
        }
        Ok(context)
    }
}

impl Driver for Cuda {
    fn context_of(&self, address: usize) -> Option<Context> {
        let names =
            [POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_CONTEXT, POINTER_DEVICE_ORDINAL, POINTER_SYNC_MEMOPS];
        // It fails before `cuInit`, when there is no device memory.
        let [kind, is_managed, context, ordinal, is_synchronous] = self.attributes(address, names).ok()?;
        if kind != u64::from(MEMORY_DEVICE) && is_managed == 0 {
            return None;
        }
        let primary = || self.primary_context(ordinal as c_int).map_err(crate::keep_error).unwrap_or(0);
        let mut context = Context { handle: if context == 0 { primary() } else { context as usize }, life: 0 };
        if let Some(identities) = &self.identities {
            // SAFETY: the context is the driver's own.
            unsafe { (identities.cuCtxGetId)(context.handle, &mut context.life) };
        }
        if is_synchronous == 0 {
            self.make_copies_synchronous(context, address);
        }
        Some(context)
    }

    fn place_of(&self, address: usize) -> Option<Place> {
        let [is_managed, ordinal] = self.attributes(address, [POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL]).ok()?;
        (is_managed == 0).then_some(Place::Cuda(ordinal as i32))
    }

    fn enter(&self, context: Context) -> Result<ThreadState> {
        let mut former = ThreadState::RELAXED;
        call!(self.cuCtxPushCurrent_v2(context.handle))?;
        _ = call!(self.cuThreadExchangeStreamCaptureMode(&mut former.capture_mode));
        Ok(former)
    }

    fn leave(&self, mut former: ThreadState) {
        _ = call!(self.cuThreadExchangeStreamCaptureMode(&mut former.capture_mode));
        _ = call!(self.cuCtxPopCurrent_v2(&mut 0));
    }

    fn new_stream(&self) -> Result<StreamHandle> {
        let mut stream = StreamHandle(0);
        call!(self.cuStreamCreate(&mut stream, STREAM_NON_BLOCKING)).map(|()| stream)
    }

    fn pin(&self, memory: Range<usize>) -> Result<()> {
        call!(self.cuMemHostRegister_v2(memory.start, memory.len(), REGISTER_PORTABLE))
    }

    unsafe fn start_copy(&self, stream: StreamHandle, block: &Block) -> Result<()> {
        if block.is_run() {
            return call!(self.cuMemcpyAsync(block.to.start, block.from.start, block.width, stream));
        }
        let [from, to] = [block.from, block.to].map(|Pitched { start, pitch, height }| Side {
            memory_type: MEMORY_UNIFIED,
            device: start,
            pitch,
            height,
            ..Side::default()
        });
        call!(self.cuMemcpy3DAsync_v2(&Copy3d { from, to, extent: [block.width, block.rows, block.planes] }, stream))
    }

    fn wait(&self, stream: StreamHandle) -> Result<()> {
        call!(self.cuStreamSynchronize(stream))
    }

    fn allocation(&self, address: usize) -> Result<(Range<usize>, u64)> {
        let (mut start, mut len) = (0, 0);
        call!(self.cuMemGetAddressRange_v2(&mut start, &mut len, address))?;
        self.attributes(address, [POINTER_BUFFER_ID]).map(|[id]| (start..start + len, id))
    }

    fn export(&self, allocation: usize) -> Result<IpcHandle> {
        let mut handle = bytemuck::Zeroable::zeroed();
        call!(self.cuIpcGetMemHandle(&mut handle, allocation)).map(|()| handle)
    }

    fn import(&self, handle: IpcHandle) -> Result<usize> {
        let mut start = 0;
        call!(self.cuIpcOpenMemHandle_v2(&mut start, handle, IPC_LAZY_PEER_ACCESS)).map(|()| start)
    }

    fn close_import(&self, allocation: usize) -> Result<()> {
        call!(self.cuIpcCloseMemHandle(allocation))
    }
}

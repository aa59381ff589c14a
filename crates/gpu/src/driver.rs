//! All that Ferry asks of a vendor.

use std::ffi::{CStr, c_char, c_int};
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
pub use ferry_error::Result;
use ferry_error::{Error, error};

/// Apart from `context_of`, `place_of`, `enter` and `leave`, these are called only in the context that their arguments belong to.
pub trait Driver: Send + Sync {
    /// `None` for the host's memory.
    fn context_of(&self, address: usize) -> Option<Context>;

    /// `None` for managed memory, which an adapter cannot be given.
    fn place_of(&self, address: usize) -> Option<Place>;

    /// Makes the context the thread's own, and lets the thread use streams while another captures a graph.
    fn enter(&self, context: Context) -> Result<ThreadState>;
    fn leave(&self, former: ThreadState);

    /// A stream that does not wait for the program's.
    fn new_stream(&self) -> Result<StreamHandle>;
    /// False if a reset of the device has destroyed the stream, where the context's `life` does not show that.
    fn is_alive(&self, _: StreamHandle) -> bool {
        true
    }
    fn pin(&self, memory: Range<usize>) -> Result<()>;

    /// # Safety
    /// The memory on both sides stays valid until the stream has been waited for.
    unsafe fn start_copy(&self, stream: StreamHandle, block: &Block) -> Result<()>;
    fn wait(&self, stream: StreamHandle) -> Result<()>;

    /// The allocation that holds this address, with a number that no other in the process ever has.
    fn allocation(&self, address: usize) -> Result<(Range<usize>, u64)>;
    fn export(&self, allocation: usize) -> Result<IpcHandle>;
    fn import(&self, handle: IpcHandle) -> Result<usize>;
    fn close_import(&self, allocation: usize) -> Result<()>;
}

/// A device, by its number among its vendor's.
pub enum Place {
    Cuda(i32),
    Hip(i32),
}

/// A CUDA context, or a HIP device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Context {
    pub handle: usize,
    /// Changes when the program resets the device, which destroys its streams.
    pub life: u64,
}

/// What `enter` has changed.
pub struct ThreadState {
    /// CUDA keeps a stack of contexts instead.
    pub device: c_int,
    pub capture_mode: c_int,
}

impl ThreadState {
    pub const RELAXED: Self = Self { device: 0, capture_mode: 2 };
}

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct StreamHandle(pub usize);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct IpcHandle([u8; 64]);

/// A copy of `planes` times `rows` runs of `width` bytes.
#[derive(Clone, Copy)]
pub struct Block {
    pub from: Pitched,
    pub to: Pitched,
    pub width: usize,
    pub rows: usize,
    pub planes: usize,
}

/// One side of a [`Block`].
#[derive(Clone, Copy)]
pub struct Pitched {
    pub start: usize,
    /// The bytes from one row to the next.
    pub pitch: usize,
    /// The pitches from one plane to the next.
    pub height: usize,
}

impl Block {
    /// The greatest pitch that the drivers take.
    pub const WIDEST_PITCH: usize = i32::MAX as usize;

    pub fn run(from: usize, to: usize, width: usize) -> Self {
        let [from, to] = [from, to].map(|start| Pitched { start, pitch: width, height: 1 });
        Self { from, to, width, rows: 1, planes: 1 }
    }

    /// Rows are counted through all planes.
    pub(crate) fn row_start(&self, side: Pitched, row: usize) -> usize {
        side.start + (row / self.rows * side.height + row % self.rows) * side.pitch
    }

    pub(crate) fn is_run(&self) -> bool {
        self.rows == 1 && self.planes == 1
    }
}

/// A driver's error.
///
/// # Safety
/// `words` is null or a C string.
pub unsafe fn refusal(function: &str, code: c_int, words: *const c_char) -> Error {
    // SAFETY: the caller's promise.
    let words = if words.is_null() { c"unknown error" } else { unsafe { CStr::from_ptr(words) } };
    error!(Other, "the GPU's driver failed in {function}: {} (error {code})", words.to_string_lossy())
}

/// Declares a struct of a library's functions, which return a status, and its constructor `find`.
macro_rules! functions {
    ($table:ident { $($name:ident($($parameter:ty),*);)+ }) => {
        #[allow(non_snake_case)]
        struct $table {
            $($name: unsafe extern "C" fn($($parameter),*) -> c_int,)+
        }

        impl $table {
            fn find(library: &Library) -> Option<Self> {
                let name = |bytes: &'static str| std::ffi::CStr::from_bytes_with_nul(bytes.as_bytes()).ok();
                // SAFETY: the types are those of the vendor's header, and a driver's library is kept loaded.
                Some(unsafe { Self { $($name: library.symbol(name(concat!(stringify!($name), "\0"))?)?,)+ } })
            }
        }
    };
}

/// Calls one of `driver.functions`, and has `driver.check` turn its status into a [`Result`].
macro_rules! call {
    ($driver:ident.$name:ident($($argument:expr),*)) => {
        // SAFETY: the arguments are as the vendor's manual asks, and the driver checks the addresses of GPU memory.
        $driver.check(stringify!($name), unsafe { ($driver.functions.$name)($($argument),*) })
    };
}

pub(crate) use {call, functions};

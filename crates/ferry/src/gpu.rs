//! Slices of a GPU's memory.

use std::ptr::with_exposed_provenance_mut;

use ferry_core::datatype::look_for_gpus;

use crate::{Comm, Data, Integer, Number, Shape, watch};

/// An element of a [`Comm::gpu_slice`]. It travels as a `T` does, and so matches one at the other end.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct OnGpu<T>(T);

// SAFETY: it is a `T` and nothing else.
unsafe impl<T: Data> Data for OnGpu<T> {
    const SHAPE: Shape = T::SHAPE;
    const MAY_BE_ON_GPU: bool = true;
}
impl<T: Number> Number for OnGpu<T> {}
impl<T: Integer> Integer for OnGpu<T> {}

impl Comm {
    /// The `len` values at an address that CUDA or HIP has allocated, as a slice for any communicator's calls. An error
    /// of the GPU's driver is returned by the operation that it fails, or else ends the job.
    ///
    /// # Safety
    /// The memory stays allocated for `'a`, and no kernel uses it during a call that is given it. The program may cut the
    /// slice, but must not read or write its elements.
    pub unsafe fn gpu_slice<'a, T: Data>(&self, address: u64, len: usize) -> &'a mut [OnGpu<T>] {
        look_for_gpus();
        watch::observe(self.raw.process());
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(with_exposed_provenance_mut(address as usize), len) }
    }
}

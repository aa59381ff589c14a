//! Finding out whether a buffer lies on a GPU, at no cost to a program that has none.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ferry_error::Result;
use ferry_gpu::Device;

use super::{Buffer, DENSE_SIZES, Scatter};
use crate::{Datatype, Layout};

/// Up to this count a buffer of any other type leaves the usual path: none but empty ones, or all once there is a driver.
static COUNTS_SET_ASIDE: AtomicUsize = AtomicUsize::new(0);

/// Says whether the program has loaded a GPU's driver. If so, the buffers made from now on may lie on a device.
pub fn look_for_gpus() -> bool {
    let has_driver = ferry_gpu::find_drivers();
    if has_driver {
        COUNTS_SET_ASIDE.store(usize::MAX, Relaxed);
        DENSE_SIZES.iter().for_each(|size| size.store(0, Relaxed));
    }
    has_driver
}

impl Buffer {
    /// The same memory, after asking whether it is a GPU's. [`Self::new`] does that by itself.
    #[inline(always)]
    pub fn located(self) -> Self {
        if COUNTS_SET_ASIDE.load(Relaxed) > 0 { self.ask_drivers() } else { self }
    }

    pub fn device(&self) -> Option<&Arc<Device>> {
        self.layout.0.as_ref()?.device.as_ref()
    }

    /// The device and the address of bytes that are all in a row on a GPU.
    pub fn device_run(&self) -> Option<(&Arc<Device>, usize)> {
        let layout = self.layout.0.as_ref().filter(|layout| layout.endless.is_single_run())?;
        Some((layout.device.as_ref()?, self.base))
    }

    #[inline(never)]
    pub(super) unsafe fn of_any_type(address: *const u8, count: usize, datatype: &Datatype) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            if count <= COUNTS_SET_ASIDE.load(Relaxed) {
                return Self::empty_or_located(address, count, datatype);
            }
            Self::with_layout(address, count, datatype.layout()?)
        }
    }

    #[inline(never)]
    unsafe fn empty_or_located(address: *const u8, count: usize, datatype: &Datatype) -> Result<Self> {
        if count == 0 {
            return Ok(Self::EMPTY);
        }
        // SAFETY: the caller's promise.
        unsafe { Self::with_layout(address, count, datatype.layout()?) }.map(Self::ask_drivers)
    }

    /// If any part is on a device, the driver copies all of them.
    #[cold]
    #[inline(never)]
    fn ask_drivers(self) -> Self {
        if self.len == 0 {
            return self;
        }
        let locate = |displacement| ferry_gpu::locate(self.base.wrapping_add_signed(displacement));
        let device = match &self.layout.0 {
            None => locate(0),
            Some(layout) => {
                let mut found = [0, self.len - 1].into_iter().find_map(|at| locate(layout.displacement(at)));
                if found.is_none() && (self.base == 0 || layout.may_join_allocations()) {
                    layout.strips(0, layout.size(), |strip| {
                        found =
                            found.take().or_else(|| locate(strip.at(0))).or_else(|| locate(strip.at(strip.count - 1)));
                    });
                }
                found
            }
        };
        match device {
            Some(device) => self.moved_to(device),
            None => self,
        }
    }

    fn moved_to(self, device: Arc<Device>) -> Self {
        static BYTE: Datatype = Datatype::BYTE;
        let layout = self.layout.0.as_ref().unwrap_or_else(|| BYTE.layout().expect("it is predefined"));
        Self { layout: Scatter(Some(Arc::new(Layout { device: Some(device), ..Layout::clone(layout) }))), ..self }
    }
}

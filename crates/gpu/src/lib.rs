//! GPU memory, through the CUDA driver or the HIP runtime that the program has loaded. Ferry never loads one.
//!
//! [`locate`] says which [`Device`] an address belongs to. Copies run on a device's [`Stream`]s. A driver's error that no caller
//! waits for is kept for [`take_error`].

mod cuda;
mod device;
mod driver;
mod hip;
mod ipc;
mod pinned;
mod stream;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex, OnceLock};

pub use device::Device;
use driver::Driver;
pub use driver::{Block, Pitched, Place};
use ferry_error::Error;
use ferry_system::{Library, locked};
pub use ipc::{Export, Import};
pub use pinned::{CHUNK, Pinned, SHORTEST_UNSTAGED};
pub use stream::Stream;

static DRIVERS: [OnceLock<Box<dyn Driver>>; 2] = [const { OnceLock::new() }; 2];
/// Spares each call the lock.
static HAS_FAILED: AtomicBool = AtomicBool::new(false);
static ERROR: Mutex<Option<Error>> = Mutex::new(None);

/// Takes up the drivers that the process has loaded, and says whether there is any.
pub fn find_drivers() -> bool {
    fn take_up<D: Driver + 'static>(slot: &OnceLock<Box<dyn Driver>>, name: &str, bind: fn(&Library) -> Option<D>) {
        if slot.get().is_none()
            && let Some(library) = Library::loaded(name)
            && let Some(driver) = bind(&library)
        {
            std::mem::forget(library);
            _ = slot.set(Box::new(driver));
        }
    }
    take_up(&DRIVERS[0], "libcuda.so", cuda::Cuda::bind);
    take_up(&DRIVERS[1], "libamdhip64", hip::Hip::bind);
    has_driver()
}

pub fn has_driver() -> bool {
    DRIVERS.iter().any(|slot| slot.get().is_some())
}

/// The device whose memory this is. Managed memory counts as the device's, and pinned memory as the host's.
pub fn locate(address: usize) -> Option<Arc<Device>> {
    let mut drivers = DRIVERS.iter().filter_map(OnceLock::get);
    drivers.find_map(|driver| Some(Device::of(&**driver, driver.context_of(address)?)))
}

/// The first error that has been kept since the last call.
pub fn take_error() -> Option<Error> {
    HAS_FAILED.load(Acquire).then(|| {
        let mut error = locked(&ERROR);
        HAS_FAILED.store(false, Release);
        error.take()
    })?
}

fn pending_error() -> Option<Error> {
    HAS_FAILED.load(Acquire).then(|| locked(&ERROR).clone())?
}

/// For an error that no request can report.
pub fn keep_error(error: Error) {
    let mut kept = locked(&ERROR);
    kept.get_or_insert(error);
    HAS_FAILED.store(true, Release);
}

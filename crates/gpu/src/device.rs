//! A context of the program's, and what Ferry keeps in it.

use std::sync::{Arc, Mutex};
use std::{fmt, ptr};

use ferry_system::locked;

use crate::driver::{Context, Driver, Place, Result, StreamHandle};
use crate::ipc::Mappings;
use crate::pinned::Pool;

pub struct Device {
    driver: &'static dyn Driver,
    context: Context,
    pub(crate) idle_streams: Mutex<Vec<StreamHandle>>,
    pub(crate) pinned: Mutex<Pool>,
    pub(crate) mappings: Mutex<Mappings>,
}

static DEVICES: Mutex<Vec<Arc<Device>>> = Mutex::new(Vec::new());

impl Device {
    pub(crate) fn of(driver: &'static dyn Driver, context: Context) -> Arc<Self> {
        let mut devices = locked(&DEVICES);
        // What was kept in an earlier life of the context has gone with that.
        let has_handle = |it: &Self| ptr::addr_eq(it.driver, driver) && it.context.handle == context.handle;
        devices.retain(|device| !has_handle(device) || device.context == context);
        devices.iter().find(|device| has_handle(device)).cloned().unwrap_or_else(|| {
            let (idle_streams, pinned, mappings) = Default::default();
            devices.push_mut(Arc::new(Self { driver, context, idle_streams, pinned, mappings })).clone()
        })
    }

    /// What an adapter must be told of this memory. `None` if it cannot be given it.
    pub fn place_of(&self, address: usize) -> Option<Place> {
        self.driver.place_of(address)
    }

    /// For another library that calls the driver.
    pub fn in_context<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        self.within(|_| Ok(work())).ok()?
    }

    /// Calls the driver in this context, on any thread, and leaves the thread's own context as it was.
    pub(crate) fn within<T>(&self, work: impl FnOnce(&dyn Driver) -> Result<T>) -> Result<T> {
        let former = self.driver.enter(self.context)?;
        let outcome = work(self.driver);
        self.driver.leave(former);
        outcome
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.context.fmt(f)
    }
}

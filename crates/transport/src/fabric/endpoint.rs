//! An open driver, with the memory that all its channels share.

use std::io;

use ferry_system::Delegate;

use super::Settings;
use super::driver::{Driver, Properties};
use super::rails::Rails;
use super::registry::Registry;
use super::slots::Slots;

/// The smallest packet that is worth having.
const LEAST_PACKET: usize = 7 << 10;

pub struct Endpoint<D: Driver> {
    /// First, so that it has closed before the bounce buffers go.
    pub driver: Rails<D>,
    pub properties: Properties,
    pub slots: Slots<D>,
    pub registry: Registry<D>,
    /// How many polls there have been.
    pub polls: u64,
    /// Whether the driver may hold a packet that no event will tell of, and that leaves only if it is polled.
    pub has_injected: bool,
}

impl<D: Driver> Endpoint<D> {
    pub fn open(settings: &Settings, delegate: Option<Delegate>) -> io::Result<Self> {
        let (mut driver, properties) = Rails::open(settings, delegate)?;
        if properties.max_packet < LEAST_PACKET {
            return Err(failure!("{} cannot carry a packet of {LEAST_PACKET} bytes", properties.protocol));
        }
        let slots = Slots::new(&mut driver, &properties)?;
        let registry = Registry::new(properties.pins, settings.warn.clone());
        Ok(Self { driver, properties, slots, registry, polls: 0, has_injected: false })
    }
}

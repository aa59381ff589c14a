//! Several drivers as one, for a host whose adapters lie on networks that may not reach each other.
//!
//! Each such network is a *rail*. A rank listens on all of them, and sends on that of its own adapter.

use std::io;
use std::ptr::NonNull;

use ferry_system::Delegate;

use super::Settings;
use super::delegation::Delegation;
use super::driver::{Access, Driver, Event, Local, Packet, Piece, Posted, Properties, Registered};
use crate::{Peer, TransferKind};

pub struct Rails<D: Driver> {
    drivers: Vec<D>,
    own: usize,
    delegation: Delegation,
}

#[derive(Clone, Copy)]
pub struct Link<L> {
    rail: usize,
    link: L,
}

/// Memory as it is registered on each rail.
pub struct Region<D: Driver>(Vec<D::Region>);

/// The methods are those of [`Driver`].
impl<D: Driver> Rails<D> {
    pub fn open(settings: &Settings, delegate: Option<Delegate>) -> io::Result<(Self, Properties)> {
        let (adapters, own) = settings.adapter.choose();
        let mut delegation = Delegation::new(delegate, settings.warn.clone());
        let opened: Vec<_> = delegation.call(|| {
            ferry_system::adopting_threads(|| match &adapters[..] {
                [] => Ok(vec![D::open(settings, None)?]),
                _ => adapters.iter().map(|adapter| D::open(settings, Some(adapter))).collect::<io::Result<_>>(),
            })
        })?;
        let (drivers, mut all): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        let (name, own_rail) = (join(all.iter().map(|it| &it.name[..])), all.swap_remove(own));
        // Two adapters' atomic operations do not exclude each other.
        let has_atomics = own_rail.has_atomics && drivers.len() == 1;
        Ok((Self { drivers, own, delegation }, Properties { name, has_atomics, ..own_rail }))
    }

    pub fn connect(&mut self, peer: Peer, names: &[u8]) -> io::Result<Link<D::Link>> {
        let rail = self.own % split(names).count().max(1);
        Ok(Link { rail, link: self.delegation.call(|| self.drivers[rail].connect(peer, part(names, rail)?))? })
    }

    pub fn register(&mut self, memory: NonNull<[u8]>, access: Access) -> io::Result<Registered<Region<D>>> {
        let register = || self.drivers.iter_mut().map(|it| it.register(memory, access)).collect::<io::Result<Vec<_>>>();
        let all = self.delegation.call(register)?;
        let (address, packed_key) = (all[0].address, join(all.iter().map(|it| &it.packed_key[..])));
        Ok(Registered { region: Region(all.into_iter().map(|it| it.region).collect()), address, packed_key })
    }

    /// How many times registered memory counts against `ulimit -l`.
    pub fn count(&self) -> usize {
        self.drivers.len()
    }

    pub fn import(&mut self, Link { rail, link }: Link<D::Link>, packed: &[u8]) -> io::Result<D::Key> {
        self.delegation.call(|| self.drivers[rail].import(link, part(packed, rail)?))
    }

    /// # Safety
    /// As for [`Driver::send`].
    pub unsafe fn send(
        &mut self,
        Link { rail, link }: Link<D::Link>,
        (front, tail): (Local<Region<D>>, &[u8]),
        may_inject: bool,
        slot: usize,
    ) -> io::Result<Posted> {
        let packet = Packet { front: front.on(rail), tail, may_inject };
        // SAFETY: the caller's promise.
        self.delegation.call(|| unsafe { self.drivers[rail].send(link, packet, slot) })
    }

    /// # Safety
    /// As for [`Driver::transfer`].
    pub unsafe fn transfer(
        &mut self,
        Link { rail, link }: Link<D::Link>,
        kind: TransferKind,
        local: Local<Region<D>>,
        (address, key): (u64, &D::Key),
        slot: usize,
    ) -> io::Result<bool> {
        let piece = Piece { kind, local: local.on(rail), address, key };
        // SAFETY: the caller's promise.
        self.delegation.call(|| unsafe { self.drivers[rail].transfer(link, piece, slot) })
    }

    pub fn poll(&mut self, report: &mut dyn FnMut(Event)) -> bool {
        self.delegation.call(|| self.drivers.iter_mut().fold(false, |moved, driver| moved | driver.poll(report)))
    }
}

impl<D: Driver> Drop for Rails<D> {
    fn drop(&mut self) {
        self.delegation.call(|| self.drivers.clear());
    }
}

impl<'a, D: Driver> Local<'a, Region<D>> {
    fn on(self, rail: usize) -> Local<'a, D::Region> {
        Local { bytes: self.bytes, region: self.region.map(|region| &region.0[rail]) }
    }
}

/// Each part follows its length.
pub fn join<'a>(parts: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    parts.flat_map(|part| [&(part.len() as u32).to_le_bytes()[..], part].concat()).collect()
}

fn split(mut joined: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let len = u32::from_le_bytes(joined.split_off(..size_of::<u32>())?.try_into().ok()?);
        joined.split_off(..len as usize)
    })
}

pub fn part(joined: &[u8], rail: usize) -> io::Result<&[u8]> {
    split(joined).nth(rail).ok_or_else(|| failure!("it has sent a damaged address or key"))
}

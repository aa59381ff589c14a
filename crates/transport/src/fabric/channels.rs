//! The channels to all peers that have been met, and how a peer's address is found.

use std::io;
use std::sync::Arc;

use ferry_system::{BlockingPool, EventQueue};
use rustc_hash::FxHashMap;

use super::channel::{Channel, Route};
use super::driver::{Driver, Event, Properties};
use super::endpoint::Endpoint;
use super::packet::{PacketHeader, Token, token_for};
use super::slots::Purpose;
use crate::{Contact, Directory, Name, Peer, Receiver};

pub struct Channels<D: Driver> {
    pub all: FxHashMap<Peer, Channel<D>>,
    /// The peers whose channels have work for a poll.
    pub busy: Vec<Peer>,
    pub directory: Arc<Directory>,
    /// The failures that are no one channel's, until they are reported.
    pub failures: Vec<io::Error>,
    pub pool: BlockingPool,
    found: Arc<EventQueue<(Peer, io::Result<Contact>)>>,
    token: Token,
}

impl<D: Driver> Channels<D> {
    pub fn new(directory: Arc<Directory>) -> io::Result<Self> {
        let (token, (all, busy, failures, pool)) = (token_for(directory.key(directory.me().rank)), Default::default());
        Ok(Self { all, busy, directory, failures, pool, found: EventQueue::new()?.into(), token })
    }

    /// Acts on a peer's channel. The first use starts to look the peer up.
    pub fn with<T>(&mut self, peer: Peer, act: impl FnOnce(&mut Channel<D>) -> T) -> T {
        let channel = self.all.entry(peer).or_insert_with(|| Channel::new(peer, self.directory.me().rank));
        if let Route::Unknown = channel.route {
            std::hint::cold_path();
            let (directory, found) = (self.directory.clone(), self.found.clone());
            let started = self.pool.run(move || found.post((peer, directory.contact(peer))));
            channel.record_failure(started.map_err(|error| failure!("cannot start a thread: {error}")));
            channel.route = Route::Sought;
        }
        let outcome = act(channel);
        if !channel.is_listed && channel.needs_service() {
            channel.is_listed = true;
            self.busy.push(peer);
        }
        outcome
    }

    pub fn peers(&self) -> Vec<Peer> {
        self.all.keys().copied().collect()
    }

    /// Takes in the addresses that have been found and what the driver reports, and says whether there was anything.
    pub fn poll(&mut self, endpoint: &mut Endpoint<D>, receiver: &mut dyn Receiver) -> bool {
        endpoint.polls += 1;
        let has_found = self.found.has_events();
        if has_found {
            self.connect(endpoint);
        }
        let Endpoint { driver, slots, .. } = endpoint;
        has_found
            | driver.poll(&mut |event| match event {
                Event::Packet(front, tail) => {
                    if let Some((head, frames)) = PacketHeader::open(front, tail, self.token)
                        && let Some(from) = self.directory.peer(Name { rank: head.rank(), ..self.directory.me() })
                    {
                        self.with(from, |channel| channel.receive(head, frames, receiver));
                    }
                }
                Event::Ended(slot, outcome) => {
                    let Some((peer, purpose)) = slots.vacate(slot) else { return };
                    if let (Ok(()), Purpose::Piece(_, Some(mut place))) = (&outcome, purpose) {
                        // SAFETY: the memory of a transfer is valid until it is retired.
                        unsafe { place.as_mut() }.copy_from_slice(slots.bytes(slot, place.len()));
                    }
                    self.with(peer, |channel| channel.end_operation(purpose, outcome));
                }
                Event::LinkFailed(peer, why) => _ = self.with(peer, |channel| channel.record_failure::<()>(Err(why))),
                Event::Failed(why) => self.failures.push(why),
            })
    }

    /// Does what waits in each channel, and says whether anything moved.
    pub fn service(&mut self, endpoint: &mut Endpoint<D>, receiver: &mut dyn Receiver) -> bool {
        let mut moved = false;
        self.busy.retain(|peer| {
            self.all.get_mut(peer).is_some_and(|channel| {
                moved |= channel.service(endpoint, receiver);
                channel.is_listed = channel.needs_service();
                channel.is_listed
            })
        });
        moved
    }

    #[cold]
    fn connect(&mut self, endpoint: &mut Endpoint<D>) {
        for (peer, contact) in self.found.drain() {
            self.with(peer, |channel| {
                let route = contact.and_then(|Contact { key, address }| {
                    let (protocol, name, host) = parse_address(&address)?;
                    channel.host = format!("host {host}");
                    let own = &endpoint.properties.protocol;
                    if protocol != own {
                        return Err(failure!("it uses {protocol}, and this host uses {own}; set FI_PROVIDER"));
                    }
                    Ok(Route::Known { link: endpoint.driver.connect(peer, &name)?, token: token_for(key) })
                });
                channel.route = channel.record_failure(route).unwrap_or(Route::Sought);
            });
        }
    }
}

pub fn address_of(properties: &Properties) -> String {
    format!("{}/{}/{}", properties.protocol, hex::encode(&properties.name), ferry_system::host_name())
}

fn parse_address(address: &str) -> io::Result<(&str, Vec<u8>, &str)> {
    let damaged = || failure!("{address:?} is not the address of a fabric");
    let [protocol, name, host] = address.splitn(3, '/').collect::<Vec<_>>()[..] else { return Err(damaged()) };
    Ok((protocol, hex::decode(name).map_err(|_| damaged())?, host))
}

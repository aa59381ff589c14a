//! The posted and the unexpected queue: in order of arrival, searched from its head while short and by hash once long.

use std::collections::hash_map::Entry;

use ferry_transport::Peer;
use rustc_hash::FxHashMap;

use crate::{ANY_PEER, ANY_TAG, Key};

/// The longest queue that is searched in order. Of a longer one only the head is tried, and then an index.
const SCAN: usize = 8;

const END: u32 = u32::MAX;
/// The index that cancellation searches.
const BY_REQUEST: usize = 4;

pub struct MatchQueue<T> {
    entries: Vec<Option<(PackedKey, T)>>,
    /// Everything before this position is a gap.
    head: usize,
    live: usize,
    /// One for each [`Wildcards`] and one [`BY_REQUEST`], brought up to date only when a search needs it.
    indexes: [Index; 5],
    indexed: bool,
    /// A bit for each [`Wildcards`] among the keys that `indexes[0]` has seen.
    wildcards_seen: u8,
}

/// An entry that a cancellation may come to look for.
pub trait Cancellable {
    /// The request that it stands for, in the numbering of the process that started it.
    fn request(&self) -> Option<u64>;
}

/// A key in two words, which travel in registers and compare at once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct PackedKey(u64, u64);

/// Which parts of a key are wild: bit 0 for the peer, bit 1 for the tag.
#[derive(Clone, Copy)]
struct Wildcards(usize);

/// Chains the positions of the entries whose keys are equal once masked.
#[derive(Default)]
struct Index {
    chains: FxHashMap<PackedKey, (u32, u32)>,
    next: Vec<u32>,
}

impl<T> Default for MatchQueue<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), head: 0, live: 0, indexes: Default::default(), indexed: false, wildcards_seen: 0 }
    }
}

impl<T> MatchQueue<T> {
    pub fn is_empty(&self) -> bool {
        self.live == 0
    }

    /// The key of the only entry, if there is just one.
    pub fn only_key(&self) -> Option<Key> {
        self.first().filter(|_| self.live == 1).map(PackedKey::key)
    }

    /// Other positions are stale afterwards.
    pub fn push(&mut self, key: Key, value: T) {
        if self.entries.len() == self.entries.capacity() {
            self.make_room();
        }
        self.entries.push(Some((PackedKey::new(key), value)));
        self.live += 1;
    }

    /// In a queue of messages, the position of the first that a receive with this key takes.
    pub fn find_message(&mut self, receive: Key) -> Option<usize> {
        let receive = PackedKey::new(receive);
        if receive.key().matches(self.first()?.key()) { Some(self.head) } else { self.look_up_message(receive) }
    }

    /// In a queue of receives, the position of the first that takes a message with this key.
    pub fn find_receive(&mut self, message: Key) -> Option<usize> {
        let message = PackedKey::new(message);
        if self.first()? == message { Some(self.head) } else { self.look_up_receive(message) }
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &T)> {
        self.entries[self.head..].iter().flatten().map(|(packed, value)| (packed.key(), value))
    }

    /// The position of the entry for a request, whose key names `peer`.
    pub fn find_request(&mut self, peer: Peer, request: u64) -> Option<usize>
    where
        T: Cancellable,
    {
        self.indexed = true;
        let index = &mut self.indexes[BY_REQUEST];
        index.extend(&self.entries, |packed, value| Some(PackedKey(value.request()?, packed.key().peer.0.into())));
        // An entry may have ceased to stand for its request since it was indexed.
        let is_it = |(_, value): &(PackedKey, T)| value.request() == Some(request);
        index.first_where(PackedKey(request, peer.0.into()), &self.entries, is_it)
    }

    /// Removes every entry that has such a key, in one pass.
    pub fn extract(&mut self, wanted: impl Fn(Key) -> bool) -> Vec<T> {
        let taken = self.entries.iter_mut().filter_map(|entry| entry.take_if(|(packed, _)| wanted(packed.key())));
        let taken: Vec<_> = taken.map(|(_, value)| value).collect();
        self.live -= taken.len();
        self.close_gaps();
        taken
    }

    /// Removes the first entry if `is_done` says so, which may also change it.
    pub fn pop_if(&mut self, is_done: impl FnOnce(&mut T) -> bool) -> Option<T> {
        let (_, first) = self.entries.get_mut(self.head)?.as_mut()?;
        is_done(first).then(|| self.remove(self.head).1)
    }

    pub fn get_mut(&mut self, position: usize) -> &mut T {
        &mut self.entries[position].as_mut().expect("a position from a search").1
    }

    pub fn get(&self, position: usize) -> (Key, &T) {
        let (packed, value) = self.entries[position].as_ref().expect("a position from a search");
        (packed.key(), value)
    }

    /// Other positions are stale afterwards.
    #[inline(always)]
    pub fn remove(&mut self, position: usize) -> (Key, T) {
        let (packed, value) = self.entries[position].take().expect("a position from a search");
        self.live -= 1;
        if self.live == 0 {
            // SAFETY: only gaps are left, and they need no dropping.
            unsafe { self.entries.set_len(0) };
            self.restart();
        } else {
            while matches!(self.entries.get(self.head), Some(None)) {
                self.head += 1;
            }
        }
        (packed.key(), value)
    }

    fn first(&self) -> Option<PackedKey> {
        Some(self.entries.get(self.head)?.as_ref()?.0)
    }

    /// `None` if the first few entries do not settle the search.
    fn scan(&self, wanted: impl Fn(Key) -> bool) -> Option<Option<usize>> {
        let rest = &self.entries[self.head..];
        let tried = if rest.len() <= SCAN { rest } else { &rest[..1] };
        match tried.iter().position(|entry| entry.as_ref().is_some_and(|(packed, _)| wanted(packed.key()))) {
            Some(found) => Some(Some(self.head + found)),
            None => (rest.len() <= SCAN).then_some(None),
        }
    }

    #[inline(never)]
    fn look_up_message(&mut self, receive: PackedKey) -> Option<usize> {
        if let Some(settled) = self.scan(|message| receive.key().matches(message)) {
            return settled;
        }
        let wildcards = Wildcards::of(receive);
        self.update_index(wildcards);
        self.indexes[wildcards.0].first(receive, &self.entries)
    }

    #[inline(never)]
    fn look_up_receive(&mut self, message: PackedKey) -> Option<usize> {
        if let Some(settled) = self.scan(|receive| receive.matches(message.key())) {
            return settled;
        }
        self.update_index(Wildcards(0));
        if self.wildcards_seen == 1 {
            return self.indexes[0].first(message, &self.entries);
        }
        let patterns = (0..4).filter(|bits| self.wildcards_seen >> bits & 1 == 1);
        patterns.filter_map(|bits| self.indexes[0].first(Wildcards(bits).mask(message), &self.entries)).min()
    }

    fn update_index(&mut self, wildcards: Wildcards) {
        if self.indexes[wildcards.0].next.len() < self.entries.len() {
            self.extend_index(wildcards);
        }
    }

    #[inline(never)]
    fn extend_index(&mut self, wildcards: Wildcards) {
        self.indexed = true;
        self.indexes[wildcards.0].extend(&self.entries, |packed, _| {
            self.wildcards_seen |= 1 << Wildcards::of(packed).0;
            Some(wildcards.mask(packed))
        });
    }

    #[cold]
    fn make_room(&mut self) {
        if self.entries.len() > 2 * self.live {
            self.close_gaps();
        }
        self.entries.reserve(self.live + SCAN);
    }

    fn close_gaps(&mut self) {
        self.entries.retain(Option::is_some);
        self.restart();
    }

    fn restart(&mut self) {
        self.head = 0;
        if self.indexed {
            self.clear_indexes();
        }
    }

    #[cold]
    fn clear_indexes(&mut self) {
        (self.indexed, self.wildcards_seen) = (false, 0);
        for index in &mut self.indexes {
            // Clearing costs a table's capacity, which must therefore follow its use.
            let used = index.chains.len();
            index.chains.clear();
            index.chains.shrink_to(2 * used);
            index.next.clear();
        }
    }
}

impl Index {
    /// Adds the entries that it has not seen, each under the label that `filed_under` gives it, if any.
    fn extend<T>(
        &mut self,
        entries: &[Option<(PackedKey, T)>],
        mut filed_under: impl FnMut(PackedKey, &T) -> Option<PackedKey>,
    ) {
        for (position, entry) in entries.iter().enumerate().skip(self.next.len()) {
            self.next.push(END);
            let Some(packed) = entry.as_ref().and_then(|(packed, value)| filed_under(*packed, value)) else { continue };
            match self.chains.entry(packed) {
                Entry::Vacant(chain) => drop(chain.insert((position as u32, position as u32))),
                Entry::Occupied(chain) => {
                    let (first, last) = chain.into_mut();
                    let link = if *first == END { first } else { &mut self.next[*last as usize] };
                    (*link, *last) = (position as u32, position as u32);
                }
            }
        }
    }

    fn first<T>(&mut self, key: PackedKey, entries: &[Option<T>]) -> Option<usize> {
        self.first_where(key, entries, |_| true)
    }

    /// Skips the gaps and the unwanted entries at the start of a chain, for good.
    fn first_where<T>(&mut self, key: PackedKey, entries: &[Option<T>], wanted: impl Fn(&T) -> bool) -> Option<usize> {
        let (first, _) = self.chains.get_mut(&key)?;
        while !entries.get(*first as usize)?.as_ref().is_some_and(&wanted) {
            *first = self.next[*first as usize];
        }
        Some(*first as usize)
    }
}

impl PackedKey {
    fn new(key: Key) -> Self {
        Self(key.context, u64::from(key.peer.0) << 32 | u64::from(key.tag as u32))
    }

    fn key(self) -> Key {
        Key { context: self.0, peer: Peer((self.1 >> 32) as u32), tag: self.1 as i32 }
    }
}

impl Wildcards {
    fn of(packed: PackedKey) -> Self {
        Self(usize::from(packed.key().peer == ANY_PEER) | usize::from(packed.key().tag == ANY_TAG) << 1)
    }

    fn mask(self, packed: PackedKey) -> PackedKey {
        let key = packed.key();
        let peer = if self.0 & 1 == 1 { ANY_PEER } else { key.peer };
        PackedKey::new(Key { peer, tag: if self.0 & 2 == 2 { ANY_TAG } else { key.tag }, ..key })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    impl Cancellable for usize {
        fn request(&self) -> Option<u64> {
            Some(*self as u64)
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), cases: 64, ..Config::default() })]

        #[test]
        fn searches_agree_with_a_plain_list(
            holds_receives: bool,
            steps in prop::collection::vec((0..6_u8, 0..2_u64, 0..3_u32, 0..6_i32, 0..4_usize), 0..20_000),
        ) {
            let (mut queue, mut list) = (MatchQueue::default(), Vec::<(Key, usize)>::new());
            for (step, (action, context, peer, tag, wildcards)) in steps.into_iter().enumerate() {
                let message = Key { context, peer: Peer(peer), tag };
                let receive = Wildcards(wildcards).mask(PackedKey::new(message)).key();
                if action == 5 && !list.is_empty() {
                    let (key, value) = list.remove(step % list.len());
                    let found = queue.find_request(key.peer, value as u64);
                    prop_assert_eq!(found.map(|at| queue.remove(at)), Some((key, value)));
                    prop_assert_eq!(queue.find_request(key.peer, value as u64), None);
                    continue;
                }
                if action < 2 + 2 * u8::from(list.len() < 40) {
                    let key = if holds_receives { receive } else { message };
                    queue.push(key, step);
                    list.push((key, step));
                    continue;
                }
                let (found, expected) = match holds_receives {
                    true => (queue.find_receive(message), list.iter().position(|(key, _)| key.matches(message))),
                    false => (queue.find_message(receive), list.iter().position(|(key, _)| receive.matches(*key))),
                };
                prop_assert_eq!(found.map(|at| queue.remove(at)), expected.map(|at| list.remove(at)));
            }
        }
    }
}

//! A map that keeps its keys in the order of their insertion, and removes any of them in constant time.

use std::borrow::Borrow;
use std::hash::Hash;

use rustc_hash::{FxBuildHasher, FxHashMap};

#[derive(Clone, Debug)]
pub struct OrderedMap<K, V> {
    /// A removal leaves a hole, except at the end. The holes are closed once they outnumber the entries.
    entries: Vec<Option<(K, V)>>,
    places: FxHashMap<K, usize>,
    /// Where [`OrderedMap::nth`] last looked, so that a walk by number need not start over at each step.
    cursor: usize,
    entries_before: usize,
}

impl<K, V> OrderedMap<K, V> {
    pub const fn new() -> Self {
        Self { entries: Vec::new(), places: FxHashMap::with_hasher(FxBuildHasher), cursor: 0, entries_before: 0 }
    }

    pub fn len(&self) -> usize {
        self.places.len()
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &(K, V)> {
        self.entries.iter().flatten()
    }

    pub fn nth(&mut self, n: usize) -> Option<&(K, V)> {
        if n >= self.len() {
            return None;
        }
        let Self { cursor, entries_before, .. } = *self;
        let is_filled = |place: &usize| self.entries[*place].is_some();
        let place = match n.checked_sub(entries_before) {
            _ if self.entries.len() == self.len() => n,
            Some(ahead) => (cursor..self.entries.len()).filter(is_filled).nth(ahead)?,
            None => (0..cursor).filter(is_filled).nth_back(entries_before - n - 1)?,
        };
        (self.cursor, self.entries_before) = (place, n);
        self.entries[place].as_ref()
    }
}

impl<K: Clone + Eq + Hash, V> OrderedMap<K, V> {
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.entries[*self.places.get(key)?].as_ref().map(|(_, value)| value)
    }

    /// A key that is there already keeps its place.
    pub fn insert(&mut self, key: K, value: V) {
        let place = *self.places.entry(key.clone()).or_insert_with(|| {
            self.entries.push(None);
            self.entries.len() - 1
        });
        self.entries[place] = Some((key, value));
    }

    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        let place = self.places.remove(key)?;
        let (_, value) = self.entries[place].take()?;
        self.entries_before -= usize::from(place < self.cursor);
        while self.entries.pop_if(|last| last.is_none()).is_some() {}
        self.cursor = self.cursor.min(self.entries.len());
        if self.entries.len() > 2 * self.len() {
            std::mem::take(self).entries.into_iter().flatten().for_each(|(key, value)| self.insert(key, value));
        }
        Some(value)
    }
}

impl<K, V> Default for OrderedMap<K, V> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn it_behaves_as_a_list(steps in vec((0..3, 0..12_usize), 0..300)) {
            let (mut map, mut list) = (OrderedMap::new(), Vec::new());
            for (value, (action, key)) in steps.into_iter().enumerate() {
                let place = list.iter().position(|&(known, _)| known == key);
                prop_assert_eq!(map.get(&key), place.map(|place| &list[place].1));
                match (action, place) {
                    (0, _) => prop_assert_eq!(map.nth(key), list.get(key)),
                    (1, _) => prop_assert_eq!(map.remove(&key), place.map(|place| list.remove(place).1)),
                    (_, Some(place)) => list[place].1 = value,
                    (_, None) => list.push((key, value)),
                }
                if action == 2 {
                    map.insert(key, value);
                }
                prop_assert!(map.len() == list.len() && map.iter().eq(&list));
            }
        }
    }
}

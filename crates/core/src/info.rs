//! Info objects: keys and values, in the order that the keys were first set. Both are bytes, in any encoding.

use std::ffi::{OsStr, OsString};
use std::str::FromStr;

use crate::ordered_map::OrderedMap;
use crate::{Result, ensure, error};

/// The longest key, in bytes: one less than the standard ABI's `MPI_MAX_INFO_KEY`.
pub const MAX_KEY: usize = 255;
/// The longest value, in bytes.
pub const MAX_VALUE: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct Info(OrderedMap<OsString, OsString>);

impl Info {
    pub const fn new() -> Self {
        Self(OrderedMap::new())
    }

    /// Sets a user's key, within the standard's limits.
    pub fn set(&mut self, key: &OsStr, value: &OsStr) -> Result<()> {
        check_key(key)?;
        let len = value.len();
        ensure!(len <= MAX_VALUE, InfoValue, "the value of {key:?} has {len} bytes; the limit is {MAX_VALUE}");
        self.insert_verbatim(key, value);
        Ok(())
    }

    /// Sets a key of the library's own.
    pub fn insert(&mut self, key: &str, value: impl ToString) {
        self.insert_verbatim(key, value.to_string());
    }

    pub fn insert_verbatim(&mut self, key: impl AsRef<OsStr>, value: impl Into<OsString>) {
        self.0.insert(key.as_ref().into(), value.into());
    }

    /// A value, if it is text.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.verbatim(key)?.to_str()
    }

    pub fn verbatim(&self, key: impl AsRef<OsStr>) -> Option<&OsStr> {
        self.0.get(key.as_ref()).map(OsString::as_os_str)
    }

    /// A hint's value. One that does not parse is ignored, as any hint may be.
    pub fn hint<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.trim().parse().ok()
    }

    /// Sets all of another object's keys.
    pub fn update(&mut self, other: &Self) {
        other.0.iter().for_each(|(key, value)| self.insert_verbatim(key, value));
    }

    /// The keys that have defaults, each with its value here if it has one.
    pub fn over_defaults<'a>(&self, defaults: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        defaults.into_iter().map(|(key, default)| (key, self.get(key).unwrap_or(default))).collect()
    }

    pub fn delete(&mut self, key: &OsStr) -> Result<()> {
        check_key(key)?;
        self.0.remove(key).map(drop).ok_or_else(|| error!(InfoNokey, "the info object has no key {key:?}"))
    }

    pub fn nth_key(&mut self, n: i32) -> Result<&OsStr> {
        let (len, entry) = (self.len(), self.0.nth(n as usize));
        Ok(&entry.ok_or_else(|| error!(Arg, "there is no key {n} in an info object of {len}"))?.0)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<K: AsRef<str>, V: ToString> FromIterator<(K, V)> for Info {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut info = Self::new();
        pairs.into_iter().for_each(|(key, value)| info.insert(key.as_ref(), value));
        info
    }
}

pub fn check_key(key: &OsStr) -> Result<()> {
    let len = key.len();
    ensure!((1..=MAX_KEY).contains(&len), InfoKey, "the key has {len} bytes; a key has from 1 to {MAX_KEY}");
    Ok(())
}

//! The places from which the program calls MPI, each looked up once.

use std::sync::{Arc, Mutex};

use ferry_boot::stack::{CallSite, Stack};
use rustc_hash::FxHashMap;

use super::Tools;

/// Further sites all count as one unknown.
const MOST_SITES: usize = 1 << 15;

pub struct Site {
    /// Counts a rank's sites from 0.
    pub id: u32,
    pub stack: Stack,
}

#[derive(Default)]
pub struct Sites(Mutex<FxHashMap<CallSite, Arc<Site>>>);

impl Tools {
    /// Where this thread has called MPI. It takes a few microseconds.
    pub fn site(&self) -> Arc<Site> {
        let call_site = if ferry_system::is_own_thread() { CallSite::Unknown } else { self.frontend.call_site() };
        let known = self.sites.0.lock().unwrap();
        let call_site =
            if known.len() < MOST_SITES || known.contains_key(&call_site) { call_site } else { CallSite::Unknown };
        if let Some(site) = known.get(&call_site) {
            return site.clone();
        }
        // This takes the loader's lock, which a thread that calls MPI from a constructor already holds.
        drop(known);
        let (stack, mut known) = (call_site.stack(), self.sites.0.lock().unwrap());
        let id = known.len() as u32;
        known.entry(call_site).or_insert_with(|| Arc::new(Site { id, stack })).clone()
    }
}

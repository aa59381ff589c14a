//! A window's hints.

use super::{Flavor, Window};
use crate::info::Info;

pub const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

/// The hints of the standard, and their defaults. They only relax what a window must do, and all are safe to ignore.
const DEFAULTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
];

impl Window {
    pub fn hints(&self) -> Info {
        let layout = (self.flavor == Flavor::Shared).then_some((NONCONTIGUOUS, "false"));
        self.hints.lock().unwrap().over_defaults(DEFAULTS.into_iter().chain(layout))
    }

    pub fn set_hints(&self, hints: &Info) {
        self.hints.lock().unwrap().update(hints);
    }
}

//! A window's hints.

use ferry_params::Params;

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

/// Whether the program says that it updates single elements, by the standard's hint or by Open MPI's.
pub fn wants_native_atomics(hints: &Info, params: &Params) -> bool {
    let is_fine_grained = hints.hint("mpi_accumulate_granularity").is_some_and(|bytes: u32| (1..=8).contains(&bytes));
    hints.hint("acc_single_intrinsic").unwrap_or(is_fine_grained || params.acc_single_intrinsic)
}

impl Window {
    pub fn hints(&self) -> Info {
        let layout = (self.flavor == Flavor::Shared).then_some((NONCONTIGUOUS, "false"));
        self.hints.lock().unwrap().over_defaults(DEFAULTS.into_iter().chain(layout))
    }

    pub fn set_hints(&self, hints: &Info) {
        self.hints.lock().unwrap().update(hints);
    }
}

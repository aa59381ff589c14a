//! A communicator's hints.

use super::Comm;
use crate::info::Info;

/// The hints of the standard, and their defaults. They only relax what a communicator must do.
const DEFAULTS: [(&str, &str); 5] = [
    ("mpi_assert_no_any_tag", "false"),
    ("mpi_assert_no_any_source", "false"),
    ("mpi_assert_exact_length", "false"),
    ("mpi_assert_allow_overtaking", "false"),
    ("mpi_assert_strict_persistent_collective_ordering", "false"),
];

impl Comm {
    pub fn hints(&self) -> Info {
        self.hints.lock().unwrap().over_defaults(DEFAULTS)
    }

    pub fn set_hints(&self, hints: &Info) {
        self.hints.lock().unwrap().update(hints);
    }
}

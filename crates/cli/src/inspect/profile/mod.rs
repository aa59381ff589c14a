//! A job's profile: gathering it, storing it, and saying what it comes to.

mod findings;
mod format;
#[cfg(test)]
mod fuzz;
mod lateness;
mod page;
mod recorder;
mod report;
mod tables;

pub use self::format::{flows, seconds_in_mpi};
pub use self::recorder::Recorder;
pub use self::report::write_report;

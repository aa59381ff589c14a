//! Collectives among the ranks of one host, through their [boards](ferry_transport::Boards).
//!
//! A rank writes data once, on its own board, and each rank that needs it copies or combines it straight from there. Short
//! data lies beside its flag and follows the [tree of domains](crate::comm::DomainTree). Long data goes a chunk at a time,
//! so that it stays in the caches, and enters each socket once.

mod broadcast;
mod exchange;
mod fan;
mod gather;
mod phase;
mod reduce;
mod scan;
mod shape;

use ferry_engine::LONGEST_EAGER_FROM_GPU;

pub use self::broadcast::broadcast;
pub use self::exchange::{allgather, alltoall};
pub use self::fan::{allgather_short, barrier, reduce_short};
pub use self::gather::{gather, scatter_short};
pub use self::reduce::{fits_board, reduce_long};
pub use self::scan::{scan_long, scan_short};
use crate::datatype::Buffer;

/// Whether a block should go as a message, since a board takes no more than `longest`, or it lies on a GPU. A message from
/// there passes the processor by.
#[inline]
fn prefers_message(len: usize, longest: usize, block: impl FnOnce() -> Buffer) -> bool {
    len > LONGEST_EAGER_FROM_GPU && (len > longest || block().device().is_some())
}

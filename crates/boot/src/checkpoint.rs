//! What the launcher asks of a rank that has a network, whose sockets no process image can hold.
//!
//! The rank listens at [`socket_name`]. Each [`Order`] has a connection of its own, so that none is open while the image
//! is taken, and is answered by an [`Answer`].

use serde::{Deserialize, Serialize};

/// What a rank publishes its network's address under. The launcher forgets these values when the ranks close.
pub const ADDRESS_KEY: &str = "network";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    /// Stop using the network.
    Hold,
    /// Every rank holds: take in what is on its way, and close.
    Close,
    /// Go on, after reopening if need be.
    Release,
}

/// A refusal gives its reason.
pub type Answer = Result<(), String>;

pub fn socket_name(job: u64, rank: u32) -> String {
    format!("ferry-rank-{job:016x}-{rank}")
}

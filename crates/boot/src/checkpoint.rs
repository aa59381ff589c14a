//! What the launcher asks of a rank that has a network, whose sockets no process image can hold.
//!
//! The rank listens at [`socket_name`]. Each [`NetworkCommand`] has a connection of its own, so that none is open
//! while the image is taken, and is answered by an [`NetworkAck`].

use serde::{Deserialize, Serialize};

/// What a rank publishes its network's address under. The launcher forgets these values when the ranks close.
pub const ADDRESS_KEY: &str = "network";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum NetworkCommand {
    /// Stop using the network.
    Hold,
    /// Receive what is in flight, and close. Sent only once every rank has acknowledged `Hold`.
    Close,
    /// Go on, after reopening if need be.
    Release,
}

/// A refusal gives its reason.
pub type NetworkAck = Result<(), String>;

pub fn socket_name(job: u64, rank: u32) -> String {
    format!("ferry-rank-{job:016x}-{rank}")
}

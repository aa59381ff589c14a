//! Checkpoints: what `mpirun`, its nodes and `ferry checkpoint` all need.
//!
//! `launch/checkpoint.rs` leads the hosts through the steps, and `node/checkpoint` carries them out.

mod criu;
mod files;
mod plan;
mod store;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use self::criu::Criu;
pub use self::files::{KeptFile, WrittenFile};
pub use self::plan::CheckpointPlan;
pub use self::store::{
    CheckpointDraft, Checksum, StoredCheckpoint, create_private_file, create_private_folder, mark_finished,
};

/// From `ferry checkpoint` to `mpirun`. Their versions may differ, so this and [`CheckpointReply`] never change.
#[derive(Serialize, Deserialize)]
pub struct CheckpointRequest {
    pub directory: PathBuf,
    pub stop: bool,
    /// The path of CRIU, in place of the job's parameter `criu`.
    pub criu: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub enum CheckpointReply {
    /// Asks for the request.
    Listening,
    Progress(String),
    Outcome(Result<String, String>),
}

//! What MPI means, a module a chapter.

pub mod datatype;
pub mod error;
pub mod group;
pub mod info;
pub mod network;
pub mod op;
pub mod topology;

pub use error::{Class, Error, Result};

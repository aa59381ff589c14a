//! What MPI means, a module a chapter.

pub mod error;

pub use error::{Class, Error, Result};

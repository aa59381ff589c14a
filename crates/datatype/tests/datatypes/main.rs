//! Datatypes and operations, held to naive versions of themselves.

mod examples;
mod naive;
mod operations;
mod properties;

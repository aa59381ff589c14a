//! Every test that runs a real job, in one binary so that it links once.

mod launcher;
mod parameters;

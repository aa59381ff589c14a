//! Every test that runs a real job, in one binary so that it links once.

mod clusters;
mod endings;
mod launcher;
mod loading;
mod other_launchers;
mod parameters;

//! Every test that runs a real job, in one binary so that it links once.

mod abis;
mod build_systems;
mod checkpoints;
mod clusters;
mod collectives;
mod communicators;
mod datatypes;
mod diagnosis;
mod dynamic;
mod endings;
mod environment;
mod examples;
mod failures;
mod files;
mod fortran;
mod launcher;
mod loading;
mod manual;
mod messages;
mod networks;
mod one_sided;
mod other_launchers;
mod parameters;
mod procedures;
mod profiling;
mod strain;

//! The core against real machines, simulated ones and random ones.
#![cfg(test)]

mod choosing;
mod corpus;
mod discovery;
mod grants;
mod health;
mod jobs;
mod layout;
mod machines;
mod nics;
mod pairing;
mod parsers;
mod placement;
mod pods;
mod samples;
mod usage;

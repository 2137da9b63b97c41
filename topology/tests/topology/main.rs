//! The core against real machines, simulated ones and random ones.
#![cfg(test)]

mod checks;
mod choosing;
mod corpus;
mod discovery;
mod exports;
mod fleet;
mod grants;
mod health;
mod jobs;
mod layout;
mod machines;
mod nics;
mod pairing;
mod parsers;
mod pinning;
mod placement;
mod pods;
mod samples;
mod snapshots;
mod usage;

//! The core against real machines, simulated ones and random ones.
#![cfg(test)]

mod checks;
mod choosing;
mod confinement;
mod corpus;
mod data_direct;
mod discovery;
mod dpus;
mod exports;
mod fabric;
mod faults;
mod fleet;
mod grants;
mod health;
mod jobs;
mod layout;
mod machines;
mod nccl_dumps;
mod neighbors;
mod nics;
mod pairing;
mod parsers;
mod pinning;
mod placement;
mod pods;
mod port_links;
mod port_wait;
mod samples;
mod snapshots;
mod usage;
mod watched_node;

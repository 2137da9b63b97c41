//! The core against real machines, simulated ones and random ones.
#![cfg(test)]

mod choosing;
mod corpus;
mod discovery;
mod grants;
mod health;
mod layout;
mod machines;
mod nics;
mod pairing;
mod parsers;
mod placement;

//! Moves veth links between network namespaces that the tests make, on the real kernel.
#![cfg(test)]

mod commands;
mod crashes;
mod loans;
mod neighbors;
mod net;
mod node;
mod random;
mod refusals;

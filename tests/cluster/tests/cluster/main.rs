//! Topo on real clusters. These tests need root, so they run only with `--include-ignored`.
#![cfg(test)]

mod allocation;
mod bed;
mod chart;
mod cpus;
mod crashes;
mod handover;
mod hardware;
mod health;
mod network;
mod pod;
mod restarts;
mod runtime;

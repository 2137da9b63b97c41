//! What Topo makes of the real NCCL, in jobs that need no cluster.
#![cfg(test)]

mod machines;
mod picture;
mod ras;
mod releases;
mod training;
mod verdicts;

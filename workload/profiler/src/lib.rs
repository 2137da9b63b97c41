//! A profiler plugin for NCCL and RCCL, which counts into a shared file of a fixed [`layout`].
//!
//! It runs inside users' jobs. So it has no standard library, and with that no allocator, lock or
//! unwinding. All that is unsafe is in the two private modules, around the [`Recorder`].
#![no_std]

#[allow(unsafe_code, reason = "the library calls it with raw pointers")]
mod abi;
pub mod layout;
#[allow(unsafe_code, reason = "it calls the C library")]
mod process;
mod recorder;

pub use recorder::{FlowCounter, Recorder};

/// The name of the shared library.
pub const LIBRARY: &str = "libtopo_profiler.so";

//! What is fuzzed: each of Topo's parsers, followed by what uses its result.
//!
//! The targets are plain functions, so that tests can run them. Only the program `topo-fuzzer`
//! links libFuzzer; `topo-fuzz` builds and starts that.

mod machines;
mod mutation;
mod targets;

use anyhow::Result;

pub use mutation::mutate;
pub use targets::TARGETS;

/// Inputs to start from.
pub type Seeds = Vec<Vec<u8>>;

/// One kind of input.
pub struct Target {
    /// Its name on the command line.
    pub name: &'static str,
    /// None for input that is refused. A panic is a finding.
    pub run: fn(&[u8]) -> Option<()>,
    /// Inputs of the project's own, of which none is refused.
    pub seeds: fn() -> Result<Seeds>,
    /// Further ones from the corpus of published files, if that is there.
    pub published: fn() -> Result<Seeds>,
    /// The longest input, in KiB. Longer seeds are left out.
    pub kibibytes: usize,
}

impl Target {
    /// The variable that tells `topo-fuzzer` its target, since its arguments are libFuzzer's.
    pub const VARIABLE: &str = "TOPO_FUZZ_TARGET";

    /// The target with this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }
}

//! libFuzzer around one target. `topo-fuzz` builds it with the flags that it needs.
#![no_main]

use std::sync::LazyLock;

use fastrand::Rng;
use libfuzzer_sys::{fuzz_mutator, fuzz_target, fuzzer_mutate};
use topo_fuzz::Target;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = std::env::var(Target::VARIABLE).unwrap_or_default();
    Target::named(&name).expect("the variable names a target")
});

fuzz_target!(|input: &[u8]| {
    (TARGET.run)(input);
});

fuzz_mutator!(|buffer: &mut [u8], length: usize, most: usize, seed: u32| {
    let mut rng = Rng::with_seed(seed.into());
    if rng.bool() {
        return fuzzer_mutate(buffer, length, most);
    }
    let mut input = buffer[..length].to_vec();
    topo_fuzz::mutate(&mut input, &mut rng);
    input.truncate(most);
    buffer[..input.len()].copy_from_slice(&input);
    input.len()
});

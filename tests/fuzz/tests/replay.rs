//! Keeps the targets fit for fuzzing, without libFuzzer.
#![cfg(test)]

use fastrand::Rng;
use topo_fuzz::{TARGETS, mutate};

#[test]
fn each_seed_gets_to_the_end_of_its_target() {
    for target in TARGETS {
        let seeds = (target.seeds)().unwrap();
        assert!(!seeds.is_empty(), "{}", target.name);
        for seed in seeds {
            let text = String::from_utf8_lossy(&seed);
            assert!(
                seed.len() <= target.kibibytes << 10,
                "{}: {} bytes",
                target.name,
                seed.len()
            );
            assert_eq!((target.run)(&seed), Some(()), "{}: {text}", target.name);
        }
    }
}

#[test]
fn mutated_seeds_make_no_target_panic_and_many_get_through() {
    let (rng, mut through) = (&mut Rng::with_seed(1), 0);
    for target in TARGETS {
        for seed in (target.seeds)().unwrap().iter().cycle().take(16) {
            let mut input = seed.clone();
            mutate(&mut input, rng);
            through += usize::from(input != *seed && (target.run)(&input).is_some());
        }
    }
    assert!(through > 4 * TARGETS.len(), "{through}");
}

//! What differs between boots and between machines of one model: kernel numbers and identifiers.

use std::hash::{DefaultHasher, Hash, Hasher};

use fastrand::Rng;

/// Everything that follows from [`Options::seed`](super::Options::seed).
#[derive(Clone, Copy)]
pub struct Boot {
    pub seed: u64,
}

impl Boot {
    /// The items in the order in which a driver comes across them; as given for seed 0.
    pub fn probe_order<T>(self, driver: &str, items: impl IntoIterator<Item = T>) -> Vec<T> {
        let mut items = Vec::from_iter(items);
        if self.seed != 0 {
            self.random(driver).shuffle(&mut items);
        }
        items
    }

    /// A number that identifies `subject` and is never 0.
    pub fn serial(self, subject: impl Hash) -> u64 {
        self.random(subject).u64(1..)
    }

    pub fn uuid(self, subject: impl Hash) -> String {
        let digits = format!("{:032x}", self.random(subject).u128(..));
        [0..8, 8..12, 12..16, 16..20, 20..32]
            .map(|group| &digits[group])
            .join("-")
    }

    fn random(self, subject: impl Hash) -> Rng {
        let mut hasher = DefaultHasher::new();
        (self.seed, subject).hash(&mut hasher);
        Rng::with_seed(hasher.finish())
    }
}

//! What a client's script says of each rail.

use std::collections::BTreeMap;
use std::fmt;

/// Of what perftest has said, in characters.
const MAX_ERROR: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome {
    /// In Gb/s.
    Passed(u32),
    Slow(u32),
    /// With perftest's first line.
    Failed(String),
}

impl Outcome {
    /// By rail.
    pub fn all_in(log: &str) -> BTreeMap<u32, Self> {
        let lines = Vec::from_iter(log.lines());
        let read = |at: usize| {
            let (rail, verdict) = lines[at].strip_prefix("rail ")?.split_once(": ")?;
            let outcome = match Vec::from_iter(verdict.split(' '))[..] {
                ["ok,", gbps, ..] => Self::Passed(gbps.parse().ok()?),
                ["SLOW,", gbps, ..] => Self::Slow(gbps.parse().ok()?),
                ["FAILED"] => {
                    let mut said = lines[at + 1..]
                        .iter()
                        .take_while(|line| !line.starts_with("rail "))
                        .map(|line| line.trim());
                    let is_error = |line: &&str| {
                        [
                            "error",
                            "fail",
                            "couldn't",
                            "unable",
                            "not found",
                            "no such",
                        ]
                        .iter()
                        .any(|word| line.to_lowercase().contains(word))
                    };
                    let first = said
                        .clone()
                        .find(is_error)
                        .or(said.find(|line| !line.is_empty()));
                    Self::Failed(
                        first
                            .unwrap_or("it has timed out")
                            .chars()
                            .take(MAX_ERROR)
                            .collect(),
                    )
                }
                _ => return None,
            };
            Some((rail.parse().ok()?, outcome))
        };
        (0..lines.len()).filter_map(read).collect()
    }

    pub fn gbps(&self) -> Option<u32> {
        match self {
            Self::Passed(gbps) | Self::Slow(gbps) => Some(*gbps),
            Self::Failed(_) => None,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed(gbps) => write!(f, "{gbps} Gb/s"),
            Self::Slow(gbps) => write!(f, "only {gbps} Gb/s"),
            Self::Failed(said) => f.write_str(said),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rail_has_its_rate_or_the_first_error() {
        let log = "rail 0: ok, 391 Gb/s\nrail 1: SLOW, 197 of 400 Gb/s\nrail 2: FAILED\ninitializing CUDA\n Couldn't allocate MR\nrail 3: FAILED\n\nrail x: ok, 1\n";
        let all = Outcome::all_in(log)
            .into_iter()
            .map(|(rail, outcome)| format!("{rail} {outcome}"));
        assert_eq!(
            Vec::from_iter(all),
            [
                "0 391 Gb/s",
                "1 only 197 Gb/s",
                "2 Couldn't allocate MR",
                "3 it has timed out"
            ]
        );
    }
}

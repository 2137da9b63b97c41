//! The times in the daemons' own logs, which no polling blurs.

use std::time::Duration;

use anyhow::Result;
use topo_rig::{Daemon, Host};

pub struct Log(String);

impl Log {
    pub fn read(node: &Host, daemon: Daemon) -> Result<Self> {
        Ok(Self(std::fs::read_to_string(node.log(daemon))?))
    }

    /// The time from each line that `begins` to the next that `ends`.
    pub fn spans(
        &self,
        begins: impl Fn(&str) -> bool,
        ends: impl Fn(&str) -> bool,
    ) -> Vec<Duration> {
        let (mut spans, mut start) = (Vec::new(), None);
        for line in self.0.lines() {
            if ends(line) {
                // A span across midnight is left out.
                spans.extend(
                    start
                        .take()
                        .and_then(|start| time_of_day(line)?.checked_sub(start)),
                );
            } else if begins(line) {
                start = time_of_day(line);
            }
        }
        spans
    }
}

/// Both `I1225 18:28:43.443038 …` and `time="2026-12-25T18:28:52.780398193Z" …`.
fn time_of_day(line: &str) -> Option<Duration> {
    let clock = line.get(line.find(':')?.checked_sub(2)?..)?;
    let mut parts = clock.split(|c: char| !c.is_ascii_digit() && c != '.');
    let mut next = || parts.next()?.parse::<f64>().ok();
    Some(Duration::from_secs_f64(
        next()? * 3600.0 + next()? * 60.0 + next()?,
    ))
}

//! Logs, counters and verdicts.
#![cfg(test)]

mod corpus;
mod counters;
mod evidence;
mod logs;
mod nics;
mod phases;
mod ras;
mod verdicts;

use topo_collectives::Worker;
use topo_collectives::evidence::{Evidence, Notes};
use topo_collectives::log::Reader;
use topo_collectives::verdict::Verdict;
use topo_topology::join;

fn workers(log: &[u8]) -> Vec<Worker> {
    let mut reader = Reader::new(1 << 20);
    reader.feed(log).unwrap();
    reader.finish().unwrap().0
}

/// Each as its kind, its cause and its ranks, after a question mark if it is suspected.
fn outline(evidence: &Evidence) -> String {
    let one = |verdict: Verdict| {
        let ranks = join(verdict.culprits.iter().filter_map(|it| it.rank), ",");
        format!(
            "{} {} {}{ranks}",
            verdict.kind,
            verdict.cause,
            if verdict.suspected { "?" } else { "" }
        )
    };
    join(Verdict::all_of(evidence).into_iter().map(one), "; ")
}

fn evidence(log: &[u8]) -> Evidence {
    let mut reader = Reader::new(1 << 20);
    reader.feed(log).unwrap();
    Notes::evidence([(None, &reader.notes())], |_| true)
}

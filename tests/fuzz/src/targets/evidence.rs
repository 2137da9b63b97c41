//! The answers of NCCL's RAS, and the dumps of PyTorch's Flight Recorder.

use std::collections::BTreeMap;

use anyhow::Result;
use topo_collectives::evidence::flight_recorder::{self, Dump};
use topo_collectives::evidence::ras::Answer;
use topo_collectives::evidence::{Evidence, Wait};
use topo_collectives::verdict::Verdict;

use super::nothing;
use crate::{Seeds, Target};

pub const RAS: Target = Target {
    name: "ras",
    run: ras,
    seeds: answers,
    published: nothing,
    kibibytes: 8,
};

/// As a pickle or as JSON. The same dump stands for two ranks of three.
pub const DUMP: Target = Target {
    name: "flight-recorder",
    run: dump,
    seeds: dumps,
    published: nothing,
    kibibytes: 16,
};

fn ras(bytes: &[u8]) -> Option<()> {
    judge(Answer::read(bytes).ok()?.waits)
}

fn dump(bytes: &[u8]) -> Option<()> {
    let read = |rank| match Dump::is_pickle(bytes) {
        true => Some((rank, Dump::from_pickle(bytes).ok()?)),
        false => Some((
            rank,
            Dump::from_json(&serde_json::from_slice(bytes).ok()?).ok()?,
        )),
    };
    judge(flight_recorder::waits(&BTreeMap::from([
        read(0)?,
        read(2)?,
    ])))
}

fn judge(waits: Vec<Wait>) -> Option<()> {
    Verdict::all_of(&Evidence {
        waits,
        ..Evidence::default()
    })
    .first()
    .map(drop)
}

/// From the real NCCL.
fn answers() -> Result<Seeds> {
    Ok(vec![
        include_bytes!("../../seeds/ras.txt").into(),
        include_bytes!("../../seeds/ras.json").into(),
    ])
}

/// From the real PyTorch.
fn dumps() -> Result<Seeds> {
    Ok(vec![
        include_bytes!("../../seeds/dump.pickle").into(),
        include_bytes!("../../seeds/dump.json").into(),
    ])
}

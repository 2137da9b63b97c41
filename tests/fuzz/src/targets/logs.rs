//! NCCL's logs, on their way from a file or a container to the operator's picture of a job.

use std::io::{Read, Write};
use std::sync::Arc;

use anyhow::{Context, Result};
use fastrand::Rng;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use topo_collectives::evidence::Notes;
use topo_collectives::log::{ContainerLog, Reader, export};
use topo_collectives::verdict::{ContainerEvidence, Symptoms, Verdict};
use topo_collectives::{Communicator, Journal, Report, Shape, Source, Worker, assemble, picture};
use topo_sim::{NcclLog, failure_log};

use super::{nothing, published};
use crate::{Seeds, Target, machines};

/// What an agent keeps for one GPU.
pub const ROOM: usize = 16 << 10;
pub const RARE_LINES: &str = include_str!("../../seeds/rare-lines.txt");

pub const NCCL: Target = Target {
    name: "nccl-log",
    run: saved_log,
    seeds: logs,
    published: published_pieces,
    kibibytes: 24,
};

pub const CONTAINER: Target = Target {
    name: "container-log",
    run: container_log,
    seeds: container_logs,
    published: nothing,
    kibibytes: 8,
};

/// The text that a journal has packed.
pub const JOURNAL: Target = Target {
    name: "journal",
    run: journal,
    seeds: journal_texts,
    published: nothing,
    kibibytes: 8,
};

/// A log inside JSON.
pub const EXPORT: Target = Target {
    name: "log-export",
    run: exported_log,
    seeds: exports,
    published: nothing,
    kibibytes: 8,
};

fn exported_log(bytes: &[u8]) -> Option<()> {
    match export::read(bytes, bytes).ok()? {
        export::Content::Lines(lines) => lines.first().map(drop),
        export::Content::Dump(_) => None,
    }
}

fn exports() -> Result<Seeds> {
    let text = failures();
    let docker = text.lines().map(|line| {
        format!(
            "{}\n",
            serde_json::json!({"log": line, "time": "2026-12-31T03:07:09Z"})
        )
    });
    let loki = Vec::from_iter(text.lines().map(|line| ["1790000000000000000", line]));
    Ok(vec![
        String::from_iter(docker).into(),
        format!("{:#}", serde_json::json!({"values": loki})).into(),
    ])
}

fn failures() -> String {
    let lines = [
        failure_log::warning(0, "NET/IB: Got completion from peer 10.0.0.2<47> with status=12 hca mlx5_0"),
        failure_log::out_of_memory(2),
        failure_log::timeouts([0, 1]),
        failure_log::dump_signal(2, 11),
        failure_log::root_cause(2, -9),
        "srun: error: host-0: task 2: Killed\nmpirun noticed that process rank 2 with PID 7 on node host-0 exited on signal 9\n".into(),
    ];
    lines.concat()
}

fn saved_log(log: &[u8]) -> Option<()> {
    let communicators = assemble(&workers(log, usize::MAX)?);
    assert_eq!(
        communicators,
        assemble(&workers(log, 97)?),
        "read in pieces"
    );
    draw(&communicators)
}

fn workers(log: &[u8], piece: usize) -> Option<Vec<Worker>> {
    let mut reader = Reader::new(ROOM);
    (log.chunks(piece).try_for_each(|bytes| reader.feed(bytes))).ok()?;
    Verdict::all_of(&Notes::evidence([(None, &reader.notes())], |_| true));
    Some(reader.finish().ok()?.0)
}

fn container_log(records: &[u8]) -> Option<()> {
    let mut log = ContainerLog::new(ROOM);
    (records.chunks(97).try_for_each(|bytes| log.feed(bytes))).ok()?;
    let mut report = Report::default();
    report.hear(&log.reader.workers(), machines::TOPOLOGIES.last()?);
    let evidence = ContainerEvidence {
        report: &report,
        is_busy: true,
    };
    Symptoms::of(&[evidence], false);
    show(report)
}

fn journal(text: &[u8]) -> Option<()> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(text).ok()?;
    show(Report {
        journal: Some(Journal(encoder.finish().ok()?.into())),
        ..Report::default()
    })
}

/// None if the report tells of no communicator.
pub fn show(report: Report) -> Option<()> {
    let sources = [Source {
        report: Arc::new(report),
        node: "node".into(),
        nics: vec![("mlx5_0".into(), Default::default())],
    }];
    draw(&picture(&sources, None).ok()?)?;
    draw(&picture(&sources, Some(1)).ok()?)
}

fn draw(communicators: &[Communicator]) -> Option<()> {
    for communicator in communicators {
        let members = &communicator.members;
        assert!(members.is_sorted_by(|a, b| a.rank < b.rank));
        assert!(members.iter().all(|one| one.rank < communicator.ranks));
        for shape in [Shape::Ring, Shape::Tree, Shape::Mesh] {
            communicator.arrows(0, shape);
        }
    }
    communicators.first().map(drop)
}

fn logs() -> Result<Seeds> {
    let rng = &mut Rng::with_seed(1);
    let job = NcclLog::new(rng, 2, 2);
    let shuffled = job.interleaved(rng, |rank| format!("\x1b[3{}m", rank % 8));
    let logs = [
        job.lines[0].join("\n"),
        shuffled.join("\n"),
        RARE_LINES.into(),
        job.lines[0].join("\n") + &failures(),
    ];
    Ok(logs.map(Vec::from).into())
}

fn published_pieces() -> Result<Seeds> {
    let logs = published("../nccl-logs", "log")?;
    Ok(logs
        .iter()
        .flat_map(|log| log.chunks(8 << 10))
        .map(Vec::from)
        .collect())
}

fn container_logs() -> Result<Seeds> {
    let records = |line: &str| {
        let (start, end) = line.split_at(20);
        format!("2026-01-01T00:00:00Z stdout P {start}\nT stderr F other\nT stdout F {end}\n")
    };
    let job = NcclLog::new(&mut Rng::with_seed(1), 2, 2);
    let of_job = String::from_iter(job.lines[0].iter().map(|line| records(line)));
    let rare = String::from_iter(RARE_LINES.lines().map(records));
    Ok(vec![of_job.into(), rare.into()])
}

fn journal_texts() -> Result<Seeds> {
    let workers = workers(RARE_LINES.as_bytes(), usize::MAX).context("the log is refused")?;
    let journal = Journal::pack(&workers).context("the journal is too large")?;
    // A journal ends with a flush, which to a decoder is too early.
    let bytes = std::io::BufReader::new(DeflateDecoder::new(&journal.0[..])).bytes();
    Ok(vec![bytes.map_while(Result::ok).collect()])
}

//! A job's communicators and verdicts from saved logs, answers of NCCL's RAS, and Flight Recorder dumps.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Cursor, Read, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use topo_api::Collectives;
use topo_collectives::evidence::flight_recorder::{self, Dump};
use topo_collectives::evidence::{Notes, ras};
use topo_collectives::log::Reader;
use topo_collectives::log::export::{self, Content, MAX_DOCUMENT};
use topo_collectives::verdict::Verdict;
use topo_collectives::{Communicator, Worker, assemble};
use topo_topology::{Code, Finding, Severity};

/// Enough for 16,384 ranks with 64 channels.
const ROOM: usize = 8 << 20;
/// A file's form shows within this many bytes.
const START: u64 = 8 << 10;
const MAX_DEPTH: usize = 8;

#[derive(Default)]
struct Saved {
    workers: Vec<Worker>,
    notes: Vec<Notes>,
    answers: Vec<ras::Answer>,
    dumps: BTreeMap<u32, Dump>,
    facts: usize,
}

/// With one channel, or all.
pub fn read(paths: &[PathBuf], channel: Option<u32>) -> Result<Collectives> {
    let (mut saved, mut seen) = (Saved::default(), BTreeSet::new());
    for path in paths {
        saved.add(path, MAX_DEPTH, &mut seen)?;
    }
    let mut evidence = Notes::evidence(saved.notes.iter().map(|notes| (None, notes)), |_| true);
    evidence.waits.extend(flight_recorder::waits(&saved.dumps));
    // Counts differ for a moment in any job, so of several answers only the waits that stay count.
    if let [.., last] = &saved.answers[..] {
        let stays = |wait: &&_| {
            saved
                .answers
                .iter()
                .rev()
                .take(2)
                .all(|it| it.waits.contains(wait))
        };
        evidence
            .waits
            .extend(last.waits.iter().filter(stays).cloned());
    }
    let (mut communicators, verdicts) = (assemble(&saved.workers), Verdict::all_of(&evidence));
    ensure!(
        communicators.len() + verdicts.len() + saved.dumps.len() + saved.answers.len() > 0,
        "no log line mentions a communicator, a timeout or a failure; run the job with NCCL_DEBUG=INFO, and save its log from the start"
    );
    let findings = saved.notes.iter().any(|it| it.is_folded).then(folded);
    for communicator in &mut communicators {
        communicator.findings.extend(findings.clone());
        channel
            .into_iter()
            .for_each(|channel| keep_channel(communicator, channel));
    }
    Ok(Collectives {
        communicators,
        verdicts,
        notes: Vec::new(),
    })
}

fn folded() -> Finding {
    let message =
        "Ray has folded lines that differ only in their numbers, so most ranks' lines are missing.";
    Severity::Info
        .finding(Code::LogFolded, "log", message)
        .fix("Run with RAY_DEDUP_LOGS=0, or give the workers' own log files.")
}

fn keep_channel(communicator: &mut Communicator, channel: u32) {
    communicator.links.retain(|link| link.channel == channel);
    let rings = (0..)
        .zip(&mut communicator.rings)
        .filter(|(own, _)| *own != channel);
    rings.for_each(|(_, ring)| ring.clear());
    let trees = (0..)
        .zip(&mut communicator.trees)
        .filter(|(own, _)| *own != channel);
    trees.for_each(|(_, tree)| tree.clear());
}

impl Saved {
    /// A file that is named twice would claim each rank twice.
    fn add(&mut self, path: &Path, depth: usize, seen: &mut BTreeSet<PathBuf>) -> Result<()> {
        let name = || path.display().to_string();
        if !seen.insert(path.canonicalize().unwrap_or(path.to_owned())) {
            return Ok(());
        }
        if !path.is_dir() {
            return self.add_file(path).with_context(name);
        }
        let depth = depth
            .checked_sub(1)
            .with_context(|| format!("{} lies more than {MAX_DEPTH} folders deep", name()))?;
        let entries =
            fs::read_dir(path).and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
        let entries: BTreeSet<PathBuf> = entries.with_context(name)?;
        // The Flight Recorder keeps a pipe beside its dumps, which would never end.
        let mut readable = entries
            .iter()
            .filter(|path| path.is_file() || path.is_dir());
        readable.try_for_each(|path| self.add(path, depth, seen))
    }

    fn add_file(&mut self, path: &Path) -> Result<()> {
        let is_packed = path
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("gz"));
        let bytes: Box<dyn Read> = match is_packed {
            _ if path == "-" => Box::new(stdin()),
            true => Box::new(MultiGzDecoder::new(File::open(path)?)),
            false => Box::new(File::open(path)?),
        };
        let (start, bytes) = peek(bytes)?;
        if Dump::is_pickle(&start) {
            return self.add_dump(path, Dump::from_pickle(&whole(bytes)?)?);
        }
        // PowerShell saves a command's output as UTF-16.
        let (start, text) = peek(
            DecodeReaderBytesBuilder::new()
                .utf8_passthru(true)
                .strip_bom(true)
                .build(bytes),
        )?;
        if ras::Answer::is_one(&start) {
            self.answers
                .push(ras::Answer::read(text.take(MAX_DOCUMENT))?);
            return Ok(());
        }
        let lines = match export::read(&start, text)? {
            Content::Dump(json) => return self.add_dump(path, Dump::from_json(&json)?),
            Content::Lines(lines) => lines,
        };
        let mut reader = Reader::new(ROOM - self.facts);
        for line in lines {
            reader.feed(&line.text)?;
            reader.date(|| Some(line.time?.as_second()));
        }
        reader.flush()?;
        self.notes.push(reader.notes());
        let (workers, room) = reader.finish()?;
        self.workers.extend(workers);
        self.facts = ROOM - room;
        Ok(())
    }

    /// Only its name says whose a dump is.
    fn add_dump(&mut self, path: &Path, dump: Dump) -> Result<()> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let number = name
            .rsplit(|c: char| !c.is_ascii_digit())
            .find(|it| !it.is_empty());
        let rank = number.and_then(|it| it.parse().ok());
        let rank =
            rank.context("the last number in a dump's name must be its rank, as PyTorch names it")?;
        ensure!(
            self.dumps.insert(rank, dump).is_none(),
            "two dumps are of rank {rank}; pass only the dumps of a single hang"
        );
        Ok(())
    }
}

/// The first bytes, and all of them.
fn peek(mut input: impl Read) -> Result<(Vec<u8>, impl BufRead)> {
    let mut start = Vec::new();
    input.by_ref().take(START).read_to_end(&mut start)?;
    Ok((
        start.clone(),
        BufReader::with_capacity(256 << 10, Cursor::new(start).chain(input)),
    ))
}

fn whole(input: impl Read) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_DOCUMENT,
        "a dump may have at most {} MiB",
        MAX_DOCUMENT >> 20
    );
    Ok(bytes)
}

//! Communicators from saved logs.

use std::fs::File;
use std::io::{Read, stdin};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use topo_collectives::log::Reader;
use topo_collectives::{Communicator, Worker, assemble};

/// Enough for 16,384 ranks with 64 channels.
const ROOM: usize = 8 << 20;

/// With one channel, or all.
pub fn read(paths: &[PathBuf], channel: Option<u32>) -> Result<Vec<Communicator>> {
    let (mut workers, mut room, mut seen) = (Vec::new(), ROOM, Vec::new());
    for path in paths {
        // A file that is named twice would claim each rank twice.
        let real = path.canonicalize().unwrap_or(path.clone());
        if !seen.contains(&real) {
            workers.extend(read_one(path, &mut room).with_context(|| path.display().to_string())?);
            seen.push(real);
        }
    }
    let mut communicators = assemble(&workers);
    ensure!(
        !communicators.is_empty(),
        "no line tells of a communicator; run the job with NCCL_DEBUG=INFO, and save its log from the start"
    );
    for communicator in &mut communicators {
        let is_other = |own: u32| channel.is_some_and(|wanted| wanted != own);
        communicator.links.retain(|link| !is_other(link.channel));
        (0..)
            .zip(&mut communicator.rings)
            .filter(|(own, _)| is_other(*own))
            .for_each(|(_, ring)| ring.clear());
        (0..)
            .zip(&mut communicator.trees)
            .filter(|(own, _)| is_other(*own))
            .for_each(|(_, tree)| tree.clear());
    }
    Ok(communicators)
}

fn read_one(path: &Path, room: &mut usize) -> Result<Vec<Worker>> {
    let bytes: Box<dyn Read> = match path.extension() {
        _ if path == "-" => Box::new(stdin()),
        Some(ending) if ending.eq_ignore_ascii_case("gz") => {
            Box::new(MultiGzDecoder::new(File::open(path)?))
        }
        _ => Box::new(File::open(path)?),
    };
    // PowerShell saves a command's output as UTF-16.
    let mut text = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes);
    let (mut reader, mut buffer) = (Reader::new(*room), vec![0; 256 << 10]);
    while let length @ 1.. = text.read(&mut buffer)? {
        reader.feed(&buffer[..length])?;
    }
    let workers;
    (workers, *room) = reader.finish()?;
    Ok(workers)
}

//! Archives of a machine's files, and snapshots of those.
//!
//! Hardly a mutation survives gzip's and tar's checksums, so the input is packed here.

use std::io::{Read, Write};

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};
use topo_topology::read::{self, Input};

use super::{nothing, published};
use crate::{Seeds, Target, machines};

const BLOCK: usize = 512;
/// Ends an entry of a listing, which is the letter of its type in tar, its path, a line break, and
/// its content or its link's target.
const END: &[u8] = b"\x1e\n";

/// A tar file, or a gzip file as it is.
pub const BYTES: Target = Target {
    name: "archive",
    run: bytes,
    seeds: tiny_archives,
    published: nothing,
    kibibytes: 16,
};

/// A listing, which is a twentieth of its tar file.
pub const ENTRIES: Target = Target {
    name: "snapshot",
    run: entries,
    seeds: simulated_listings,
    published: published_listings,
    kibibytes: 64,
};

fn bytes(input: &[u8]) -> Option<()> {
    let packed = match input {
        [0x1f, 0x8b, ..] => input.to_vec(),
        tar => gzip(&with_checksums(tar)).ok()?,
    };
    machines::accepted(read::bytes(&packed)).map(drop)
}

fn entries(listing: &[u8]) -> Option<()> {
    let packed = gzip(&tar(listing).ok()?).ok()?;
    let input = Input::of(&packed).ok()?;
    let machine = machines::accepted(input.read())?;
    let snapshot = input.snapshot().ok()??;
    let copy = machines::accepted(read::bytes(&snapshot)).expect("a snapshot reads back");
    assert_eq!(copy.numa_nodes, machine.numa_nodes);
    machines::exercise(machine)
}

fn with_checksums(tar: &[u8]) -> Vec<u8> {
    let mut tar = tar.to_vec();
    for block in tar.chunks_exact_mut(BLOCK) {
        let mut header = Header::from_byte_slice(block).clone();
        if header.cksum().is_ok() {
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    tar
}

fn gzip(content: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(content)?;
    Ok(encoder.finish()?)
}

fn tar(listing: &[u8]) -> Result<Vec<u8>> {
    let mut tar = Builder::new(Vec::new());
    for entry in listing.split(|&byte| byte == END[0]) {
        let mut parts = entry.trim_ascii_start().splitn(2, |&byte| byte == b'\n');
        let (Some([kind, path @ ..]), Some(content)) = (parts.next(), parts.next()) else {
            continue;
        };
        let (mut header, kind) = (Header::new_gnu(), EntryType::new(*kind));
        header.set_entry_type(kind);
        if kind.is_symlink() || kind.is_hard_link() {
            header.set_size(0);
            tar.append_link(&mut header, str::from_utf8(path)?, str::from_utf8(content)?)?;
        } else {
            header.set_size(content.len() as u64);
            tar.append_data(&mut header, str::from_utf8(path)?, content)?;
        }
    }
    Ok(tar.into_inner()?)
}

/// Of its snapshot, which has only what is read.
fn listing(input: &Input) -> Result<Vec<u8>> {
    let snapshot = input.snapshot()?.context("it has no snapshot")?;
    let mut listing = Vec::new();
    for entry in tar::Archive::new(GzDecoder::new(&snapshot[..])).entries()? {
        let mut entry = entry?;
        listing.push(entry.header().entry_type().as_byte());
        listing.extend(
            entry
                .path_bytes()
                .iter()
                .skip_while(|&&byte| byte != b'/')
                .skip(1),
        );
        listing.push(b'\n');
        listing.extend(entry.link_name_bytes().unwrap_or_default().iter());
        entry.read_to_end(&mut listing)?;
        listing.extend(END);
    }
    Ok(listing)
}

fn simulated_listings() -> Result<Seeds> {
    machines::of_roots(|root| listing(&Input::open(root)?))
}

fn published_listings() -> Result<Seeds> {
    let archives = [published("sysfs", "gz")?, published("kfd", "gz")?].concat();
    (archives.iter().map(|archive| listing(&Input::of(archive)?))).collect()
}

fn tiny_archives() -> Result<Seeds> {
    let long = "long".repeat(30);
    let entries = [
        format!("0{long}/online\n0-3"),
        format!("2sys/devices/system/cpu\n../../../{long}"),
        format!("1sys/devices/system/node/node0/cpulist\n{long}/online"),
        "xpax\n12 path=sys\n".to_owned(),
        "5folder\n".to_owned(),
        "0topo-snapshot\nversion 1\nproc/cpuinfo\tPermission denied".to_owned(),
    ];
    let tar = tar(&entries.map(Vec::from).join(END))?;
    Ok(vec![gzip(&tar)?, tar])
}

//! A capture that is small and names nobody: a .tar.gz with one folder.
//!
//! The folder has a manifest, and either the files that Topo reads, each cut down to what it uses,
//! or a NodeTopology. The manifest's first line is the version. Each further line is a file that
//! could not be read, a tab, and the error.

mod pseudonyms;
mod record;
mod reduce;

use std::collections::BTreeMap;
use std::io;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

pub use pseudonyms::Pseudonyms;

use super::archive::Archive;
use super::{Content, Known, ReadError, Source, Tree};
use record::{Entry, Recorder};

pub(super) const MANIFEST: &str = "topo-snapshot";
const VERSION: &str = "version 1";
const OBJECT: &str = "nodetopology.json";
const FOLDER: &str = "snapshot";

/// A snapshot of a NodeTopology's JSON, from which the caller has taken all names.
pub fn of_object(json: String) -> io::Result<Vec<u8>> {
    pack(
        BTreeMap::from([(OBJECT.to_owned(), Entry::File(json.into()))]),
        String::new(),
    )
}

/// A snapshot of a machine's files. None if it would not read back the same, as when the files'
/// links lead out of the tree.
pub(super) fn of_files(tree: &dyn Tree) -> Result<Option<Vec<u8>>, ReadError> {
    let recorder = Recorder::new(tree);
    let original = super::whole(&recorder, &Known::default())?;
    let (entries, failures) = recorder.finish();
    let mut names = Pseudonyms::default();
    let mut scrubbed = |(path, entry): (String, Entry)| {
        let entry = match entry {
            Entry::File(content) => Entry::File(reduce::file(&path, &content, &mut names)),
            Entry::Link(target) => Entry::Link(names.apply(&target)),
            Entry::Folder => Entry::Folder,
        };
        (names.apply(&path), entry)
    };
    let entries = entries.into_iter().map(&mut scrubbed).collect();
    let failures = String::from_iter(
        failures
            .iter()
            .map(|(path, error)| format!("{path}\t{error}\n")),
    );
    let packed = pack(entries, names.apply(&failures))?;
    let expected = names.apply(&format!("{original:?}"));
    let is_faithful = matches!(super::bytes(&packed), Ok(Source::Machine(copy)) if format!("{copy:?}") == expected);
    Ok(is_faithful.then_some(packed))
}

fn pack(mut entries: BTreeMap<String, Entry>, failures: String) -> io::Result<Vec<u8>> {
    entries.insert(
        MANIFEST.to_owned(),
        Entry::File(format!("{VERSION}\n{failures}").into()),
    );
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::best()));
    for (path, entry) in entries {
        let (kind, mode, content) = match &entry {
            Entry::Folder => (EntryType::Directory, 0o755, &[][..]),
            Entry::Link(_) => (EntryType::Symlink, 0o777, &[][..]),
            Entry::File(content) => (EntryType::Regular, 0o644, &content[..]),
        };
        let (mut header, path) = (Header::new_gnu(), format!("{FOLDER}/{path}"));
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        match &entry {
            Entry::Link(target) => tar.append_link(&mut header, path, target)?,
            _ => tar.append_data(&mut header, path, content)?,
        }
    }
    tar.into_inner()?.finish()
}

/// Takes any archive of a machine's files, a snapshot or not.
pub(super) fn unpack(compressed: &[u8]) -> Result<Content<'static>, ReadError> {
    let archive = Archive::unpack(compressed)?;
    let manifest = archive.text(MANIFEST).unwrap_or(VERSION.to_owned());
    let mut lines = manifest.lines();
    if lines.next() != Some(VERSION) {
        return Err(ReadError::Invalid(
            "a snapshot from a later version of Topo; upgrade kubectl-topo".into(),
        ));
    }
    if let Some(object) = archive.text(OBJECT).filter(|_| archive.exists(MANIFEST)) {
        return Ok(Content::Text(object));
    }
    let failure = |(path, error): (&str, &str)| (path.to_owned(), error.to_owned());
    let failures = lines
        .filter_map(|line| line.split_once('\t'))
        .map(failure)
        .collect();
    Ok(Content::Files(Box::new(Replay { archive, failures })))
}

/// Fails to read what could not be read when the snapshot was taken.
struct Replay {
    archive: Archive,
    failures: BTreeMap<String, String>,
}

impl Tree for Replay {
    fn read_start(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>> {
        match self.failures.get(path) {
            Some(error) => Err(io::Error::other(error.clone())),
            None => self.archive.read_start(path, bytes),
        }
    }

    fn entries(&self, path: &str) -> Vec<String> {
        self.archive.entries(path)
    }

    fn link(&self, path: &str) -> Option<String> {
        self.archive.link(path)
    }

    fn exists(&self, path: &str) -> bool {
        self.archive.exists(path)
    }
}

//! A .tar.gz of sysfs, held in memory so that nothing in it can touch the disk.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::rc::Rc;

use flate2::read::MultiGzDecoder;
use tar::EntryType;

use super::snapshot::MANIFEST;
use super::tree::Tree;
use super::{ReadError, limits};

pub const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
/// Names looked up on the way to one file, links included. Real paths take a few dozen.
const MAX_STEPS: usize = 512;
const MAX_PATH_BYTES: usize = 4096;
const TOP: usize = 0;

pub struct Archive {
    nodes: Vec<Node>,
    /// The folder that holds `sys/`.
    root: usize,
}

struct Node {
    parent: usize,
    children: BTreeMap<String, usize>,
    content: Content,
}

/// Hard links share it.
#[derive(Clone)]
enum Content {
    Folder,
    File(Rc<[u8]>),
    Link(Rc<str>),
}

impl Archive {
    pub fn unpack(compressed: &[u8]) -> Result<Self, ReadError> {
        let top = Node {
            parent: TOP,
            children: BTreeMap::new(),
            content: Content::Folder,
        };
        let mut archive = Self {
            nodes: vec![top],
            root: TOP,
        };
        let mut stream = MultiGzDecoder::new(compressed).take(limits::UNPACKED_BYTES);
        let outcome = archive.add_entries(&mut stream);
        if stream.limit() == 0 {
            return Err(too_large());
        }
        outcome?;
        archive.root = archive.find_root().ok_or(ReadError::NoSysfs)?;
        Ok(archive)
    }

    fn add_entries(&mut self, stream: &mut impl Read) -> Result<(), ReadError> {
        let mut tar = tar::Archive::new(&mut *stream);
        for (count, entry) in (1..).zip(tar.entries().map_err(ReadError::Archive)?) {
            ReadError::check(count, limits::ARCHIVE_ENTRIES, "archive entries")?;
            match entry {
                // The tar library's own complaint about the first header: this is some other file.
                Err(error) if count == 1 && error.kind() == io::ErrorKind::Other => {
                    return Err(ReadError::Foreign);
                }
                entry => self.add(entry.map_err(ReadError::Archive)?)?,
            }
        }
        // The checksum comes last.
        io::copy(stream, &mut io::sink()).map_err(ReadError::Archive)?;
        Ok(())
    }

    fn add(&mut self, mut entry: tar::Entry<'_, impl Read>) -> Result<(), ReadError> {
        let text = |bytes: &[u8]| {
            ReadError::check(bytes.len(), MAX_PATH_BYTES, "bytes for a path")?;
            Ok::<_, ReadError>(String::from_utf8_lossy(bytes).into_owned())
        };
        let path = text(&entry.path_bytes())?;
        let target = text(&entry.link_name_bytes().unwrap_or_default())?;
        let escape = || ReadError::Escape(path.chars().take(120).collect());
        let depth = components(&path).count();
        if path.starts_with('/') || components(&path).any(|name| name == "..") {
            return Err(escape());
        }
        let deepest = depth.max(components(&target).count());
        ReadError::check(deepest, limits::DEPTH, "levels of folders")?;
        if entry.size() > limits::UNPACKED_BYTES {
            return Err(too_large());
        }

        let content = match entry.header().entry_type() {
            EntryType::Directory => Content::Folder,
            EntryType::Symlink if escapes(&target, depth.saturating_sub(1)) => return Err(escape()),
            EntryType::Symlink => Content::Link(target.into()),
            EntryType::Link if escapes(&target, 0) => return Err(escape()),
            EntryType::Link => match self.stored_at(&target) {
                Some(original) => self.nodes[original].content.clone(),
                None => return Ok(()),
            },
            EntryType::Regular if entry.size() <= limits::ATTRIBUTE_BYTES => {
                let mut content = Vec::new();
                entry
                    .read_to_end(&mut content)
                    .map_err(ReadError::Archive)?;
                Content::File(content.into())
            }
            _ => return Ok(()),
        };
        let node = components(&path).fold(TOP, |parent, name| self.child(parent, name));
        self.nodes[node].content = content;
        ReadError::check(self.nodes.len(), limits::ARCHIVE_ENTRIES, "archive entries")
    }

    fn child(&mut self, parent: usize, name: &str) -> usize {
        if let Some(&existing) = self.nodes[parent].children.get(name) {
            return existing;
        }
        let new = self.nodes.len();
        self.nodes[parent].children.insert(name.to_owned(), new);
        self.nodes.push(Node {
            parent,
            children: BTreeMap::new(),
            content: Content::Folder,
        });
        new
    }

    /// People pack the root's content, or the folder that holds it.
    fn find_root(&self) -> Option<usize> {
        let holds = |node: usize, name| self.nodes[node].children.contains_key(name);
        let holds_sys = |&node: &usize| holds(node, "sys") || holds(node, MANIFEST);
        let folders = self.nodes[TOP].children.values().copied();
        std::iter::once(TOP).chain(folders).find(holds_sys)
    }

    /// A hard link names an earlier entry exactly.
    fn stored_at(&self, path: &str) -> Option<usize> {
        components(path).try_fold(TOP, |parent, name| {
            self.nodes[parent].children.get(name).copied()
        })
    }

    fn find(&self, path: &str, follow_last: bool) -> Option<&Node> {
        let mut pending: Vec<&str> = components(path).rev().collect();
        let (mut current, mut steps) = (self.root, pending.len());
        while let Some(name) = pending.pop() {
            let next = match name {
                ".." => self.nodes[current].parent,
                name => *self.nodes[current].children.get(name)?,
            };
            match &self.nodes[next].content {
                Content::Link(_) if steps > MAX_STEPS => return None,
                Content::Link(target) if follow_last || !pending.is_empty() => {
                    steps += components(target).count();
                    pending.extend(components(target).rev());
                }
                _ => current = next,
            }
        }
        Some(&self.nodes[current])
    }
}

impl Tree for Archive {
    fn read_start(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>> {
        match self.find(path, true).map(|node| &node.content) {
            Some(Content::File(content)) => {
                Ok(content[..content.len().min(bytes as usize)].to_vec())
            }
            Some(_) => Err(io::ErrorKind::IsADirectory.into()),
            None => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn entries(&self, path: &str) -> Vec<String> {
        let folder = self.find(path, true).into_iter();
        folder
            .flat_map(|node| node.children.keys())
            .cloned()
            .collect()
    }

    fn link(&self, path: &str) -> Option<String> {
        match &self.find(path, false)?.content {
            Content::Link(target) => Some(target.to_string()),
            _ => None,
        }
    }

    fn exists(&self, path: &str) -> bool {
        self.find(path, true).is_some()
    }
}

pub(super) fn components(path: &str) -> impl DoubleEndedIterator<Item = &str> {
    path.split('/').filter(|name| !matches!(*name, "" | "."))
}

/// Whether `target`, followed from a folder `depth` levels down, leaves the archive.
fn escapes(target: &str, depth: usize) -> bool {
    let step = |depth: usize, name| match name {
        ".." => depth.checked_sub(1),
        _ => Some(depth + 1),
    };
    target.starts_with('/') || components(target).try_fold(depth, step).is_none()
}

fn too_large() -> ReadError {
    ReadError::Limit {
        limit: limits::UNPACKED_BYTES >> 20,
        unit: "MiB for an unpacked archive",
    }
}

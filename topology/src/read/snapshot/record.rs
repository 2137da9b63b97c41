//! Notes what a reader looks at, with the links on the way there.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use crate::read::Tree;
use crate::read::archive::components;

/// The kernel's own limit for one path.
const MAX_LINKS: usize = 40;

pub enum Entry {
    /// Also stands for what was only listed.
    Folder,
    File(Vec<u8>),
    Link(String),
}

pub struct Recorder<'a> {
    tree: &'a dyn Tree,
    /// By the path that has no link in it.
    entries: RefCell<BTreeMap<String, Entry>>,
    /// By the path that was asked for.
    failures: RefCell<BTreeMap<String, String>>,
}

impl<'a> Recorder<'a> {
    pub fn new(tree: &'a dyn Tree) -> Self {
        Self {
            tree,
            entries: RefCell::default(),
            failures: RefCell::default(),
        }
    }

    pub fn finish(self) -> (BTreeMap<String, Entry>, BTreeMap<String, String>) {
        (self.entries.into_inner(), self.failures.into_inner())
    }

    /// Where a path leads. Notes each link that it follows.
    fn follow(&self, path: &str) -> Option<String> {
        let names = |path: &str| Vec::from_iter(components(path).rev().map(str::to_owned));
        let (mut pending, mut real, mut links) = (names(path), Vec::new(), 0);
        while let Some(name) = pending.pop() {
            if name == ".." {
                real.pop()?;
                continue;
            }
            real.push(name);
            let here = real.join("/");
            if let Some(target) = self.tree.link(&here) {
                links += 1;
                real.pop().filter(|_| links <= MAX_LINKS)?;
                pending.extend(names(&target));
                self.note(here, Entry::Link(target));
            }
        }
        Some(real.join("/"))
    }

    fn note(&self, place: String, entry: Entry) {
        let mut entries = self.entries.borrow_mut();
        let known = entries.entry(place).or_insert(Entry::Folder);
        match (&*known, &entry) {
            (_, Entry::Folder) => {}
            (Entry::File(longer), Entry::File(start)) if longer.len() >= start.len() => {}
            _ => *known = entry,
        }
    }

    fn note_at(&self, path: &str, entry: Entry) {
        if let Some(place) = self.follow(path) {
            self.note(place, entry);
        }
    }
}

impl Tree for Recorder<'_> {
    fn read_start(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>> {
        let content = self.tree.read_start(path, bytes);
        match &content {
            Ok(content) => self.note_at(path, Entry::File(content.clone())),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => drop(
                self.failures
                    .borrow_mut()
                    .insert(path.to_owned(), error.to_string()),
            ),
        }
        content
    }

    fn entries(&self, path: &str) -> Vec<String> {
        let names = self.tree.entries(path);
        if let Some(folder) = names.first().and_then(|_| self.follow(path)) {
            for name in &names {
                self.note(format!("{folder}/{name}"), Entry::Folder);
            }
        }
        names
    }

    fn link(&self, path: &str) -> Option<String> {
        let target = self.tree.link(path)?;
        self.follow(path);
        Some(target)
    }

    fn exists(&self, path: &str) -> bool {
        let exists = self.tree.exists(path);
        if exists {
            self.note_at(path, Entry::Folder);
        }
        exists
    }
}

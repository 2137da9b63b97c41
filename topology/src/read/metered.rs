//! Bounds what is read from a capture. Through links, a small one can show the same large file or
//! folder in a million places.

use std::cell::Cell;
use std::io;

use super::{ReadError, Tree, limits};

/// What a look at a path, or a name in a folder, counts as besides its own bytes.
const OVERHEAD: usize = 64;

struct Metered<'a> {
    tree: &'a dyn Tree,
    bytes: Cell<usize>,
}

/// Runs `reader` on a tree that looks empty once the limit is reached, which is then the error.
pub fn within_limit<T>(
    tree: &dyn Tree,
    reader: impl FnOnce(&dyn Tree) -> Result<T, ReadError>,
) -> Result<T, ReadError> {
    let metered = Metered {
        tree,
        bytes: Cell::new(0),
    };
    let outcome = reader(&metered);
    match metered.bytes.get() {
        ..=limits::READ_BYTES => outcome,
        _ => Err(ReadError::Limit {
            limit: limits::READ_BYTES as u64 >> 20,
            unit: "MiB read from a capture",
        }),
    }
}

impl Metered<'_> {
    fn count(&self, bytes: usize) {
        self.bytes.update(|sum| sum.saturating_add(bytes));
    }

    fn admit(&self, path: &str) -> Option<&dyn Tree> {
        self.count(OVERHEAD + path.len());
        (self.bytes.get() <= limits::READ_BYTES).then_some(self.tree)
    }
}

impl Tree for Metered<'_> {
    fn read_start(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>> {
        let tree = self.admit(path).ok_or(io::ErrorKind::NotFound)?;
        let content = tree.read_start(path, bytes)?;
        self.count(content.len());
        Ok(content)
    }

    fn entries(&self, path: &str) -> Vec<String> {
        let names = self
            .admit(path)
            .map_or(Vec::new(), |tree| tree.entries(path));
        self.count(names.iter().map(|name| OVERHEAD + name.len()).sum());
        names
    }

    fn link(&self, path: &str) -> Option<String> {
        let target = self.admit(path)?.link(path)?;
        self.count(target.len());
        Some(target)
    }

    fn exists(&self, path: &str) -> bool {
        self.admit(path).is_some_and(|tree| tree.exists(path))
    }
}

//! Tells cheaply that a scan would find what the last one did.
//!
//! Most of a machine's thousand files change only when a device or a CPU comes or goes, which the
//! others show too. So a scan records what those others said, and the next one asks them first.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use topo_topology::read::Tree;

/// A change in these alone waits for the next whole scan.
const STEADY_FOLDERS: [&str; 3] = ["/topology/", "/cache/", "/counters/"];
const STEADY_FILES: [&str; 16] = [
    "carrier_down_count",
    "class",
    "current_link_speed",
    "current_link_width",
    "device",
    "ibdev",
    "information",
    "max_link_speed",
    "max_link_width",
    "node_guid",
    "numa_node",
    "product_name",
    "sys_image_guid",
    "unique_id",
    "vendor",
    "vpd",
];

#[derive(Default)]
pub struct FileSamples(BTreeMap<(String, Question), Answer>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Question {
    Start(u64),
    Entries,
    Driver,
    Exists,
}

#[derive(PartialEq)]
enum Answer {
    Start(Option<Vec<u8>>),
    Entries(Vec<String>),
    Driver(Option<String>),
    Exists(bool),
}

impl FileSamples {
    /// Runs a scan, and records its answers.
    pub fn of<T>(tree: &dyn Tree, scan: impl FnOnce(&dyn Tree) -> T) -> (Self, T) {
        let noting = RecordingTree {
            tree,
            notes: RefCell::default(),
        };
        let result = scan(&noting);
        (noting.notes.into_inner(), result)
    }

    pub fn still_hold(&self, tree: &dyn Tree) -> bool {
        self.0.iter().all(|((path, question), before)| {
            *before
                == match question {
                    Question::Start(bytes) => Answer::Start(tree.read_start(path, *bytes).ok()),
                    Question::Entries => Answer::Entries(tree.list(path)),
                    Question::Driver => Answer::Driver(tree.link(path)),
                    Question::Exists => Answer::Exists(tree.exists(path)),
                }
        })
    }
}

struct RecordingTree<'a> {
    tree: &'a dyn Tree,
    notes: RefCell<FileSamples>,
}

impl RecordingTree<'_> {
    /// Of two answers the first is kept, since the scan may have built on it.
    fn note(&self, path: &str, question: Question, answer: impl FnOnce() -> Answer) {
        if !is_steady(path) {
            let notes = &mut self.notes.borrow_mut().0;
            notes
                .entry((path.to_owned(), question))
                .or_insert_with(answer);
        }
    }
}

fn is_steady(path: &str) -> bool {
    let name = path.rsplit('/').next().unwrap_or(path);
    // AMD's list of nodes is in a folder `topology` too, and changes with a GPU's partitions.
    STEADY_FILES.contains(&name)
        || name != "nodes" && STEADY_FOLDERS.iter().any(|folder| path.contains(folder))
}

impl Tree for RecordingTree<'_> {
    fn read_start(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>> {
        let content = self.tree.read_start(path, bytes);
        self.note(path, Question::Start(bytes), || {
            Answer::Start(content.as_ref().ok().cloned())
        });
        content
    }

    fn entries(&self, path: &str) -> Vec<String> {
        let names = self.tree.list(path);
        self.note(path, Question::Entries, || Answer::Entries(names.clone()));
        names
    }

    fn link(&self, path: &str) -> Option<String> {
        let target = self.tree.link(path);
        if path.ends_with("/driver") {
            self.note(path, Question::Driver, || Answer::Driver(target.clone()));
        }
        target
    }

    fn exists(&self, path: &str) -> bool {
        let exists = self.tree.exists(path);
        self.note(path, Question::Exists, || Answer::Exists(exists));
        exists
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use topo_sim::{Description, Options};
    use topo_topology::read::{self, Folder, Known};

    use super::*;

    #[test]
    fn a_few_files_show_every_fault_that_cannot_wait() {
        let device =
            |address: &str, file: &str| format!("sys/bus/pci/devices/0000:{address}{file}");
        let root = tempfile::tempdir().unwrap();
        let (machine, tree) = (Description::named("mi300x").unwrap(), Folder(root.path()));
        machine.render(root.path(), &Options::default()).unwrap();
        let scan = |tree: &dyn Tree| {
            let machine = read::files(tree, &Known::default()).unwrap();
            read::health_signals(tree, &machine);
            machine
        };
        let (notes, found) = FileSamples::of(&tree, scan);
        assert!(notes.0.len() < 200, "{}", notes.0.len());
        let port = format!("/infiniband/{}/ports/1", found.nics[0].name());
        let changing = [
            device("05:00.0", "/config"),
            device("05:00.0", "/driver"),
            device("05:00.0", "/ras/aca_umc"),
            device("05:00.0", ""),
            device("09:00.0", &format!("{port}/state")),
            device("09:00.0", &format!("{port}/rate")),
            "sys/class/kfd/kfd/topology/nodes/5".to_owned(),
            "sys/devices/system/cpu/online".to_owned(),
        ];
        let aside = root.path().join("aside");
        for path in changing.map(|path| root.path().join(path)) {
            assert!(notes.still_hold(&tree));
            fs::rename(&path, &aside).unwrap();
            assert!(!notes.still_hold(&tree), "{}", path.display());
            fs::rename(&aside, &path).unwrap();
        }
    }
}

//! Reads a live sysfs and procfs, where a driver can block any read for ever.
//!
//! Such a read cannot be interrupted. So a thread that is stuck in one is left behind, and another
//! does its work. To the others, that device's files read as they last did.

use std::cell::Cell;
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};

use topo_topology::PciAddress;
use topo_topology::read::{Folder, Tree};

/// How long one read may hold up the rest.
const PATIENCE: Duration = Duration::from_millis(100);
/// The same for a file whose content is not known yet. A NIC's product data takes a second.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// The many files on CPUs and memory, which no driver serves.
const KERNELS_OWN: &str = "sys/devices/system/";

/// The sysfs and procfs under one root.
#[derive(Clone)]
pub struct Sysfs {
    root: PathBuf,
    remembers: bool,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// By lane, the read that is under way. There is one at most, which bounds the threads.
    calls: HashMap<String, Call>,
    contents: HashMap<String, Content>,
}

struct Call {
    thread: ThreadId,
    path: String,
    since: Instant,
}

struct Content {
    bytes: Result<Vec<u8>, (ErrorKind, String)>,
    is_in_use: bool,
}

/// A read that has not returned.
#[derive(Debug, PartialEq)]
pub struct Hang {
    /// Its PCI address, or else its folder.
    pub device: String,
    /// The file, from the root.
    pub path: String,
}

impl Sysfs {
    /// A device that hangs keeps the values that it last had.
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            remembers: true,
            state: Arc::default(),
        }
    }

    /// For counters, whose last values would be wrong now: a device that hangs is unreadable.
    pub fn without_memory(root: PathBuf) -> Self {
        Self {
            remembers: false,
            ..Self::new(root)
        }
    }

    /// Like [`glance`](Self::glance), and then forgets the files that are no longer read.
    pub fn read<T: Send + 'static>(
        &self,
        job: impl Fn(&dyn Tree) -> T + Send + Sync + 'static,
    ) -> io::Result<T> {
        self.glance(job).inspect(|_| self.forget_unused())
    }

    /// The result of `job`, which is started anew whenever all its runs are stuck.
    pub fn glance<T: Send + 'static>(
        &self,
        job: impl Fn(&dyn Tree) -> T + Send + Sync + 'static,
    ) -> io::Result<T> {
        let job = Arc::new(job);
        let (sender, results) = mpsc::channel();
        let mut runs: Vec<JoinHandle<()>> = Vec::new();
        loop {
            for ended in runs.extract_if(.., |run| run.is_finished()) {
                ended
                    .join()
                    .map_err(|_| io::Error::other("the sysfs scan has crashed"))?;
            }
            if runs.iter().all(|run| self.is_stuck(run.thread().id())) {
                let (sysfs, job, sender) = (self.clone(), job.clone(), sender.clone());
                runs.push(thread::Builder::new().spawn(move || {
                    let view = View {
                        sysfs,
                        has_gaps: Cell::new(false),
                    };
                    let result = job(&view);
                    if !view.has_gaps.get() {
                        // Another run may have been quicker.
                        let _ = sender.send(result);
                    }
                })?);
            }
            if let Ok(result) = results.recv_timeout(PATIENCE / 2) {
                return Ok(result);
            }
        }
    }

    /// The reads that have taken longer than `timeout` so far.
    pub fn hangs(&self, timeout: Duration) -> Vec<Hang> {
        let state = self.state();
        let hung = state
            .calls
            .values()
            .filter(|call| call.since.elapsed() > timeout);
        let hang = |call: &Call| Hang {
            device: device_of(&call.path).to_owned(),
            path: call.path.clone(),
        };
        hung.map(hang).collect()
    }

    fn is_stuck(&self, thread: ThreadId) -> bool {
        let is_overdue = |call: &Call| call.thread == thread && call.since.elapsed() > PATIENCE;
        self.state().calls.values().any(is_overdue)
    }

    fn forget_unused(&self) {
        let mut state = self.state();
        if state.calls.is_empty() {
            state
                .contents
                .retain(|_, content| std::mem::take(&mut content.is_in_use));
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The files as one run of a job sees them.
struct View {
    sysfs: Sysfs,
    /// It has gone without a file that is likely to be known soon.
    has_gaps: Cell<bool>,
}

impl View {
    fn folder(&self) -> Folder<'_> {
        Folder(&self.sysfs.root)
    }

    fn read_now(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>> {
        let mut content = Vec::with_capacity(4096);
        let file = File::open(self.sysfs.root.join(path))?;
        file.take(bytes).read_to_end(&mut content)?;
        Ok(content)
    }
}

impl Tree for View {
    fn read_start(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>> {
        if path.starts_with(KERNELS_OWN) {
            return self.read_now(path, bytes);
        }
        let lane = lane_of(path);
        let mut state = self.sysfs.state();
        if let Some(since) = state.calls.get(lane).map(|call| call.since) {
            let Some(last) = state.contents.get_mut(path) else {
                self.has_gaps
                    .update(|has| has || self.sysfs.remembers && since.elapsed() < FIRST_PATIENCE);
                return Err(io::Error::new(
                    ErrorKind::TimedOut,
                    "its driver does not answer",
                ));
            };
            last.is_in_use = true;
            return last
                .bytes
                .clone()
                .map_err(|(kind, text)| io::Error::new(kind, text));
        }
        let call = Call {
            thread: thread::current().id(),
            path: path.to_owned(),
            since: Instant::now(),
        };
        state.calls.insert(lane.to_owned(), call);
        drop(state);

        let result = self.read_now(path, bytes);
        let mut state = self.sysfs.state();
        state.calls.remove(lane);
        if self.sysfs.remembers {
            let bytes = result
                .as_ref()
                .cloned()
                .map_err(|error| (error.kind(), error.to_string()));
            state.contents.insert(
                path.to_owned(),
                Content {
                    bytes,
                    is_in_use: true,
                },
            );
        }
        result
    }

    // No driver is called for these three.

    fn entries(&self, path: &str) -> Vec<String> {
        self.folder().entries(path)
    }

    fn link(&self, path: &str) -> Option<String> {
        self.folder().link(path)
    }

    fn exists(&self, path: &str) -> bool {
        self.folder().exists(path)
    }
}

/// The files that wait for each other. The PCI core serves `config`, which so tells that a device has
/// left the bus while its driver hangs, and NVIDIA's `information` is apart from sysfs.
fn lane_of(path: &str) -> &str {
    match path.rsplit('/').next() {
        Some("config" | "information") => path,
        _ => device_of(path),
    }
}

fn device_of(path: &str) -> &str {
    let address = path
        .split('/')
        .find(|name| name.contains(':') && name.parse::<PciAddress>().is_ok());
    address.unwrap_or_else(|| path.rsplit_once('/').map_or(path, |(folder, _)| folder))
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use rustix::fs::{CWD, Mode, mkfifoat};

    use super::*;

    const FILES: [&str; 4] = [
        "0000:01:00.0/a",
        "0000:01:00.0/b",
        "0000:02:00.0/a",
        "0000:03:00.0/a",
    ];

    fn write_all(root: &Path, text: &str) {
        for file in FILES.map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
    }

    /// Opening a named pipe blocks until it has a writer.
    fn block(file: &Path) {
        fs::remove_file(file).unwrap();
        mkfifoat(CWD, file, Mode::RWXU).unwrap();
    }

    fn read_all(sysfs: &Sysfs) -> [String; 4] {
        let job = |tree: &dyn Tree| FILES.map(|file| tree.text(file).unwrap_or_default());
        sysfs.read(job).unwrap()
    }

    fn hung(sysfs: &Sysfs) -> Vec<String> {
        let mut paths = Vec::from_iter(
            sysfs
                .hangs(Duration::ZERO)
                .into_iter()
                .map(|hang| hang.path),
        );
        paths.sort();
        paths
    }

    #[test]
    fn devices_that_hang_keep_their_last_values_while_the_others_are_read() {
        let folder = tempfile::tempdir().unwrap();
        let (root, sysfs) = (folder.path(), Sysfs::new(folder.path().to_owned()));
        write_all(root, "old");
        assert_eq!(read_all(&sysfs), ["old"; 4]);

        write_all(root, "new");
        block(&root.join(FILES[0]));
        block(&root.join(FILES[2]));
        for _ in 0..3 {
            assert_eq!(read_all(&sysfs), ["old", "old", "old", "new"]);
            assert_eq!(hung(&sysfs), [FILES[0], FILES[2]]);
        }

        for file in [FILES[0], FILES[2]].map(|file| root.join(file)) {
            fs::rename(&file, root.join("pipe")).unwrap();
            fs::write(file, "new").unwrap();
            fs::write(root.join("pipe"), "new").unwrap();
        }
        while read_all(&sysfs) != ["new"; 4] || !hung(&sysfs).is_empty() {
            thread::sleep(PATIENCE);
        }
    }

    #[test]
    fn a_device_that_hangs_from_the_start_is_unreadable() {
        let folder = tempfile::tempdir().unwrap();
        let sysfs = Sysfs::new(folder.path().to_owned());
        write_all(folder.path(), "new");
        block(&folder.path().join(FILES[0]));
        assert_eq!(read_all(&sysfs), ["", "", "new", "new"]);
    }

    #[test]
    fn without_memory_a_device_that_hangs_has_no_values() {
        let folder = tempfile::tempdir().unwrap();
        let sysfs = Sysfs::without_memory(folder.path().to_owned());
        write_all(folder.path(), "1");
        assert_eq!(read_all(&sysfs), ["1"; 4]);
        block(&folder.path().join(FILES[0]));
        assert_eq!(read_all(&sysfs), ["", "", "1", "1"]);
    }

    #[test]
    fn the_configuration_space_is_read_while_the_driver_hangs() {
        let folder = tempfile::tempdir().unwrap();
        let (root, sysfs) = (folder.path(), Sysfs::new(folder.path().to_owned()));
        let files = [FILES[0], "0000:01:00.0/config"];
        let read = || {
            sysfs
                .read(move |tree| files.map(|file| tree.text(file).unwrap()))
                .unwrap()
        };
        write_all(root, "old");
        fs::write(root.join(files[1]), "old").unwrap();
        assert_eq!(read(), ["old"; 2]);
        block(&root.join(files[0]));
        fs::write(root.join(files[1]), "new").unwrap();
        assert_eq!(read(), ["old", "new"]);
    }
}

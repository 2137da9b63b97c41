//! The files of one run of a container. The runtime writes `RUN.log`. The kubelet renames that to
//! `RUN.log.TIME` when it is full, and later compresses it to `RUN.log.TIME.gz`.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use flate2::read::GzDecoder;

const CHUNK: usize = 64 << 10;

pub struct LogFiles {
    folder: PathBuf,
    run: Option<u32>,
    /// The time in the name of the last rotated file that has been opened or passed over.
    passed: String,
    /// With its inode, if it is the one that the runtime writes.
    open: Option<(Box<dyn Read + Send>, Option<u64>)>,
}

impl LogFiles {
    /// Those of the latest run, from the oldest that is left.
    pub fn new(folder: PathBuf) -> Self {
        let files = Self {
            folder,
            run: None,
            passed: String::new(),
            open: None,
        };
        Self {
            run: files.latest_run(),
            ..files
        }
    }

    pub fn has_restarted(&self) -> bool {
        self.latest_run() > self.run
    }

    /// An open file keeps its space on the disk.
    pub fn close(&mut self) {
        self.open = None;
    }

    /// Gives `take` about `budget` bytes at most, and returns whether those were all.
    pub fn read(&mut self, mut budget: usize, mut take: impl FnMut(&[u8])) -> bool {
        let mut buffer = vec![0; CHUNK];
        while budget > 0 {
            if self.open.is_none() {
                self.open = self.open_next();
            }
            // Asked before the read, so that nothing is lost that was written in between.
            let live = fs::metadata(self.path("")).ok().map(|file| file.ino());
            let Some((file, inode)) = &mut self.open else {
                return true;
            };
            match (file.read(&mut buffer).unwrap_or(0), *inode) {
                (0, Some(own)) if live.is_none_or(|live| live == own) => return true,
                (0, inode) => {
                    if inode.is_some() {
                        self.next_rotated();
                    }
                    (self.open, budget) = (None, budget.saturating_sub(CHUNK));
                }
                (length, _) => {
                    take(&buffer[..length]);
                    budget = budget.saturating_sub(length);
                }
            }
        }
        false
    }

    fn open_next(&mut self) -> Option<(Box<dyn Read + Send>, Option<u64>)> {
        while let Some(time) = self.next_rotated() {
            if let Ok(file) = File::open(self.path(&time)) {
                return Some((Box::new(file), None));
            }
            if let Ok(file) = File::open(self.path(&format!("{time}.gz"))) {
                return Some((Box::new(GzDecoder::new(file)), None));
            }
        }
        let file = File::open(self.path("")).ok()?;
        let inode = file.metadata().ok()?.ino();
        Some((Box::new(file), Some(inode)))
    }

    /// With the dot before it.
    fn next_rotated(&mut self) -> Option<String> {
        let start = format!("{}.log", self.run?);
        let time = |name: String| {
            Some(
                name.strip_prefix(&start)?
                    .trim_end_matches(".gz")
                    .trim_end_matches(".tmp")
                    .to_owned(),
            )
        };
        self.passed = self
            .names()
            .filter_map(time)
            .filter(|time| *time > self.passed)
            .min()?;
        Some(self.passed.clone())
    }

    fn path(&self, ending: &str) -> PathBuf {
        self.folder
            .join(format!("{}.log{ending}", self.run.unwrap_or(0)))
    }

    fn latest_run(&self) -> Option<u32> {
        self.names()
            .filter_map(|name| name.split_once(".log")?.0.parse().ok())
            .max()
    }

    fn names(&self) -> impl Iterator<Item = String> + use<> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    fn read(files: &mut LogFiles, budget: usize) -> (String, bool) {
        let mut text = Vec::new();
        let is_all = files.read(budget, |bytes| text.extend(bytes));
        (String::from_utf8(text).unwrap(), is_all)
    }

    #[test]
    fn every_byte_of_the_latest_run_comes_once_and_in_order() {
        let folder = tempfile::tempdir().unwrap();
        let path = |name: &str| folder.path().join(name);
        let append = |name: &str, text: &str| {
            let mut file = File::options()
                .append(true)
                .create(true)
                .open(path(name))
                .unwrap();
            file.write_all(text.as_bytes()).unwrap();
        };
        let mut packed = GzEncoder::new(
            File::create(path("10.log.1.gz")).unwrap(),
            Compression::fast(),
        );
        packed.write_all(b"a").unwrap();
        packed.finish().unwrap();
        for (name, text) in [("9.log", "old"), ("10.log.2", "b"), ("10.log", "c")] {
            append(name, text);
        }
        let mut files = LogFiles::new(folder.path().to_owned());
        assert_eq!(read(&mut files, 1 << 20), ("abc".into(), true));

        // The runtime writes on into the renamed file, until it is told to open a new one.
        fs::rename(path("10.log"), path("10.log.3")).unwrap();
        append("10.log.3", "d");
        assert_eq!(read(&mut files, 1 << 20), ("d".into(), true));
        for (name, text) in [("10.log.3", "e"), ("10.log.4", "f"), ("10.log", "g")] {
            append(name, text);
        }
        assert_eq!(read(&mut files, 1 << 20), ("efg".into(), true));

        append("10.log", &"h".repeat(3 * CHUNK));
        assert_eq!(read(&mut files, CHUNK), ("h".repeat(CHUNK), false));
        assert!(!files.has_restarted());
        append("11.log", "");
        assert!(files.has_restarted());
    }
}

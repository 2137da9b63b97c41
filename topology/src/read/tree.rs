//! A tree of files, on disk or in an archive.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::limits;

/// A machine's files. Paths are relative to its root, such as `sys/bus/pci/devices`.
pub trait Tree {
    /// The first `bytes` of a file, or all of a shorter one.
    fn read_start(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>>;

    /// The names in a folder, in any order. None for what is not a readable folder.
    fn entries(&self, path: &str) -> Vec<String>;

    /// Where a symbolic link points.
    fn link(&self, path: &str) -> Option<String>;

    /// Whether there is anything at `path`.
    fn exists(&self, path: &str) -> bool;

    /// A file's content.
    fn read(&self, path: &str) -> io::Result<Vec<u8>> {
        self.read_start(path, limits::ATTRIBUTE_BYTES)
    }

    /// A file's trimmed text, unless it is blank or unreadable.
    fn text(&self, path: &str) -> Option<String> {
        let text = trimmed(&self.read(path).ok()?);
        (!text.is_empty()).then_some(text)
    }

    /// The names in a folder, sorted.
    fn list(&self, path: &str) -> Vec<String> {
        let mut names = self.entries(path);
        names.sort_unstable();
        names
    }

    /// The numbers of the entries named `prefix` and a number, ascending.
    fn numbered(&self, path: &str, prefix: &str) -> Vec<u32> {
        let number = |name: String| name.strip_prefix(prefix)?.parse().ok();
        let mut numbers: Vec<u32> = self.entries(path).into_iter().filter_map(number).collect();
        numbers.sort_unstable();
        numbers
    }

    /// The last component of a link's target.
    fn link_name(&self, path: &str) -> Option<String> {
        let target = self.link(path)?;
        target.rsplit('/').next().map(str::to_owned)
    }
}

/// Some sysfs files end in a NUL.
pub fn trimmed(content: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(content);
    let padding = |character: char| character.is_whitespace() || character == '\0';
    text.trim_matches(padding).to_owned()
}

/// The files under a folder on disk.
pub struct Folder<'a>(pub &'a Path);

impl Tree for Folder<'_> {
    fn read_start(&self, path: &str, bytes: u64) -> io::Result<Vec<u8>> {
        // Without O_NONBLOCK, a named pipe in a capture would block for ever.
        let mut options = File::options();
        options.read(true).custom_flags(libc::O_NONBLOCK);
        let file = options.open(self.0.join(path))?;
        let mut content = Vec::with_capacity(4096);
        file.take(bytes).read_to_end(&mut content)?;
        Ok(content)
    }

    fn entries(&self, path: &str) -> Vec<String> {
        let entries = fs::read_dir(self.0.join(path)).into_iter().flatten();
        entries
            .map_while(Result::ok)
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect()
    }

    fn link(&self, path: &str) -> Option<String> {
        let target = fs::read_link(self.0.join(path)).ok()?;
        target.into_os_string().into_string().ok()
    }

    fn exists(&self, path: &str) -> bool {
        self.0.join(path).exists()
    }
}

//! Writes a tree to disk, over an earlier rendering if there is one.

use std::collections::BTreeSet;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, symlink};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, SFlag, makedev, mknod};

use super::tree::{DEVICE_MAJOR, Entry, Tree};

/// Lists what was rendered, so that the next rendering removes nothing else.
const MANIFEST: &str = ".rendered";

pub fn write(tree: &Tree, root: &Path, device_nodes: bool) -> Result<()> {
    let manifest = root.join(MANIFEST);
    let earlier = fs::read_to_string(&manifest).unwrap_or_default();
    let has_sysfs = fs::read_dir(root.join("sys")).is_ok_and(|mut sys| sys.next().is_some());
    ensure!(
        !has_sysfs || !earlier.is_empty(),
        "{} holds another machine",
        root.display()
    );

    let mut directories = BTreeSet::new();
    for path in tree.entries.keys() {
        directories.extend(path.match_indices('/').map(|(end, _)| &path[..end]));
    }
    let mut paths = directories.clone();
    paths.extend(tree.entries.keys().map(String::as_str));

    // Backwards, so that a directory is empty when its turn comes.
    for stale in earlier.lines().rev().filter(|path| !paths.contains(path)) {
        let stale = root.join(stale);
        // A test may have removed it already, or put files of its own inside.
        let _ = fs::remove_file(&stale).or_else(|_| fs::remove_dir(&stale));
    }
    fs::create_dir_all(root)?;
    fs::write(manifest, Vec::from_iter(paths).join("\n"))?;
    for directory in directories {
        fs::create_dir_all(root.join(directory))?;
    }
    for (path, entry) in &tree.entries {
        let path = root.join(path);
        let written = if earlier.is_empty() {
            create(&path, entry, device_nodes)
        } else {
            update(&path, entry, device_nodes)
        };
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}

fn create(path: &Path, entry: &Entry, device_nodes: bool) -> io::Result<()> {
    match entry {
        Entry::Directory => fs::create_dir_all(path),
        Entry::File(content) => fs::write(path, content),
        Entry::Link(target) => symlink(target, path),
        Entry::CharDevice { minor } if device_nodes => {
            mknod(
                path,
                SFlag::S_IFCHR,
                Mode::empty(),
                makedev(DEVICE_MAJOR, (*minor).into()),
            )?;
            fs::set_permissions(path, Permissions::from_mode(0o666))
        }
        Entry::CharDevice { .. } => fs::write(path, ""),
    }
}

/// Replaces an entry that differs in one step, since an agent may be reading the tree.
fn update(path: &Path, entry: &Entry, device_nodes: bool) -> io::Result<()> {
    let unchanged = match entry {
        Entry::Directory => return fs::create_dir_all(path),
        Entry::File(content) => fs::read(path).is_ok_and(|found| found == *content),
        Entry::Link(target) => fs::read_link(path).is_ok_and(|found| found == Path::new(target)),
        Entry::CharDevice { minor } if device_nodes => fs::metadata(path).is_ok_and(|found| {
            found.file_type().is_char_device()
                && found.rdev() == makedev(DEVICE_MAJOR, (*minor).into())
        }),
        Entry::CharDevice { .. } => path.is_file(),
    };
    if unchanged {
        return Ok(());
    }
    let draft = path.with_file_name(".draft");
    create(&draft, entry, device_nodes)?;
    fs::rename(draft, path)
}

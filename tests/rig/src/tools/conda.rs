//! Installs conda-forge packages.

use std::io::{Cursor, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rattler_conda_types::package::{FileMode, PackageFile, PathsJson};
use rattler_conda_types::{Channel, ChannelConfig, Subdir};
use zip::ZipArchive;

use super::Tools;
use super::download::Downloader;
use super::packages::Package;
use super::unpack::{destination, unpack};
use crate::files;

pub fn install(package: &Package, downloader: &Downloader, tools: &Tools) -> Result<()> {
    let config = ChannelConfig::default_with_root_dir(PathBuf::from("/"));
    let url = Channel::from_name("conda-forge", &config)
        .platform_url(Subdir::Linux64)
        .join(package.path)?;
    let archive = downloader
        .get_verified(url.as_str(), package.sha256)?
        .with_context(|| format!("{url} does not exist"))?;

    // A .conda file is a zip of two tar archives: the files, and what is known about them.
    let mut zip = ZipArchive::new(Cursor::new(archive))?;
    let stem = package.path.trim_end_matches(".conda");
    let contents = zip.by_name(&format!("pkg-{stem}.tar.zst"))?;
    unpack(zstd::Decoder::new(contents)?, package, tools)?;
    let info = zip.by_name(&format!("info-{stem}.tar.zst"))?;

    for entry in read_paths(zstd::Decoder::new(info)?)?.paths {
        if let Some(prefix) = entry.prefix_placeholder
            && prefix.file_mode == FileMode::Binary
            && let Some(path) = destination(&entry.relative_path, package, tools)
        {
            let mut binary = files::read(&path)?;
            relocate(&mut binary, prefix.placeholder.as_bytes(), tools.prefix())?;
            files::write(&path, binary)?;
        }
    }
    Ok(())
}

fn read_paths(info: impl Read) -> Result<PathsJson> {
    for entry in tar::Archive::new(info).entries()? {
        let entry = entry?;
        if entry.path()? == PathsJson::package_path() {
            return Ok(PathsJson::from_reader(entry)?);
        }
    }
    bail!("it does not list its files")
}

/// Puts `prefix` for `placeholder` in a binary's C strings, which is how runc finds its libseccomp.
/// Each string keeps its place and is padded with NULs.
fn relocate(binary: &mut [u8], placeholder: &[u8], prefix: &Path) -> Result<()> {
    let replacement = prefix.as_os_str().as_bytes();
    ensure!(
        replacement.len() < placeholder.len(),
        "the path {} is too long",
        prefix.display()
    );
    let saved = placeholder.len() - replacement.len();
    while let Some(start) = memchr::memmem::find(binary, placeholder) {
        let rest = &mut binary[start..];
        let length = memchr::memchr(0, rest).unwrap_or(rest.len());
        ensure!(length >= placeholder.len(), "its placeholder holds a NUL");
        rest[..replacement.len()].copy_from_slice(replacement);
        rest.copy_within(placeholder.len()..length, replacement.len());
        rest[length - saved..length].fill(0);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn relocation_moves_nothing_outside_the_string() {
        let mut binary = *b"a\0/build/lib:/build/x\0b";
        relocate(&mut binary, b"/build", Path::new("/new")).unwrap();
        assert_eq!(&binary, b"a\0/new/lib:/new/x\0\0\0\0\0b");
    }

    #[test]
    fn a_prefix_that_does_not_fit_is_refused() {
        assert!(relocate(&mut [], b"/b", Path::new("/long")).is_err());
    }
}

//! Prepares a program of this machine for life in an otherwise empty image.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::{Run, files};

/// What NVIDIA's library links beside libc. It is loaded at run time, so `ldd` cannot know.
const NVML_NEEDS: [&str; 5] = [
    "libdl.so.2",
    "libgcc_s.so.1",
    "libm.so.6",
    "libpthread.so.0",
    "librt.so.1",
];

/// The program without its symbols and debug information.
pub fn stripped(binary: &Path) -> Result<Vec<u8>> {
    let directory = tempfile::tempdir()?;
    let copy = directory.path().join("stripped");
    Command::new("strip")
        .arg("-o")
        .arg(&copy)
        .arg(binary)
        .run()?;
    files::read(copy)
}

/// The loader and the shared libraries, at the paths where the loader looks for them.
pub fn libraries(binary: &Path) -> Result<BTreeSet<PathBuf>> {
    // Cargo sets a library path for the programs that it runs; a container has none.
    let ldd = Command::new("ldd")
        .arg(binary)
        .env_remove("LD_LIBRARY_PATH")
        .env_remove("LD_PRELOAD")
        .env("LC_ALL", "C")
        .output()
        .context("cannot run ldd")?;
    let complaint = String::from_utf8_lossy(&ldd.stderr);
    ensure!(
        ldd.status.success() || complaint.contains("not a dynamic executable"),
        "ldd failed on {}: {}",
        binary.display(),
        complaint.trim()
    );
    let mut libraries = parse_ldd(&String::from_utf8_lossy(&ldd.stdout))
        .with_context(|| format!("{} cannot run here", binary.display()))?;
    if let Some(libc) = libraries.iter().find(|p| p.ends_with("libc.so.6")).cloned() {
        libraries.extend(NVML_NEEDS.map(|name| libc.with_file_name(name)));
    }
    Ok(libraries)
}

fn parse_ldd(listing: &str) -> Result<BTreeSet<PathBuf>> {
    if let Some(line) = listing.lines().find(|line| line.ends_with("not found")) {
        bail!("{}", line.trim());
    }
    let paths = listing.split_whitespace().filter(|w| w.starts_with('/'));
    Ok(paths.map(PathBuf::from).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_libraries_and_the_loader_but_not_the_vdso() {
        let listing = "\tlinux-vdso.so.1 (0x7ffc)\n\
                       \tlibc.so.6 => /lib/libc.so.6 (0x7f01)\n\
                       \t/lib64/ld-linux-x86-64.so.2 (0x7f02)\n";
        let expected = ["/lib/libc.so.6", "/lib64/ld-linux-x86-64.so.2"];
        assert_eq!(
            parse_ldd(listing).unwrap(),
            expected.map(PathBuf::from).into()
        );
        assert!(parse_ldd("\tstatically linked\n").unwrap().is_empty());
    }

    #[test]
    fn a_missing_library_is_named() {
        let error = parse_ldd("\tlibgone.so.1 => not found\n").unwrap_err();
        assert_eq!(error.to_string(), "libgone.so.1 => not found");
    }

    #[test]
    fn a_dynamic_program_brings_what_nvml_needs() {
        let libraries = libraries(&std::env::current_exe().unwrap()).unwrap();
        for name in NVML_NEEDS {
            assert!(
                libraries.iter().any(|p| p.ends_with(name) && p.exists()),
                "{name}"
            );
        }
    }
}

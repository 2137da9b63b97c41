//! Takes the wanted files out of a package's tar archive.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::Tools;
use super::packages::Package;

const LIBRARY_DIRECTORIES: [&str; 3] = ["lib", "lib/x86_64-linux-gnu", "usr/lib/x86_64-linux-gnu"];

pub fn unpack(tar: impl Read, package: &Package, tools: &Tools) -> Result<()> {
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        if let Some(target) = destination(&entry.path()?, package, tools) {
            entry
                .unpack(&target)
                .with_context(|| format!("cannot write {}", target.display()))?;
        }
    }
    for program in package.programs {
        let target = destination(Path::new(program), package, tools);
        ensure!(target.is_some_and(|t| t.exists()), "it has no {program}");
    }
    Ok(())
}

/// Where a file of the package goes, if it is wanted. Only its last component is used, so no path
/// in an archive can lead out of the cache.
pub fn destination(path: &Path, package: &Package, tools: &Tools) -> Option<PathBuf> {
    let path = path.strip_prefix(".").unwrap_or(path);
    let name = path.file_name()?.to_str()?;
    let directory = path.parent()?.to_str()?;
    if package.programs.contains(&path.to_str()?) {
        Some(tools.program(name))
    } else if LIBRARY_DIRECTORIES.contains(&directory) && name.contains(".so.") {
        Some(tools.lib().join(name))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tools::packages::Source;

    #[test]
    fn keeps_named_programs_and_shared_libraries() {
        let tools = Tools::at("/t".into());
        let package = Package {
            source: Source::CondaForge,
            path: "",
            sha256: "",
            programs: &["usr/sbin/nft"],
        };
        for (path, expected) in [
            ("./usr/sbin/nft", Some("/t/bin/nft")),
            (
                "./usr/lib/x86_64-linux-gnu/libz.so.1",
                Some("/t/lib/libz.so.1"),
            ),
            ("lib/libz.so.1.2", Some("/t/lib/libz.so.1.2")),
            ("lib/libz.a", None),
            ("usr/sbin/other", None),
            ("lib/../../libz.so.1", None),
        ] {
            let actual = destination(Path::new(path), &package, &tools);
            assert_eq!(actual, expected.map(PathBuf::from), "{path}");
        }
    }
}

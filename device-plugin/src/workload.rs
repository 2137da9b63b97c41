//! Puts `topo-exec` where the runtime can mount it into containers.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const PROGRAM: &str = "topo-exec";

pub fn program(state: &Path) -> PathBuf {
    state.join("bin").join(PROGRAM)
}

/// By rename, so that running containers keep the copy that they have.
pub fn install(state: &Path) -> Result<()> {
    let (source, target) = (
        std::env::current_exe()?.with_file_name(PROGRAM),
        program(state),
    );
    let folder = target.with_file_name("");
    fs::create_dir_all(&folder)?;
    let copy = tempfile::NamedTempFile::new_in(&folder)?;
    fs::copy(&source, &copy).with_context(|| source.display().to_string())?;
    fs::set_permissions(&copy, Permissions::from_mode(0o755))?;
    copy.as_file().sync_all()?;
    // The runtime makes a folder of a mount's source that someone has deleted.
    if target.is_dir() {
        fs::remove_dir(&target)?;
    }
    copy.persist(target)?;
    Ok(())
}

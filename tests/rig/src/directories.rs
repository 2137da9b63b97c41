//! Where the rig keeps things, after the XDG conventions.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

/// Downloaded tools, which all clusters share.
pub fn cache() -> Result<PathBuf> {
    under("XDG_CACHE_HOME", ".cache")
}

/// Holds one directory for each cluster.
pub fn state() -> Result<PathBuf> {
    under("XDG_STATE_HOME", ".local/state")
}

fn under(variable: &str, default_in_home: &str) -> Result<PathBuf> {
    let base = env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(default_in_home)))
        .with_context(|| format!("neither {variable} nor HOME is set"))?;
    Ok(base.join("topo"))
}

//! Folders in the user's cache that are filled once.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::{digest, directories, files};

/// A folder that `fill` has filled, now or in an earlier run. `recipe` is whatever decides its
/// content, so that checkouts with different ones can share the cache.
pub fn cached(name: &str, recipe: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = directories::cache()?;
    let folder = cache.join(format!("{name}-{}", digest::fingerprint(recipe.as_bytes())));

    files::create_directory(&cache)?;
    let lock = File::create(folder.with_added_extension("lock"));
    let lock = lock.context("cannot open the cache's lock")?;
    lock.lock().context("cannot lock the cache")?;
    let stamp = folder.join("complete");
    if !stamp.exists() {
        files::remove_tree(&folder)?;
        files::create_directory(&folder)?;
        fill(&folder)?;
        files::write(stamp, "")?;
    }
    Ok(folder)
}

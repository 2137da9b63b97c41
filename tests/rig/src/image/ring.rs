//! The stand-in for NCCL in `tests/ring`, and an image with it and a shell.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::busybox_image;
use crate::{Run, Tools, workspace};

/// The image's name. The program in it is `ring`.
pub const RING_IMAGE: &str = "localhost/ring:demo";

/// Compiles the program into a folder.
pub fn build_ring(folder: &Path) -> Result<PathBuf> {
    let program = folder.join("ring");
    let mut cc = Command::new("cc");
    cc.current_dir(workspace().join("tests/ring"));
    cc.args([
        "-O2",
        "-Wall",
        "-Wextra",
        "-Werror",
        "ring.c",
        "profiler.c",
        "-ldl",
        "-o",
    ])
    .arg(&program)
    .run()?;
    Ok(program)
}

/// Writes the image's archive into a folder.
pub fn build_ring_image(folder: &Path) -> Result<PathBuf> {
    let (mut image, archive) = (
        busybox_image(&Tools::fetch()?)?,
        folder.join("ring-image.tar"),
    );
    image.name = RING_IMAGE.to_owned();
    image.add_binary(&build_ring(folder)?)?;
    image.write(&archive)?;
    Ok(archive)
}

//! The images that tests run beside Topo's.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::nccl::RankProgram;
use crate::{Image, Run, Tools, files};

/// A static busybox that sleeps unless given a command. Every node has it from the start, since it
/// also holds pods' sandboxes open.
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:demo";
/// A shell and `nccl-rank`, the program in `tests/nccl`. NCCL itself is not in it.
pub const NCCL_IMAGE: &str = "localhost/nccl-rank:demo";

pub fn busybox_image(tools: &Tools) -> Result<Image> {
    image_with_a_shell(BUSYBOX_IMAGE, tools)
}

/// Writes the archive of [`NCCL_IMAGE`] into a folder.
pub fn build_nccl_image(program: &RankProgram, folder: &Path) -> Result<PathBuf> {
    let mut image = image_with_a_shell(NCCL_IMAGE, &Tools::fetch()?)?;
    image.add_binary(&program.path())?;
    image.add_file("/usr/lib/libibverbs.so.1", files::read(program.verbs())?);
    let archive = folder.join("nccl-image.tar");
    image.write(&archive)?;
    Ok(archive)
}

/// An image of this name with busybox in it.
pub fn image_with_a_shell(name: &str, tools: &Tools) -> Result<Image> {
    let busybox = tools.program("busybox");
    let mut image = Image::new(name)?;
    for applet in Command::new(&busybox).arg("--list").run()?.lines() {
        image.add_symlink(Path::new("/bin").join(applet), "busybox");
    }
    image.add_file("/bin/busybox", files::read(busybox)?);
    image.add_directory("/tmp", 0o1777);
    image.set_default_command(&["/bin/sleep", "inf"]);
    Ok(image)
}

//! The one image that every node has from the start.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Image;
use crate::{Run, Tools, files};

/// A static busybox that sleeps unless given a command. It also holds pods' sandboxes open.
pub const BUSYBOX_IMAGE: &str = "localhost/busybox:demo";

pub fn busybox_image(tools: &Tools) -> Result<Image> {
    let busybox = tools.program("busybox");
    let mut image = Image::new(BUSYBOX_IMAGE)?;
    for applet in Command::new(&busybox).arg("--list").run()?.lines() {
        let link = Path::new("/bin").join(applet);
        image.layer.add_symlink(&link, Path::new("busybox"));
    }
    image.add_file("/bin/busybox", files::read(busybox)?);
    image.layer.add_directory(Path::new("/tmp"), 0o1777);
    image.set_default_command(&["/bin/sleep", "inf"]);
    Ok(image)
}

//! Builds Topo's programs from the working tree.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use topo_rig::{Profile, TOPO_IMAGE, build_topo_image, cargo};

/// Debug builds of the image and of `kubectl-topo`.
pub struct Programs {
    /// The image's archive. The programs lie beside it.
    pub image: PathBuf,
}

impl Programs {
    /// Compiles what has changed.
    pub fn build() -> Result<Self> {
        let image = build_topo_image(Profile::Debug, TOPO_IMAGE, None)?;
        let status = cargo()
            .args(["build", "--package", "kubectl-topo"])
            .status()?;
        ensure!(status.success(), "kubectl-topo does not compile");
        Ok(Self { image })
    }

    /// The path of `kubectl-topo`.
    pub fn cli(&self) -> PathBuf {
        self.image.with_file_name("kubectl-topo")
    }
}

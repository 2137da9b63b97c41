//! The programs that a cluster is made of, fetched once into the user's cache.

mod cache;
mod conda;
mod debian;
mod download;
mod lldpd;
pub mod nccl;
mod packages;
mod smi;
mod unpack;
mod versions;

use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

pub use self::cache::cached;
pub use self::debian::debian_mirror;
use self::download::Downloader;
use self::packages::{Package, Source};
pub use self::versions::Versions;
use crate::files;
use crate::progress::Progress;

/// Kubernetes, etcd, containerd, runc, Helm and what they need, at pinned versions.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tools {
    prefix: PathBuf,
}

impl Tools {
    /// Downloads the tools unless the cache has them. Nothing is installed on the machine.
    ///
    /// Debian's packages come from the mirror that apt uses, or from `TOPO_DEBIAN_MIRROR`. The
    /// system's certificates and the usual proxy variables apply.
    pub fn fetch() -> Result<Self> {
        ensure!(
            env::consts::ARCH == "x86_64",
            "the cluster's tools are pinned for x86-64 only"
        );
        let packages = Versions::chosen()?.packages();
        let install = |prefix: &Path| Self::at(prefix.to_owned()).install_all(&packages);
        cached("tools", &format!("{packages:?}"), install).map(Self::at)
    }

    /// The path of a program, such as `kubectl` or `helm`.
    pub fn program(&self, name: &str) -> PathBuf {
        self.bin().join(name)
    }

    /// The directory of all the programs.
    pub fn bin(&self) -> PathBuf {
        self.prefix.join("bin")
    }

    pub(crate) fn lib(&self) -> PathBuf {
        self.prefix.join("lib")
    }

    pub(crate) fn at(prefix: PathBuf) -> Self {
        Self { prefix }
    }

    pub(crate) fn prefix(&self) -> &Path {
        &self.prefix
    }

    fn install_all(&self, packages: &[&Package]) -> Result<()> {
        let mirror = debian::Mirror::of_this_machine()?;
        let downloader = Downloader::new();
        let progress = Progress::begin("tools");
        progress.step(format!("fetching into {}", self.prefix.display()));
        files::create_directory(self.bin())?;
        files::create_directory(self.lib())?;

        let install = |package: &Package| {
            match package.source {
                Source::CondaForge => conda::install(package, &downloader, self),
                Source::Debian { suite } => mirror.install(package, suite, &downloader, self),
            }
            .with_context(|| format!("cannot fetch {}", package.file_name()))
            .inspect(|()| progress.step(package.file_name()))
        };
        thread::scope(|scope| {
            let jobs: Vec<_> = packages
                .iter()
                .map(|package| scope.spawn(|| install(package)))
                .collect();
            jobs.into_iter()
                .try_for_each(|job| job.join().map_err(|_| anyhow!("a download panicked"))?)
        })
    }
}

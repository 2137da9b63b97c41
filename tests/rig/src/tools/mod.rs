//! The programs that a cluster is made of, fetched once into the user's cache.

mod conda;
mod debian;
mod download;
mod packages;
mod unpack;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use self::download::Downloader;
use self::packages::{PACKAGES, Package, Source};
use crate::progress::Progress;
use crate::{digest, directories, files};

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
        let cache = directories::cache()?;
        // Checkouts with different pins can share the cache.
        let pins = digest::fingerprint(format!("{PACKAGES:?}").as_bytes());
        let tools = Self::at(cache.join(format!("tools-{pins}")));

        files::create_directory(&cache)?;
        let lock = File::create(cache.join("lock")).context("cannot open the cache's lock")?;
        lock.lock().context("cannot lock the cache")?;
        let stamp = tools.prefix.join("complete");
        if !stamp.exists() {
            tools.install_all()?;
            files::write(stamp, "")?;
        }
        Ok(tools)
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

    fn install_all(&self) -> Result<()> {
        let mirror = debian::Mirror::of_this_machine()?;
        let downloader = Downloader::new();
        let progress = Progress::begin("tools");
        progress.step(format!("fetching into {}", self.prefix.display()));
        files::remove_tree(&self.prefix)?;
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
            let jobs: Vec<_> = PACKAGES
                .iter()
                .map(|package| scope.spawn(|| install(package)))
                .collect();
            jobs.into_iter()
                .try_for_each(|job| job.join().map_err(|_| anyhow!("a download panicked"))?)
        })
    }
}

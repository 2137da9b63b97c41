//! Gives a container the profiler plugin, and a file to count into.

use std::convert::Infallible;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use inotify::WatchMask;
use topo_formats::counter_file;
use topo_profiler::{LIBRARY, layout};
use topo_proto::nri::{Container, Mount, Sandbox, Variable};
use tracing::{debug, warn};

use super::workload;
use crate::file_watcher::FileWatcher;

const VARIABLE: &str = "NCCL_PROFILER_PLUGIN";
/// However often a pod grows its file, it costs the plugin no more than this many looks.
const TRIM_PAUSE: Duration = Duration::from_millis(100);
/// Each file may take 1.4 MiB of the node's memory until its pod ends.
const MAX_FILES_PER_POD: usize = 16;

#[derive(clap::Args)]
pub struct Profiler {
    /// The host's folder for the profiler's counter files. Without it, no container gets the profiler.
    #[arg(long)]
    host_counters_dir: Option<PathBuf>,
    /// Where that folder is mounted here.
    #[arg(long, default_value = "/var/run/topo/counters")]
    counters_dir: PathBuf,
    /// The namespaces whose pods get the profiler without asking, or * for all.
    #[arg(long, value_name = "NAME,…", value_delimiter = ',')]
    profiled_namespaces: Vec<String>,
}

impl Profiler {
    /// A container that names a profiler keeps it, be that `none`, or Topo's from its other pod on the node.
    pub fn is_wanted(
        &self,
        sandbox: &Sandbox,
        annotation: Option<bool>,
        container: &Container,
    ) -> bool {
        let is_listed = self
            .profiled_namespaces
            .iter()
            .any(|name| name == "*" || *name == sandbox.namespace);
        self.host_counters_dir.is_some()
            && annotation.unwrap_or(is_listed)
            && container.variable(VARIABLE).is_none()
    }

    pub fn equip(
        &self,
        state: &Path,
        sandbox: &Sandbox,
        container: &Container,
    ) -> Result<([Mount; 2], Variable)> {
        let library = workload::path(state, LIBRARY);
        ensure!(library.is_file(), "{} is missing", library.display());
        let file = |folder: &Path| counter_file(folder, &sandbox.uid, &container.name);
        let is_sibling = |it: &fs::DirEntry| {
            it.file_name().to_string_lossy().starts_with(&sandbox.uid)
                && it.path() != file(&self.counters_dir)
        };
        let siblings = self.files().filter(is_sibling).count();
        ensure!(
            siblings < MAX_FILES_PER_POD,
            "the pod already has {siblings} profiled containers"
        );
        // Any user of the container may write the file, and none of the node's may reach it.
        fs::set_permissions(&self.counters_dir, Permissions::from_mode(0o700))?;
        File::create(file(&self.counters_dir))?.set_permissions(Permissions::from_mode(0o666))?;

        let (counters, inside) = (
            file(self.host_counters_dir.as_ref().context("no folder")?),
            format!("/opt/topo/lib/{LIBRARY}"),
        );
        let mounts = [
            Mount::bind(&library, &inside, &["ro"]),
            Mount::bind(&counters, layout::PATH.to_str()?, &["rw", "noexec"]),
        ];
        Ok((
            mounts,
            Variable {
                name: VARIABLE.to_owned(),
                value: inside,
            },
        ))
    }

    /// Removes the files of the pods that have ended.
    pub fn sweep(&self, is_live: impl Fn(&str) -> bool) {
        for file in self.files() {
            let name = file.file_name();
            if name
                .to_string_lossy()
                .split_once('_')
                .is_some_and(|(uid, _)| !is_live(uid))
            {
                let _ = fs::remove_file(file.path());
            }
        }
    }

    /// A pod can grow its file into memory that it shares with the node, so each is cut back at once.
    pub async fn keep_files_small(&self) -> Infallible {
        let keep = async || -> Result<()> {
            let mut changes = FileWatcher::watch_for(&self.counters_dir, WatchMask::MODIFY)?;
            loop {
                for error in self.files().filter_map(|file| trim(&file.path()).err()) {
                    debug!(%error, "cannot truncate a profiler's file");
                }
                tokio::time::sleep(TRIM_PAUSE).await;
                changes.of_any().await?;
            }
        };
        if self.host_counters_dir.is_some()
            && let Err(error) = keep().await
        {
            warn!("cannot limit the size of the profiler's files: {error:#}");
        }
        std::future::pending().await
    }

    fn files(&self) -> impl Iterator<Item = fs::DirEntry> {
        fs::read_dir(&self.counters_dir)
            .into_iter()
            .flatten()
            .flatten()
    }
}

/// Setting the length also frees what `fallocate --keep-size` has taken beyond it.
fn trim(path: &Path) -> std::io::Result<()> {
    let (found, most) = (fs::metadata(path)?, layout::BYTES as u64);
    if found.len() > most || found.blocks() * 512 > most.next_multiple_of(found.blksize()) {
        File::options()
            .write(true)
            .open(path)?
            .set_len(found.len().min(most))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pods_own_word_overrules_its_namespace() {
        let profiler = Profiler {
            host_counters_dir: Some("/a".into()),
            counters_dir: "/b".into(),
            profiled_namespaces: vec!["ml".into()],
        };
        let is_wanted = |namespace: &str, annotation, variable: &str| {
            let sandbox = Sandbox {
                namespace: namespace.into(),
                ..Sandbox::default()
            };
            let container = Container {
                env: vec![variable.into()],
                ..Container::default()
            };
            profiler.is_wanted(&sandbox, annotation, &container)
        };
        assert!(is_wanted("ml", None, "") && is_wanted("web", Some(true), ""));
        assert!(!is_wanted("web", None, "") && !is_wanted("ml", Some(false), ""));
        assert!(!is_wanted(
            "ml",
            Some(true),
            "NCCL_PROFILER_PLUGIN=inspector"
        ));
    }
}

//! Follows the logs and counter files of the containers that hold GPUs. Tenants write both.

mod container;
mod log_files;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use topo_collectives::Report;
use topo_collectives::counters::Snapshot;
use topo_common::fair;
use topo_formats::{Store, counter_file};
use topo_topology::{Allocation, DRA_DRIVER};
use topo_uplink::reports::MAX_CONTAINERS;

use self::container::Container;
use self::log_files::LogFiles;
use crate::plugin_report::PluginReport;

/// For all of a node's logs together. One that grows faster is read late, or in part.
const BYTES_PER_SECOND: usize = 1 << 20;
/// How long the notes of a run that has ended are still reported.
const LINGERING: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Folders {
    /// Where the kubelet's folder of pods' logs is mounted.
    #[arg(long, default_value = "/var/log/pods")]
    pod_logs_dir: PathBuf,
    /// Where the folder of the profiler's counter files is mounted.
    #[arg(long, default_value = "/var/run/topo/counters")]
    counters_dir: PathBuf,
}

pub struct CollectivesReader {
    folders: Folders,
    store: Store,
    plugin: PluginReport,
    /// By pod UID and name.
    containers: BTreeMap<(String, String), Container>,
    /// The runs that have ended, each with the time when that was seen, the latest last.
    ended: Vec<(Duration, Container)>,
}

impl CollectivesReader {
    pub fn new(folders: Folders, store: Store, plugin: PluginReport) -> Self {
        Self {
            folders,
            store,
            plugin,
            containers: BTreeMap::new(),
            ended: Vec::new(),
        }
    }

    /// The reports of the containers of which there is something to say.
    pub fn look(&mut self, now: Duration, interval: Duration) -> Vec<Report> {
        let (report, pod_logs) = (self.plugin.read(), &self.folders.pod_logs_dir);
        let last_logged = |held: &Allocation| {
            std::fs::metadata(log_folder(pod_logs, held))
                .and_then(|it| it.modified())
                .ok()
        };
        let chosen = choose(&report.table.allocations, last_logged);
        let divisors = fair::divisors(chosen.iter().map(|held| (&*held.namespace, &*held.pod)));
        let bytes = BYTES_PER_SECOND * interval.as_secs() as usize;
        let (mut before, mut reports) = (std::mem::take(&mut self.containers), Vec::new());
        for (held, divisor) in chosen.into_iter().zip(divisors) {
            let key = (
                held.pod_uid.clone().unwrap_or_default(),
                held.container.clone(),
            );
            let ((uid, name), logs) = (&key, log_folder(pod_logs, held));
            let mut known = before.remove(&key);
            self.ended
                .extend(known.take_if(|it| it.has_restarted()).map(|it| (now, it)));
            let mut container = known
                .unwrap_or_else(|| Container::new(held, uid, LogFiles::new(logs), divisor, now));
            container.read_log(bytes / divisor);
            // After the log, so that the counters know every communicator that the log has told of.
            let snapshot = read_counters(&counter_file(&self.folders.counters_dir, uid, name));
            reports.extend(container.report(snapshot, &held.gpus, &self.store, now));
            self.containers.insert(key, container);
        }
        self.ended.extend(before.into_values().map(|it| (now, it)));
        reports.extend(self.last_words(now, bytes));
        reports
    }

    /// The cause of a failure is in the last lines, which come just before the container lets go of its GPUs.
    fn last_words(&mut self, now: Duration, bytes: usize) -> Vec<Report> {
        let recent = self
            .ended
            .drain(..)
            .rev()
            .filter(|(end, _)| now < *end + LINGERING);
        let kept = Vec::from_iter(
            fair::in_turns(recent, |(_, it)| it.namespace().to_owned()).take(MAX_CONTAINERS),
        );
        self.ended.extend(kept.into_iter().rev());
        let share = bytes / self.ended.len().max(1);
        self.ended
            .iter_mut()
            .filter_map(|(_, container)| container.last_report(share))
            .collect()
    }
}

/// The containers to follow. Namespaces take turns at the places, and within each so do its pods.
fn choose<T: Ord>(
    allocations: &[Allocation],
    last_logged: impl Fn(&Allocation) -> T,
) -> Vec<&Allocation> {
    let mut newest_first = Vec::from_iter(allocations.iter().filter(|held| held.pod_uid.is_some()));
    newest_first.sort_by_cached_key(|held| Reverse(last_logged(held)));
    // From the device plugin, only containers that run one after another share a pair.
    let (mut names, mut pairs) = (BTreeSet::new(), BTreeSet::new());
    newest_first.retain(|held| {
        let mut own = held.pairs.iter().filter(|_| held.resource != DRA_DRIVER);
        names.insert((&held.pod_uid, &held.container))
            && own.all(|id| pairs.insert((&held.pod_uid, id)))
    });
    let by_pod = fair::in_turns(newest_first, |held| &held.pod_uid);
    fair::in_turns(by_pod, |held| &held.namespace)
        .take(MAX_CONTAINERS)
        .collect()
}

fn log_folder(pod_logs: &Path, held: &Allocation) -> PathBuf {
    let uid = held.pod_uid.as_deref().unwrap_or_default();
    pod_logs
        .join(format!("{}_{}_{uid}", held.namespace, held.pod))
        .join(&held.container)
}

/// It is copied and not mapped, since the pod may shorten it.
fn read_counters(path: &Path) -> Option<Snapshot> {
    let file = File::open(path).ok()?;
    Snapshot::read(|bytes, offset| file.read_exact_at(bytes, offset).is_ok())
}

#[cfg(test)]
mod tests {
    use topo_collectives::layout;

    use super::*;

    #[test]
    fn no_number_of_containers_takes_the_place_of_another_namespaces() {
        let held = |namespace: &str, container: usize, pairs: &[&str]| Allocation {
            namespace: namespace.into(),
            pod_uid: Some(namespace.into()),
            container: format!("{container:03}"),
            pairs: pairs.iter().map(|&id| id.into()).collect(),
            ..Allocation::default()
        };
        for (pairs, followed) in [(&["shared"][..], 2), (&[], MAX_CONTAINERS)] {
            let crowd = (0..200).map(|container| held("crowd", container, pairs));
            let all = Vec::from_iter(crowd.chain([held("quiet", 0, &["own"])]));
            let chosen = choose(&all, |held| held.container.clone());
            assert_eq!(
                (chosen.len(), chosen[0], chosen[1]),
                (followed, &all[199], &all[200])
            );
        }
    }

    #[test]
    fn a_counter_file_of_any_size_is_read_within_bounds() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let header = [layout::MAGIC, 1, 1, u64::MAX, u64::MAX].map(u64::to_ne_bytes);
        file.as_file()
            .write_all_at(header.as_flattened(), 0)
            .unwrap();
        assert!(read_counters(file.path()).is_none());
        file.as_file().set_len(1 << 40).unwrap();
        let snapshot = read_counters(file.path()).unwrap();
        assert_eq!(
            (snapshot.memberships.len(), snapshot.flows.len()),
            (layout::MEMBERSHIPS, layout::FLOWS)
        );
    }
}

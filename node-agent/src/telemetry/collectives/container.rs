//! What is known of one run of a container.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use topo_collectives::counters::{Meter, Snapshot};
use topo_collectives::evidence::{Evidence, Notes};
use topo_collectives::log::ContainerLog;
use topo_collectives::{Report, Worker};
use topo_formats::{Inventory, Store};
use topo_topology::{Allocation, PciAddress};
use tracing::warn;

use super::log_files::LogFiles;

/// How many facts are kept of a log, for each GPU of its container.
const FACTS_PER_GPU: usize = 16 << 10;
/// How many are kept of all logs together.
const FACTS_PER_NODE: usize = 16 * FACTS_PER_GPU;
/// How long a log that is not read to its end yet keeps verdicts waiting.
const CATCHING_UP: Duration = Duration::from_secs(60);

pub struct Container {
    since: Duration,
    has_caught_up: bool,
    files: LogFiles,
    /// None once the run has ended and all is read.
    log: Option<ContainerLog>,
    /// The log's room when its workers were last taken in.
    heard_at: usize,
    /// Its room and its changes when its notes were.
    noted_at: (usize, u64),
    /// Without their rings, trees and connections.
    workers: Vec<Worker>,
    meter: Meter,
    report: Report,
}

impl Container {
    pub fn new(
        held: &Allocation,
        pod_uid: &str,
        files: LogFiles,
        divisor: usize,
        now: Duration,
    ) -> Self {
        let room = (FACTS_PER_GPU * held.gpus.len().max(1)).min(FACTS_PER_NODE / divisor);
        Self {
            since: now,
            has_caught_up: false,
            files,
            log: Some(ContainerLog::new(room)),
            heard_at: room,
            noted_at: (room, 0),
            workers: Vec::new(),
            meter: Meter::default(),
            report: Report {
                namespace: held.namespace.clone(),
                pod: held.pod.clone(),
                pod_uid: pod_uid.to_owned(),
                container: held.container.clone(),
                ..Report::default()
            },
        }
    }

    pub fn namespace(&self) -> &str {
        &self.report.namespace
    }

    pub fn has_restarted(&self) -> bool {
        self.files.has_restarted()
    }

    /// Returns whether it has come to the end.
    pub fn read_log(&mut self, budget: usize) -> bool {
        let Some(log) = &mut self.log else {
            return true;
        };
        let Report { namespace, pod, .. } = &self.report;
        log.reader.forget_before(
            UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64 - Evidence::LIFETIME,
        );
        let is_all = self.files.read(budget, |bytes| {
            if let Err(error) = log.feed(bytes) {
                warn!(
                    "the rest of the log of {namespace}/{pod} is read only for failures: {error}"
                );
            }
        });
        self.has_caught_up |= is_all;
        let state = (log.reader.room(), log.reader.trouble_changes());
        if std::mem::replace(&mut self.noted_at, state) != state {
            self.report.notes = Some(log.reader.notes())
                .filter(|notes| *notes != Notes::default())
                .map(Arc::new);
        }
        is_all
    }

    /// None if there is nothing to say.
    pub fn report(
        &mut self,
        counters: Option<Snapshot>,
        gpus: &[PciAddress],
        store: &Store,
        now: Duration,
    ) -> Option<Report> {
        let reader = &mut self.log.as_mut()?.reader;
        if let Some(counters) = &counters {
            reader.end(&counters.ended());
        }
        if reader.room() != self.heard_at
            && let Ok(Some(inventory)) = store.read::<Inventory>()
        {
            let workers = reader.workers();
            self.report.hear(&workers, &inventory.topology);
            (self.heard_at, self.workers) =
                (reader.room(), workers.iter().map(Worker::outline).collect());
        }
        let progress = counters.map(|counters| self.meter.measure(counters, now));
        let mut report = self.report.clone();
        report.count(progress.unwrap_or_default(), &self.workers, gpus);
        report.is_new = now == self.since || !self.has_caught_up && now < self.since + CATCHING_UP;
        let has_news =
            report.journal.is_some() || report.notes.is_some() || !report.progress.is_empty();
        (report.is_new || has_news).then_some(report)
    }

    /// Of a run that has ended.
    pub fn last_report(&mut self, budget: usize) -> Option<Report> {
        if self.read_log(budget) {
            (self.log, self.workers, self.meter) = (None, Vec::new(), Meter::default());
            self.files.close();
        }
        let Report {
            namespace,
            pod,
            pod_uid,
            notes,
            ..
        } = std::mem::take(&mut self.report);
        self.report = Report {
            namespace,
            pod,
            pod_uid,
            notes,
            ..Report::default()
        };
        self.report.notes.is_some().then(|| self.report.clone())
    }
}

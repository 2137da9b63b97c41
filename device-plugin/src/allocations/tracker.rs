//! The task that owns the table's sources, publishes the table, and reports it to the agent.

use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Result, ensure};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};
use topo_formats::claims::Claims;
use topo_formats::{AllocationReport, AllocationTable, Inventory, RuntimeReport};
use tracing::{debug, warn};

use super::sources::{Inputs, Sources};
use super::{gc, table, vendor_claims};
use crate::dra::{self, Abandoned};
use crate::grants::release;
use crate::kubelet::offer::awaits_registration;
use crate::kubelet::pod_resources::{Client, Listing, cpus};
use crate::kubelet::{self, checkpoint};
use crate::state::{NriStatus, Shared};

const INTERVAL: Duration = Duration::from_secs(2);
/// The kubelet records a grant just after Allocate returns, and limits the rate of these calls.
const SETTLE: Duration = Duration::from_millis(200);
/// A kubelet that is silent for longer than this is not just restarting.
const RESTART_TIME: Duration = Duration::from_secs(30);
/// A new kubelet lists a pod a moment before it admits it.
const ADMISSION_TIME: Duration = Duration::from_secs(2);
/// A new kubelet adds its pods one by one. One that it still lacks after this time has been deleted.
const LISTING_TIME: Duration = Duration::from_secs(10);

pub struct Tracker<'a> {
    shared: &'a Shared,
    kubelet: &'a kubelet::Options,
    client: Client,
    lookups: vendor_claims::Lookups,
    /// None until the kubelet has answered.
    sources: Option<Sources>,
    /// Since when a new kubelet's list has lacked a pod that runs.
    incomplete_since: Option<Instant>,
    /// Since when a new kubelet has had both its pods and the pairs.
    admitting_since: Option<Instant>,
}

impl<'a> Tracker<'a> {
    pub async fn run(
        shared: &'a Shared,
        kubelet: &'a kubelet::Options,
        dra: &dra::Paths,
    ) -> Result<()> {
        let mut tracker = Self {
            shared,
            kubelet,
            client: Client::new(&kubelet.pod_resources_dir)?,
            lookups: vendor_claims::Lookups::new(dra.claims_socket.clone()),
            sources: None,
            incomplete_since: None,
            admitting_since: None,
        };
        let (mut last_answer, mut last_error, mut abandoned) =
            (Instant::now(), None, Abandoned::default());
        loop {
            let Some(inventory) = shared
                .inventory()
                .filter(|known| !known.topology.machine.gpus.is_empty())
            else {
                shared.table_is_stale.notified().await;
                continue;
            };
            let gathered = tracker.gather().await;
            if gathered.is_ok() {
                last_answer = Instant::now();
            }
            let failure = gathered
                .as_ref()
                .err()
                .filter(|_| last_answer.elapsed() > RESTART_TIME);
            let failure = failure.map(|error| error.root_cause().to_string());
            let table = tracker.publish(&inventory, failure.clone());
            shared
                .admissions()
                .review(&table.allocations, Instant::now());
            tracker.release_pairs(&inventory);
            tracker.follow_readmission(gathered.is_ok());
            if let Some(sources) = tracker.sources.as_ref().filter(|_| gathered.is_ok()) {
                shared.listed_at.send_replace(sources.listing.asked_at);
                gc::collect_claims(&shared.store, &dra.cdi_dir, sources, &mut abandoned);
                if let Err(error) = gc::collect_grants(&shared.store, &inventory, sources, &table) {
                    debug!("cannot repair or clean up allocation files: {error:#}");
                }
            }
            let written = report(shared)
                .await
                .and_then(|()| Ok(shared.store.check_room()?));
            shared.update(|state| state.is_unwritable = written.is_err());
            let error = written.err().map(|error| error.to_string()).or(failure);
            if let Some(error) = error.as_ref().filter(|_| error != last_error) {
                warn!("cannot report who holds the GPUs: {error}");
            }
            last_error = error;
            let _ = timeout(INTERVAL, shared.table_is_stale.notified()).await;
            sleep(SETTLE).await;
        }
    }

    /// Reads every source anew. If the kubelet does not answer, the last ones stand.
    async fn gather(&mut self) -> Result<()> {
        let shared = self.shared;
        let listing = self.client.list().await?;
        ensure!(
            self.is_complete(&listing),
            "the kubelet's PodResources API does not list all pods yet"
        );
        let with_cpus = listing.pods.iter().filter(|pod| !pod.cpu_ids.is_empty());
        let pod_cpus = with_cpus.map(|pod| {
            (
                (pod.namespace.clone(), pod.name.clone()),
                cpus(&pod.cpu_ids),
            )
        });
        shared
            .containers()
            .hear_kubelet(cpus(&listing.allocatable.cpu_ids), pod_cpus.collect());
        if !shared.state.borrow().readmitting {
            shared.containers().forget_ended_pods(|pod| {
                pod.created > listing.asked_at || listing.has_pod(&pod.namespace, &pod.name)
            });
        }
        shared.follow_containers();
        let has_nri = shared.state.borrow().nri == NriStatus::Connected;
        let mut sources = Sources {
            vendor_claims: self
                .lookups
                .update(vendor_claims::all(&listing.pods))
                .await
                .clone(),
            gpu_drivers: self.kubelet.running_gpu_drivers().await,
            checkpoint: checkpoint::read(&self.kubelet.device_plugins_dir)
                .or_else(|| self.sources.take()?.checkpoint),
            claims: Claims::read(&shared.store).ok(),
            manifests: Default::default(),
            logged_uids: if has_nri {
                Default::default()
            } else {
                self.kubelet.logged_uids()
            },
            listing,
        };
        sources.read_manifests(shared.store.folder());
        self.sources = Some(sources);
        Ok(())
    }

    /// A new kubelet lists no pods, or only static ones, until the API server has told it of the rest.
    fn is_complete(&mut self, listing: &Listing) -> bool {
        let own_pod = self.kubelet.pod_name.as_ref();
        let has_own = listing
            .pods
            .iter()
            .any(|pod| own_pod.is_none_or(|own| *own == pod.name));
        let (state, known) = (self.shared.state.borrow(), self.shared.containers());
        let lacks_one = state.readmitting
            && known.running().any(|(pod, container)| {
                let mut ids = container
                    .manifest
                    .iter()
                    .flat_map(|manifest| manifest.ids());
                ids.any(|id| !state.table.leftovers.contains_key(&id))
                    && !listing.has_pod(&pod.namespace, &pod.name)
            });
        self.incomplete_since =
            (has_own && lacks_one).then(|| self.incomplete_since.unwrap_or_else(Instant::now));
        has_own
            && self
                .incomplete_since
                .is_none_or(|since| since.elapsed() > LISTING_TIME)
    }

    fn publish(&self, inventory: &Inventory, failure: Option<String>) -> Arc<AllocationTable> {
        let state = self.shared.state.borrow().clone();
        let build = |sources| {
            table::build(&Inputs {
                inventory,
                sources,
                containers: &self.shared.containers(),
                nri: &state.nri,
                move_errors: &self.shared.moves.borrow().errors,
                previous: &state.table,
                now: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs(),
            })
        };
        let table = self
            .sources
            .as_ref()
            .map_or_else(|| AllocationTable::clone(&state.table), build);
        let table = Arc::new(AllocationTable { failure, ..table });
        self.shared.update(|state| state.table = table.clone());
        table
    }

    fn release_pairs(&self, inventory: &Inventory) {
        if self.shared.state.borrow().awaits_runtime() {
            return;
        }
        let (in_use, pairs) = (self.shared.pairs_in_use(), inventory.topology.pairs.iter());
        for pair in pairs.filter(|pair| !in_use.contains(&pair.id)) {
            if let Err(error) = release::announce(self.shared.store.folder(), &pair.id) {
                debug!(pair.id, %error, "cannot release the pair");
            }
        }
    }

    fn follow_readmission(&mut self, has_answer: bool) {
        let state = self.shared.state.borrow().clone();
        let is_registered =
            (state.registered || state.dra_registered) && !awaits_registration(&state);
        let is_admitting = has_answer && state.readmitting && is_registered;
        self.admitting_since =
            is_admitting.then(|| self.admitting_since.unwrap_or_else(Instant::now));
        if self
            .admitting_since
            .is_some_and(|since| since.elapsed() > ADMISSION_TIME)
        {
            self.shared.update(|state| state.readmitting = false);
        }
    }
}

async fn report(shared: &Shared) -> Result<()> {
    let state = shared.state.borrow().clone();
    // The last report stands until this process knows as much as its writer did.
    if !state.leads || state.awaits_runtime() {
        return Ok(());
    }
    let runtime = |disconnected| RuntimeReport {
        disconnected,
        ..shared.containers().report()
    };
    let report = AllocationReport {
        registered: state.registered,
        dra_registered: state.dra_registered,
        plan_failure: shared.admissions().failure(Instant::now()),
        table: AllocationTable::clone(&state.table),
        runtime: match state.nri {
            NriStatus::Untried => None,
            NriStatus::Connected => Some(runtime(None)),
            NriStatus::Unreachable(cause) => Some(runtime(Some(cause))),
        },
    };
    // A busy disk must not hold up the runtime's calls.
    let store = shared.store.clone();
    Ok(spawn_blocking(move || store.write(&report)).await??)
}

//! What the plugin's tasks share.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::{Notify, watch};
use topo_formats::claims::Claims;
use topo_formats::{AllocationReport, AllocationTable, Inventory, Loan, MoveErrors, Store};
use topo_topology::{AllocationApi, CpuSet};
use tracing::warn;

use crate::containers::{Containers, Rules};
use crate::kubelet::admission::Admissions;

const LOCK_RETRY: Duration = Duration::from_millis(100);

pub struct Shared {
    pub store: Store,
    pub state: watch::Sender<State>,
    /// Asks the tracker to make the table anew.
    pub table_is_stale: Notify,
    /// When the kubelet was asked for the answer that the table has.
    pub listed_at: watch::Sender<Option<Instant>>,
    /// Asks for a look at whether every container has its CPUs.
    pub containers_changed: Notify,
    pub moves: watch::Sender<Moves>,
    containers: Mutex<Containers>,
    admissions: Mutex<Admissions>,
}

#[derive(Clone, Default, PartialEq)]
pub struct State {
    pub inventory: Option<Arc<Inventory>>,
    /// Only the tracker changes it.
    pub table: Arc<AllocationTable>,
    pub registered: bool,
    pub dra_registered: bool,
    pub nri: NriStatus,
    /// During a rolling update, one of the node's two pods writes the report, repairs CPU sets
    /// and has NICs moved.
    pub leads: bool,
    /// The kubelet may be new, and may not have admitted its running pods again yet.
    pub readmitting: bool,
    /// A grant could not be written, and the agent's news would not arrive.
    pub is_unwritable: bool,
}

#[derive(Clone, Default, PartialEq)]
pub enum NriStatus {
    #[default]
    Untried,
    Connected,
    Unreachable(String),
}

/// Which NICs belong in pods, and how far the agent has got with that.
#[derive(Default)]
pub struct Moves {
    /// None until the runtime has said which pods run: before that, every NIC would seem due back.
    pub wanted: Option<Vec<Loan>>,
    /// What the agent was last asked for. None before that, and while another pod leads.
    pub done: Option<Vec<Loan>>,
    pub errors: MoveErrors,
}

impl Shared {
    /// Starts from the last report, as the kubelet may not answer before it wants the first list.
    pub fn new(store: Store) -> Self {
        let report = store.read::<AllocationReport>().ok().flatten();
        let AllocationReport {
            mut table, runtime, ..
        } = report.unwrap_or_default();
        if let Ok(record) = Claims::read(&store) {
            table.claimed = record.pairs();
        }
        let strictest_mode = runtime.and_then(|runtime| runtime.strictest_mode);
        Self {
            store,
            state: watch::Sender::new(State {
                table: Arc::new(table),
                readmitting: true,
                ..State::default()
            }),
            table_is_stale: Notify::new(),
            listed_at: watch::Sender::new(None),
            containers_changed: Notify::new(),
            moves: watch::Sender::default(),
            containers: Mutex::new(Containers::new(strictest_mode, own_cpus())),
            admissions: Mutex::default(),
        }
    }

    /// Takes the lead once no other pod has it, and keeps it until this is dropped.
    pub async fn lead(&self) -> Infallible {
        let mut has_warned = false;
        let _lock = loop {
            match self.store.try_lock::<AllocationReport>() {
                Ok(Some(lock)) => break lock,
                Err(error) if !std::mem::replace(&mut has_warned, true) => {
                    warn!(%error, "cannot lock allocations.lock")
                }
                _ => {}
            }
            tokio::time::sleep(LOCK_RETRY).await;
        };
        self.update(|state| state.leads = true);
        self.table_is_stale.notify_one();
        std::future::pending().await
    }

    /// Wakes the watchers only if `change` changes something.
    pub fn update(&self, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| {
            let before = state.clone();
            change(state);
            *state != before
        });
    }

    pub async fn wait_until(&self, holds: impl FnMut(&State) -> bool) -> Result<()> {
        self.state.subscribe().wait_for(holds).await?;
        Ok(())
    }

    /// Returns once the table has what the kubelet says as of now.
    pub async fn refresh_table(&self) {
        let (now, mut listed_at) = (Instant::now(), self.listed_at.subscribe());
        self.table_is_stale.notify_one();
        // The sender is in `self`, which outlives this.
        let _ = listed_at.wait_for(|asked| *asked >= Some(now)).await;
    }

    /// The IDs of the pairs on which a container still runs, as far as the runtime has told.
    pub fn pairs_in_use(&self) -> BTreeSet<String> {
        let mut ids = BTreeSet::from_iter(self.table().leftovers.keys().cloned());
        if self.state.borrow().nri == NriStatus::Connected {
            ids.extend(self.containers().pairs_in_use());
        }
        ids
    }

    pub fn table(&self) -> Arc<AllocationTable> {
        self.state.borrow().table.clone()
    }

    pub fn inventory(&self) -> Option<Arc<Inventory>> {
        self.state.borrow().inventory.clone()
    }

    pub fn containers(&self) -> MutexGuard<'_, Containers> {
        self.containers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    pub fn admissions(&self) -> MutexGuard<'_, Admissions> {
        self.admissions
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Does nothing on a node where nothing is enforced.
    pub fn with_rules<T: Default>(&self, work: impl FnOnce(&mut Containers, &Rules) -> T) -> T {
        let inventory = self.inventory();
        let rules = inventory.as_deref().and_then(Rules::of);
        rules
            .map(|rules| work(&mut self.containers(), &rules))
            .unwrap_or_default()
    }

    /// Sets off what a change to the containers, or to the rules for them, calls for.
    pub fn follow_containers(&self) {
        let wanted =
            self.with_rules(|known, rules| known.is_synchronized().then(|| known.loans(rules)));
        self.moves
            .send_if_modified(|moves| std::mem::replace(&mut moves.wanted, wanted) != moves.wanted);
        self.containers_changed.notify_one();
    }
}

impl State {
    pub fn offers_dra(&self) -> bool {
        let inventory = self.inventory.as_ref();
        inventory.is_some_and(|known| {
            known.offers(AllocationApi::Dra) && !known.topology.pairs.is_empty()
        })
    }

    /// Topo leaves the runtime of a node without GPUs alone.
    pub fn needs_runtime(&self) -> bool {
        let inventory = self.inventory.as_ref();
        inventory.is_some_and(|known| {
            known.enforcement.is_some() && !known.topology.machine.gpus.is_empty()
        })
    }

    /// Whether the plugin has yet to try the runtime.
    pub fn awaits_runtime(&self) -> bool {
        self.needs_runtime() && self.nri == NriStatus::Untried
    }
}

fn own_cpus() -> CpuSet {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let list = topo_topology::field(&status, "Cpus_allowed_list");
    list.and_then(|list| list.parse().ok()).unwrap_or_default()
}

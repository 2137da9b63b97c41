//! Moves NICs into pods and back, or gives pods ipvlan interfaces on them, as the device plugin asks.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::watch;
use topo_common::Backoff;
use topo_formats::{AddressPools, IpvlanHolders, Loan, MoveError, MoveErrors, MovedNics, Store};
use topo_network::{Error, Lender, Outcome};
use topo_topology::NicAddress;
use tracing::warn;

/// A move that fails takes the link down and up, and a switch may shut a port that keeps doing so.
const RETRIES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(300));
/// CRI-O ends a pod's namespace before it tells of that, and the kernel hands the NIC back a little later.
const RETURN_TIME: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[group(id = "network")]
pub struct Options {
    /// Where the host's /proc is mounted, for entering network namespaces.
    #[arg(long, default_value = "/host/proc")]
    pub host_proc: PathBuf,
    /// The node's addresses in the cluster. An interface that has one is never moved.
    #[arg(long, env = "NODE_ADDRESSES", value_delimiter = ',')]
    node_addresses: Vec<String>,
}

impl Options {
    pub fn host_namespace(&self) -> PathBuf {
        self.host_proc.join("1/ns/net")
    }
}

pub struct NicMover {
    options: Options,
    store: Store,
    last: Mutex<Option<Round>>,
    not_back: watch::Sender<MoveErrors>,
    pools: watch::Sender<AddressPools>,
}

struct Round {
    loans: Vec<Loan>,
    pools: AddressPools,
    not_lent: MoveErrors,
    /// None if nothing has failed.
    retry_at: Option<Instant>,
    backoff: Backoff,
}

impl NicMover {
    pub fn new(options: Options, store: Store) -> Self {
        Self {
            options,
            store,
            last: Mutex::default(),
            not_back: watch::Sender::default(),
            pools: watch::Sender::default(),
        }
    }

    pub fn set_pools(&self, pools: AddressPools) {
        self.pools.send_replace(pools);
    }

    /// The NICs that are due on the host, and are not there.
    pub fn not_back(&self) -> MoveErrors {
        let (mut errors, away) = (
            self.not_back.borrow().clone(),
            MovedNics::addresses(&self.store),
        );
        errors.retain(|nic, _| away.contains(nic));
        errors
    }

    /// Puts these NICs into their pods and all others back, and returns those that their pods did not get.
    pub fn arrange(&self, wanted: &[Loan]) -> MoveErrors {
        // A runtime lists sandboxes that have ended, and after a restart it does not announce the end of older ones.
        let seen = wanted.iter().map(|loan| Loan {
            namespace: self.seen_from_here(&loan.namespace),
            ..loan.clone()
        });
        let loans = Vec::from_iter(seen.filter(|loan| loan.namespace.exists()));
        let pools = self.pools.borrow().clone();
        let mut last = self.last.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut backoff, deadline) = match last
            .as_ref()
            .filter(|last| last.loans == loans && last.pools == pools)
        {
            Some(last) if last.retry_at.is_none_or(|time| Instant::now() < time) => {
                return last.not_lent.clone();
            }
            Some(last) => (last.backoff, Instant::now()),
            None => (RETRIES, Instant::now() + RETURN_TIME),
        };
        let (ipvlans, moves): (Vec<_>, Vec<_>) =
            loans.iter().cloned().partition(|loan| loan.is_ipvlan);
        // First, since a NIC cannot move while a pod that has ended has an interface on it.
        let not_added = self.arrange_ipvlans(&ipvlans, &pools);
        let (mut not_lent, not_back) = self.try_until(&moves, deadline);
        not_lent.extend(not_added);
        for (nic, error) in not_lent.iter().chain(&not_back) {
            warn!("cannot set up or restore the NIC {nic}: {}", error.cause);
        }
        let retry_at =
            (not_lent.len() + not_back.len() > 0).then(|| Instant::now() + backoff.fail());
        self.not_back.send_replace(not_back);
        last.insert(Round {
            loans,
            pools,
            not_lent,
            retry_at,
            backoff,
        })
        .not_lent
        .clone()
    }

    fn arrange_ipvlans(&self, loans: &[Loan], pools: &AddressPools) -> MoveErrors {
        let mut errors = MoveErrors::new();
        if loans.is_empty() && IpvlanHolders::pods(&self.store).is_empty() {
            return errors;
        }
        let mut add = |loan: &Loan, error: &Error| {
            let (nic, error) = described((&loan.nic, error));
            errors
                .entry(nic)
                .or_insert(error)
                .pod_uids
                .push(loan.pod_uid.clone());
        };
        let lender = Lender::open(self.store.clone(), &self.options.host_namespace());
        match lender.and_then(|mut lender| lender.reconcile_ipvlans(loans, pools)) {
            Ok(failures) => failures.iter().for_each(|(loan, error)| add(loan, error)),
            Err(error) => loans.iter().for_each(|loan| add(loan, &error)),
        }
        errors
    }

    /// Returns the errors of the NICs that are not in their pods, and of those that are not back.
    fn try_until(&self, loans: &[Loan], deadline: Instant) -> (MoveErrors, MoveErrors) {
        // The kubelet leaves the variable empty until it knows them.
        let addresses = Vec::from_iter(
            self.options
                .node_addresses
                .iter()
                .flat_map(|text| text.parse::<IpAddr>()),
        );
        let lender = Lender::open(self.store.clone(), &self.options.host_namespace());
        match lender.and_then(|lender| lender.sparing(addresses).reconcile(loans)) {
            Ok(Outcome { not_lent, not_back }) => {
                let is_late = |error: &Error| matches!(error, Error::NotBack(_));
                if Instant::now() < deadline
                    && not_back.values().any(is_late)
                    && not_lent.values().all(is_late)
                {
                    std::thread::sleep(Duration::from_millis(100));
                    return self.try_until(loans, deadline);
                }
                (
                    not_lent.iter().map(described).collect(),
                    not_back.iter().map(described).collect(),
                )
            }
            Err(error) => {
                let (wanted, away) = (
                    Vec::from_iter(loans.iter().map(|loan| loan.nic.clone())),
                    MovedNics::addresses(&self.store),
                );
                let only_in = |these: &[NicAddress], others: &[NicAddress]| {
                    these
                        .iter()
                        .filter(|nic| !others.contains(nic))
                        .map(|nic| described((nic, &error)))
                        .collect()
                };
                (only_in(&wanted, &away), only_in(&away, &wanted))
            }
        }
    }

    /// `/var/run` is an absolute link, which would lead into this container's own `/run`.
    fn seen_from_here(&self, on_host: &Path) -> PathBuf {
        let root = self.options.host_proc.join("1/root");
        match on_host.strip_prefix("/var/run") {
            Ok(rest) => root.join("run").join(rest),
            Err(_) => root.join(on_host.strip_prefix("/").unwrap_or(on_host)),
        }
    }
}

fn described((nic, error): (&NicAddress, &Error)) -> (NicAddress, MoveError) {
    let (first, rest) = error.fix().split_at_checked(1).unwrap_or_default();
    (
        nic.clone(),
        MoveError {
            cause: error.to_string(),
            fix: format!("{}{rest}.", first.to_uppercase()),
            pod_uids: Vec::new(),
        },
    )
}

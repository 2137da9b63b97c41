//! Brings the NICs to where they are wanted, with the ledger always a step ahead.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use topo_formats::{Loan, Store};
use topo_topology::NicAddress;

use crate::error::{Step, try_all};
use crate::kernel::Namespace;
use crate::ledger::{Ledger, Phase, Record};
use crate::{Error, Refusal, transfer};

/// The NICs that are not where they are wanted. The next call tries each again.
#[derive(Debug, Default)]
pub struct Outcome {
    /// Wanted NICs that their pods did not get.
    pub not_lent: BTreeMap<NicAddress, Error>,
    /// NICs that are due on the host, and are not wholly back.
    pub not_back: BTreeMap<NicAddress, Error>,
}

/// Lends the host's NICs to pods. It needs `CAP_SYS_ADMIN`, `CAP_NET_ADMIN` and a writable
/// `/proc/sys`.
pub struct Lender {
    pub(crate) store: Store,
    pub(crate) host: Namespace,
    node_addresses: Vec<IpAddr>,
}

impl Lender {
    /// A lender with its ledger in `store`, for the network namespace at `host_namespace`.
    pub fn open(store: Store, host_namespace: &Path) -> Result<Self, Error> {
        let action = format!("open the network namespace {}", host_namespace.display());
        let host = Namespace::open(host_namespace).step(action)?;
        Ok(Self {
            store,
            host,
            node_addresses: Vec::new(),
        })
    }

    /// Never lends an interface that has one of the addresses at which the cluster reaches the node.
    #[must_use]
    pub fn sparing(self, node_addresses: Vec<IpAddr>) -> Self {
        Self {
            node_addresses,
            ..self
        }
    }

    /// Returns every NIC that `wanted` no longer names, and lends those that it does. It should
    /// name a NIC once: a second loan waits for the first to end.
    ///
    /// An error means that the ledger is unreadable or in use, and that nothing was done.
    pub fn reconcile(&mut self, wanted: &[Loan]) -> Result<Outcome, Error> {
        let lock = self.store.try_lock::<Ledger>()?.ok_or(Error::Busy)?;
        let round = Round {
            store: &self.store,
            host: &self.host,
            node_addresses: &self.node_addresses,
            ledger: self.store.read()?.unwrap_or_default(),
            outcome: Outcome::default(),
        };
        let outcome = round.run(wanted);
        // Closing alone would leave it to a child process that is just starting.
        lock.unlock().ok();
        Ok(outcome)
    }
}

/// One call of [`Lender::reconcile`].
struct Round<'a> {
    store: &'a Store,
    host: &'a Namespace,
    node_addresses: &'a [IpAddr],
    ledger: Ledger,
    outcome: Outcome,
}

impl Round<'_> {
    fn run(mut self, wanted: &[Loan]) -> Outcome {
        for (nic, record) in self.ledger.nics.clone() {
            let is_holder = |loan: &&Loan| loan.nic == nic && loan.pod_uid == record.pod_uid;
            let holder = wanted.iter().find(is_holder);
            match holder.map(|loan| self.keep(loan, &record)) {
                Some(Ok(true)) => {}
                // A running pod does not lose its NIC because a look at it failed.
                Some(Err(error)) if record.phase == Phase::Lent => {
                    self.outcome.not_lent.insert(nic, error);
                }
                _ => self.take_back(&nic, record),
            }
        }
        for loan in wanted {
            if let Err(error) = self.lend(loan) {
                self.outcome.not_lent.insert(loan.nic.clone(), error);
            }
        }
        self.outcome
    }

    /// Whether the pod has the NIC, after finishing a move that was cut short. It has not if its
    /// sandbox was made again.
    fn keep(&mut self, loan: &Loan, record: &Record) -> Result<bool, Error> {
        if record.phase == Phase::Returning {
            return Ok(false);
        }
        let Some(pod) = open_pod(&loan.namespace, self.host)? else {
            return Ok(false);
        };
        if !transfer::has_arrived(record, &pod)? {
            return Ok(false);
        }
        if record.phase == Phase::Lending {
            transfer::install(record, &pod)?;
        }
        let record = Record {
            namespace: loan.namespace.clone(),
            ..record.clone()
        };
        self.note(&loan.nic, &record, Phase::Lent)?;
        Ok(true)
    }

    fn lend(&mut self, loan: &Loan) -> Result<(), Error> {
        if self.outcome.not_back.contains_key(&loan.nic) {
            return Err(Error::NotBack(format!("NIC {}", loan.nic)));
        }
        if self.ledger.nics.contains_key(&loan.nic) {
            return Ok(());
        }
        let pod = open(&loan.namespace)?.ok_or(Refusal::NoNamespace)?;
        let record = transfer::prepare(loan, self.host, &pod)?;
        if let Some(setup) = &record.interface
            && setup
                .addresses
                .iter()
                .filter_map(|address| address.ip())
                .any(|ip| self.node_addresses.contains(&ip))
        {
            return Err(Refusal::NodeAddress(setup.name.clone()).into());
        }
        if let Err(error) = self.note(&loan.nic, &record, Phase::Lending) {
            self.ledger.nics.remove(&loan.nic);
            return Err(error);
        }
        transfer::send(&record, self.host, &pod)
            .and_then(|()| transfer::install(&record, &pod))
            .and_then(|()| self.note(&loan.nic, &record, Phase::Lent))
            .inspect_err(|_| self.take_back(&loan.nic, record))
    }

    fn take_back(&mut self, nic: &NicAddress, record: Record) {
        // The ledger already holds all that a return needs, so a full disk does not stop one.
        self.note(nic, &record, Phase::Returning).ok();
        let returned = try_all([
            self.fetch(nic, &record),
            transfer::restore(&record, self.host),
        ]);
        if let Err(error) = returned.and_then(|()| self.forget(nic)) {
            self.outcome.not_back.insert(nic.clone(), error);
        }
    }

    fn fetch(&self, nic: &NicAddress, record: &Record) -> Result<(), Error> {
        let Some(pod) = open_pod(&record.namespace, self.host)? else {
            return Ok(());
        };
        let kept_rules: Vec<_> = (self.ledger.nics.iter())
            .filter(|&(other, kept)| other != nic && kept.namespace == record.namespace)
            .flat_map(|(_, kept)| &kept.interface)
            .flat_map(|setup| &setup.rules)
            .collect();
        transfer::fetch(record, self.host, &pod, &kept_rules)
    }

    fn note(&mut self, nic: &NicAddress, record: &Record, phase: Phase) -> Result<(), Error> {
        let record = Record {
            phase,
            ..record.clone()
        };
        self.ledger.nics.insert(nic.clone(), record);
        Ok(self.store.write(&self.ledger)?)
    }

    fn forget(&mut self, nic: &NicAddress) -> Result<(), Error> {
        self.ledger.nics.remove(nic);
        Ok(self.store.write(&self.ledger)?)
    }
}

/// None also if the path now leads to the host's namespace, as a reused process ID can.
pub(crate) fn open_pod(path: &Path, host: &Namespace) -> Result<Option<Namespace>, Error> {
    match open(path)? {
        Some(pod) if !pod.is(host).step("compare namespaces")? => Ok(Some(pod)),
        _ => Ok(None),
    }
}

fn open(path: &Path) -> Result<Option<Namespace>, Error> {
    Namespace::open_if_alive(path).step(format!("open the network namespace {}", path.display()))
}

//! Gives pods ipvlan interfaces on NICs that stay on the host, with a record always a step ahead.

use std::io::ErrorKind;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use topo_formats::{AddressPool, AddressPools, IpvlanHolders, Loan, StateFile};
use topo_topology::NicAddress;

use crate::error::{Step, try_all};
use crate::kernel::{Address, Link, Namespace, Route, Rule, Sysctls};
use crate::lender::open_pod;
use crate::setup::Setup;
use crate::{Error, Lender, Refusal};

/// A pod's interfaces have the routing tables from this one on.
const FIRST_TABLE: u32 = 7000;

/// An address is in use for as long as its interface is in here.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    interfaces: Vec<Interface>,
    /// The addresses that have been given out, the latest last.
    given: Vec<Ipv4Addr>,
}

impl StateFile for Record {
    const NAME: &str = IpvlanHolders::NAME;
    const VERSION: u32 = IpvlanHolders::VERSION;
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interface {
    nic: NicAddress,
    pod_uid: String,
    namespace: PathBuf,
    /// Its own, and that of its parent on the host.
    name: String,
    address: Ipv4Addr,
    prefix_length: u8,
    gateway: Option<Ipv4Addr>,
    table: u32,
    is_ready: bool,
}

impl Lender {
    /// Removes the ipvlan interfaces that `wanted` no longer names, and makes those that it does.
    /// Returns those that their pods did not get.
    pub fn reconcile_ipvlans<'a>(
        &mut self,
        wanted: &'a [Loan],
        pools: &AddressPools,
    ) -> Result<Vec<(&'a Loan, Error)>, Error> {
        let lock = self.store.try_lock::<Record>()?.ok_or(Error::Busy)?;
        let mut record: Record = self.store.read()?.unwrap_or_default();
        // One that cannot be removed keeps its address until its namespace has ended.
        record.interfaces.retain(|own| {
            wanted.iter().any(|loan| own.is_for(loan)) || own.remove(&self.host).is_err()
        });
        let failures = Vec::from_iter(
            wanted
                .iter()
                .filter_map(|loan| Some((loan, self.provide(loan, pools, &mut record).err()?))),
        );
        let written = self.store.write(&record);
        // Closing alone would leave it to a child process that is just starting.
        lock.unlock().ok();
        written?;
        Ok(failures)
    }

    fn provide(&self, loan: &Loan, pools: &AddressPools, record: &mut Record) -> Result<(), Error> {
        let pod = open_pod(&loan.namespace, &self.host)?.ok_or(Refusal::NoNamespace)?;
        let at = match record.interfaces.iter().position(|own| own.is_for(loan)) {
            Some(at) => at,
            None => {
                let name = loan
                    .interface
                    .clone()
                    .ok_or_else(|| Refusal::Missing(format!("interface for {}", loan.nic)))?;
                if find(&pod, &name)?.is_some() {
                    return Err(Refusal::NameTaken(name).into());
                }
                record.add(loan, name, pools.get(&loan.nic))?
            }
        };
        let interface = &mut record.interfaces[at];
        // It also goes when its parent's driver is loaded again.
        if interface.is_ready && find(&pod, &interface.name)?.is_some() {
            return Ok(());
        }
        interface.is_ready = false;
        self.store.write(record)?;
        record.interfaces[at].install(&self.host, &pod)?;
        record.interfaces[at].is_ready = true;
        Ok(())
    }
}

impl Record {
    /// Takes the address that has been free for longest, since a pod's namespace ends some time after the pod.
    fn add(
        &mut self,
        loan: &Loan,
        name: String,
        pool: Option<&AddressPool>,
    ) -> Result<usize, Refusal> {
        let is_free =
            |address: &&Ipv4Addr| self.interfaces.iter().all(|it| it.address != **address);
        let free = pool.iter().flat_map(|pool| &pool.addresses).filter(is_free);
        let address = free.min_by_key(|address| self.given.iter().position(|it| it == *address));
        let (&address, pool) = address
            .zip(pool)
            .ok_or_else(|| Refusal::NoFreeAddress(name.clone()))?;
        let siblings = self
            .interfaces
            .iter()
            .filter(|it| it.namespace == loan.namespace);
        self.interfaces.push(Interface {
            table: siblings.map(|it| it.table + 1).max().unwrap_or(FIRST_TABLE),
            nic: loan.nic.clone(),
            pod_uid: loan.pod_uid.clone(),
            namespace: loan.namespace.clone(),
            name,
            address,
            prefix_length: pool.prefix_length,
            gateway: pool.gateway,
            is_ready: false,
        });
        self.given.retain(|it| *it != address);
        self.given.push(address);
        Ok(self.interfaces.len() - 1)
    }
}

impl Interface {
    fn is_for(&self, loan: &Loan) -> bool {
        (&self.nic, &self.pod_uid, &self.namespace) == (&loan.nic, &loan.pod_uid, &loan.namespace)
    }

    /// It can follow a killed run of its own.
    fn install(&self, host: &Namespace, pod: &Namespace) -> Result<(), Error> {
        let (name, missing) = (&self.name, || {
            Refusal::Missing(format!("interface {}", self.name))
        });
        let parent = find(host, name)?.ok_or_else(missing)?;
        if find(pod, name)?.is_none() {
            match host.add_ipvlan(&parent, pod, name) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    return Err(Refusal::NoIpvlan.into());
                }
                added => added.step(format!("add an ipvlan interface on {name}"))?,
            }
        }
        let link = find(pod, name)?
            .filter(Link::is_ipvlan)
            .ok_or_else(|| Refusal::NameTaken(name.clone()))?;
        self.remove_rule(pod)?;
        self.setup(&link, parent.mtu).apply(pod, &link)
    }

    /// Whatever is sent from its address leaves through it, also to another rail.
    fn setup(&self, link: &Link, mtu: u32) -> Setup {
        let subnet = Route::v4(self.address, self.prefix_length, None);
        Setup {
            name: self.name.clone(),
            identity: link.identity.clone(),
            mtu,
            up: true,
            sysctls: Sysctls::of_one_rail(),
            sysctls_in_force: Sysctls::default(),
            addresses: vec![Address::v4(self.address, self.prefix_length)],
            routes: vec![
                subnet.clone().with_metric(self.table),
                subnet.in_table(self.table),
                Route::v4(self.address, 0, self.gateway).in_table(self.table),
            ],
            rules: vec![Rule::from_source(self.address, self.table)],
        }
    }

    fn remove(&self, host: &Namespace) -> Result<(), Error> {
        let Some(pod) = open_pod(&self.namespace, host)? else {
            return Ok(());
        };
        self.remove_rule(&pod)?;
        // The path may lead to another namespace by now.
        let addresses = pod.addresses().step("list addresses")?;
        let has_address = |link: &Link| {
            addresses
                .iter()
                .any(|it| it.link() == link.index && it.ip() == Some(self.address.into()))
        };
        let is_own = |link: &&Link| {
            link.is_ipvlan() && (has_address(link) || !self.is_ready && link.name == self.name)
        };
        let links = pod.links().step("list interfaces")?;
        try_all(
            links
                .iter()
                .filter(is_own)
                .map(|link| pod.delete_link(link).step(format!("remove {}", link.name))),
        )
    }

    fn remove_rule(&self, pod: &Namespace) -> Result<(), Error> {
        let is_own = |rule: &&Rule| {
            rule.table() == Some(self.table)
                && rule
                    .source()
                    .is_some_and(|it| it.covers(self.address.into()))
        };
        let rules = pod.rules().step("list routing rules")?;
        try_all(
            rules
                .iter()
                .filter(is_own)
                .map(|rule| pod.delete_rule(rule).step("remove a routing rule")),
        )
    }
}

fn find(namespace: &Namespace, name: &str) -> Result<Option<Link>, Error> {
    Ok(namespace
        .links()
        .step("list interfaces")?
        .into_iter()
        .find(|link| link.name == name))
}

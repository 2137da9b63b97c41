//! Prepares claims and undoes that. Either may be cut short, and done again by another process.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use topo_formats::claims::{Assignment, Claim, Claims, Query, device_name};
use topo_formats::{AllocationTable, Inventory, Store, replace_file};
use topo_proto::dra::Device;
use topo_proto::pod_resources::PodResources;
use topo_topology::{AllocationApi, Topology};
use tracing::warn;
use uuid::Uuid;

use super::cdi;
use crate::grants;

/// The kubelet unprepares a claim within a minute of its pod's end, if it still knows the claim.
const ABANDONED_AFTER: Duration = Duration::from_secs(300);

pub fn prepare(
    store: &Store,
    cdi_folder: &Path,
    table: &AllocationTable,
    has_nri: bool,
    query: &Query,
    assignment: &Assignment,
) -> Result<Vec<Device>> {
    let uid = &checked(&query.uid)?;
    store.check_room()?;
    let _lock = store.lock::<Claims>()?;
    // From the disk and under the lock, so that a claim and an Allocate cannot both have seen their API in force.
    let inventory: Inventory = store.read()?.context("the node has not been scanned")?;
    let claim = resolve(&inventory.topology, query, assignment)?;
    let mut record = Claims::read(store)?;
    admit(&inventory, table, &record, uid, &claim)?;
    record.claims.insert(uid.clone(), claim.clone());
    store.write(&record)?;

    let mut granted = Vec::new();
    for (request, ids) in &claim.requests {
        granted.push((request, grants::issue(store.folder(), &inventory, ids)?));
    }
    let (path, spec) = (
        cdi::path(cdi_folder, uid),
        cdi::spec(uid, &granted, has_nri),
    );
    replace_file(&path, spec.to_string().as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))?;

    let mut devices = Vec::new();
    for ((request, grant), names) in granted.into_iter().zip(assignment.requests.values()) {
        // NVIDIA's come last, since its spec has the last word on NVIDIA_VISIBLE_DEVICES.
        let mut cdi_devices = vec![cdi::qualified_name(uid, request)];
        cdi_devices.extend(grant.cdi_devices.into_iter().map(|device| device.name));
        devices.extend(names.iter().map(|name| Device {
            request_names: vec![request.clone()],
            pool_name: assignment.pool.clone(),
            device_name: name.clone(),
            cdi_device_ids: std::mem::take(&mut cdi_devices),
        }));
    }
    Ok(devices)
}

/// The record's file tells the node's next plugin that the kubelet may have claims to unprepare.
pub fn begin_record(store: &Store) -> Result<()> {
    let _lock = store.lock::<Claims>()?;
    Ok(store.write(&Claims::read(store)?)?)
}

pub fn unprepare(store: &Store, cdi_folder: &Path, uid: &str) -> Result<()> {
    let _lock = store.lock::<Claims>()?;
    match std::fs::remove_file(cdi::path(cdi_folder, &checked(uid)?)) {
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
        _ => {}
    }
    // A bad record or disk must not keep pods from being drained. The entry is abandoned in time.
    if let Ok(mut record) = Claims::read(store)
        && record.claims.remove(uid).is_some()
        && let Err(error) = store.write(&record)
    {
        warn!(%error, uid, "cannot remove the claim from the record of prepared claims");
    }
    Ok(())
}

/// It becomes part of a file's name.
fn checked(uid: &str) -> Result<String> {
    Uuid::try_parse(uid).with_context(|| format!("{uid:?} is not a UID"))?;
    Ok(uid.to_owned())
}

fn resolve(topology: &Topology, query: &Query, assignment: &Assignment) -> Result<Claim> {
    let id = |name: &String| {
        let pair = topology
            .pairs
            .iter()
            .find(|pair| device_name(pair) == *name);
        Ok(pair
            .with_context(|| format!("the node has no {name}"))?
            .id
            .clone())
    };
    let request = |(request, names): (&String, &Vec<String>)| {
        Ok((
            request.clone(),
            names.iter().map(id).collect::<Result<_>>()?,
        ))
    };
    Ok(Claim {
        namespace: query.namespace.clone(),
        name: query.name.clone(),
        requests: assignment
            .requests
            .iter()
            .map(request)
            .collect::<Result<_>>()?,
        pods: assignment.pods.clone(),
    })
}

fn admit(
    inventory: &Inventory,
    table: &AllocationTable,
    record: &Claims,
    uid: &str,
    claim: &Claim,
) -> Result<()> {
    let ids = Vec::from_iter(claim.pairs().cloned());
    // As after a reboot. The pairs are its own, whatever the node now offers.
    if record
        .claims
        .get(uid)
        .is_some_and(|known| known.requests == claim.requests)
    {
        return grants::check_health(&inventory.topology, &ids);
    }
    // The scheduler frees a claim's pairs as soon as its pod is deleted by force.
    for (_, other) in record.claims.iter().filter(|(other, _)| *other != uid) {
        if let Some(id) = other.pairs().find(|id| ids.contains(id)) {
            bail!("the pair {id} is still held by an earlier claim");
        }
    }
    grants::admit(inventory, table, AllocationApi::Dra, &ids)
}

/// Finds the claims that the kubelet will never unprepare, as after it has lost its own record of them.
#[derive(Default)]
pub struct Abandoned {
    unused_since: BTreeMap<String, Instant>,
}

impl Abandoned {
    /// Their UIDs.
    pub fn among(&mut self, record: &Claims, pods: &[PodResources], now: Instant) -> Vec<String> {
        let uses = |pod: &PodResources, claim: &Claim| {
            let mut listed = pod
                .containers
                .iter()
                .flat_map(|container| &container.dynamic_resources);
            pod.namespace == claim.namespace
                && (listed.any(|listed| listed.claim_name == claim.name)
                    || claim.pods.values().any(|name| *name == pod.name))
        };
        let unused =
            (record.claims.iter()).filter(|(_, claim)| !pods.iter().any(|pod| uses(pod, claim)));
        let since =
            |(uid, _): (&String, _)| (uid.clone(), *self.unused_since.get(uid).unwrap_or(&now));
        self.unused_since = unused.map(since).collect();
        let overdue = self
            .unused_since
            .extract_if(.., |_, since| now - *since >= ABANDONED_AFTER);
        overdue.map(|(uid, _)| uid).collect()
    }
}

#[cfg(test)]
mod tests;

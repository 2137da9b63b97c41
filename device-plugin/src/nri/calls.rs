//! Answers the runtime's calls.

use std::path::Path;
use std::time::Instant;

use prost::Message;
use topo_formats::claims::Claims;
use topo_formats::{IpvlanHolders, MovedNics};
use topo_proto::nri::{
    self, ContainerState, Event, EventRequest, Request, StateChangeRequest, SynchronizeRequest,
};
use topo_topology::AllocationApi;
use tracing::{debug, warn};

use super::messages;
use crate::containers::{Container, Containers, Pod, Rules};
use crate::dra::Claimed;
use crate::grants::profiler::Profiler;
use crate::kubelet::checkpoint;
use crate::state::{NriStatus, Shared};
use crate::{grants, network};

pub const EVENTS: [Event; 11] = [
    Event::RunPodSandbox,
    Event::StopPodSandbox,
    Event::RemovePodSandbox,
    Event::CreateContainer,
    Event::PostCreateContainer,
    Event::StartContainer,
    Event::PostStartContainer,
    Event::UpdateContainer,
    Event::PostUpdateContainer,
    Event::StopContainer,
    Event::RemoveContainer,
];

pub struct Calls<'a> {
    pub shared: &'a Shared,
    pub device_plugins: &'a Path,
    pub profiler: &'a Profiler,
}

impl Calls<'_> {
    /// `is_new` on a new connection, which has missed whatever happened before.
    pub fn synchronize(&self, running: SynchronizeRequest, is_new: bool) -> Vec<u8> {
        let moved = MovedNics::addresses(&self.shared.store);
        let with_ipvlan = IpvlanHolders::pods(&self.shared.store);
        let records = checkpoint::read(self.device_plugins);
        let pods = running
            .sandboxes
            .iter()
            .map(|sandbox| self.pod(sandbox, records.as_deref()));
        let pods: Vec<Pod> = pods.collect();
        let is_live = |found: &&nri::Container| found.state() != ContainerState::Stopped;
        let containers = running
            .containers
            .iter()
            .filter(is_live)
            .filter_map(|container| {
                let pod = pods.iter().find(|pod| pod.id == container.sandbox_id)?;
                let claimed = self.claimed(pod, container);
                Some(self.container(container, &pod.uid, claimed, || records.clone()))
            });
        let containers = containers.collect();
        let updates = self.change(|known, rules| {
            known.synchronize(pods, containers, is_new, rules);
            known.keep_loans(&moved, &with_ipvlan);
            known.updates(None, rules)
        });
        self.shared.update(|state| state.nri = NriStatus::Connected);
        self.sweep_counters();
        messages::updates(updates).encode_to_vec()
    }

    fn sweep_counters(&self) {
        let known = self.shared.containers();
        self.profiler
            .sweep(|uid| !known.is_synchronized() || known.has_pod(uid));
    }

    pub fn disconnected(&self, cause: String) {
        let status = NriStatus::Unreachable(cause.clone());
        if self.shared.state.borrow().nri != status {
            warn!("cannot reach the runtime's NRI: {cause}");
            self.shared.update(|state| state.nri = status);
            self.shared.table_is_stale.notify_one();
        }
    }

    /// A call that makes no sense gets an empty answer, which changes nothing. An error is the
    /// reason why a container may not be created yet.
    pub async fn answer(&self, call: &Request) -> Result<Vec<u8>, String> {
        let Some((event, request)) = decode(call) else {
            return Ok(Vec::new());
        };
        let sandbox = request.sandbox.unwrap_or_default();
        let container = request.container.unwrap_or_default();
        debug!(?event, pod = sandbox.name, container = container.name);
        match event {
            Event::CreateContainer => return Ok(self.create(&sandbox, container)?.encode_to_vec()),
            Event::UpdateContainer => {
                let asked = messages::cpu_settings(request.resources.as_ref());
                let updates = self.change(|known, rules| known.update(&container.id, asked, rules));
                return Ok(messages::updates(updates).encode_to_vec());
            }
            Event::StopContainer => {
                let move_errors = self.shared.moves.borrow().errors.clone();
                let updates = self.change(|known, rules| {
                    known.keep_status(&container.id, &move_errors, rules);
                    known.stop(&container.id, rules)
                });
                return Ok(messages::updates(updates).encode_to_vec());
            }
            Event::RemoveContainer => self.change(|known, _| known.remove(&container.id)),
            Event::PostCreateContainer => self.shared.containers().created(&container.id),
            Event::PostStartContainer | Event::PostUpdateContainer => {
                let seen = messages::cpu_settings(messages::resources(&container));
                self.change(|known, _| {
                    known.observe_contents(&container.id, |manifest| {
                        messages::contents(&container, manifest)
                    });
                    known.observe(
                        &container.id,
                        seen.cpuset,
                        event == Event::PostStartContainer,
                    )
                });
            }
            Event::RunPodSandbox => {
                let pod = Pod {
                    created: Some(Instant::now()),
                    ..self.pod(&sandbox, Some(&self.new_grants()))
                };
                self.change(|known, rules| known.run_pod(pod, rules));
            }
            Event::StopPodSandbox | Event::RemovePodSandbox => {
                self.change(|known, _| known.stop_pod(&sandbox.id));
                self.sweep_counters();
            }
            Event::StartContainer | Event::Unknown => {}
        }
        // A NIC should be in its pod before a container starts, and out before the namespace ends.
        network::settle(self.shared, &sandbox.uid).await;
        Ok(Vec::new())
    }

    pub(super) fn claimed(&self, pod: &Pod, container: &nri::Container) -> Option<Claimed> {
        Claimed::of(
            &self.shared.store,
            &*self.shared.inventory()?,
            &pod.namespace,
            container,
        )
    }

    /// Another plugin's new pod can have the very devices of a manifest that has yet to be swept.
    fn new_grants(&self) -> Vec<checkpoint::Entry> {
        let Some(inventory) = self
            .shared
            .inventory()
            .filter(|inventory| inventory.offers(AllocationApi::DevicePlugin))
        else {
            return Vec::new();
        };
        let records = checkpoint::read(self.device_plugins).into_iter().flatten();
        records
            .filter(|entry| entry.resource == inventory.resource_name)
            .collect()
    }

    /// The `records` and the claims name a pod's pairs before its first container does.
    pub(super) fn pod(&self, sandbox: &nri::Sandbox, records: Option<&[checkpoint::Entry]>) -> Pod {
        let own = records
            .into_iter()
            .flatten()
            .filter(|entry| entry.pod_uid == sandbox.uid);
        let record = Claims::read(&self.shared.store).unwrap_or_default();
        let claims = record
            .claims
            .values()
            .filter(|claim| claim.pods.contains_key(&sandbox.uid));
        let sets = own
            .map(|entry| &entry.device_ids)
            .chain(claims.flat_map(|claim| claim.requests.values()));
        let manifests = sets.filter_map(|ids| grants::issued(self.shared.store.folder(), ids));
        let mut pod = messages::pod(sandbox);
        manifests.for_each(|manifest| pod.hold(&manifest));
        pod
    }

    pub(super) fn container(
        &self,
        container: &nri::Container,
        pod_uid: &str,
        claimed: Option<Claimed>,
        records: impl Fn() -> Option<Vec<checkpoint::Entry>>,
    ) -> Container {
        if let Some(claimed) = claimed {
            return Container {
                claims: claimed.claims,
                ..messages::container(container, Some(claimed.manifest))
            };
        }
        let is_own = |entry: &checkpoint::Entry| {
            entry.pod_uid == pod_uid && entry.container == container.name
        };
        let recorded = || {
            Some(
                records()?
                    .into_iter()
                    .filter(is_own)
                    .map(|entry| entry.device_ids)
                    .collect(),
            )
        };
        let mut mounts = container.mounts.iter();
        let manifest =
            mounts.find_map(|mount| grants::recognise(self.shared.store.folder(), mount, recorded));
        messages::container(container, manifest)
    }

    pub(super) fn change<T: Default>(
        &self,
        change: impl FnOnce(&mut Containers, &Rules) -> T,
    ) -> T {
        let result = self.shared.with_rules(change);
        self.shared.follow_containers();
        self.shared.table_is_stale.notify_one();
        result
    }
}

fn decode(call: &Request) -> Option<(Event, EventRequest)> {
    let payload = &call.payload[..];
    let decoded = if call.method == "StateChange" {
        StateChangeRequest::decode(payload).map(|change| {
            let event = change.event();
            let (sandbox, container) = (change.sandbox, change.container);
            (
                event,
                EventRequest {
                    sandbox,
                    container,
                    resources: None,
                },
            )
        })
    } else {
        let event = Event::from_str_name(&call.method)?;
        EventRequest::decode(payload).map(|request| (event, request))
    };
    decoded
        .inspect_err(|error| warn!(%error, call.method, "cannot read the runtime's call"))
        .ok()
}

//! Which pairs a container should get.

use std::path::PathBuf;
use std::time::{Duration, Instant, UNIX_EPOCH};

use anyhow::{Context, Result};
use tokio::time::{sleep, timeout};
use topo_formats::claims::Question;
use topo_formats::{AllocationTable, Inventory};
use topo_proto::device_plugin::ContainerPreferredAllocationRequest as Request;
use topo_proto::pod_resources::PodResources;
use topo_topology::placement::Reservation;
use topo_topology::{Topology, choose};
use tracing::warn;

use super::admission::{Call, Planned};
use super::pod_resources::Client;
use crate::agent;
use crate::state::Shared;

/// For the agent, and again for the kubelet. The kubelet admits no other pod meanwhile.
const PATIENCE: Duration = Duration::from_secs(3);
/// The kubelet limits the rate of lists, for all its clients together.
const RETRY: Duration = Duration::from_millis(50);

/// Where the plans are learnt.
#[derive(Clone)]
pub struct PlanSources {
    pub agent_socket: PathBuf,
    pub pod_resources_dir: PathBuf,
}

impl PlanSources {
    pub async fn planned(
        &self,
        shared: &Shared,
        inventory: &Inventory,
        request: &Request,
    ) -> Planned {
        let answer = self.reservations().await;
        let trouble = answer.as_ref().err().map(|error| {
            warn!(
                "cannot read the jobs' placement plans, so pairs are chosen without them: {error:#}"
            );
            "the device plugin could not get the plans from the agent".to_owned()
        });
        shared.admissions().note_reading(trouble, Instant::now());
        let reservations = answer.unwrap_or_default();
        if reservations.is_empty() {
            return Planned::default();
        }
        let pods = self.pods().await;
        let pods = pods
            .map_err(|error| format!("the kubelet does not list its pods: {}", error.root_cause()));
        let call = Call {
            resource: &inventory.resource_name,
            offered: &request.available_device_ids,
            count: request.allocation_size.try_into().unwrap_or(0),
            now: Instant::now(),
            seconds: UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() as i64,
        };
        shared.admissions().planned(reservations, pods, &call)
    }

    async fn reservations(&self) -> Result<Vec<Reservation>> {
        let answer = timeout(
            PATIENCE,
            agent::ask(&self.agent_socket, &Question::Reservations),
        );
        answer.await.context("the agent does not answer")?
    }

    async fn pods(&self) -> Result<Vec<PodResources>> {
        let mut client = Client::new(&self.pod_resources_dir)?;
        let list = async {
            loop {
                match client.pods().await {
                    Err(status) if status.code() == tonic::Code::ResourceExhausted => {
                        sleep(RETRY).await
                    }
                    answer => return answer,
                }
            }
        };
        Ok(timeout(PATIENCE, list).await??)
    }
}

/// An error here would fail the pod for good, whereas the kubelet fills up a short answer.
pub fn prefer(
    topology: &Topology,
    table: &AllocationTable,
    planned: &Planned,
    request: Request,
) -> Vec<String> {
    let (mut free, required) = (
        request.available_device_ids,
        request.must_include_device_ids,
    );
    free.retain(|id| topology.pair(id).is_some_and(|pair| pair.healthy));
    let count = request.allocation_size.try_into().unwrap_or(0);
    // A pod that gets a leftover's pair has to wait for it.
    let is_idle = |id: &String| !table.leftovers.contains_key(id);
    let is_open = |id: &String| !planned.others.contains(id);
    // A pair may have become degraded since the plan was made. Only common rails are worth taking it.
    let pairs = topology.degradations().into_iter();
    let degraded = Vec::from_iter(pairs.filter_map(|(pair, it)| it.and(Some(&pair.id))));
    let is_planned =
        |id: &String| planned.own.contains(id) && (planned.has_peers || !degraded.contains(&id));
    let tiers: [&dyn Fn(&String) -> bool; 5] = [
        &is_planned,
        &|id| is_open(id) && is_idle(id),
        &is_open,
        &is_idle,
        &|_| true,
    ];
    let chosen = tiers.into_iter().find_map(|is_in| {
        let ids = Vec::from_iter(free.iter().filter(|id| is_in(id)));
        choose(topology, &ids, &required, count).ok()
    });
    match chosen {
        Some(pairs) => pairs.iter().map(|pair| pair.id.clone()).collect(),
        None => {
            warn!(
                count,
                free = free.len(),
                "leaving the choice of pairs to the kubelet"
            );
            required
        }
    }
}

#[cfg(test)]
mod tests {
    use topo_topology::{Code, Severity};

    use super::*;
    use crate::fixtures::inventory;

    #[test]
    fn a_request_that_the_inventory_has_overtaken_still_gets_an_answer() {
        let topology = inventory("mi300x").topology;
        let ask = |size| {
            let request = Request {
                available_device_ids: ["gone", "0000:e7:00.0", "0000:05:00.0"]
                    .map(Into::into)
                    .into(),
                must_include_device_ids: vec!["0000:e7:00.0".into()],
                allocation_size: size,
            };
            prefer(
                &topology,
                &AllocationTable::default(),
                &Planned::default(),
                request,
            )
        };
        assert_eq!(ask(2), ["0000:05:00.0", "0000:e7:00.0"]);
        assert_eq!(ask(3), ["0000:e7:00.0"]);
        assert_eq!(ask(-1), ["0000:e7:00.0"]);
    }

    #[test]
    fn a_pod_gets_its_own_pairs_or_else_reserved_ones_last() {
        let topology = inventory("mi300x").topology;
        let ids = Vec::from_iter(topology.pairs.iter().map(|pair| pair.id.clone()));
        let ask = |own: &[String], size| {
            let planned = Planned {
                own: own.to_vec(),
                others: ids[..4].iter().cloned().collect(),
                has_peers: true,
            };
            let request = Request {
                available_device_ids: ids.clone(),
                allocation_size: size,
                ..Request::default()
            };
            prefer(&topology, &AllocationTable::default(), &planned, request)
        };
        assert_eq!(ask(&ids[5..7], 2), ids[5..7]);
        assert_eq!(ask(&[], 2), ids[4..6]);
        assert_eq!(ask(&[], 8), ids);
    }

    #[test]
    fn only_a_pod_with_peers_keeps_a_planned_pair_that_has_become_degraded() {
        let mut topology = inventory("mi300x").topology;
        let ids = Vec::from_iter(topology.pairs.iter().map(|pair| pair.id.clone()));
        let nic = &topology.pairs[0].nics[0];
        let finding = Severity::Warning.finding(Code::NicFlapping, nic, "Its link flaps.");
        topology.machine.findings.push(finding);
        let ask = |has_peers, others: &[String]| {
            let planned = Planned {
                own: ids[..7].to_vec(),
                others: others.iter().cloned().collect(),
                has_peers,
            };
            let request = Request {
                available_device_ids: ids.clone(),
                allocation_size: 7,
                ..Request::default()
            };
            prefer(&topology, &AllocationTable::default(), &planned, request)
        };
        assert_eq!(ask(false, &[]), ids[1..]);
        assert_eq!(ask(true, &[]), ids[..7]);
        assert_eq!(ask(false, &ids[7..]), ids[..7], "another pod's pair");
    }
}

//! The picture of a scope.

use std::collections::HashSet;

use topo_api::{GpuOutline, NodeOutline, Overview, Problem, Scope, Wiring};
use topo_collectives::verdict::TALKING;
use topo_topology::samples::Traffic;
use topo_topology::{Code, Gpu, Nic, Severity};

use super::node::Node;
use super::rails::rails;
use super::{QueryContext, Refusal};

const MAX_PROBLEMS: usize = 200;
/// With more, the lines of all jobs would hide the nodes.
const MAX_NODES_WITH_RAILS: usize = 256;

impl QueryContext<'_> {
    pub fn overview(&self, scope: &Scope) -> Result<Overview, Refusal> {
        let nodes = self.nodes(scope)?;
        let sample_seconds = self.model.settings().sample_interval;
        let mut problems = self.problems(scope, &nodes);
        // A node's notes, such as that its NICs are shared, are no trouble. A pod's idle GPU is, and so is one that is out of service.
        let is_trouble = |problem: &&Problem| {
            problem.finding.severity != Severity::Info
                || Code::GpuIdle.matches(&problem.finding)
                || problem.finding.explains_outage()
        };
        let troubled = HashSet::<_>::from_iter(
            problems
                .iter()
                .filter(is_trouble)
                .filter_map(|problem| problem.place.node.as_deref()),
        );
        let mut wirings = Vec::new();
        let outlines = nodes.iter().map(|node| {
            let gpus = &node.report.topology.machine.gpus;
            let wiring = wiring(gpus);
            let known = wirings.iter().position(|known| *known == wiring);
            NodeOutline {
                name: node.name.to_owned(),
                model: gpus.first().and_then(|gpu| gpu.model.clone()),
                leaf_group: self.model.leaf_group(node.name).map(str::to_owned),
                stale: !node.report.is_current,
                troubled: troubled.contains(node.name),
                silent: sample_seconds.is_some() && node.samples.is_none() && !is_upgrading(node),
                wiring: known.unwrap_or_else(|| {
                    wirings.push(wiring);
                    wirings.len() - 1
                }),
                gpus: Vec::from_iter(gpus.iter().map(|gpu| {
                    GpuOutline {
                        status: node.status(gpu),
                        utilization_percent: node
                            .sample(gpu)
                            .and_then(|sample| sample.utilization_percent),
                        warned: !node.codes(gpu).is_empty(),
                        outside: !node.is_in(scope, gpu),
                        team: team(node, gpu),
                        busy_links: busy_links(node, gpu),
                        nic_down: nic_down(node, gpu),
                    }
                })),
            }
        });
        let outlines = outlines.collect();
        let problem_count = problems.len();
        problems.truncate(MAX_PROBLEMS);
        let has_rails = scope.job.is_some() || nodes.len() <= MAX_NODES_WITH_RAILS;
        Ok(Overview {
            sample_seconds,
            restricted: self.allowed.is_restricted(),
            nodes: outlines,
            wirings,
            rails: if has_rails {
                rails(scope, &nodes)
            } else {
                Vec::new()
            },
            problems,
            problem_count,
            pod: self
                .key(scope, &scope.pod)?
                .and_then(|pod| self.pod_row(&pod)),
        })
    }
}

/// The agent leaves the GPUs alone meanwhile.
fn is_upgrading(node: &Node) -> bool {
    node.report
        .topology
        .machine
        .findings
        .iter()
        .any(|it| Code::DriverUpgrade.matches(it))
}

fn busy_links(node: &Node, gpu: &Gpu) -> Option<u32> {
    let sample = node.sample(gpu)?;
    let is_busy = |traffic: Traffic| traffic.tx.saturating_add(traffic.rx) >= TALKING;
    if sample.peers.is_empty() {
        return is_busy(sample.links?).then_some(u32::MAX);
    }
    let busy = sample.peers.iter().filter(|link| is_busy(link.traffic));
    let positions =
        busy.filter_map(|link| node.gpus().position(|other| other.address == link.peer));
    positions
        .filter_map(|position| 1u32.checked_shl(position as u32))
        .reduce(|all, bit| all | bit)
}

fn nic_down(node: &Node, gpu: &Gpu) -> bool {
    let nics = node.pair(gpu).into_iter().flat_map(|pair| &pair.nics);
    nics.filter_map(|nic| node.report.topology.machine.nic(nic))
        .any(Nic::is_down)
}

fn team(node: &Node, gpu: &Gpu) -> Option<usize> {
    let own = node.users_of(gpu).next()?;
    node.holders()
        .position(|other| std::ptr::eq(own, other) || own.team.is_some() && own.team == other.team)
}

fn wiring(gpus: &[Gpu]) -> Wiring {
    let name = gpus
        .first()
        .map_or("", |gpu| gpu.vendor.interconnect_name());
    let (mut switched, mut direct) = (Vec::new(), Vec::new());
    for (own, gpu) in gpus.iter().enumerate() {
        for link in &gpu.interconnects {
            match link.peer {
                None => switched.push(own),
                Some(peer) => {
                    let other = gpus.iter().position(|gpu| gpu.address == peer);
                    direct.extend(other.map(|other| [own.min(other), own.max(other)]));
                }
            }
        }
    }
    direct.sort_unstable();
    direct.dedup();
    Wiring {
        name: name.to_owned(),
        switched,
        direct,
    }
}

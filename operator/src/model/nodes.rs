//! The nodes' reports, and whether their agents are there to keep them true.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use topo_topology::Code;
use topo_topology::fabric::NodeWiring;
use topo_topology::placement::Reservation;

use super::index::Index;
use super::write::NextStep;
use super::{Action, Model, Subject, fabric};
use crate::records::{Agent, Change, Key, NodeReport};

/// An agent that restarts is back within this, and each mark rewrites the views of its node's pods.
const GRACE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Nodes {
    reports: HashMap<Arc<str>, Box<NodeReport>>,
    /// The node of each agent that is ready. A node has two while they roll.
    ready_agents: HashMap<Key, Arc<str>>,
    ready_by_node: Index<Arc<str>>,
    unattended_since: HashMap<Arc<str>, Instant>,
}

impl Nodes {
    pub fn report(&self, node: &str) -> Option<&NodeReport> {
        self.reports.get(node).map(|report| &**report)
    }

    pub fn names(&self) -> Vec<Key> {
        self.reports.keys().map(|name| Key::new("", name)).collect()
    }

    pub fn named_report(&self, node: &str) -> Option<(&str, &NodeReport)> {
        let (name, report) = self.reports.get_key_value(node)?;
        Some((name, report))
    }

    pub fn reports(&self) -> impl Iterator<Item = (&Arc<str>, &NodeReport)> {
        self.reports.iter().map(|(name, report)| (name, &**report))
    }

    pub fn node_of_agent(&self, pod: &Key) -> Option<&Arc<str>> {
        self.ready_agents.get(pod)
    }

    /// Whether an agent is ready there now.
    pub fn is_attended(&self, node: &Arc<str>) -> bool {
        self.ready_by_node.get(node).next().is_some()
    }

    pub fn agents(&self) -> impl Iterator<Item = &Key> {
        self.ready_agents.keys()
    }

    pub fn stale(&self) -> usize {
        self.reports
            .values()
            .filter(|report| report.is_marked_stale)
            .count()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        let agents = self.ready_agents.len() + self.ready_by_node.keys().count();
        self.reports.len() + agents + self.unattended_since.len() == 0
    }

    /// The watch would not show it of an object that has become malformed.
    pub fn marked(&mut self, node: &Key, is_stale: bool) {
        if let Some(report) = self.reports.get_mut(&node.name) {
            report.is_marked_stale = is_stale;
        }
    }

    pub fn reserved(&mut self, node: &Key, written: Vec<Reservation>) {
        if let Some(report) = self.reports.get_mut(&node.name) {
            report.reservations = written;
        }
    }

    pub fn wired(&mut self, node: &Key, written: Option<NodeWiring>) {
        if let Some(report) = self.reports.get_mut(&node.name) {
            report.wiring = written;
        }
    }

    pub fn plan(&mut self, Key { name, .. }: &Key, now: Instant) -> NextStep {
        let is_marked = self.reports.get(name).map(|report| report.is_marked_stale);
        let is_attended = self.is_attended(name);
        if is_attended || is_marked.is_none() {
            self.unattended_since.remove(name);
        }
        match (is_marked, is_attended) {
            (Some(true), true) => NextStep::Do(Action::MarkStale(false)),
            (Some(false), false) => {
                match *self.unattended_since.entry(name.clone()).or_insert(now) + GRACE {
                    end if now < end => NextStep::LookAgain(end),
                    _ => NextStep::Do(Action::MarkStale(true)),
                }
            }
            _ => NextStep::Nothing,
        }
    }
}

impl Model {
    pub(super) fn agent_changed(&mut self, key: &Key, agent: Option<Agent>, now: Instant) {
        let nodes = &mut self.nodes;
        let before = nodes.ready_agents.remove(key);
        let after = agent.filter(|agent| agent.is_ready).map(|agent| agent.node);
        if let Some(node) = &before {
            nodes.ready_by_node.remove(node, key);
        }
        if let Some(node) = &after {
            nodes.ready_by_node.add(node.clone(), key);
            nodes.ready_agents.insert(key.clone(), node.clone());
        }
        for node in before.into_iter().chain(after) {
            self.queue.add(Subject::Node(Key::new("", &node)), now);
            self.reconsider_remedies_on(&node, now);
        }
    }

    pub(super) fn report_changed(&mut self, change: Change<Box<NodeReport>>, now: Instant) {
        let is_recabled = match &change {
            Change::Put(key, _, report) => self
                .nodes
                .report(&key.name)
                .is_none_or(|old| fabric::differ(old, report)),
            _ => true,
        };
        if is_recabled {
            self.cabling_changed(now);
        }
        let reports = &mut self.nodes.reports;
        let changed = match change {
            Change::Put(key, _, report) if reports.get(&key.name) == Some(&report) => Vec::new(),
            Change::Put(key, _, report) => {
                reports.insert(key.name.clone(), report);
                vec![key]
            }
            Change::Gone(key, _) => Vec::from_iter(reports.remove(&key.name).map(|_| key)),
            Change::Malformed(key) => {
                let last = reports.get_mut(&key.name);
                Vec::from_iter(last.map(|report| report.is_current = false).map(|()| key))
            }
            Change::Listed(listed) => {
                let gone = reports.extract_if(|name, _| !listed.contains(&Key::new("", name)));
                gone.map(|(name, _)| Key::new("", &name)).collect()
            }
        };
        for node in changed {
            for pod in Vec::from_iter(self.pods_by_node.get(&node.name).cloned()) {
                self.assess_pod(&pod, now);
                // Its fix names the rails that are free.
                let job = self.job_of(&pod).and_then(|job| self.job_views.get(&job));
                if job.is_some_and(|job| {
                    job.trouble
                        .findings
                        .iter()
                        .any(|it| Code::RailsDiffer.matches(it))
                }) {
                    self.queue_job_of(&pod, now);
                }
            }
            self.note_lasting_faults(&node.name, now);
            self.reconsider_wiring(&node, now);
            self.reconsider_node(&node.name, now);
            self.queue.add(Subject::Node(node), now);
        }
    }
}

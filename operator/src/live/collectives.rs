//! A job's containers as their nodes report them.

use std::collections::HashSet;

use topo_api::{Collectives, Selection};
use topo_collectives::verdict::Verdict;
use topo_collectives::{Source, mark_stopped, picture};

use super::node::Node;
use super::{QueryContext, Refusal, missing_job};
use crate::model::Holder;
use crate::records::Key;

pub type Members<'n, 's, 'a> = Vec<(&'n Node<'s, 'a>, &'n Holder<'a>)>;

/// What is taken from the model. The rest of the work needs no lock.
pub struct Evidence {
    sources: Vec<Source>,
    verdicts: Vec<Verdict>,
    /// The reason, should there be no communicator.
    why_none: &'static str,
}

impl Evidence {
    pub fn answer(self, selection: &Selection) -> Result<Collectives, Refusal> {
        let too_large = Refusal::Invalid(
            "The job has too many connections to give at once. Ask for one channel.",
        );
        let mut communicators = picture(&self.sources, selection.channel).or(Err(too_large))?;
        mark_stopped(&mut communicators, &self.verdicts);
        let mut notes = Vec::from_iter(communicators.is_empty().then(|| self.why_none.to_owned()));
        for (position, own) in communicators.iter_mut().enumerate() {
            match selection.communicator {
                Some(chosen) if chosen == position => {
                    let absences = own.absences(!self.verdicts.is_empty()).into_iter();
                    notes.extend(absences.map(|(lead, ranks)| lead + &ranks));
                }
                Some(_) => (own.members, own.rings, own.trees, own.links) = Default::default(),
                None => {}
            }
        }
        Ok(Collectives {
            communicators,
            verdicts: self.verdicts,
            notes,
        })
    }
}

impl<'a> QueryContext<'a> {
    pub fn collectives(&self, namespace: &str, name: &str) -> Result<Evidence, Refusal> {
        let job = self.job_key(namespace, name)?;
        let stored = self.model.job(&job).ok_or_else(|| missing_job(&job))?;
        let (nodes, mut sources) = (self.nodes_of(&job), Vec::new());
        for (node, holder) in members(&nodes, &job) {
            let own =
                HashSet::<_>::from_iter(node.gpus_of(holder).flat_map(|gpu| node.route(gpu).nics));
            // Another namespace's traffic is not the viewer's to see.
            let nics = node
                .report
                .topology
                .machine
                .nics
                .iter()
                .filter(|nic| !self.allowed.is_restricted() || own.contains(&nic.address));
            let nics = Vec::from_iter(
                nics.filter_map(|nic| Some((nic.name(), node.traffic(&nic.address)?))),
            );
            sources.extend(node.reports_of(holder).map(|report| Source {
                report: report.clone(),
                node: node.name.into(),
                nics: nics.clone(),
            }));
        }
        let why_none = match members(&nodes, &job) {
            _ if stored.is_finished() => {
                "The job's pods have ended, and only its verdicts are kept."
            }
            _ if self.model.settings().sample_interval.is_none() => {
                "Telemetry is off. The Helm value telemetry.enabled turns it on."
            }
            members if members.is_empty() => "None of the job's pods holds GPUs yet.",
            members if members.iter().all(|(node, _)| node.samples.is_none()) => {
                "No samples come from the job's nodes."
            }
            _ => {
                "Topo learns of communicators from pods that set NCCL_DEBUG=INFO or have the annotation topo.io/collectives: \"true\", once NCCL has started in them."
            }
        };
        Ok(Evidence {
            sources,
            verdicts: self.model.verdicts(&job).to_vec(),
            why_none,
        })
    }

    pub fn nodes_of(&self, job: &Key) -> Vec<Node<'_, 'a>> {
        let names = self.model.nodes_of_job(job).into_iter();
        names.filter_map(|name| Node::new(self, name)).collect()
    }
}

/// The job's pods that hold GPUs and have not ended.
pub fn members<'n, 's, 'a>(nodes: &'n [Node<'s, 'a>], job: &Key) -> Members<'n, 's, 'a> {
    let all = nodes
        .iter()
        .flat_map(|node| node.holders().map(move |holder| (node, holder)));
    let is_member = |holder: &Holder| {
        holder.job.is_some_and(|(own, _)| own == job)
            && holder.pod.is_some_and(|pod| pod.ended.is_none())
    };
    all.filter(|(_, holder)| is_member(holder)).collect()
}

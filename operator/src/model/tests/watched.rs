//! A job of three pods, with the agents that tell of it and the diagnosis that follows it.

use std::sync::Arc;

use serde_json::{Value, json};
use topo_collectives::Report;
use topo_collectives::evidence::ras::Answer;
use topo_collectives::log::Reader;
use topo_topology::join;
use topo_topology::samples::Sample;
use topo_uplink::{Question, Reply};

use super::objects::{RAIL_0, items, text};
use super::server::{Kind, NAMESPACE, Server};
use crate::diagnosis::{Trackers, due_jobs, evaluate};
use crate::live::{AllowedNamespaces, QueryContext, Samples};

pub struct Watched {
    pub server: Server,
    pub samples: Samples,
    pub trackers: Trackers,
    /// The nodes whose agents run, each with its reports.
    pub nodes: Vec<(usize, Vec<Report>)>,
    /// What RAS says in any pod. Each pod has the second address `10.0.0.NODE`.
    pub answer: Option<Answer>,
}

impl Watched {
    pub fn new() -> Self {
        let mut server = Server::with_nodes(3);
        server.train(&[RAIL_0; 3]);
        server.wait(5);
        let nodes = (0..3).map(|node| (node, Vec::new())).collect();
        Self {
            server,
            samples: Samples::default(),
            trackers: Trackers::default(),
            nodes,
            answer: None,
        }
    }

    pub fn pass(&mut self, seconds: i64) {
        for _ in 0..seconds {
            let now = self.server.seconds();
            for (node, reports) in self.nodes.iter().filter(|_| now % 5 == 0) {
                let node = format!("n{node}").into();
                self.samples.put(&node, Sample::default(), now);
                self.samples.put_reports(&node, reports.clone());
            }
            let questions = Vec::from_iter(self.trackers.take_questions());
            questions
                .into_iter()
                .for_each(|(node, question)| self.reply(&node, question));
            self.server.model.forget_old_failures(now);
            let context = QueryContext::new(
                &self.server.model,
                &self.samples,
                &AllowedNamespaces::All,
                now,
            );
            let jobs = due_jobs(&context, &[], &mut self.trackers);
            let changes = Vec::from_iter(
                jobs.iter()
                    .filter_map(|job| Some((job, evaluate(&context, job, &mut self.trackers)?))),
            );
            for (job, verdicts) in changes {
                self.server
                    .model
                    .set_verdicts(job, verdicts, self.server.now);
            }
            self.server.wait(1);
        }
    }

    fn reply(&mut self, node: &str, question: Question) {
        let is_up = self.nodes.iter().any(|(own, _)| format!("n{own}") == node);
        if is_up
            && question
                .address
                .is_none_or(|it| it.to_string() == node.replace('n', "10.0.0."))
        {
            let answer = self.answer.clone().filter(|_| question.address.is_none());
            self.trackers
                .take_reply(node, Reply { question, answer }, self.server.seconds());
        }
    }

    /// The pod `train-RANK` prints this now.
    pub fn print(&mut self, rank: usize, log: &str) {
        let (mut reader, pod) = (Reader::new(1 << 16), format!("train-{rank}"));
        reader.feed(log.as_bytes()).unwrap();
        reader.date(|| Some(self.server.seconds()));
        let pod_uid = text(&self.server.get(Kind::Pod, &pod)["metadata"]["uid"]);
        self.nodes[rank].1 = vec![Report {
            namespace: NAMESPACE.into(),
            pod,
            pod_uid,
            notes: Some(Arc::new(reader.notes())),
            ..Report::default()
        }];
    }

    /// A pod's container ends with this status, and so does the pod.
    pub fn exit(&mut self, pod: &str, code: i32, reason: &str) {
        let (now, start) = (
            self.server.timestamp(),
            self.server.get(Kind::Pod, pod)["metadata"]["creationTimestamp"].clone(),
        );
        self.server
            .end(pod, if code == 0 { "Succeeded" } else { "Failed" });
        self.server.edit(Kind::Pod, pod, |pod| {
            let run =
                json!({"startedAt": start, "finishedAt": now, "exitCode": code, "reason": reason});
            pod["status"]["containerStatuses"] =
                json!([{"name": "main", "state": {"terminated": run}}]);
        });
    }

    pub fn status(&self, job: &str) -> &Value {
        &self.server.get(Kind::JobView, job)["status"]
    }

    /// Each verdict as its kind, its cause, its first culprit and its state, the latest first.
    pub fn verdicts(&self, job: &str) -> String {
        let one = |verdict: &Value| {
            let state = match (verdict["until"].is_null(), verdict["ended"].is_null()) {
                (true, _) => "open",
                (false, true) => "over",
                (false, false) => "ended",
            };
            let culprit = &verdict["culprits"][0];
            join(
                [
                    &verdict["kind"],
                    &verdict["cause"],
                    &culprit["rank"],
                    &culprit["pod"],
                ]
                .map(text),
                " ",
            ) + " "
                + state
        };
        join(items(&self.status(job)["verdicts"]).map(one), "; ")
    }
}

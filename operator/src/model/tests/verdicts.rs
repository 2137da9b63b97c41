//! From agents' reports to a job's stored verdicts.

use serde_json::json;
use topo_api::Scope;
use topo_collectives::Report;
use topo_collectives::counters::{Flow, Progress};
use topo_topology::samples::GpuState;

use super::objects::{items, text};
use super::server::{Kind, NAMESPACE};
use super::watched::Watched;
use crate::live::{AllowedNamespaces, QueryContext};

impl Watched {
    /// For this long rank 1 stays away, and each of these nodes reports this rank. Returns the job's column.
    fn hang(&mut self, seconds: i64, speakers: &[(usize, u32)]) -> String {
        self.nodes = speakers
            .iter()
            .map(|&(node, rank)| (node, vec![self.report(rank)]))
            .collect();
        self.pass(seconds);
        text(&self.server.get(Kind::JobView, "job-train")["status"]["summary"]["verdict"])
    }

    fn report(&self, rank: u32) -> Report {
        let pod = format!("train-{rank}");
        let flow = Flow {
            peer: (rank + 1) % 3,
            is_send: true,
            in_operation: (rank != 1).then_some(1),
            ..Flow::default()
        };
        let gpu = self
            .server
            .model
            .report("n0")
            .map(|(_, report)| report.topology.machine.gpus[0].address);
        let entered = Some(4 + u64::from(rank != 1));
        Report {
            namespace: NAMESPACE.into(),
            pod_uid: text(&self.server.get(Kind::Pod, &pod)["metadata"]["uid"]),
            pod,
            progress: vec![Progress {
                communicator: 9,
                rank,
                gpu,
                entered,
                is_running: true,
                still_seconds: 5,
                flows: vec![flow],
                ..Progress::default()
            }],
            ..Report::default()
        }
    }
}

const ALL: [(usize, u32); 3] = [(0, 0), (1, 1), (2, 2)];

#[test]
fn a_hang_is_announced_once_and_outlasts_the_operator_and_the_pods() {
    let mut watched = Watched::new();
    assert_eq!(
        (watched.hang(200, &ALL), watched.server.events.len()),
        ("Waiting".into(), 0)
    );
    watched.server.restart();
    watched.server.wait(0);
    (watched.samples, watched.trackers) = Default::default();
    assert_eq!(watched.hang(110, &ALL), "Hung");
    let writes = watched.server.writes;
    assert_eq!(
        (
            watched.hang(100, &ALL),
            watched.hang(100, &[]),
            watched.server.writes
        ),
        ("Hung".into(), "Hung".into(), writes)
    );
    let [event] = &watched.server.events[..] else {
        panic!("{:?}", watched.server.events)
    };
    assert!(
        event.name == "train"
            && event
                .message
                .starts_with("Rank 1 (pod train-1 on n1, GPU 0000:"),
        "{event:?}"
    );

    watched.hang(5, &ALL);
    let overview = QueryContext::new(
        &watched.server.model,
        &watched.samples,
        &AllowedNamespaces::All,
        watched.server.seconds(),
    )
    .overview(&Scope::default())
    .unwrap();
    assert_eq!(
        Vec::from_iter(
            overview
                .nodes
                .iter()
                .map(|node| node.gpus[0].status.state == GpuState::Abnormal)
        ),
        [false, true, false]
    );
    assert_eq!(
        Vec::from_iter(overview.rails.iter().map(|rail| rail.observed)),
        [true; 3]
    );
    assert_eq!(overview.problems[0].finding.code, "Hung");

    (0..3).for_each(|rank| watched.server.delete(Kind::Pod, &format!("train-{rank}")));
    watched.server.wait(100);
    let status = &watched.server.get(Kind::JobView, "job-train")["status"];
    let kept =
        Vec::from_iter(items(&status["verdicts"]).map(|verdict| &verdict["culprits"][0]["node"]));
    assert_eq!(json!([status["phase"], kept]), json!(["Finished", ["n1"]]));
}

#[test]
fn a_silent_agent_gives_no_verdict_and_none_speaks_for_another_node() {
    assert_eq!(Watched::new().hang(400, &[(0, 0), (2, 2)]), "-");
    assert_eq!(Watched::new().hang(400, &[(0, 1), (1, 2), (2, 0)]), "-");
}

//! What becomes of the view of a job that has failed.

use serde_json::json;
use topo_api::Page;

use super::objects::RAIL_0;
use super::server::{Kind, NAMESPACE};
use super::watched::Watched;
use crate::live::{AllowedNamespaces, QueryContext};

const JOB: &str = "job-train";
const VERDICT: &str = "Failed OutOfMemory - train-1 ended";

impl Watched {
    /// The workload goes at once, and the garbage collector takes along a view that it owns.
    fn fail_and_delete(&mut self) {
        self.exit("train-1", 137, "OOMKilled");
        self.pass(1);
        (0..3).for_each(|rank| self.server.remove(&format!("train-{rank}")));
        self.server.delete(Kind::JobView, JOB);
        self.pass(60);
    }

    fn is_owned(&self, job: &str) -> bool {
        self.server.get(Kind::JobView, job)["metadata"]["ownerReferences"].is_array()
    }
}

#[test]
fn it_outlasts_its_workload_and_the_operator_and_then_goes_back_to_its_owner() {
    let mut watched = Watched::new();
    watched.fail_and_delete();
    assert_eq!(
        (watched.verdicts(JOB), watched.is_owned(JOB)),
        (VERDICT.into(), false)
    );
    watched.server.assert_at_rest();

    let tenant = AllowedNamespaces::Only(watched.server.model.namespaces());
    let context = QueryContext::new(&watched.server.model, &watched.samples, &tenant, 0);
    let job = context.job(NAMESPACE, JOB, &Page::default(), None).unwrap();
    assert_eq!(
        (
            &*job.phase,
            job.total,
            context.search("train").unwrap().jobs.len()
        ),
        ("Finished", 3, 1)
    );

    watched.server.wait(84_000);
    assert!(!watched.is_owned(JOB));
    watched.server.wait(1000);
    assert!(watched.is_owned(JOB) && watched.verdicts(JOB) == VERDICT);
    watched.server.assert_at_rest();
}

#[test]
fn a_new_workload_of_its_name_inherits_nothing_and_replaces_nothing() {
    let mut watched = Watched::new();
    watched.fail_and_delete();
    watched.server.train(&[RAIL_0; 2]);
    for pod in ["train-0", "train-1"] {
        let mut object = watched.server.get(Kind::Pod, pod).clone();
        object["metadata"]["ownerReferences"][0]["uid"] = json!("another");
        watched.server.put(Kind::Pod, pod, object);
    }
    watched.server.relist(Kind::Pod);
    watched.pass(60);
    let earlier = "job-train.19700101-000005";
    assert_eq!(watched.server.names(Kind::JobView), [JOB, earlier]);
    assert_eq!(
        [JOB, earlier].map(|job| (watched.verdicts(job), watched.is_owned(job))),
        [(String::new(), true), (VERDICT.into(), false)]
    );
    watched.server.assert_at_rest();
}

#[test]
fn a_namespace_keeps_only_those_that_ended_last() {
    let mut watched = Watched::new();
    watched.fail_and_delete();
    let view = watched.server.get(Kind::JobView, JOB).clone();
    for number in 0..53 {
        let mut later = view.clone();
        later["status"]["retention"]["until"] = json!(format!("1970-01-02T01:{number:02}:00Z"));
        watched
            .server
            .put(Kind::JobView, &format!("job-{number:02}"), later);
    }
    watched.server.wait(5);
    let mut owned = watched.server.names(Kind::JobView);
    owned.retain(|job| watched.is_owned(job));
    assert_eq!(owned, ["job-00", "job-01", "job-02", JOB]);
}

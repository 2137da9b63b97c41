//! Jobs that come and go in a seeded order.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use topo_crds::PLACEMENT;

use super::{NODES, expect_free, job, running};
use crate::cluster::{TestCluster, eventually};

const SHAPES: [(usize, usize); 4] = [(1, 1), (2, 2), (2, 4), (3, 2)];
const JOBS: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    DevicePlugin,
    Dra,
}

type Jobs = BTreeMap<String, Vec<(String, Vec<u32>)>>;

pub fn check(cluster: &TestCluster, api: Api) -> Result<()> {
    cluster.clear()?;
    if api == Api::Dra {
        prepare_claims(cluster)?;
    }
    let (mut random, mut jobs, mut at_risk) = (Rng::with_seed(api as u64), Jobs::new(), 0);
    for number in 0..JOBS {
        let (pods, pairs) = SHAPES[random.usize(..SHAPES.len())];
        while jobs.len() > 4 || !has_common_rails(&jobs, pods, pairs) {
            let name = jobs
                .keys()
                .nth(random.usize(..jobs.len()))
                .cloned()
                .unwrap_or_default();
            cluster.delete(&format!("job/{name}"))?;
            eventually(
                || cluster.names(&format!("pods?labelSelector=app={name}")),
                [""; 0],
            )?;
            jobs.remove(&name);
        }
        expect_free(cluster, free_rails(&jobs).map(u8::count_ones))?;
        at_risk += usize::from(pods > 1 && BTreeSet::from_iter(free_rails(&jobs)).len() > 1);
        let name = format!("stream-{number}");
        cluster.apply(&manifest(api, &name, pods, pairs).to_string())?;
        let members = running(cluster, &format!("job-{name}"), pods)?;
        let view = cluster.job_view(&format!("job-{name}"))?;
        ensure!(
            members.iter().all(|(_, rails)| *rails == members[0].1),
            "{name} got {members:?} beside {jobs:?}: {:?}",
            view.placement
        );
        jobs.insert(name, members);
    }
    ensure!(
        at_risk >= JOBS / 3,
        "only {at_risk} jobs found the nodes unequal"
    );
    if api == Api::Dra {
        a_claim_can_require_its_rails(cluster)?;
    }
    cluster.clear()
}

/// For each node, as bits.
fn free_rails(jobs: &Jobs) -> [u8; 3] {
    NODES.map(|node| {
        let own = jobs.values().flatten().filter(|(own, _)| own == node);
        !own.flat_map(|(_, rails)| rails)
            .map(|rail| 1_u8 << rail)
            .sum::<u8>()
    })
}

fn has_common_rails(jobs: &Jobs, pods: usize, pairs: usize) -> bool {
    let free = free_rails(jobs);
    let mut sets = (0..=u8::MAX).filter(|set| set.count_ones() as usize == pairs);
    sets.any(|set| free.iter().filter(|&free| free & set == set).count() >= pods)
}

fn manifest(api: Api, name: &str, pods: usize, pairs: usize) -> Value {
    let mut job = job(name, pods, pairs);
    if api == Api::Dra {
        let spec = &mut job["spec"]["template"]["spec"];
        spec["containers"][0]["resources"] = json!({"claims": [{"name": "pairs"}]});
        spec["resourceClaims"] =
            json!([{"name": "pairs", "resourceClaimTemplateName": format!("pairs-{pairs}")}]);
    }
    job
}

fn prepare_claims(cluster: &TestCluster) -> Result<()> {
    for count in [1, 2, 4] {
        let request = json!({"name": "pairs", "exactly": {"deviceClassName": "gpu-nic-pair.topo.io", "count": count}});
        let template = json!({
            "apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "metadata": {"name": format!("pairs-{count}")},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        });
        cluster.apply(&template.to_string())?;
    }
    eventually(|| Ok(cluster.names("resourceslices")?.len()), NODES.len())?;
    eventually(
        || cluster.field("nodetopologies", "..allocationApi"),
        "dra dra dra",
    )?;
    let job = manifest(Api::Dra, "trial", 1, 1);
    topo_testbed::await_gate(cluster, &job["spec"]["template"]["spec"])
}

fn a_claim_can_require_its_rails(cluster: &TestCluster) -> Result<()> {
    cluster.clear()?;
    expect_free(cluster, [8; 3])?;
    cluster.apply(&manifest(Api::Dra, "single", 1, 1).to_string())?;
    running(cluster, "job-single", 1)?;
    cluster.expect_plannable(3 * 8 - 1)?;
    let mut strict = manifest(Api::Dra, "strict", 3, 4);
    strict["spec"]["template"]["metadata"]["annotations"] = json!({PLACEMENT: "require"});
    cluster.apply(&strict.to_string())?;
    assert_eq!(super::rails(cluster, "job-strict", 3)?, [[4, 5, 6, 7]; 3]);
    let claims = || {
        cluster.kubectl([
            "get",
            "resourceclaims",
            "-o=jsonpath={..requests[*].exactly.count}",
        ])
    };
    eventually(claims, "4 4 4")
}

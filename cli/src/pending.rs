//! Why a pod waits.

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, Client};
use topo_crds::{JobTopology, PlacementState};
use topo_topology::{join, printable};

use crate::cluster::get;

/// None if the pod is not Pending, or cannot be read.
pub async fn explain(client: Client, namespace: &str, name: &str) -> Option<String> {
    let pod = get(&Api::<Pod>::namespaced(client, namespace), name)
        .await
        .ok()??;
    Some(printable(&cause(pod)?))
}

/// What the view of the pod's job says, if Topo holds that job at its gate.
pub async fn obstacle(client: Client, namespace: &str, name: &str) -> Option<String> {
    let jobs = Api::<JobTopology>::namespaced(client, namespace)
        .list(&ListParams::default())
        .await;
    let mut jobs = jobs.ok()?.items.into_iter().filter_map(|job| job.status);
    let job = jobs.find(|job| job.members.iter().any(|member| member.pod == name))?;
    let placement = job
        .placement
        .filter(|it| it.state == PlacementState::Waiting)?;
    Some(printable(&placement.message?))
}

fn cause(pod: Pod) -> Option<String> {
    let status = pod
        .status
        .filter(|it| it.phase.as_deref() == Some("Pending"))?;
    let spec = pod.spec?;
    if let Some(gates) = spec.scheduling_gates.filter(|gates| !gates.is_empty()) {
        let names = join(gates.into_iter().map(|gate| gate.name), " and ");
        return Some(format!("it waits at the scheduling gate {names}"));
    }
    let Some(node) = spec.node_name else {
        let mut conditions = status.conditions.into_iter().flatten();
        return Some(
            match conditions
                .find(|it| it.type_ == "PodScheduled")
                .and_then(|it| it.message)
            {
                Some(message) => format!("the scheduler says \"{message}\""),
                None => "the scheduler has not looked at it yet".to_owned(),
            },
        );
    };
    let containers = [status.init_container_statuses, status.container_statuses];
    let mut reasons = containers.into_iter().flatten().flatten();
    Some(
        match reasons.find_map(|it| Some((it.state?.waiting?, it.name))) {
            Some((waiting, name)) => {
                let words = join(
                    [waiting.reason, waiting.message].into_iter().flatten(),
                    ": ",
                );
                format!("its container {name} waits on {node} with {words}")
            }
            None => format!("it is starting on {node}"),
        },
    )
}

//! `pod`.

use expect_test::expect;
use serde_json::json;
use topo_crds::{PodTopology, PodTopologyStatus};
use topo_topology::alignment::PodView;
use topo_topology::{Allocation, GivenNic, PinnedBy};

use crate::objects::{holding, topology, view};
use crate::server::Server;

fn pod(name: &str, job: Option<&str>, view: PodView) -> PodTopology {
    let status = PodTopologyStatus::new("gpu-1".into(), job.map(Into::into), view);
    let mut object = PodTopology::new(name, Some(status));
    object.metadata.namespace = Some("ml".into());
    object
}

#[test]
fn a_pod_with_pairs_is_drawn_or_printed() {
    let node = topology("hgx-h100");
    let object = pod(
        "train-0",
        Some("job-train"),
        view(&node, &[&holding(&node.pairs[..2])]),
    );
    let server = Server::with(&[&object]);
    let text = server.stdout("pod train-0");
    expect![[r#"
        pod/train-0: Aligned, on node gpu-1, in job job-train

        Container main: 2 H100 80GB HBM3 GPUs from topo.io/gpu-nic-pair
        GPU  ADDRESS       NUMA  RAIL  NIC     LINK                 PATH  DRIVE
        0    0000:18:00.0  0     0     mlx5_0  infiniband 400 Gb/s  PIX   nvme0 (PIX)
        1    0000:29:00.0  0     1     mlx5_1  infiniband 400 Gb/s  PIX   nvme1 (PIX)

        NICs: from topo.io/gpu-nic-pair
        CPUs: 1-26,113-138, set by Topo
    "#]]
    .assert_eq(&text);
    assert_eq!(server.stdout("pod pod/train-0 --context other -n ml"), text);
    let json = server.stdout("pod train-0 -o json");
    assert_eq!(serde_json::from_str::<PodTopology>(&json).unwrap(), object);
    let yaml = server.stdout("pod train-0 -o yaml");
    assert_eq!(serde_yaml::from_str::<PodTopology>(&yaml).unwrap(), object);
}

#[test]
fn another_plugins_pod_shows_its_far_and_idle_nics() {
    let node = topology("hgx-h100");
    let given = |pair: usize, resource: Option<&str>| GivenNic {
        address: node.pairs[pair].nics[0].clone(),
        resource: resource.map(Into::into),
        virtual_function: None,
    };
    let init = Allocation {
        container: "init".into(),
        resource: "nvidia.com/gpu".into(),
        ..Allocation::default()
    };
    let main = Allocation {
        container: "main".into(),
        gpus: vec![node.pairs[0].gpu],
        given_nics: Some(vec![given(6, Some("rdma/ib")), given(7, None)]),
        cpus: "2-5".parse().unwrap(),
        pinned_by: Some(PinnedBy::Kubelet),
        ..init.clone()
    };
    let server = Server::with(&[pod("old", None, view(&node, &[&init, &main]))]);
    expect![[r#"
        pod/old: Misaligned (NicFar), on node gpu-1

        Init container init: unidentified GPUs from nvidia.com/gpu

        CPUs: not reported

        Container main: 1 H100 80GB HBM3 GPU from nvidia.com/gpu
        GPU  ADDRESS       NUMA  RAIL  NIC     LINK                 PATH  DRIVE
        0    0000:18:00.0  0     6     mlx5_6  infiniband 400 Gb/s  SYS   nvme0 (PIX)

        NICs that no GPU uses:
        NIC     ADDRESS       NUMA  RAIL  LINK
        mlx5_7  0000:db:00.0  1     7     infiniband 400 Gb/s

        NICs: mlx5_7 from outside any resource, as in privileged mode; mlx5_6 from rdma/ib
        CPUs: 2-5, set by the kubelet

        Findings:
        warning NicFar (0000:18:00.0)
            Traffic between GPU 0 and mlx5_6 crosses the link between NUMA nodes (SYS), which costs
            bandwidth. Its own NIC is mlx5_0 (PIX).
            Fix: Ask for topo.io/gpu-nic-pair, which gives each GPU with its own NIC and CPUs.
    "#]]
    .assert_eq(&server.stdout("pod old"));
}

#[test]
fn text_from_an_object_cannot_drive_the_terminal() {
    let node = topology("hgx-h100");
    let mut held = holding(&node.pairs[..1]);
    (held.container, held.resource) = ("a\x1b[2J".into(), "b\x07".into());
    let view = view(&node, &[&held]).stale("c\r");
    let text = Server::with(&[pod("odd", Some("d\x1b"), view)]).stdout("pod odd");
    assert!(text.contains("a [2J"), "{text}");
    assert!(!text.contains(|c: char| c.is_control() && c != '\n'));
}

#[test]
fn a_pod_that_cannot_be_shown_says_why() {
    let waiting = |index| {
        json!(pod(
            &format!("web-{index}"),
            None,
            PodView::unreported("gpu-1")
        ))
    };
    let mut objects = Vec::from_iter((0..8).map(waiting));
    objects[7]["status"]["alignment"] = json!("Splendid");
    let server = Server::with(&objects);
    expect![[r#"
        pod/web-0: Unknown (NotReported), on node gpu-1

        Findings:
        info NotReported (gpu-1)
            The node's agent has not reported the pod's devices.
            Fix: If that lasts, check that Topo's pod runs on the node.
    "#]]
    .assert_eq(&server.stdout("pod web-0"));
    let refusals = [
        server.refusal("pod train-0"),
        server.refusal("pod web-0 --context other"),
        server.refusal("pod web-0 -n secret"),
        server.refusal("pod web-0 -n a/b"),
        server.refusal("pod job/train"),
        Server::without_definitions().refusal("pod web-0"),
    ];
    expect![[r#"
        error: there is no PodTopology train-0 in namespace ml: the pod may hold no GPU, or not be scheduled yet; the namespace has web-0, web-1, web-2, web-3, web-4, …
        error: there is no PodTopology web-0 in namespace web: the pod may hold no GPU, or not be scheduled yet; the namespace has none (-n chooses another)
        error: podtopologies.topo.io is forbidden: User "ada" cannot read it
        error: "a/b" is not a namespace's name
        error: "job/train" is not a pod's name; a workload goes after `kubectl topo job`
        error: the cluster has no definition of PodTopology; install Topo, or upgrade its chart
    "#]].assert_eq(&refusals.concat());
    assert!(
        server
            .refusal("pod web-7")
            .contains("another version of Topo")
    );
}

#[test]
fn pods_are_listed_and_found_in_all_namespaces() {
    let node = topology("two-cpus");
    let object = |(namespace, name): (&str, &str)| {
        let mut object = pod(name, None, view(&node, &[&holding(&node.pairs[..1])]));
        object.metadata.namespace = Some(namespace.into());
        object
    };
    let server = Server::with(&[("ml", "a"), ("web", "a"), ("web", "b")].map(object));
    expect![[r#"
        POD  NODE   GPUS  RAILS  ALIGNMENT
        a    gpu-1  1     0      Aligned
        NAMESPACE  POD  NODE   GPUS  RAILS  ALIGNMENT
        ml         a    gpu-1  1     0      Aligned
        web        a    gpu-1  1     0      Aligned
        web        b    gpu-1  1     0      Aligned
        Nothing in namespace none asks for GPUs; -A lists every namespace.
    "#]]
    .assert_eq(
        &["pod", "pod -A", "-n none pod"]
            .map(|line| server.stdout(line))
            .concat(),
    );
    assert_eq!(server.stdout("pod b -A"), server.stdout("pod b -n web"));
    assert!(
        server
            .refusal("pod a -A")
            .ends_with("choose one with -n: ml, web\n")
    );
}

#[test]
fn a_pending_pod_says_why_it_waits() {
    let pending = |name: &str, mut spec: serde_json::Value, mut status: serde_json::Value| {
        (spec["containers"], status["phase"]) = (json!([]), json!("Pending"));
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": "ml", "name": name}, "spec": spec, "status": status})
    };
    let refused =
        json!({"type": "PodScheduled", "status": "False", "message": "0/3 nodes are available."});
    let pulling = json!({"name": "main", "state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}});
    let server = Server::with(&[
        pending(
            "gated",
            json!({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}),
            json!({}),
        ),
        pending("large", json!({}), json!({"conditions": [refused]})),
        pending(
            "bound",
            json!({"nodeName": "gpu-1"}),
            json!({"containerStatuses": [pulling]}),
        ),
    ]);
    let said = ["pod gated", "pod large", "pod bound"].map(|command| server.refusal(command));
    expect![[r#"
        error: the pod gated is Pending and has no PodTopology yet, because it waits at the scheduling gate kueue.x-k8s.io/admission
        error: the pod large is Pending and has no PodTopology yet, because the scheduler says "0/3 nodes are available."
        error: the pod bound is Pending and has no PodTopology yet, because its container main waits on gpu-1 with ErrImagePull: not found
    "#]].assert_eq(&said.concat());
}

//! `job`.

use std::ops::Range;

use expect_test::expect;
use topo_crds::{Bounded, JobPhase, JobTopology, JobTopologyStatus, Member, MemberPhase, Workload};
use topo_topology::Topology;
use topo_topology::alignment::{self, CrossRail, Peer, Share};

use crate::objects::{holding, topology, view};
use crate::server::Server;

fn share(node: &Topology, pairs: Range<usize>) -> Option<Share> {
    Some(Share::of(&view(node, &[&holding(&node.pairs[pairs])])))
}

fn object(name: &str, status: JobTopologyStatus) -> JobTopology {
    let mut object = JobTopology::new(name, Some(status.bounded()));
    object.metadata.namespace = Some("ml".into());
    object
}

fn workload(group: &str, kind: &str, name: &str) -> Workload {
    Workload {
        group: group.into(),
        kind: kind.into(),
        name: name.into(),
    }
}

/// The Job `train`, with a member on a node of its own for each share. None is a pending member.
fn train(shares: &[Option<Share>]) -> JobTopologyStatus {
    let names = Vec::from_iter(
        (0..shares.len()).map(|rank| (format!("train-{rank}"), format!("gpu-{rank}"))),
    );
    let ranked = || (0..).zip(names.iter().zip(shares));
    let peers = Vec::from_iter(ranked().filter_map(|(rank, ((pod, node), share))| {
        Some(Peer {
            pod,
            rank: Some(rank),
            node,
            share: share.as_ref()?,
        })
    }));
    let waiting = ranked().filter(|(_, (_, share))| share.is_none());
    let mut blames = alignment::roll_up(&peers);
    blames.extend(alignment::compare(&peers, CrossRail::Routed));
    blames.extend(alignment::pending(
        waiting.map(|(_, ((pod, _), _))| pod.as_str()).collect(),
    ));
    let members = Vec::from_iter(ranked().map(|(rank, ((pod, node), share))| {
        let share = share.as_ref();
        let causes = blames
            .iter()
            .filter(|blame| blame.pods.contains(&pod.as_str()));
        Member {
            pod: pod.clone(),
            rank: Some(rank),
            role: None,
            group: None,
            phase: share.map_or(MemberPhase::Pending, |_| MemberPhase::Running),
            node: share.map(|_| node.clone()),
            gpus: share.map(|share| share.gpus),
            model: share.and_then(|share| share.model.clone()),
            rails: share.map(|share| share.rails.clone()).unwrap_or_default(),
            planned_node: None,
            planned_rails: Vec::new(),
            path: share.and_then(|share| share.path),
            alignment: share.map(|share| share.alignment),
            findings: causes.map(|blame| blame.finding.code.clone()).collect(),
        }
    }));
    let findings = blames.into_iter().map(|blame| blame.finding).collect();
    JobTopologyStatus::new(
        workload("batch", "Job", "train"),
        JobPhase::Running,
        false,
        members,
        findings,
    )
}

fn serving(status: JobTopologyStatus) -> Server {
    Server::with(&[object("job-train", status)])
}

#[test]
fn the_member_on_other_rails_stands_out() {
    let node = topology("hgx-h100");
    let (usual, odd) = (share(&node, 0..4), share(&node, 4..8));
    let status = train(&[usual.clone(), odd, usual, None]);
    let server = serving(status.clone());
    expect![[r#"
        job/train: Running, Misaligned (RailsDiffer)
        4 members, 1 pending, 3 nodes, 12 H100 80GB HBM3 GPUs; the members work in step

        INDEX  POD      NODE   PHASE    GPUS  PATH  FINDINGS
        0      train-0  gpu-0  Running  4     PIX   -
        1      train-1  gpu-1  Running  4     PIX   RailsDiffer
        2      train-2  gpu-2  Running  4     PIX   -
        3      train-3  -      Pending  -     -     MembersPending

        Rails:
        INDEX  POD      0   1   2   3   4   5   6   7
        0      train-0  o   o   o   o   .   .   .   .
        1      train-1  .   .   .   .   X   X   X   X  <- rails 4-7
        2      train-2  o   o   o   o   .   .   .   .

        Findings:
        warning RailsDiffer (train-1)
            train-1 (index 1, on gpu-1) has rails 4-7, while the others have rails 0-3. Traffic between
            rails crosses the spine, which costs bandwidth.
            Fix: Give the job whole nodes, or nodes on which the same pairs are free. If its pods do not
                 talk to each other, annotate them topo.io/independent=true.
        info MembersPending (train-3)
            1 member without GPUs so far: train-3.
            Fix: `kubectl describe pod` says what a pod waits for.
    "#]].assert_eq(&server.stdout("job train"));
    let printed: JobTopology = serde_json::from_str(&server.stdout("job train -o json")).unwrap();
    assert_eq!(printed, object("job-train", status));
}

#[test]
fn a_large_job_is_folded_around_its_odd_members() {
    let node = topology("hgx-h100");
    let mut shares = vec![share(&node, 0..4); 2048];
    shares[137] = share(&node, 4..8);
    shares[1900] = share(&topology("hgx-b200"), 0..4);
    let server = serving(train(&shares));
    expect![[r#"
        job/train: Running, Misaligned (MixedGpuModels)
        2048 members, 2048 nodes, 8192 GPUs; the members work in step

        INDEX  POD         NODE        PHASE    GPUS  MODEL           PATH  FINDINGS
        0-61   (62 pods)   (62 nodes)  Running  4     H100 80GB HBM3  PIX   -
        137    train-137   gpu-137     Running  4     H100 80GB HBM3  PIX   RailsDiffer
        1900   train-1900  gpu-1900    Running  4     B200            PIX   MixedGpuModels
        Members that are alike share a row; --all lists each.

        The JobTopology lists 64 members, those with findings first, and leaves out 1984. This lists all
        that hold GPUs:
            kubectl get podtopologies -n ml -l topo.io/jobtopology=job-train

        Rails:
        INDEX  POD         0   1   2   3   4   5   6   7
        0-61   (62 pods)   o   o   o   o   .   .   .   .
        137    train-137   .   .   .   .   X   X   X   X  <- rails 4-7
        1900   train-1900  o   o   o   o   .   .   .   .

        Findings:
        warning MixedGpuModels (train-1900)
            train-1900 (index 1900, on gpu-1900) has B200, while the others have H100 80GB HBM3. The job
            keeps the pace of the slowest.
            Fix: Select nodes by the label topo.io/gpu-model.
        warning RailsDiffer (train-137)
            train-137 (index 137, on gpu-137) has rails 4-7, while the others have rails 0-3. Traffic
            between rails crosses the spine, which costs bandwidth.
            Fix: Give the job whole nodes, or nodes on which the same pairs are free. If its pods do not
                 talk to each other, annotate them topo.io/independent=true.
    "#]].assert_eq(&server.stdout("job train"));
    let each = server.stdout("job train --all");
    assert_eq!(
        each.lines()
            .filter(|line| line.starts_with(char::is_numeric) && line.contains("  train-"))
            .count(),
        2 * 64
    );
}

#[test]
fn thirty_two_rails_fit_a_line() {
    let usual = share(&topology("hgx-h100"), 0..8).unwrap();
    let on = |rails: Range<u32>| {
        Some(Share {
            rails: rails.collect(),
            ..usual.clone()
        })
    };
    let text = serving(train(&[on(0..20), on(0..20), on(12..32), on(0..0)])).stdout("job train");
    expect![[r#"
        Rails:
        INDEX  POD      0         8         16        24
        0      train-0  oooooooo  oooooooo  oooo....  ........
        1      train-1  oooooooo  oooooooo  oooo....  ........
        2      train-2  ........  ....XXXX  XXXXXXXX  XXXXXXXX  <- rails 12-31
        3      train-3  ........  ........  ........  ........  <- no rail"#]]
    .assert_eq(text.split("\n\n").nth(2).unwrap());
}

#[test]
fn roles_that_take_turns_are_folded_too() {
    let mut status = train(&vec![share(&topology("mi300x"), 0..8); 300]);
    for (position, member) in (0..).zip(&mut status.members) {
        (member.group, member.rank) = (Some(position / 2), Some(position % 2));
        member.role = Some(["leader", "worker"][position as usize % 2].into());
    }
    expect![[r#"
        job/train: Running, Aligned
        300 members, 300 nodes, 2400 MI300X GPUs; the members work in step

        GROUP  INDEX  POD        ROLE    NODE        PHASE    GPUS  PATH
        0-31   0      (32 pods)  leader  (32 nodes)  Running  8     PXB
        0-31   1      (32 pods)  worker  (32 nodes)  Running  8     PXB
        Members that are alike share a row; --all lists each.

        The JobTopology lists 64 members, those with findings first, and leaves out 236. This lists all that
        hold GPUs:
            kubectl get podtopologies -n ml -l topo.io/jobtopology=job-train

        Rails:
        GROUP  INDEX  POD        0   1   2   3   4   5   6   7
        0-31   0-1    (64 pods)  o   o   o   o   o   o   o   o
    "#]]
    .assert_eq(&serving(status).stdout("job train"));
}

#[test]
fn any_job_fits_two_screens_and_keeps_its_odd_member() {
    let usual = share(&topology("hgx-h100"), 0..1);
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut status = train(&vec![usual.clone(); rng.usize(2..500)]);
        status.independent = true;
        let variety = rng.u32(1..200);
        for member in &mut status.members {
            member.role = Some(format!("\x1b{}", rng.u32(..variety)));
            member.rails = vec![rng.u32(..32), u32::MAX];
        }
        let odd = rng.usize(..status.members.len());
        status.members[odd].findings = vec!["NicDown".into()];
        status.members[odd].rank = Some(u32::MAX);
        let text = serving(status).stdout("job train");
        assert!(
            text.lines().count() <= 80 && text.contains("independent"),
            "{text}"
        );
        assert!(!text.contains('\x1b'));
        let blamed = Vec::from_iter(text.lines().filter(|line| line.contains("NicDown")));
        assert!(
            matches!(blamed[..], [only] if only.contains(&format!(" train-{odd} "))),
            "{text}"
        );
    }
}

#[test]
fn a_job_goes_by_any_name_that_fits_only_it() {
    let jobs = [
        ("deployment-web", "apps", "Deployment", "web"),
        ("job-deployment-web", "batch", "Job", "deployment-web"),
        ("job-train", "batch", "Job", "train"),
        ("podgroup-gang", "kueue.x-k8s.io", "PodGroup", "gang"),
        (
            "podgroup-gang-0123456789",
            "scheduling.volcano.sh",
            "PodGroup",
            "gang",
        ),
        ("pytorchjob-train", "kubeflow.org", "PyTorchJob", "train"),
        ("vcjob-train", "batch.volcano.sh", "Job", "train"),
        ("label-my-llm-0123456789", "topo.io", "Label", "My_LLM"),
    ];
    let server = Server::with(&jobs.map(|(own, group, kind, name)| {
        object(
            own,
            JobTopologyStatus {
                workload: workload(group, kind, name),
                ..train(&[None])
            },
        )
    }));
    for (given, own) in [
        ("web", "deployment-web"),
        ("job-train", "job-train"),
        ("job/train", "job-train"),
        ("jobs.batch/train", "job-train"),
        ("PyTorchJob/Train", "pytorchjob-train"),
        ("vcjob/train", "vcjob-train"),
        ("job.batch.volcano.sh/train", "vcjob-train"),
        ("My_LLM", "label-my-llm-0123456789"),
        ("jobtopology/podgroup-gang", "podgroup-gang"),
    ] {
        let json = server.stdout(&format!("job {given} -o json"));
        let found: JobTopology = serde_json::from_str(&json).unwrap();
        assert_eq!(found.metadata.name.unwrap(), own, "{given}");
    }
    expect![[r#"
        deployment/web: Running, Unknown (MembersPending)
        1 member, 1 pending

        INDEX  POD      PHASE    FINDINGS
        0      train-0  Pending  MembersPending

        Findings:
        info MembersPending (train-0)
            1 member without GPUs so far: train-0.
            Fix: `kubectl describe pod` says what a pod waits for.
    "#]]
    .assert_eq(&server.stdout("job web"));
    let refusals = [
        server.refusal("job train"),
        server.refusal("job gang"),
        server.refusal("job deployment-web"),
        server.refusal("job mpijob/train"),
        server.refusal("job train -n web"),
        server.refusal("job train -n secret"),
        Server::without_definitions().refusal("job train"),
    ];
    expect![[r#"
        error: train fits 3 workloads in namespace ml; name one: job/train or pytorchjob/train or vcjob/train
        error: gang fits 2 workloads in namespace ml; name one: jobtopology/podgroup-gang (kueue.x-k8s.io) or jobtopology/podgroup-gang-0123456789 (scheduling.volcano.sh)
        error: deployment-web fits 2 workloads in namespace ml; name one: deployment/web or job/deployment-web
        error: there is no JobTopology for mpijob/train in namespace ml: the workload may have no pod that asks for GPUs, or be part of a larger one; the namespace has job/train, pytorchjob/train, vcjob/train, deployment/web, job/deployment-web, …
        error: there is no JobTopology for train in namespace web: the workload may have no pod that asks for GPUs, or be part of a larger one; the namespace has none (-n chooses another)
        error: jobtopologies.topo.io is forbidden: User "ada" cannot read it
        error: the cluster has no definition of JobTopology; install Topo, or upgrade its chart
    "#]].assert_eq(&refusals.concat());
}

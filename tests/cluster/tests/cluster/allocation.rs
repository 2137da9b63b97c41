//! From `helm install` to pods that hold their own GPUs and NICs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use topo_crds::{Mode, NodeTopologyStatus};
use topo_rig::{BUSYBOX_IMAGE, Run};
use topo_testbed::Node;
use topo_topology::{GrantedPair, join};

use crate::cluster::{PAIR, PROGRAMS, TestCluster, eventually, offer_reason};
use crate::pod::Pod;
use crate::scenarios::scenarios;

#[test]
#[ignore = "needs root"]
fn pods_get_their_pairs_on_both_vendors() -> Result<()> {
    let cluster = &TestCluster::start(&[
        Node::simulated("amd", "mi300x")?,
        Node::simulated("nvidia", "hgx-h100")?,
        Node::simulated("plain", "cpu-only")?,
    ])?;
    leave_a_spec_of_an_earlier_boot(cluster, "nvidia")?;
    cluster.install(&[])?;
    scenarios![
        kubectl_lists_and_explains_the_nodes(cluster),
        a_node_without_gpus_is_left_alone(cluster),
        pods_fill_both_nodes(cluster),
        an_init_containers_pairs_count_as_held(cluster),
    ]
}

fn pods_fill_both_nodes(cluster: &TestCluster) -> Result<()> {
    let fill = |node| {
        pods_of_every_size_see_only_their_own_devices(cluster, node)?;
        two_halves_fill_the_node(cluster, node)
    };
    std::thread::scope(|scope| {
        let amd = scope.spawn(|| fill("amd"));
        fill("nvidia").and(amd.join().unwrap())
    })
}

/// It is right but for the number of `nvidia-uvm`, which the kernel chooses anew at each boot.
fn leave_a_spec_of_an_earlier_boot(cluster: &TestCluster, node: &str) -> Result<()> {
    let root = cluster.node(node)?.machine_root();
    let mut toolkit = Command::new("chroot");
    toolkit.env_remove("TMPDIR");
    toolkit.arg(&root).arg("/usr/bin/nvidia-ctk");
    let json = toolkit.args(["cdi", "generate", "--format=json"]).run()?;
    let mut spec: Value = serde_json::from_str(&json)?;
    let uvm = &mut spec["containerEdits"]["deviceNodes"][1];
    assert_eq!(uvm["path"], "/dev/nvidia-uvm");
    uvm["major"] = (topo_sim::DEVICE_MAJOR + 1).into();
    fs::create_dir_all(root.join("etc/cdi"))?;
    Ok(fs::write(
        root.join("etc/cdi/nvidia.json"),
        spec.to_string(),
    )?)
}

fn an_init_containers_pairs_count_as_held(cluster: &TestCluster) -> Result<()> {
    cluster.clear()?;
    let container = |name, command, pairs| {
        json!({
            "name": name,
            "image": BUSYBOX_IMAGE,
            "command": ["sleep", command],
            "resources": {"limits": {PAIR: pairs}},
        })
    };
    let spec = json!({
        "nodeSelector": {"kubernetes.io/hostname": "amd"},
        "initContainers": [container("check", "0", 4)],
        "containers": [container("main", "100000", 1)],
    });
    let metadata = json!({"name": "with-init"});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).to_string(),
    )?;
    cluster.expect(
        "amd",
        |status| (status.allocations.len(), status.summary.free),
        (2, 4),
    )
}

fn kubectl_lists_and_explains_the_nodes(cluster: &TestCluster) -> Result<()> {
    // No pod has waited for this node, which needs the operator's word.
    cluster.expect("plain", |status| status.mode, Some(Mode::Allocating))?;
    let table = cluster.kubectl(["get", "nodetopologies"])?;
    let age = table.find("AGE").unwrap();
    let without_age = |line: &str| join(line[..age].split_whitespace(), " ");
    assert_eq!(
        table.lines().map(without_age).collect::<Vec<_>>(),
        [
            "NAME MODE MODEL GPUS NICS PAIRS FREE WORST-PATH FINDINGS",
            "amd Allocating MI300X 8 8 8 8 PXB 0",
            "nvidia Allocating H100 80GB HBM3 8 8 8 8 PIX 0",
            "plain Allocating 0 0 0 0 0",
        ]
    );
    let explanation = cluster.kubectl(["explain", "nodetopology.status.pairs.rail"])?;
    assert!(
        explanation.contains("position among the compute NICs"),
        "{explanation}"
    );

    let labels = "topo.io/gpu-vendor=nvidia,topo.io/gpu-model=H100-80GB-HBM3,\
        topo.io/link-layer=infiniband,topo.io/worst-path=PIX";
    eventually(
        || cluster.kubectl(["get", "nodes", "-o=name", "-l", labels]),
        "node/nvidia\n",
    )?;
    let owner = cluster.field("nodetopology/amd", ".metadata.ownerReferences[0].uid")?;
    assert_eq!(owner, cluster.field("node/amd", ".metadata.uid")?);

    let nvlinks = cluster.field("nodetopology/nvidia", ".status.gpus[0].interconnects")?;
    assert_eq!(nvlinks, r#"[{"links":18}]"#, "only NVML knows these");
    let refusal = cluster.topo(&["show", "absent"]).unwrap_err().to_string();
    assert!(
        refusal.contains("the cluster has amd, nvidia, plain"),
        "{refusal}"
    );
    Ok(())
}

fn a_node_without_gpus_is_left_alone(cluster: &TestCluster) -> Result<()> {
    assert_eq!(offer_reason(cluster.status("plain")?), "NoGpus");
    assert!(
        !cluster
            .kubectl(["get", "node", "plain", "-o=json"])?
            .contains("topo.io/")
    );
    Ok(())
}

fn pods_of_every_size_see_only_their_own_devices(cluster: &TestCluster, node: &str) -> Result<()> {
    let mut pods = Vec::new();
    for size in [1, 2, 4] {
        let plan: Value = serde_json::from_str(&cluster.topo(&[
            "plan",
            node,
            "-ojson",
            "--pairs",
            &size.to_string(),
        ])?)?;
        let pod = Pod::run(cluster, &format!("{node}-{size}"), node, size)?;
        check_grant(cluster, node, &pod, size)?;
        let pinned = |status: NodeTopologyStatus| {
            status
                .allocations
                .iter()
                .flat_map(|held| held.pinned_by)
                .count()
        };
        cluster.expect(node, pinned, pods.len() + 1)?;

        let mut allocations = cluster.status(node)?.allocations.into_iter();
        let reported = allocations
            .find(|held| held.pod == pod.name)
            .context("not reported")?;
        assert_eq!(plan["pairs"], json!(reported.pairs));
        assert_eq!(plan["cpus"], pod.manifest()?.cpus.to_string());
        assert_eq!(reported.cpus, pod.manifest()?.cpus);
        assert_eq!(reported.pod_uid, Some(pod.field(".metadata.uid")?));
        pods.push(pod);
    }
    let rails: Vec<Vec<u32>> = pods.iter().map(Pod::rails).collect::<Result<_>>()?;
    assert_eq!(rails, [vec![0], vec![1, 2], vec![4, 5, 6, 7]]);
    assert_eq!(
        cluster
            .topo(&["show", node])?
            .split("\nContainers:")
            .next()
            .unwrap()
            .matches(&format!("default/{node}-4"))
            .count(),
        4
    );
    pods.into_iter().try_for_each(Pod::delete)?;

    let whole = Pod::run(cluster, &format!("{node}-8"), node, 8)?;
    check_grant(cluster, node, &whole, 8)?;
    whole.delete()?;
    cluster.expect(node, |status| status.summary.free, 8)
}

fn two_halves_fill_the_node(cluster: &TestCluster, node: &str) -> Result<()> {
    let mut halves = Vec::new();
    for numa_node in [0, 1] {
        let pod = Pod::run(cluster, &format!("{node}-half-{numa_node}"), node, 4)?;
        let places: Vec<_> = pod
            .manifest()?
            .pairs
            .iter()
            .map(|pair| pair.numa_node)
            .collect();
        assert_eq!(places, [Some(numa_node); 4]);
        halves.push(pod);
    }
    let ninth = Pod::create(cluster, &format!("{node}-ninth"), node, PAIR, 1)?;
    let verdict = || ninth.field(".status.conditions[0].message");
    eventually(
        || Ok(verdict()?.contains("Insufficient topo.io/gpu-nic-pair")),
        true,
    )?;
    assert_eq!(ninth.field(".status.phase")?, "Pending");
    cluster.expect(node, |status| status.summary.free, 0)?;

    halves.remove(0).delete()?;
    assert_eq!(ninth.running()?.rails()?, [0]);
    Ok(())
}

#[test]
#[ignore = "needs root"]
fn partitions_and_machines_from_files_serve_as_nodes() -> Result<()> {
    let file = topo_sim::corpus("hwloc/aws-p5-h100.xml");
    let nics_per_pair = if file.is_some() { 4 } else { 1 };
    let file = file.unwrap_or_else(|| topo_sim::Description::directory().join("flat-vm.nccl.xml"));
    let cluster = &TestCluster::start(&[
        Node::simulated("cpx", "mi300x-cpx")?,
        Node::replica("replica", &file, &PROGRAMS)?,
    ])?;
    cluster.install(&[])?;

    let wiring = |arguments: &[&str]| -> Result<Vec<String>> {
        let json = cluster
            .hub()
            .command(PROGRAMS.cli())
            .args(["show", "-ojson"])
            .args(arguments)
            .run()?;
        let object: Value = serde_json::from_str(&json)?;
        let pairs = object["status"]["pairs"].as_array().context("no pairs")?;
        let fields = ["gpu", "nics", "path", "rail", "numaNode"];
        Ok(pairs
            .iter()
            .map(|pair| join(fields.map(|field| &pair[field]), " "))
            .collect())
    };
    assert_eq!(
        wiring(&["replica"])?,
        wiring(&["--from", &file.to_string_lossy()])?
    );
    let pod = Pod::run(cluster, "on-replica", "replica", 2)?;
    check_grant(cluster, "replica", &pod, 2)?;
    assert_eq!(
        pod.variables()?["TOPO_NICS"].split(',').count(),
        2 * nics_per_pair
    );

    cluster.expect_allocatable("cpx", PAIR, 64)?;
    let few = Pod::run(cluster, "three-partitions", "cpx", 3)?;
    let many = Pod::run(cluster, "eight-partitions", "cpx", 8)?;
    assert_eq!((few.rails()?, many.rails()?), (vec![0; 3], vec![1; 8]));
    let (few, many) = (few.device_files()?, many.device_files()?);
    let count = |files: &BTreeMap<String, u32>, kind| {
        files.keys().filter(|file| file.contains(kind)).count()
    };
    assert_eq!([count(&few, "renderD"), count(&few, "uverbs")], [3, 1]);
    assert_eq!([count(&many, "renderD"), count(&many, "uverbs")], [8, 1]);
    let common: Vec<_> = few.keys().filter(|file| many.contains_key(*file)).collect();
    assert_eq!(common, ["/dev/infiniband/rdma_cm", "/dev/kfd"]);
    Ok(())
}

/// Holds what a pod sees against the node's sysfs, read here without Topo.
pub fn check_grant(cluster: &TestCluster, node: &str, pod: &Pod, size: usize) -> Result<()> {
    let root = cluster.node(node)?.machine_root();
    let pairs = pod.manifest()?.pairs;
    assert_eq!(pairs.len(), size);
    let is_nvidia = root.join("dev/nvidiactl").exists();

    let mut files = BTreeSet::from(["/dev/infiniband/rdma_cm".to_owned()]);
    let is_control = |name: &String| {
        ["kfd", "nvidiactl", "gdrdrv"].contains(&&**name) || name.starts_with("nvidia-")
    };
    let is_for_pods = |name: &String| {
        !name.contains("nvswitch") && !name.contains("nvlink") && !name.contains("caps")
    };
    let control = names(root.join("dev"))
        .filter(is_control)
        .filter(is_for_pods);
    files.extend(control.map(|name| format!("/dev/{name}")));
    let mut rdma_names = Vec::new();
    for pair in &pairs {
        files.extend(gpu_files(&root, pair)?);
        for nic in &pair.nics {
            let nic = root.join(format!("sys/bus/pci/devices/{}", nic.address));
            files.extend(
                names(nic.join("infiniband_verbs")).map(|name| format!("/dev/infiniband/{name}")),
            );
            rdma_names.extend(names(nic.join("infiniband")));
        }
    }
    let with_minor = |file: String| {
        let device = fs::metadata(root.join(&file[1..]))?.rdev();
        Ok((file, (device & 0xff | device >> 12 & !0xff) as u32))
    };
    let expected: BTreeMap<String, u32> =
        files.into_iter().map(with_minor).collect::<Result<_>>()?;
    assert_eq!(pod.device_files()?, expected);

    let variables = pod.variables()?;
    let ports = join(rdma_names.iter().map(|name| format!("{name}:1")), ",");
    assert_eq!(
        variables["TOPO_GPUS"],
        join(pairs.iter().map(|pair| &pair.id), ",")
    );
    assert_eq!(variables["TOPO_NICS"], rdma_names.join(","));
    assert_eq!(variables["NCCL_IB_HCA"], format!("={ports}"));
    assert!(!variables.contains_key("UCX_NET_DEVICES"));
    let libraries = pod.shell("find /usr -name 'libcuda.so*' || true")?;
    assert_eq!(
        libraries.contains("libcuda.so.1"),
        is_nvidia,
        "NVIDIA's libraries come through CDI, or GKE's folder"
    );
    if root.join("dev/nvidia-fs0").exists() {
        let settings = fs::read_to_string(root.join("etc/cufile.json"))?;
        assert_eq!(
            pod.shell("cat /etc/cufile.json; find /run/udev -type f")?,
            settings + "/run/udev/data/b259:0\n"
        );
    }
    Ok(())
}

fn gpu_files(root: &Path, pair: &GrantedPair) -> Result<Vec<String>> {
    let information = root.join(format!("proc/driver/nvidia/gpus/{}/information", pair.gpu));
    let Ok(information) = fs::read_to_string(information) else {
        let drm = names(root.join(format!("sys/bus/pci/devices/{}/drm", pair.gpu)));
        let files = drm.filter(|name| !name.starts_with("control"));
        return Ok(files.map(|name| format!("/dev/dri/{name}")).collect());
    };
    assert!(information.contains(&pair.id), "the ID is the GPU's UUID");
    let minor = information
        .lines()
        .find_map(|line| line.strip_prefix("Device Minor:"));
    Ok(vec![format!(
        "/dev/nvidia{}",
        minor.context("no minor")?.trim()
    )])
}

fn names(folder: PathBuf) -> impl Iterator<Item = String> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap())
}

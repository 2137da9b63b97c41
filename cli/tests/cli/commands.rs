//! `show` and `plan`.

use std::fs;

use expect_test::expect;
use serde_json::json;
use topo_sim::Description;

use crate::{archive, parsed, refusal, rendered, stdout};

#[test]
fn show_lists_pairs_then_what_is_left_out_and_why() {
    let mut description = Description::named("pcie-4gpu-2nic").unwrap();
    description.device_mut("18:00.0").unwrap().driver = Some("nouveau".into());
    description.nic_mut("99:00.0").unwrap().ports[0].down = true;
    expect![[r#"
        machine: 4 RTX A6000 GPUs, 2 compute NICs, 2 NUMA nodes, 3 pairs

        GPU  ADDRESS       NUMA  RAIL  NIC           RDMA    INTERFACE  PATH  CPUS
        0    0000:17:00.0  0     0     0000:19:00.0  mlx5_0  ibp25s0    PIX   1-7,33-39
        2    0000:97:00.0  1     0     0000:19:00.0  mlx5_0  ibp25s0    SYS   17-23,49-55
        3    0000:98:00.0  1     0     0000:19:00.0  mlx5_0  ibp25s0    SYS   24-30,56-62

        GPUs in no pair:
        GPU  ADDRESS       MODEL      NUMA  REASON
        1    0000:18:00.0  RTX A6000  0     it has no driver

        NICs in no pair:
        NIC           RDMA    INTERFACE  NUMA  ROLE     REASON
        0000:99:00.0  mlx5_1  ibp153s0   1     compute  it has not been seen up

        Findings:
        warning FarPair (0000:97:00.0)
            Traffic between this GPU and mlx5_0 crosses the link between NUMA nodes (SYS), which costs
            bandwidth.
            Fix: Cable or add a NIC near this GPU, or lower pairing.maxPath to withhold the pair.
        warning FarPair (0000:98:00.0)
            Traffic between this GPU and mlx5_0 crosses the link between NUMA nodes (SYS), which costs
            bandwidth.
            Fix: Cable or add a NIC near this GPU, or lower pairing.maxPath to withhold the pair.
        warning GpuNoDriver (0000:18:00.0)
            This GPU is bound to nouveau, not to nvidia.
            Fix: Install and load the nvidia driver; the kernel log says why it did not bind.
        warning NicUncabled (0000:99:00.0)
            mlx5_1 is down and has not been seen up, so it is not paired until it comes up.
            Fix: Check its cable and switch port, and on InfiniBand the subnet manager. If it is unused on
                 every node of this kind, add it to nics.exclude; that renumbers the rails.
        info NicShared (0000:19:00.0)
            3 GPUs share the bandwidth of mlx5_0.
    "#]].assert_eq(&stdout(&["show"], &rendered(&description).path().join("machine")));
}

#[test]
fn plan_says_what_a_request_gets_and_why() {
    let folder = rendered(&Description::named("mi300x").unwrap());
    let root = &folder.path().join("machine");
    expect![[r#"
        A request for 2 pairs gets:

        GPU  ADDRESS       NUMA  RAIL  NIC           RDMA     INTERFACE    PATH  CPUS
        6    0000:d5:00.0  1     6     0000:cd:00.0  ionic_6  enp205s0np0  PXB   96-110,224-238
        7    0000:e7:00.0  1     7     0000:f1:00.0  ionic_7  enp241s0np0  PXB   112-126,240-254

        CPUs: 96-110,112-126,224-238,240-254

        Why:
        - xGMI joins every GPU to every other.
        - Everything is on NUMA node 1.
        - The GPUs are on 2 branches of the PCIe tree.
        - No path to a NIC is worse than PXB.
        - It leaves 4 pairs free: 4 on NUMA node 0.
        - Of equal choices, this has the lowest rails: 6, 7.
    "#]]
    .assert_eq(&stdout(
        &["plan", "--pairs=2", "--busy=0000:7D:00.0,a5:00.0"],
        root,
    ));

    let plan = parsed(stdout(&["plan", "--pairs=1", "-o=json"], root));
    assert_eq!(
        plan,
        json!({"pairs": ["0000:05:00.0"], "cpus": "1-15,129-143"})
    );
    assert!(refusal(&["plan", "--pairs=0"], root).contains("at least 1"));
    assert!(refusal(&["plan", "--pairs=9"], root).contains("only 8"));
    assert!(refusal(&["plan", "--pairs=1", "--busy=09:00.0"], root).contains("--busy"));
}

#[test]
fn a_folder_its_archive_and_its_saved_object_show_the_same() {
    let folder = rendered(&Description::named("pcie-4gpu-2nic").unwrap());
    let (root, file) = (
        &folder.path().join("machine"),
        &folder.path().join("machine.tgz"),
    );
    let json = stdout(&["show", "-o", "json"], root);
    let yaml = stdout(&["show", "-o", "yaml"], root);
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [parsed(json.clone())]});
    for content in [
        archive(|tar| tar.append_dir_all(".", root).unwrap()),
        archive(|tar| tar.append_dir_all("capture", root).unwrap()),
        json.clone().into(),
        list.to_string().into(),
        yaml.clone().into(),
        format!("```yaml\n{yaml}```\n").into(),
        format!("\u{feff}$ kubectl get nodetopology x -o yaml\n\n{yaml}")
            .replace('\n', "\r\n")
            .into(),
    ] {
        fs::write(file, content).unwrap();
        assert_eq!(stdout(&["show", "-o", "json"], file), json);
    }
}

#[test]
fn an_overlay_applies_to_a_capture_and_to_a_saved_object() {
    let folder = rendered(&Description::named("flat-vm").unwrap());
    let (root, saved) = (
        folder.path().join("machine"),
        folder.path().join("saved.yaml"),
    );
    fs::write(&saved, stdout(&["show", "-oyaml"], &root)).unwrap();
    let overlay = Description::directory()
        .join("flat-vm.nccl.xml")
        .display()
        .to_string();
    for from in [&root, &saved] {
        let object = parsed(stdout(&["show", "-ojson", "--overlay", &overlay], from));
        assert_eq!(object["status"]["summary"]["worstPath"], "PIX");
    }
    let message = refusal(&["show", "--overlay", &saved.display().to_string()], &root);
    assert!(
        message.contains("saved.yaml: not an NCCL topology file"),
        "{message}"
    );
}

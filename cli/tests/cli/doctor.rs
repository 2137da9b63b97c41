//! `doctor`, on one machine and on a fleet.

use std::fs;

use expect_test::expect;
use serde_json::{Value, json};
use topo_crds::{Condition, NodeTopology, NodeTopologyStatus};
use topo_sim::Description;

use crate::objects::topology;
use crate::server::Server;
use crate::{parsed, redirect_above, rendered, run, stdout};

#[test]
fn a_healthy_machine_is_quiet_and_the_bios_is_never_shown_as_passed() {
    let of = |name| {
        stdout(
            &["doctor"],
            &rendered(&Description::named(name).unwrap())
                .path()
                .join("machine"),
        )
    };
    expect![[r#"
        machine: no fault found; 1 check unknown

        Unknown:
        - GpuLinksMissing: Only NVML lists NVLinks, and it has not been asked. Topo's agent does so on a
          cluster's nodes.
    "#]].assert_eq(&of("hgx-h100"));
    expect![[r#"
        machine: no fault found, 1 note; 1 check unknown

        info SmtOn (node)
            Each core runs 2 threads. That helps data loaders, and slows compute-bound or polling threads
            that share a core.
            Fix: For compute-bound jobs, disable SMT Control in the BIOS.

        Unknown:
        - GpuLinksMissing: This amdgpu does not say which xGMI links are up; `amd-smi xgmi` does.

        Linux cannot see these, so look in the BIOS of this EPYC 9004 (Genoa):
        [ ] Determinism: Manual, and Power
        [ ] APBDIS: 1, with the fixed SoC P-state P0
        [ ] DF C-states: Disabled for the lowest latency, or else Auto
        [ ] cTDP and package power limit: Manual, both at the model's maximum
        [ ] TSME: Disabled
    "#]].assert_eq(&of("mi300x"));
}

#[test]
fn findings_of_one_kind_share_their_cost_and_fix_and_only_an_error_fails() {
    let mut description = Description::named("pcie-4gpu-2nic").unwrap();
    for device in ["17:00.0", "19:00.0"] {
        redirect_above(&mut description, device);
    }
    let folder = rendered(&description);
    let root = &folder.path().join("machine");
    expect![[r#"
        machine: 2 warnings, 2 notes; 1 check unknown

        warning AcsRedirect (2 times)
            0000:16:00.0  ACS control is 0x001d on this port, between GPU 0 and mlx5_0.
            0000:16:02.0  ACS control is 0x001d on this port, between GPU 0 and mlx5_0.
            Their traffic goes up to the CPU and back, which cuts its bandwidth and can hang a job.
            Fix: Run `for d in 0000:16:00.0 0000:16:02.0; do setpci -s $d ECAP_ACS+0x6.w=0000:002c; done`
                 after each boot. Or, for all such ports, boot with `pci=disable_acs_redir=pci:1000:c030`.
                 Leave ACS on if the host passes devices to virtual machines, which need it for isolation.

        info NicShared (2 times)
            0000:19:00.0  2 GPUs share the bandwidth of mlx5_0.
            0000:99:00.0  2 GPUs share the bandwidth of mlx5_1.

        Unknown:
        - GpuLinksMissing: Only NVML lists NVLinks, and it has not been asked. Topo's agent does so on a
          cluster's nodes.
    "#]].assert_eq(&stdout(&["doctor"], root));

    let errors = root.join("sys/bus/pci/devices/0000:97:00.0/aer_dev_fatal");
    fs::write(errors, "TOTAL_ERR_FATAL 1\n").unwrap();
    let sick = run(&["doctor", "-o", "json"], root);
    assert_eq!(sick.status.code(), Some(1));
    let worst = &parsed(String::from_utf8(sick.stdout).unwrap())["findings"][0];
    assert_eq!(
        [&worst["severity"], &worst["code"], &worst["subject"]],
        ["error", "PcieErrors", "0000:97:00.0"]
    );
}

fn fleet() -> Vec<Value> {
    let usual = NodeTopologyStatus::new(topology("hgx-h100"), None, Vec::new());
    let object = |number| {
        let mut status = usual.clone();
        let machine = &mut status.topology.machine;
        match number {
            3 => machine.platform.as_mut().unwrap().kernel = Some("5.15.0".into()),
            5 => machine.nics[0].rate_gbps = Some(200.0),
            7 => status.conditions.push(Condition::new(
                "CpuSetEnforced",
                false,
                "NriUnavailable",
                "The runtime has no NRI socket. Switch NRI on.",
            )),
            _ => {}
        }
        json!(NodeTopology::new(&format!("gpu-{number}"), Some(status)))
    };
    (0..8).map(object).collect()
}

#[test]
fn the_fleet_shows_its_odd_nodes_and_a_faulty_installation() {
    let node = |name, resource: &str| json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"capacity": {resource: "8"}}});
    let nodes = [
        node("gpu-0", "nvidia.com/gpu"),
        node("tainted", "nvidia.com/gpu"),
        node("web", "cpu"),
    ];
    let server = Server::with(&[fleet(), nodes.into()].concat());
    expect![[r#"
        8 nodes, 8 compared in 3 groups: 4 warnings

        KIND                             NODES  DIFFERS-IN  NAMES
        HGX H100 server, H100 80GB HBM3  6      -           gpu-0, gpu-1, gpu-2 and 3 more
        HGX H100 server, H100 80GB HBM3  1      NIC rate    gpu-5
        HGX H100 server, H100 80GB HBM3  1      kernel      gpu-3

        warning AgentMissing (tainted)
            No agent has reported on this node. It offers no pairs, and nothing on it is checked.
            Fix: Find Topo's pod on the node with
                 `kubectl get pods -A -o wide -l app.kubernetes.io/name=topo`, and read its events and log.
                 If the node has no such pod, check the chart's nodeSelector and tolerations.

        warning DevicesDiffer (gpu-5)
            Its NIC rate is 200 Gb/s and 400 Gb/s, against 400 Gb/s on 7 of the 8 nodes of its kind, such as
            gpu-0. A job that spans both runs at the pace of the slower.
            Fix: Compare `kubectl topo tree` of both. On the one that has less, read the kernel log and
                 check the cables.

        warning DriverDiffers (gpu-3)
            Its kernel is 5.15.0, against 6.8.0-60-generic on 7 of the 8 nodes of its kind, such as gpu-0.
            Mixed versions make one node of a job slow or fail in its own way.
            Fix: Install the version that the others run.

        warning NriUnavailable (gpu-7)
            The runtime has no NRI socket.
            Fix: Switch NRI on.

        Unknown:
        - GpuLinksMissing on 8 nodes: Only NVML lists NVLinks, and it has not been asked. Topo's agent does
          so on a cluster's nodes.
    "#]].assert_eq(&server.stdout("doctor --all"));
    assert!(
        server
            .stdout("doctor gpu-7")
            .contains("warning NriUnavailable (topo)")
    );
    assert!(
        Server::without_definitions()
            .refusal("doctor --all")
            .contains("install Topo")
    );
}

#[test]
fn a_saved_list_is_a_fleet_too() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": fleet()});
    fs::write(&file, serde_yaml::to_string(&list).unwrap()).unwrap();
    let [saved, live] = [
        stdout(&["doctor", "--all", "-ojson"], file.path()),
        Server::with(&fleet()).stdout("doctor --all -ojson"),
    ];
    assert_eq!(saved, live);
    assert_eq!(
        parsed(saved)["groups"][0]["nodes"]
            .as_array()
            .unwrap()
            .len(),
        6
    );
}

#[test]
fn every_node_is_in_error_once_topo_is_uninstalled() {
    let mut nodes = fleet();
    nodes[0]["status"]["conditions"] =
        json!([{"type": "Ready", "status": "False", "reason": "Uninstalled", "message": ""}]);
    let errors = |server: Server| {
        let output = server.run("doctor --all -ojson");
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stdout)
            .unwrap()
            .matches("Topo is uninstalled")
            .count()
    };
    assert_eq!(errors(Server::with(&nodes)), 1);
    assert_eq!(errors(Server::without_daemon_sets(nodes)), 8);
}

#[test]
fn plan_and_show_say_what_a_new_pod_can_get() {
    let mut nodes = fleet();
    for node in &mut nodes {
        node["status"]["mode"] = json!("Allocating");
        node["status"]["summary"]["free"] = json!(3);
    }
    nodes[1]["status"]["cordoned"] = json!(true);
    let busy = nodes[0]["status"]["pairs"][0]["id"].as_str().unwrap();
    let server = Server::with(&nodes);
    assert!(server.stdout("plan gpu-0 --pairs=3").contains("3 pairs"));
    assert!(
        server
            .refusal("plan gpu-0 --pairs=4")
            .contains("only 3 pairs")
    );
    assert!(
        server
            .refusal(&format!("plan gpu-0 --pairs=3 --busy={busy}"))
            .contains("only 2 pairs")
    );
    assert!(server.refusal("plan gpu-1 --pairs=1").contains("cordoned"));
    assert!(server.stdout("show gpu-1").contains("Allocating, cordoned"));
}

#[test]
fn show_takes_a_low_memlock_limit_as_the_pods_view_does() {
    let low = |severity| json!([{"severity": severity, "code": "MemlockLow", "subject": "memlock", "message": "Low."}]);
    let held = |namespace| json!({"namespace": namespace, "pod": "a", "container": "main", "resource": "amd.com/gpu", "gpus": [], "findings": low("warning")});
    let mut node = fleet().remove(0);
    node["status"]["allocations"] = json!([held("secret"), held("ml")]);
    let status = json!({"node": "gpu-0", "alignment": "Aligned", "containers": [], "findings": low("info"), "summary": {}});
    let pod = json!({"apiVersion": "topo.io/v1alpha1", "kind": "PodTopology", "metadata": {"namespace": "ml", "name": "a"}, "status": status});
    let text = Server::with(&[node, pod]).stdout("show gpu-0");
    assert!(
        text.contains("warning MemlockLow (secret/a") && text.contains("info MemlockLow (ml/a"),
        "{text}"
    );
}

//! `doctor`, on one machine and on a fleet.

use std::fs;

use expect_test::expect;
use serde_json::{Value, json};
use topo_crds::{Condition, NodeTopology, NodeTopologyStatus};
use topo_sim::Description;

use crate::objects::topology;
use crate::server::Server;
use crate::{parsed, rendered, run, stdout};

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
    expect![[""]].assert_eq(&of("hgx-h100"));
    expect![[""]].assert_eq(&of("mi300x"));
}

#[test]
fn findings_of_one_kind_share_their_cost_and_fix_and_only_an_error_fails() {
    let mut description = Description::named("pcie-4gpu-2nic").unwrap();
    for device in ["17:00.0", "19:00.0"] {
        let port = *description
            .device_mut(device)
            .unwrap()
            .path
            .bridges
            .last()
            .unwrap();
        description.bridges.entry(port).or_default().acs_control = 0x1d;
    }
    let folder = rendered(&description);
    let root = &folder.path().join("machine");
    expect![[""]].assert_eq(&stdout(&["doctor"], root));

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
    expect![[""]].assert_eq(&server.stdout("doctor --all"));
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

//! The Jobs of `verify`, and their script with a stand-in for perftest.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use expect_test::expect;
use serde_json::Value;
use topo_crds::{NodeTopology, NodeTopologyStatus};
use topo_topology::{Policy, Topology};

use crate::objects::topology;
use crate::parsed;
use crate::server::Server;

/// The second rail is slow, and the third fails.
const PERFTEST: &str = r#"#!/bin/sh
echo "$*" >> "${0%/*}/calls"
case "$1" in
  *=b) echo " 197.12" ;;
  *=c) echo "Couldn't allocate MR"; exit 1 ;;
  *) echo "ROCm is up"; echo " 391.40" ;;
esac
"#;

fn server() -> Server {
    let whole = NodeTopologyStatus::new(topology("mi300x"), None, Vec::new());
    let mut half = whole.clone();
    half.topology.pairs[4..]
        .iter_mut()
        .for_each(|pair| pair.healthy = false);
    half.topology.pairs[7].cause = Some("GpuMissing".into());
    Server::with(&[
        NodeTopology::new("a", Some(whole)),
        NodeTopology::new("b", Some(half)),
    ])
}

/// The exit status, the output and perftest's arguments.
fn run_container(job: &Value) -> (Option<i32>, String, String) {
    let container = &job["spec"]["template"]["spec"]["containers"][0];
    let list = |key: &str| container[key].as_array().unwrap().iter();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let words = Vec::from_iter(list("command").chain(list("args")).map(text));
    let folder = tempfile::tempdir().unwrap();
    let stand_in = folder.path().join("ib_write_bw");
    fs::write(&stand_in, PERFTEST).unwrap();
    fs::set_permissions(&stand_in, fs::Permissions::from_mode(0o755)).unwrap();
    let output = Command::new(&words[0])
        .args(&words[1..])
        .envs(list("env").map(|variable| (text(&variable["name"]), text(&variable["value"]))))
        .env("TOPO_NICS", "a,b,c,d,e,f,g,h")
        .env("PATH", format!("{}:/usr/bin:/bin", folder.path().display()))
        .output()
        .unwrap();
    let calls = fs::read_to_string(folder.path().join("calls")).unwrap();
    (
        output.status.code(),
        String::from_utf8(output.stdout).unwrap(),
        calls,
    )
}

#[test]
fn the_client_judges_each_rail_that_both_nodes_have() {
    let output = server().run("verify a b --image perftest:1 -n ops -o json");
    assert!(String::from_utf8_lossy(&output.stderr).contains("rail 4-6"));
    let items = &parsed(String::from_utf8(output.stdout).unwrap())["items"];
    assert_eq!(items[2]["metadata"]["namespace"], "ops");

    let (code, said, calls) = run_container(&items[2]);
    assert_eq!(code, Some(1));
    expect![[r#"
        rail 0: ok, 391 Gb/s
        rail 1: SLOW, 197 of 400 Gb/s
        rail 2: FAILED
        Couldn't allocate MR
        rail 3: ok, 391 Gb/s
        rail 7: FAILED, GpuMissing on b
        --ib-dev=a --ib-port=1 --port=18515 --use_rocm=0 --size=1048576 --qp=4 --duration=10 --report_gbits --output=bandwidth topo-verify
        --ib-dev=b --ib-port=1 --port=18516 --use_rocm=1 --size=1048576 --qp=4 --duration=10 --report_gbits --output=bandwidth topo-verify
        --ib-dev=c --ib-port=1 --port=18517 --use_rocm=2 --size=1048576 --qp=4 --duration=10 --report_gbits --output=bandwidth topo-verify
        --ib-dev=d --ib-port=1 --port=18518 --use_rocm=3 --size=1048576 --qp=4 --duration=10 --report_gbits --output=bandwidth topo-verify
    "#]].assert_eq(&(said + &calls));

    let (code, _, served) = run_container(&items[1]);
    let mut served = Vec::from_iter(served.lines().map(|call| format!("{call} topo-verify\n")));
    served.sort();
    assert_eq!((code, served.concat()), (Some(0), calls));
}

#[test]
fn it_takes_two_nodes() {
    assert!(
        server()
            .refusal("verify a a")
            .contains("two different nodes")
    );
    assert!(server().refusal("verify a c").contains("no NodeTopology c"));
}

#[test]
fn a_shared_nic_is_measured_from_its_nearest_gpu() {
    let mut machine = topology("pcie-4gpu-2nic").into_machine();
    machine.nics.retain(|nic| nic.rail == Some(1));
    (machine.nics[0].rate_gbps, machine.nics[0].best_rate_gbps) = (None, None);
    let lopsided = Topology::of(machine, &Policy::default());
    let status = NodeTopologyStatus::new(lopsided, None, Vec::new());
    let nodes = ["a", "b"].map(|name| NodeTopology::new(name, Some(status.clone())));
    let output = Server::with(&nodes).run("verify a b -o json");
    assert!(String::from_utf8_lossy(&output.stderr).contains("never called slow"));
    let client = &parsed(String::from_utf8(output.stdout).unwrap())["items"][2];
    let container = &client["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["args"][0], "0:2:1:1:0");
}

#[test]
fn a_rail_is_measured_as_nccl_would_use_it() {
    let client = |machine| {
        let status = NodeTopologyStatus::new(topology(machine), None, Vec::new());
        let nodes = ["a", "b"].map(|name| NodeTopology::new(name, Some(status.clone())));
        let output = Server::with(&nodes).run("verify a b -o json");
        parsed(String::from_utf8(output.stdout).unwrap())["items"][2].take()
    };
    let (_, _, calls) = run_container(&client("gb300"));
    assert!(
        calls.contains("--use_cuda=1 --use_cuda_dmabuf --use_data_direct"),
        "{calls}"
    );
    // Each of the port's two links carries half of its 200 Gb/s.
    let rails = &client("gb10")["spec"]["template"]["spec"]["containers"][0]["args"];
    assert_eq!(*rails, serde_json::json!(["0:0:1:1:100", "2:0:2:1:100"]));
}

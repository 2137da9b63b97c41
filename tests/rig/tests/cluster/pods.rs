//! What a pod can count on.

use std::net::TcpStream;
use std::time::Duration;
use std::{env, fs};

use anyhow::Result;
use topo_rig::{Cluster, Daemon, Host, Image, MACHINE_ROOT, Run, Tools, wait_for};

const TIMEOUT: Duration = Duration::from_secs(120);

/// Runs a privileged pod on each node, and waits until its HTTP probe passes.
pub fn start_agents(cluster: &Cluster) -> Result<()> {
    let tools = Tools::fetch()?;
    let mut image = Image::new("localhost/rig-agent:1")?;
    image.add_binary(&env::current_exe()?)?;
    for program in ["busybox", "kubectl"] {
        image.add_file(format!("/bin/{program}"), fs::read(tools.program(program))?);
    }
    let archive = cluster.directory().join("agent.tar");
    image.write(&archive)?;
    cluster.load_image(&archive)?;
    cluster.apply(include_str!("agent.yaml"))?;
    wait_until_rolled_out(cluster)
}

fn wait_until_rolled_out(cluster: &Cluster) -> Result<()> {
    let args = ["rollout", "status", "daemonset/agent", "--timeout=2m"];
    cluster.kubectl(args).map(drop)
}

/// A field of the agent's pod on `node`.
fn agent(cluster: &Cluster, node: &Host, field: &str) -> Result<String> {
    cluster.kubectl([
        "get",
        "pods",
        "--selector=app=agent",
        &format!("--field-selector=spec.nodeName={}", node.name()),
        &format!("--output=jsonpath={{.items[0].{field}}}"),
    ])
}

fn in_agent(cluster: &Cluster, node: &Host, words: &[&str]) -> Result<String> {
    let pod = agent(cluster, node, "metadata.name")?;
    cluster.kubectl([&["exec", &pod, "--"], words].concat())
}

pub fn reach_the_api_server(cluster: &Cluster) -> Result<()> {
    for node in cluster.nodes() {
        let identity = in_agent(cluster, node, &["kubectl", "auth", "whoami"])?;
        assert!(
            identity.contains("system:serviceaccount:default:default"),
            "{identity}"
        );
        assert!(identity.contains(node.name()), "{identity}");
    }
    Ok(())
}

pub fn reach_each_other(cluster: &Cluster) -> Result<()> {
    let (here, there) = (&cluster.nodes()[0], &cluster.nodes()[1]);
    let url = format!(
        "http://{}:8080/hostname",
        agent(cluster, there, "status.podIP")?
    );
    let answer = in_agent(cluster, here, &["busybox", "wget", "-qO-", &url])?;
    assert_eq!(answer.trim(), agent(cluster, there, "metadata.name")?);
    Ok(())
}

pub fn can_be_reached_from_a_test(cluster: &Cluster) -> Result<()> {
    let address = agent(cluster, &cluster.nodes()[0], "status.podIP")?;
    let connect = || Ok(TcpStream::connect((address.as_str(), 8080))?);
    let source = cluster.hub().in_network(connect)?.local_addr()?;
    assert_eq!(source.ip(), cluster.hub().address());
    Ok(())
}

pub fn have_logs(cluster: &Cluster) -> Result<()> {
    let logs = cluster.kubectl(["logs", "--selector=app=agent"])?;
    assert_eq!(logs, "serving\nserving\n");
    Ok(())
}

/// This test's own program stands in for Topo's.
pub fn run_dynamic_programs(cluster: &Cluster) -> Result<()> {
    let this = env::current_exe()?;
    let program = this.file_name().unwrap().to_str().unwrap();
    let tests = in_agent(cluster, &cluster.nodes()[0], &[program, "--list"])?;
    assert!(
        tests.contains("a_cluster_runs_commands_and_pods"),
        "{tests}"
    );
    Ok(())
}

pub fn see_the_machine_root(cluster: &Cluster) -> Result<()> {
    let node = &cluster.nodes()[0];
    fs::create_dir(node.machine_root().join("dev"))?;
    let device = format!("{MACHINE_ROOT}/dev/zero");
    node.command("busybox")
        .args(["mknod", &device, "c", "1", "5"])
        .run()?;
    let bytes = in_agent(cluster, node, &["busybox", "head", "-c2", "/host/dev/zero"])?;
    assert_eq!(bytes, "\0\0");

    // A mount made after the pod's start propagates into it.
    fs::create_dir(node.machine_root().join("late"))?;
    let mount =
        format!("mount -t tmpfs late {MACHINE_ROOT}/late && echo hi >{MACHINE_ROOT}/late/file");
    node.command("busybox").args(["sh", "-c", &mount]).run()?;
    assert_eq!(
        in_agent(cluster, node, &["busybox", "cat", "/host/late/file"])?,
        "hi\n"
    );

    for socket in [
        "/device-plugins/kubelet.sock",
        "/pod-resources/kubelet.sock",
    ] {
        in_agent(cluster, node, &["busybox", "test", "-S", socket])?;
    }
    Ok(())
}

pub fn outlive_the_daemons(cluster: &Cluster) -> Result<()> {
    let (hub, node) = (cluster.hub(), &cluster.nodes()[0]);
    let container = || agent(cluster, node, "status.containerStatuses[0].containerID");
    let before = container()?;

    for daemon in [Daemon::Containerd, Daemon::Kubelet] {
        let pid = || {
            node.command("busybox")
                .args(["pidof", &daemon.to_string()])
                .run()
        };
        let old = pid()?;
        node.restart(daemon)?;
        assert_ne!(pid()?, old);
    }
    assert!(hub.restart(Daemon::Kubelet).is_err());
    hub.stop(Daemon::ApiServer)?;
    assert!(container().is_err());
    hub.start(Daemon::ApiServer)?;

    wait_for("exec", TIMEOUT, || {
        in_agent(cluster, node, &["busybox", "true"])
    })?;
    assert_eq!(container()?, before);
    // The controllers, the scheduler and the kubelets have all found their way back.
    cluster.kubectl(["patch", "daemonset/agent", "--patch", RESTART_ALL_AT_ONCE])?;
    wait_until_rolled_out(cluster)?;
    assert_ne!(container()?, before);
    Ok(())
}

const RESTART_ALL_AT_ONCE: &str = r#"{"spec": {
    "updateStrategy": {"rollingUpdate": {"maxUnavailable": "100%"}},
    "template": {"metadata": {"labels": {"restarted": "yes"}}}
}}"#;

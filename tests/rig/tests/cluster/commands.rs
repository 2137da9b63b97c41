//! What a command on a host can count on.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};

use anyhow::Result;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use topo_rig::{Cluster, Host, Run};

fn shell(host: &Host, script: &str) -> Command {
    let mut command = host.command("busybox");
    command.args(["sh", "-c", script]);
    command
}

pub fn run_on_their_own_host(cluster: &Cluster) -> Result<()> {
    for host in cluster.nodes().iter().chain([cluster.hub()]) {
        let seen = shell(host, "hostname; cat /proc/1/comm").run()?;
        assert_eq!(seen.lines().collect::<Vec<_>>(), [host.name(), "busybox"]);
    }
    Ok(())
}

pub fn keep_their_directory_input_and_status(cluster: &Cluster) -> Result<()> {
    let hub = cluster.hub();
    let mut echo = shell(hub, "pwd; cat");
    assert_eq!(echo.current_dir("/usr").run_with_input("in")?, "/usr\nin");
    assert_eq!(shell(hub, "exit 7").status()?.code(), Some(7));
    assert_eq!(shell(hub, "kill -KILL $$").status()?.code(), Some(137));
    assert!(hub.command("no-such-program").spawn().is_err());
    Ok(())
}

pub fn can_be_signalled(cluster: &Cluster) -> Result<()> {
    let start = || -> Result<Child> {
        let script = "trap 'exit 5' TERM; echo ready; while :; do sleep 0.1; done";
        let mut child = shell(cluster.hub(), script)
            .stdout(Stdio::piped())
            .spawn()?;
        BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut String::new())?;
        Ok(child)
    };
    let mut asked = start()?;
    kill(Pid::from_raw(asked.id().try_into()?), Signal::SIGTERM)?;
    assert_eq!(asked.wait()?.code(), Some(5));

    let mut killed = start()?;
    killed.kill()?;
    // The pipe closes only when the shell inside has ended too.
    assert_eq!(killed.stdout.take().unwrap().read(&mut [0])?, 0);
    killed.wait()?;
    Ok(())
}

pub fn share_paths_with_the_outside(cluster: &Cluster) -> Result<()> {
    let [node, other] = cluster.nodes() else {
        panic!("there should be two nodes");
    };
    for directory in ["/etc", "/opt", "/run", "/var/lib", "/var/log", "/var/run"] {
        let file = format!("{directory}/topo-rig-mark");
        fs::write(node.path(&file), directory)?;
        assert_eq!(node.command("cat").arg(&file).run()?, directory);
        assert!(!other.path(&file).exists() && !fs::exists(&file)?, "{file}");
    }
    assert!(node.path("/run/nri/nri.sock").exists());
    Ok(())
}

pub fn have_no_way_out(cluster: &Cluster) -> Result<()> {
    for host in cluster.nodes().iter().chain([cluster.hub()]) {
        let routes = host.command("busybox").args(["ip", "route"]).run()?;
        assert!(routes.lines().all(|r| r.starts_with("10.")), "{routes}");
    }
    Ok(())
}

//! The kernel's exclusive mode, in which an RDMA device belongs to one network namespace.

use anyhow::{Result, ensure};
use topo_network::Loan;
use topo_rig::wait_for;

use crate::container::Container;
use crate::moves::{describe, settled_configuration, take_home};
use crate::pod::{Pod, reconcile};
use crate::server::{PATIENCE, SWITCHES, Switch};
use crate::shell::sh;
use crate::verbs::{self, LARGE_BUFFER};
use crate::{node, same};

const MOVED: &Switch = &SWITCHES[1];

/// Leaves the kernel in exclusive mode.
pub fn is_noticed() -> Result<()> {
    same("exclusive at boot", node::machine()?.exclusive_rdma, false)?;
    // The kernel refuses while a namespace of an earlier check is still being taken down.
    wait_for("the mode to change", PATIENCE, || {
        sh("rdma system set netns exclusive")
    })?;
    same("exclusive", node::machine()?.exclusive_rdma, true)
}

pub fn verbs_find_only_a_lent_device() -> Result<()> {
    let pod = Pod::new("borrower")?;
    let share = node::share(&[MOVED], None)?;
    let container = Container::start(&share, Some(&pod.namespace()))?;
    same("before the loan", verbs::devices(&container)?, vec![])?;

    reconcile(&[as_for_infiniband(&pod, MOVED)?])?;
    ensure!(!is_on_host(), "the host still has the device");
    let lent = vec![MOVED.rdma_device()];
    same("during the loan", verbs::devices(&container)?, lent)?;

    reconcile(&[])?;
    ensure!(is_on_host(), "the device is not back");
    same("after the loan", verbs::devices(&container)?, vec![])
}

pub fn ping_pong_passes() -> Result<()> {
    let (server, client) = (Pod::new("server")?, Pod::new("client")?);
    // The pod network, over which the two ends find each other.
    server.sh("ip link add eth0 up type veth peer name eth0 netns client")?;
    server.sh("ip address add 203.0.113.1/24 dev eth0")?;
    client.sh("ip address add 203.0.113.2/24 dev eth0; ip link set eth0 up")?;

    let (mut containers, mut loans) = (Vec::new(), Vec::new());
    for (pod, switch) in [(&server, MOVED), (&client, &SWITCHES[2])] {
        let share = node::share(&[switch], None)?;
        containers.push(Container::start(&share, Some(&pod.namespace()))?);
        loans.push(as_for_infiniband(pod, switch)?);
    }
    reconcile(&loans)?;
    let passed = verbs::ping_pong(&containers[0], "203.0.113.1", &containers[1], LARGE_BUFFER);
    passed.and(reconcile(&[]))
}

pub fn a_device_returns_after_its_namespace_died() -> Result<()> {
    let pod = Pod::new("doomed")?;
    reconcile(&[as_for_infiniband(&pod, MOVED)?])?;
    ensure!(!is_on_host(), "the host still has the device");
    drop(pod);
    wait_for("the loan to end", PATIENCE, || reconcile(&[]))?;
    ensure!(is_on_host(), "the device is not back");
    Ok(())
}

pub fn a_device_goes_with_its_interface() -> Result<()> {
    let before = settled_configuration(MOVED)?;
    let pod = Pod::new("roce")?;
    reconcile(&[Loan {
        rdma_device: Some(MOVED.rdma_device()),
        ..pod.wants(MOVED)?
    }])?;
    wait_for("the pod to have it all", PATIENCE, || {
        same("in the pod", &pod.sh(describe(MOVED))?, &before)
    })?;
    reconcile(&[])?;
    take_home(MOVED, &before)
}

/// A loan of the RDMA device alone.
fn as_for_infiniband(pod: &Pod, switch: &Switch) -> Result<Loan> {
    Ok(Loan {
        interface: None,
        rdma_device: Some(switch.rdma_device()),
        ..pod.wants(switch)?
    })
}

fn is_on_host() -> bool {
    sh(format!("rdma dev show {}", MOVED.rdma_device())).is_ok()
}

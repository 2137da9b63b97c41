//! PCI NICs lent to pods, with the kernel's RDMA devices shared among namespaces.

use anyhow::{Result, ensure};
use topo_rig::wait_for;
use topo_topology::Layout;

use crate::container::Container;
use crate::pod::{Pod, reconcile};
use crate::server::{PATIENCE, SWITCHES, Switch};
use crate::shell::sh;
use crate::verbs::{self, LARGE_BUFFER};
use crate::{node, same};

const MOVED: &Switch = &SWITCHES[3];

pub fn goes_and_returns_whole() -> Result<()> {
    let before = settled_configuration(MOVED)?;
    let pod = Pod::new("living")?;
    reconcile(&[pod.wants(MOVED)?])?;
    ensure!(!is_on_host(MOVED), "the host still has the interface");
    wait_for("the pod to have it all", PATIENCE, || {
        same("in the pod", &pod.sh(describe(MOVED))?, &before)
    })?;

    reconcile(&[])?;
    same(
        "left in the pod",
        pod.sh("ls /sys/class/net")?.as_str(),
        "lo",
    )?;
    take_home(MOVED, &before)
}

pub fn returns_after_its_namespace_died() -> Result<()> {
    let before = settled_configuration(MOVED)?;
    let pod = Pod::new("dying")?;
    reconcile(&[pod.wants(MOVED)?])?;
    pod.sh(format!(
        "ip link set {} name other mtu 1400",
        MOVED.netdev()
    ))?;
    drop(pod);

    let bare = wait_for("the kernel to hand the NIC back", PATIENCE, || {
        sh("ip -brief address show dev other")
    })?;
    let words: Vec<&str> = bare.split_whitespace().collect();
    same("what the kernel hands back", words, vec!["other", "DOWN"])?;
    reconcile(&[])?;
    take_home(MOVED, &before)
}

pub fn its_pair_stays_healthy() -> Result<()> {
    let before = settled_configuration(MOVED)?;
    let policy = node::settings(None)?.policy;
    let layout = Layout::plan(node::machine()?, &policy);
    let pod = Pod::new("holder")?;
    reconcile(&[pod.wants(MOVED)?])?;
    wait_until_soft_roce_ends(MOVED)?;
    let machine = node::machine()?;
    reconcile(&[])?;
    take_home(MOVED, &before)?;

    let meanwhile = layout.update(machine, &policy, &[MOVED.gpu.to_owned()]);
    let pair = |layout: &Layout| layout.topology().pair(MOVED.gpu).cloned();
    same("the pair", pair(&meanwhile), pair(&layout))
}

pub fn ping_pong_passes() -> Result<()> {
    let ends = [&SWITCHES[0], MOVED];
    let pods = [Pod::new("first")?, Pod::new("second")?];
    let (mut before, mut shares, mut loans) = (Vec::new(), Vec::new(), Vec::new());
    for (switch, pod) in ends.iter().zip(&pods) {
        before.push(settled_configuration(switch)?);
        shares.push(node::share(&[switch], None)?);
        loans.push(pod.wants(switch)?);
    }
    // One at a time, so that each device gets the verbs file again that its grant names.
    let mut containers = Vec::new();
    for (at, (switch, pod)) in ends.iter().zip(&pods).enumerate() {
        reconcile(&loans[..=at])?;
        wait_until_soft_roce_ends(switch)?;
        pod.sh(switch.soft_roce_script())?;
        switch.wait_until_active()?;
        containers.push(Container::start(&shares[at], Some(&pod.namespace()))?);
    }
    let passed = verbs::ping_pong(&containers[0], &ends[0].ip(), &containers[1], LARGE_BUFFER);

    drop(containers);
    reconcile(&[])?;
    for (switch, before) in ends.iter().zip(&before) {
        take_home(switch, before)?;
    }
    passed
}

/// The interface's configuration on the host, once its link is up and its addresses are usable.
pub fn settled_configuration(switch: &Switch) -> Result<String> {
    wait_for("the interface to settle", PATIENCE, || {
        let configuration = sh(describe(switch))?;
        let is_settled = configuration.contains("fe80::") && !configuration.contains("tentative");
        ensure!(is_settled, configuration);
        Ok(configuration)
    })
}

/// Expects the interface on the host as it was `before`, and gives it soft RoCE again.
pub fn take_home(switch: &Switch, before: &str) -> Result<()> {
    wait_for("the host to have it all", PATIENCE, || {
        same("on the host", sh(describe(switch))?.as_str(), before)
    })?;
    wait_until_soft_roce_ends(switch)?;
    sh(switch.soft_roce_script())?;
    switch.wait_until_active()
}

/// A script that prints the link, addresses, routes and rules, without the interface's index.
pub fn describe(switch: &Switch) -> String {
    let (netdev, ip) = (switch.netdev(), switch.ip());
    format!(
        "ip address show dev {netdev} | sed '1s/^[0-9]*: //'
         ip -4 route show table all dev {netdev} | sort
         ip -6 route show table all dev {netdev} | sort
         ip rule show from {ip}"
    )
}

fn is_on_host(switch: &Switch) -> bool {
    sh(format!("ip link show {}", switch.netdev())).is_ok()
}

fn wait_until_soft_roce_ends(switch: &Switch) -> Result<()> {
    let device = switch.rdma_device();
    wait_for(&format!("{device} to end"), PATIENCE, || {
        sh(format!(
            "! grep -qx {device} /sys/class/infiniband_verbs/*/ibdev"
        ))
        .map(drop)
    })
}

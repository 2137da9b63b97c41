//! Which NICs belong in which pod's network namespace, and which pods cannot use theirs.

use topo_formats::{Loan, MoveErrors, NetworkMode};
use topo_topology::{Code, Finding, GrantedNic, LinkLayer, Manifest, Severity, join};

use super::records::Pod;
use super::{Containers, Rules};

impl Containers {
    /// The namespaces are paths on the host.
    pub fn loans(&self, rules: &Rules) -> Vec<Loan> {
        let mut loans = Vec::new();
        for pod in self.pods.values() {
            let Some(namespace) = &pod.network else {
                continue;
            };
            let is_lent = |nic: &&GrantedNic| match mode(pod, rules) {
                NetworkMode::None => false,
                NetworkMode::Move => is_needed_inside(nic, rules) && !is_shared(nic, pod, rules),
                NetworkMode::Ipvlan => is_roce(nic),
            };
            for nic in pod.nics.values().filter(is_lent) {
                loans.push(Loan {
                    nic: nic.address.clone(),
                    interface: nic.netdev.clone().filter(|_| is_roce(nic)),
                    rdma_device: nic
                        .rdma_device
                        .clone()
                        .filter(|_| rules.topology.machine.exclusive_rdma),
                    pod_uid: pod.uid.clone(),
                    namespace: namespace.clone(),
                    is_ipvlan: pod.network_mode == NetworkMode::Ipvlan,
                });
            }
        }
        loans
    }
}

pub fn findings(
    pod: &Pod,
    manifest: &Manifest,
    move_errors: &MoveErrors,
    rules: &Rules,
) -> Vec<Finding> {
    let is_own = |nic: &&GrantedNic| manifest.pairs.iter().any(|pair| pair.nics.contains(nic));
    let nics = pod.nics.values().filter(is_own);
    let nics: Vec<&GrantedNic> = nics
        .filter(|nic| pod.network.is_some() && is_needed_inside(nic, rules))
        .collect();
    if mode(pod, rules) == NetworkMode::Ipvlan {
        let failure = |nic: &&GrantedNic| {
            let error = move_errors
                .get(&nic.address)
                .filter(|error| error.pod_uids.contains(&pod.uid))?;
            let message = format!(
                "The pod has no interface on {}: {}.",
                name(nic),
                error.cause
            );
            Some(
                Severity::Warning
                    .finding(Code::IpvlanFailed, &nic.address, message)
                    .fix(&error.fix),
            )
        };
        return nics.iter().filter_map(failure).collect();
    }
    if pod.network_mode == NetworkMode::Move {
        let not_moved = |nic: &&GrantedNic| {
            let (cause, fix) = match move_errors.get(&nic.address) {
                _ if is_shared(nic, pod, rules) => (
                    "other pairs share it",
                    "Run the pod with hostNetwork, ask for all pairs of that NIC, or set network.mode to ipvlan.",
                ),
                Some(error) => (error.cause.as_str(), error.fix.as_str()),
                None if is_roce(nic) && nic.netdev.is_none() => {
                    ("it has no interface on the host", "Check the NIC's driver.")
                }
                None => return None,
            };
            let message = format!("{} was not moved into the pod: {cause}.", name(nic));
            Some(
                Severity::Warning
                    .finding(Code::NicNotMoved, &nic.address, message)
                    .fix(fix),
            )
        };
        return nics.iter().filter_map(not_moved).collect();
    }
    if nics.is_empty() || pod.has_site_network {
        return Vec::new();
    }
    let names = join(nics.iter().map(|nic| name(nic)), ", ");
    let finding = if rules.topology.machine.exclusive_rdma {
        let message =
            format!("The pod cannot see {names}: the node's RDMA namespace mode is exclusive.");
        Severity::Error.finding(Code::RdmaDeviceHidden, "pod", message).fix(
            "Run the pod with hostNetwork, set network.mode to move, or boot the node with ib_core.netns_mode=1.",
        )
    } else {
        let message =
            format!("RoCE needs an interface with an address, and the pod has none on {names}.");
        Severity::Warning.finding(Code::RoceInterfaceMissing, "pod", message).fix(
            "Run the pod with hostNetwork, attach a network on that NIC with Multus, or set network.mode to ipvlan or move.",
        )
    };
    vec![finding]
}

/// An interface is of no use to a pod that cannot see its RDMA device.
fn mode(pod: &Pod, rules: &Rules) -> NetworkMode {
    match pod.network_mode {
        NetworkMode::Ipvlan if rules.topology.machine.exclusive_rdma => NetworkMode::None,
        mode => mode,
    }
}

/// In the kernel's shared mode, InfiniBand and EFA work from any namespace.
fn is_needed_inside(nic: &GrantedNic, rules: &Rules) -> bool {
    is_roce(nic) || rules.topology.machine.exclusive_rdma
}

fn is_roce(nic: &GrantedNic) -> bool {
    nic.link_layer == Some(LinkLayer::Ethernet)
}

fn is_shared(nic: &GrantedNic, pod: &Pod, rules: &Rules) -> bool {
    let mut pairs = rules.topology.pairs.iter();
    pairs.any(|pair| pair.nics.contains(&nic.address) && !pod.pairs.contains(&pair.id))
}

fn name(nic: &GrantedNic) -> String {
    nic.rdma_device
        .clone()
        .unwrap_or_else(|| nic.address.to_string())
}

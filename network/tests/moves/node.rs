//! A host with a frontend and two rails, all plugged into a switch.

use std::fs;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use topo_formats::Store;
use topo_network::{Lender, Loan, Outcome};

use crate::net::Net;

/// `rail0` with one of everything.
pub const RAIL: &str = "
    link rail0 mtu 9000
    sysctl ipv4/conf/rail0/arp_ignore 1
    sysctl ipv4/conf/rail0/rp_filter 2
    sysctl ipv4/conf/rail0/accept_local 1
    address 10.1.0.2/24 dev rail0
    address 10.1.0.3/24 dev rail0 label rail0:b
    address 10.3.0.2/24 dev rail0 valid 5000 metric 30
    address fd01::2/64 dev rail0
    address fd03::2/64 dev rail0 valid 5000 preferred 0
    route 10.9.0.1/32 dev rail0
    route 10.8.0.0/16 via 10.9.0.1 dev rail0 mtu 4200
    route 10.7.0.0/16 hops 10.1.0.1@rail0,10.1.0.9@rail0
    route 0.0.0.0/0 via 10.1.0.1 dev rail0 metric 200
    route 10.1.0.0/24 dev rail0 src 10.1.0.2 table 1000
    route 0.0.0.0/0 via 10.1.0.1 dev rail0 table 1000
    route fd08::/32 via fd01::1 dev rail0 src fd01::2 expires 5000
    route ::/0 via fe80::1 dev rail0 table 1000
    rule 10.1.0.2/32 table 1000 priority 100
    rule 0.0.0.0/0 oif rail0 table 1000 priority 101
    rule 0.0.0.0/0 fwmark 7 table 1000 priority 102
    rule fd01::2/128 table 1000 priority 0
";

pub struct Node {
    pub host: Net,
    pub switch: Net,
    pub state: TempDir,
}

impl Node {
    pub fn new(configuration: &str) -> Self {
        let (host, switch) = (Net::new(), Net::new());
        for name in ["front", "rail0", "rail1"] {
            host.plug(name, &switch, &format!("to-{name}"));
        }
        host.run("address 10.0.0.2/24 dev front");
        host.run("route 0.0.0.0/0 via 10.0.0.1 dev front metric 100");
        host.run(configuration);
        let state = tempfile::tempdir().unwrap();
        Self {
            host,
            switch,
            state,
        }
    }

    /// A pod's namespace as a CNI plugin leaves it.
    pub fn pod(&self) -> Net {
        let pod = Net::new();
        pod.plug("eth0", &self.switch, &format!("pod{}", fastrand::u32(..)));
        pod.run("address 10.244.0.2/24 dev eth0");
        pod.run("route 0.0.0.0/0 via 10.244.0.1 dev eth0");
        pod
    }

    pub fn lender(&self) -> Lender {
        Lender::open(Store::open(self.state.path()).unwrap(), &self.host.path()).unwrap()
    }

    /// Each time with a new lender, which knows nothing but the ledger.
    pub fn try_reconcile(&self, wanted: &[Loan]) -> Outcome {
        self.lender().reconcile(wanted).unwrap()
    }

    #[track_caller]
    pub fn reconcile(&self, wanted: &[Loan]) {
        let outcome = self.try_reconcile(wanted);
        let is_done = outcome.not_lent.is_empty() && outcome.not_back.is_empty();
        assert!(is_done, "{outcome:#?}");
    }

    /// The NICs in the ledger, read as the agent reads them.
    pub fn away(&self) -> Vec<String> {
        let Ok(json) = fs::read(self.state.path().join("moved.json")) else {
            return Vec::new();
        };
        let ledger: Value = serde_json::from_slice(&json).unwrap();
        let nics = ledger["nics"].as_object().unwrap();
        nics.keys().cloned().collect()
    }

    /// Does for a veth what the kernel does for a physical interface when its namespace dies.
    pub fn hand_back(&self, pod: &Net, interface: &str, new_name: &str) {
        let host = self.host.descriptor();
        pod.run(&format!("link {interface} down"));
        pod.run(&format!("link {interface} name {new_name}"));
        pod.run(&format!("link {new_name} netns {host}"));
    }
}

pub fn loan(interface: &str, namespace: &Path) -> Loan {
    Loan {
        is_ipvlan: false,
        nic: format!("virtual/{interface}").parse().unwrap(),
        interface: Some(interface.into()),
        rdma_device: None,
        pod_uid: "first".into(),
        namespace: namespace.into(),
    }
}

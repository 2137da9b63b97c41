//! `show` on a cluster.

use expect_test::expect;
use topo_crds::{Condition, NodeTopology, NodeTopologyStatus, STALE};

use crate::objects::topology;
use crate::server::Server;

#[test]
fn show_says_when_a_report_is_stale() {
    let fresh = NodeTopologyStatus::new(topology("pcie-4gpu-2nic"), None, Vec::new());
    let mut stale = fresh.clone();
    stale.conditions.push(Condition {
        last_transition_time: Some("2026-01-02T03:04:05Z".into()),
        ..Condition::new(STALE, true, "AgentNotReady", "The agent is not ready.")
    });
    let server = Server::with(&[
        NodeTopology::new("a", Some(fresh)),
        NodeTopology::new("b", Some(stale)),
    ]);
    assert!(!server.stdout("show a").contains(STALE));
    assert_eq!(
        server.stdout("show b").lines().nth(1),
        Some("Stale since 2026-01-02T03:04:05Z: The agent is not ready.")
    );
    expect![[r#"
        error: there is no NodeTopology c; the cluster has a, b
    "#]]
    .assert_eq(&server.refusal("show c"));
}

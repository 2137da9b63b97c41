//! Each node's place in the fabric, and what follows from it.

use serde_json::json;
use topo_topology::alignment::CrossRail;
use topo_topology::join;

use super::objects::{RAIL_0, RAIL_1, items, text};
use super::server::{Kind, Server};

impl Server {
    /// An empty name is silence.
    fn cable(&mut self, node: usize, leaves: [&str; 2]) {
        self.edit(Kind::NodeReport, &format!("n{node}"), |report| {
            for (nic, leaf) in leaves.into_iter().enumerate() {
                let neighbor =
                    (!leaf.is_empty()).then(|| json!({"switch": leaf, "port": node.to_string()}));
                report["status"]["nics"][nic]["neighbors"] = json!(Vec::from_iter(neighbor));
            }
        });
    }

    /// Each node's group, with a `!` for each wrong cable.
    fn wirings(&self) -> String {
        let of_node = |node: &String| {
            let wiring = &self.get(Kind::NodeReport, node)["status"]["fabric"];
            text(&wiring["leafGroup"]) + &"!".repeat(items(&wiring["miscabled"]).count())
        };
        join(self.names(Kind::NodeReport).iter().map(of_node), " ")
    }
}

#[test]
fn a_swap_comes_and_goes_and_a_groups_name_outlives_its_first_leaf_and_the_leader() {
    let mut server = Server::with_nodes(4);
    (0..3).for_each(|node| server.cable(node, ["a", "b"]));
    server.wait(10);
    assert_eq!(server.wirings(), "a a a -");
    server.cable(1, ["b", "a"]);
    server.wait(10);
    assert_eq!(server.wirings(), "a a!! a -");
    server.assert_at_rest();

    (0..4).for_each(|node| server.cable(node, ["new", "b"]));
    server.cable(0, ["", ""]);
    server.restart();
    server.wait(10);
    assert_eq!(server.wirings(), "- a a a");
    server.assert_at_rest();
}

#[test]
fn on_a_flat_fabric_rails_may_differ() {
    let mut server = Server::with_nodes(3);
    server.train(&[RAIL_0, RAIL_1]);
    server.wait(10);
    assert_eq!(
        server.verdict(Kind::JobView, "job-train"),
        "Running Misaligned RailsDiffer"
    );
    (0..2).for_each(|node| server.cable(node, ["rack", "rack"]));
    server.wait(10);
    assert_eq!(
        server.verdict(Kind::JobView, "job-train"),
        "Running Aligned"
    );
    assert_eq!(server.model.cross_rail(), CrossRail::Routed);
    server.cable(2, ["rack", "rack"]);
    server.wait(10);
    assert_eq!(server.model.cross_rail(), CrossRail::Flat);
}

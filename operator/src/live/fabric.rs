//! The leaf groups, and the cables of one.

use topo_api::{Cable, CabledNode, FabricView, LeafGroup};
use topo_topology::fabric::Group;

use super::{QueryContext, Refusal};
use crate::records::NodeReport;

const MAX_NODES: usize = 256;

impl QueryContext<'_> {
    pub fn fabric(&self, wanted: Option<&str>) -> Result<FabricView, Refusal> {
        if self.allowed.is_restricted() {
            return Err(Refusal::Forbidden(
                "The fabric is shown to those who may list PodTopologies in all namespaces.".into(),
            ));
        }
        let all = self.model.leaf_groups();
        let groups = Vec::from_iter(all.iter().map(|group| LeafGroup {
            name: group.name.clone(),
            cabling: group.cabling,
            nodes: group.nodes.len(),
            bad_cables: self.cabled_nodes(group).map(|node| bad_cables(&node)).sum(),
        }));
        let chosen = groups.iter().position(|it| Some(&*it.name) == wanted);
        let chosen = all.get(
            chosen
                .or_else(|| groups.iter().position(|it| it.bad_cables > 0))
                .unwrap_or(0),
        );
        let mut nodes = Vec::from_iter(
            chosen
                .into_iter()
                .flat_map(|group| self.cabled_nodes(group)),
        );
        nodes.sort_by_key(|node| bad_cables(node) == 0);
        nodes.truncate(MAX_NODES);
        let with_gpus = self
            .model
            .reports()
            .filter(|(_, it)| !it.topology.machine.gpus.is_empty());
        Ok(FabricView {
            groups,
            silent_nodes: with_gpus
                .filter(|(_, report)| cables(report).next().is_none())
                .count(),
            chosen: chosen.map(|group| group.name.clone()),
            leaves: chosen.map(|group| group.leaves.clone()).unwrap_or_default(),
            nodes,
        })
    }

    fn cabled_nodes(&self, group: &Group) -> impl Iterator<Item = CabledNode> {
        let reports = group
            .nodes
            .iter()
            .filter_map(|name| self.model.report(name));
        reports.map(|(name, report)| CabledNode {
            name: name.to_owned(),
            cables: cables(report).collect(),
        })
    }
}

fn bad_cables(node: &CabledNode) -> usize {
    node.cables
        .iter()
        .filter(|it| it.down || it.miscabled.is_some())
        .count()
}

fn cables(report: &NodeReport) -> impl Iterator<Item = Cable> {
    let nics = report.topology.machine.nics.iter();
    let ends = nics.flat_map(|nic| nic.neighbors.iter().map(move |to| (nic, to)));
    ends.filter_map(|(nic, to)| {
        let mut wrong = report.wiring.iter().flat_map(|it| &it.miscabled);
        Some(Cable {
            nic: nic.name(),
            rail: nic.expected_rail.or(nic.rail)?,
            switch: to.switch_name().to_owned(),
            port: to.port.clone(),
            down: to.down || nic.is_down(),
            miscabled: wrong
                .find(|it| (&it.nic, &it.switch) == (&nic.address, &to.switch))
                .map(|it| it.fix.clone()),
        })
    })
}

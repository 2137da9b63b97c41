//! How long finding the leaf groups and the wrong cables takes.

use std::fmt::Write;
use std::time::Duration;

use anyhow::{Result, ensure};
use topo_topology::fabric::{Fabric, Host, Neighbor, ibnetdiscover};
use topo_topology::{Location, Nic, NicAddress};

use crate::{percentile, timed};

const TARGET: Duration = Duration::from_secs(1);
const NODES: usize = 5000;
const GROUP_SIZE: usize = 32;
const RAILS: usize = 8;
/// One node in this many has its first two cables swapped.
const SWAP_EVERY: usize = 100;

/// Returns the cases that miss the target.
pub fn measure() -> Result<Vec<String>> {
    println!("The fabric of {NODES} nodes with {RAILS} rails. Target: under {TARGET:?}.\n");
    let (nodes, scan) = (Vec::from_iter((0..NODES).map(node)), scan()?);
    let hosts = Vec::from_iter(nodes.iter().map(|(name, nics)| Host {
        name,
        nics,
        group: None,
        is_whole: true,
        is_current: true,
    }));
    let cases: [(&str, &dyn Fn() -> Result<Fabric>); 2] = [
        ("the nodes' neighbours", &|| Ok(Fabric::of(&hosts))),
        ("the output of ibnetdiscover", &|| {
            Ok(ibnetdiscover::read(&scan)?)
        }),
    ];
    let mut missed = Vec::new();
    for (source, infer) in cases {
        let fabric = infer()?;
        let found = (fabric.groups.len(), fabric.findings.len());
        ensure!(
            found == (NODES.div_ceil(GROUP_SIZE), 2 * NODES / SWAP_EVERY),
            "{source} gives {found:?}"
        );
        let mut times = (0..5).map(|_| timed(infer)).collect::<Result<Vec<_>>>()?;
        let slowest = percentile(&mut times, 100);
        println!("From {source}: {slowest:.0?}");
        missed.extend((slowest >= TARGET).then(|| format!("the fabric from {source}")));
    }
    Ok(missed)
}

/// Where a NIC of that number is cabled, if its node is right. The operator's fleet has it too.
pub fn neighbor(node: usize, rail: usize) -> Neighbor {
    let leaf = node / GROUP_SIZE * RAILS + rail;
    Neighbor {
        switch: format!("{leaf:#018x}"),
        name: Some(format!("hall-1-ibleaf-{leaf:04}")),
        port: (node % GROUP_SIZE + 1).to_string(),
        link: None,
        down: false,
    }
}

/// It is its own inverse.
fn cabled(node: usize, rail: usize) -> usize {
    if node.is_multiple_of(SWAP_EVERY) && rail < 2 {
        1 - rail
    } else {
        rail
    }
}

fn node(number: usize) -> (String, Vec<Nic>) {
    let nic = |rail: usize| Nic {
        rdma: true,
        rail: Some(rail as u32),
        neighbors: vec![neighbor(number, cabled(number, rail))],
        ..Nic::new(
            NicAddress::Named(format!("mlx5_{rail}")),
            Location::default(),
        )
    };
    (format!("gpu-{number}"), (0..RAILS).map(nic).collect())
}

fn scan() -> Result<String> {
    let (mut switches, mut adapters) = (String::new(), String::new());
    for (first, rail) in (0..NODES)
        .step_by(GROUP_SIZE)
        .flat_map(|first| (0..RAILS).map(move |rail| (first, rail)))
    {
        let leaf = neighbor(first, rail);
        let (id, name) = (format!("\"S-{}\"", &leaf.switch[2..]), leaf.switch_name());
        writeln!(
            switches,
            "\nSwitch\t65 {id}\t\t# \"MF0;{name}:MQM9700/U1\" enhanced port 0 lid 1 lmc 0"
        )?;
        for (node, port) in (first..NODES.min(first + GROUP_SIZE)).zip(1..) {
            let (guid, description) = (
                node * RAILS + rail,
                format!("gpu-{node} mlx5_{}", cabled(node, rail)),
            );
            writeln!(
                switches,
                "[{port}]\t\"H-{guid:016x}\"[1]({guid:x}) \t\t# \"{description}\" lid 2 4xNDR"
            )?;
            writeln!(
                adapters,
                "\nCa\t1 \"H-{guid:016x}\"\t\t# \"{description}\"\n[1]({guid:x}) \t{id}[{port}]\t\t# lid 2 lmc 0 \"{name}\" lid 1 4xNDR"
            )?;
        }
    }
    Ok(switches + &adapters)
}

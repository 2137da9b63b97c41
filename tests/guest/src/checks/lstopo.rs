//! What lstopo says about the guest, read without any of Topo's code.

use anyhow::{Context, Result};
use roxmltree::{Document, Node, ParsingOptions};

use crate::discovery::Facts;
use crate::shell::sh;

/// PCI classes: VGA, Ethernet and NVMe.
const CLASSES: [(&str, &str); 3] = [("0300", "GPU"), ("0200", "NIC"), ("0108", "drive")];

pub fn facts() -> Result<Facts> {
    let xml = sh("lstopo-no-graphics --whole-io --of xml -")?;
    let options = ParsingOptions {
        allow_dtd: true,
        ..ParsingOptions::default()
    };
    let document = Document::parse_with_options(&xml, options)?;
    let root = document.root();
    let mut facts = Facts::default();

    let numa_nodes: Vec<Node> = below(root, "NUMANode").collect();
    let distances = distances(root)?;
    for (node, row) in numa_nodes.iter().zip(distances.chunks(numa_nodes.len())) {
        let id = number(*node)?;
        let package = node.parent().context("a NUMA node has no parent")?;
        facts.numa_node(id, Some(number(package)?), &cpus(package)?, row);
        for core in below(package, "Core") {
            facts.core(id, &cpus(core)?);
        }
        for cache in below(package, "L3Cache") {
            facts.l3_group(id, &cpus(cache)?);
        }
    }
    for device in below(root, "PCIDev") {
        let class = attribute(device, "pci_type")?;
        let Some((_, kind)) = CLASSES.iter().find(|(code, _)| class.starts_with(code)) else {
            continue;
        };
        let mut chain: Vec<&str> = (device.ancestors())
            .filter_map(|above| above.attribute("pci_busid"))
            .collect();
        chain.reverse();
        let package = device.ancestors().find(|above| is(above, "Package"));
        let numa_node = package.and_then(|package| below(package, "NUMANode").next());
        let netdev = below(device, "OSDev").find(|it| it.attribute("osdev_type") == Some("2"));
        let netdev = netdev.and_then(|netdev| netdev.attribute("name"));
        facts.device(kind, &chain, numa_node.map(number).transpose()?, netdev);
    }
    Ok(facts)
}

/// The matrix, row by row.
fn distances(root: Node) -> Result<Vec<u32>> {
    let rows = root.descendants().filter(|it| it.has_tag_name("u64values"));
    let values = rows.flat_map(|row| row.text().unwrap_or_default().split_whitespace());
    Ok(values.map(str::parse).collect::<Result<_, _>>()?)
}

fn cpus(object: Node) -> Result<Vec<u32>> {
    below(object, "PU").map(number).collect()
}

fn below<'a>(object: Node<'a, 'a>, kind: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    object.descendants().filter(move |node| is(node, kind))
}

fn is(node: &Node, kind: &str) -> bool {
    node.has_tag_name("object") && node.attribute("type") == Some(kind)
}

fn number(object: Node) -> Result<u32> {
    Ok(attribute(object, "os_index")?.parse()?)
}

fn attribute<'a>(object: Node<'a, 'a>, name: &str) -> Result<&'a str> {
    let value = object.attribute(name);
    value.with_context(|| format!("lstopo gives an object no {name}"))
}

//! hwloc's XML, versions 1 to 3.

mod cpus;
mod devices;
mod distances;
mod platform;

use super::xml::Element;
use super::{ReadError, identify};
use crate::Machine;

pub fn read(topology: &Element) -> Result<Machine, ReadError> {
    let version = topology.attribute("version").unwrap_or("1");
    let major = match version
        .split('.')
        .next()
        .and_then(|major| major.parse().ok())
    {
        Some(major @ 1..=3) => major,
        _ => return Err(ReadError::Invalid("only hwloc XML 1 to 3 is read".into())),
    };
    let objects = descendants(topology);
    if objects.is_empty() {
        return Err(ReadError::Invalid("<topology> has no <object>".into()));
    }
    let mut machine = Machine {
        numa_nodes: cpus::numa_nodes(&objects)?,
        ..Machine::default()
    };
    distances::add_numa_distances(topology, &objects, &mut machine.numa_nodes);
    let endpoints = devices::add(topology, &objects, major, &mut machine)?;
    distances::add_interconnects(topology, &endpoints, &mut machine.gpus);
    identify::drop_plain_ethernet(&mut machine);
    machine.platform = Some(Box::new(platform::read(topology, &objects, &machine)));
    Ok(machine)
}

/// Every `<object>` below `parent`, in the file's order.
fn descendants(parent: &Element) -> Vec<&Element> {
    let mut found = Vec::new();
    let mut pending = vec![parent];
    while let Some(object) = pending.pop() {
        found.push(object);
        pending.extend(
            object
                .children
                .iter()
                .rev()
                .filter(|child| child.name == "object"),
        );
    }
    found.split_off(1)
}

fn of_type<'a>(objects: &'a [&'a Element], kind: &'a str) -> impl Iterator<Item = &'a Element> {
    objects
        .iter()
        .copied()
        .filter(move |object| object.has("type", kind))
}

/// The value of an object's `<info>` with this name.
fn info<'a>(object: &'a Element, name: &str) -> Option<&'a str> {
    let mut infos = object.children_named("info");
    infos
        .find(|info| info.has("name", name))?
        .attribute("value")
}

//! The devices' fault histories, for people.

use anyhow::Result;
use topo_crds::NodeTopologyStatus;
use topo_topology::checks::device_name;
use topo_topology::health::{DeviceHealth, Episode};

use crate::output::{Row, optional, table, titled};

pub fn draw(status: &NodeTopologyStatus) -> Result<String> {
    let row = |own: &DeviceHealth, fault: &Episode| -> Row {
        let name = own
            .device
            .parse()
            .map(|address| device_name(&status.topology.machine, address));
        let times = fault
            .count
            .filter(|&count| count > 1)
            .map(|count| format!(", {count} times"));
        vec![
            ("DEVICE", name.unwrap_or_else(|_| own.device.clone())),
            ("SINCE", fault.since.to_string()),
            (
                "UNTIL",
                fault
                    .until
                    .map_or("now".to_owned(), |time| time.to_string()),
            ),
            ("REMEDY", optional(fault.remedy)),
            ("FAULT", fault.reason.clone() + &optional(times)),
        ]
    };
    let rows = status
        .device_health
        .iter()
        .flat_map(|own| own.history.iter().map(|fault| row(own, fault)));
    Ok(titled("Fault history:", table(&Vec::from_iter(rows))?))
}

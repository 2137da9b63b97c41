//! An RDMA port's counters, under each driver's names for them.

use std::collections::BTreeMap;

use super::rdma;
use crate::health::LinkCounter;
use crate::read::tree::Tree;
use crate::samples::{Count, PortReading};
use crate::{LinkLayer, Nic};

/// The files that count bytes sent and received, and their unit. The first that a port has count.
const BYTES: [(&str, &str, u64); 3] = [
    // ionic
    (
        "hw_counters/tx_rdma_ucast_bytes",
        "hw_counters/rx_rdma_ucast_bytes",
        1,
    ),
    // bnxt_re, efa
    ("hw_counters/tx_bytes", "hw_counters/rx_bytes", 1),
    ("counters/port_xmit_data", "counters/port_rcv_data", 4),
];

/// InfiniBand's own, each with the value at which it stops. Each read is a call to the firmware.
const INFINIBAND_EVENTS: [(Count, &str, u64); 5] = [
    (Count::Errors, "counters/symbol_error", 0xffff),
    (Count::Errors, "counters/port_rcv_errors", 0xffff),
    (Count::Errors, "counters/port_xmit_discards", 0xffff),
    (Count::Errors, "counters/link_downed", 0xff),
    (Count::Waits, "counters/port_xmit_wait", 0xffff_ffff),
];

/// mlx5's, on either link layer.
const TRANSPORT_EVENTS: [(Count, &str); 2] = [
    (Count::Retransmits, "hw_counters/packet_seq_err"),
    (Count::Retransmits, "hw_counters/local_ack_timeout_err"),
];

/// Drops for want of a receive buffer are left out, since they are the application's doing.
const ETHERNET_EVENTS: [(Count, &str); 12] = [
    // mlx5
    (Count::Errors, "hw_counters/rx_icrc_encapsulated"),
    (Count::Retransmits, "hw_counters/roce_adp_retrans"),
    (Count::Congestion, "hw_counters/rp_cnp_handled"),
    // bnxt_re
    (Count::Errors, "hw_counters/rx_roce_errors"),
    (Count::Errors, "hw_counters/rx_roce_discards"),
    (Count::Retransmits, "hw_counters/to_retransmits"),
    (Count::Retransmits, "hw_counters/seq_err_naks_rcvd"),
    (Count::Congestion, "hw_counters/rx_cnp_pkts"),
    // ionic
    (Count::Retransmits, "hw_counters/tx_rdma_retx_pkts"),
    (Count::Congestion, "hw_counters/rx_rdma_cnp_pkts"),
    // efa
    (Count::Errors, "hw_counters/rx_drops"),
    (Count::Retransmits, "hw_counters/retrans_pkts"),
];

/// Reads those of the known counters that the port has. All of one kind add up, so a kind is left
/// out once one of its counters has stopped.
pub fn port_reading(tree: &dyn Tree, nic: &Nic, port: u32) -> PortReading {
    let Some(folder) = port_folder(nic, port) else {
        return Vec::new();
    };
    let value = |file: &str| number(tree, &format!("{folder}/{file}"));
    let counter = |(count, file)| Some((count, file, value(file)?));
    let mut reading = PortReading::new();
    let bytes = BYTES
        .into_iter()
        .find(|(sent, ..)| tree.exists(&format!("{folder}/{sent}")));
    if let Some((sent, received, unit)) = bytes {
        let both = [(Count::Sent, sent), (Count::Received, received)]
            .into_iter()
            .filter_map(counter);
        reading.extend(both.map(|(count, file, value)| (count, file, value.wrapping_mul(unit))));
    }
    reading.extend(TRANSPORT_EVENTS.into_iter().filter_map(counter));
    if nic.link_layer != Some(LinkLayer::Infiniband) {
        reading.extend(ETHERNET_EVENTS.into_iter().filter_map(counter));
        return reading;
    }
    let mut stopped = Vec::new();
    for (count, file, end) in INFINIBAND_EVENTS {
        match value(file) {
            Some(value) if value == end => stopped.push(count),
            value => reading.extend(value.map(|value| (count, file, value))),
        }
    }
    reading.retain(|(count, ..)| !stopped.contains(count));
    reading
}

/// Those that tell of the link's health, each for all of the NIC's ports together.
pub fn link_counters(tree: &dyn Tree, nic: &Nic) -> BTreeMap<LinkCounter, u64> {
    use LinkCounter::*;
    let of_ports = |counter: LinkCounter| {
        let folders = nic
            .ports
            .iter()
            .filter_map(|port| port_folder(nic, port.number));
        let values = folders
            .filter_map(|folder| number(tree, &format!("{folder}/counters/{}", counter.name())));
        Some((counter, values.reduce(u64::saturating_add)?))
    };
    // An IPoIB interface also loses its carrier when the subnet manager changes.
    let of_interface = |name| {
        Some((
            CarrierDown,
            number(
                tree,
                &format!("sys/class/net/{name}/{}", CarrierDown.name()),
            )?,
        ))
    };
    match nic.link_layer {
        Some(LinkLayer::Infiniband) => {
            let all = [
                LinkDowned,
                Recoveries,
                SymbolErrors,
                ReceiveErrors,
                IntegrityErrors,
                BufferOverruns,
            ];
            all.into_iter().filter_map(of_ports).collect()
        }
        _ => nic.netdev.iter().filter_map(of_interface).collect(),
    }
}

fn port_folder(nic: &Nic, port: u32) -> Option<String> {
    Some(format!("{}/ports/{port}", rdma::folder_of(nic)?))
}

fn number(tree: &dyn Tree, file: &str) -> Option<u64> {
    // Pollara's mark for a value that it does not have.
    tree.text(file)?
        .parse()
        .ok()
        .filter(|&value| value != u64::MAX)
}

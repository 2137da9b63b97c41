//! An RDMA port's counters, under each driver's names for them.

use super::{pci, rdma};
use crate::read::tree::Tree;
use crate::samples::{Count, PortReading};
use crate::{Nic, NicAddress};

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

/// All that a port has of these add up.
const EVENTS: [(Count, &str); 20] = [
    (Count::Errors, "counters/symbol_error"),
    (Count::Errors, "counters/port_rcv_errors"),
    (Count::Errors, "counters/port_xmit_discards"),
    (Count::Errors, "counters/link_downed"),
    (Count::Waits, "counters/port_xmit_wait"),
    // mlx5
    (Count::Errors, "hw_counters/out_of_buffer"),
    (Count::Retransmits, "hw_counters/packet_seq_err"),
    (Count::Retransmits, "hw_counters/local_ack_timeout_err"),
    (Count::Retransmits, "hw_counters/roce_adp_retrans"),
    (Count::Congestion, "hw_counters/rp_cnp_handled"),
    // bnxt_re
    (Count::Errors, "hw_counters/oos_drop_count"),
    (Count::Retransmits, "hw_counters/to_retransmits"),
    (Count::Retransmits, "hw_counters/seq_err_naks_rcvd"),
    (Count::Congestion, "hw_counters/rx_cnp_pkts"),
    // ionic
    (Count::Errors, "hw_counters/resp_rx_outof_buf"),
    (Count::Retransmits, "hw_counters/tx_rdma_retx_pkts"),
    (Count::Congestion, "hw_counters/rx_rdma_cnp_pkts"),
    // efa
    (Count::Errors, "hw_counters/rx_drops"),
    (Count::Errors, "hw_counters/rdma_write_wr_err"),
    (Count::Retransmits, "hw_counters/retrans_pkts"),
];

/// Reads those of the known counters that the port has.
pub fn port_reading(tree: &dyn Tree, nic: &Nic, port: u32) -> PortReading {
    let Some(name) = &nic.rdma_device else {
        return Vec::new();
    };
    let folder = match nic.address {
        NicAddress::Pci(address) => pci::file(address, &format!("infiniband/{name}/ports/{port}")),
        NicAddress::Virtual(_) => format!("{}/{name}/ports/{port}", rdma::DEVICES),
    };
    let value = |file: &str| {
        let value = tree.text(&format!("{folder}/{file}"))?.parse::<u64>().ok();
        // Pollara's mark for a value that it does not have.
        value.filter(|&value| value != u64::MAX)
    };
    let bytes = BYTES.into_iter().find_map(|(sent, received, unit)| {
        let counter = |count, file| Some((count, file, value(file)?.wrapping_mul(unit)));
        Some([
            counter(Count::Sent, sent)?,
            counter(Count::Received, received)?,
        ])
    });
    let events = EVENTS
        .into_iter()
        .filter_map(|(count, file)| Some((count, file, value(file)?)));
    bytes.into_iter().flatten().chain(events).collect()
}

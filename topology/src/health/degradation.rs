//! Pairs that work, but slowly or unsteadily.

use crate::{Code, Finding, Nic, Pair, PciAddress, Severity, Topology};

/// What sets one pair's hardware back. A wrong setting is mostly wrong for all pairs alike.
const DEGRADING: [Code; 11] = [
    Code::NicMiscabled,
    Code::NicSlow,
    Code::NicFlapping,
    Code::NicErrors,
    Code::PcieLinkSlow,
    Code::PcieErrors,
    Code::GpuLinksMissing,
    // With these the pair is healthy only in the grace, or while another of its NICs is well.
    Code::NicDown,
    Code::NicMissing,
    Code::NicNoRdma,
    Code::RepeatedFaults,
];

impl Topology {
    /// Each pair, with the worst finding that makes it a last choice.
    pub fn degradations(&self) -> Vec<(&Pair, Option<&Finding>)> {
        let is_degrading = |it: &&Finding| {
            it.severity != Severity::Info && DEGRADING.iter().any(|code| code.matches(it))
        };
        let findings = Vec::from_iter(self.machine.findings.iter().filter(is_degrading));
        let of_pair = |pair: &Pair| {
            let mut own = findings.iter().copied();
            own.find(|it| pair.healthy && self.depends_on(pair, &it.subject))
        };
        self.pairs
            .iter()
            .map(|pair| (pair, of_pair(pair)))
            .collect()
    }

    /// Whether the device is the pair's GPU, one of its NICs, or a bridge above either.
    fn depends_on(&self, pair: &Pair, device: &str) -> bool {
        let Ok(address) = device.parse::<PciAddress>() else {
            return pair.has(device);
        };
        let nics = pair.nics.iter().filter_map(|nic| self.machine.nic(nic));
        let gpu = self
            .machine
            .gpu(pair.gpu)
            .map(|gpu| (gpu.address, &gpu.location));
        let mut functions = nics.flat_map(Nic::functions).chain(gpu);
        functions.any(|(own, location)| own == address || location.pcie_path.contains(&address))
    }
}

//! What the hardware alone shows of a hang: GPUs that spin, and nothing passing between them.

use topo_topology::{Code, PciAddress};

use super::Culprit;
use super::symptom::Symptom;

const SPINNING_PERCENT: u8 = 95;
const IDLE_PERCENT: u8 = 5;
/// In bytes a second, as the next is.
const SILENT: u64 = 100_000;
const TALKING: u64 = 10_000_000;

/// One GPU of ranks that work in step on several nodes.
#[derive(Debug, Clone)]
pub struct GpuUse<'a> {
    /// Its pod.
    pub pod: &'a str,
    /// Its address.
    pub gpu: PciAddress,
    /// Its utilisation.
    pub percent: Option<u8>,
    /// The bytes a second through its NICs.
    pub network: Option<u64>,
    /// And through its links to other GPUs.
    pub links: Option<u64>,
}

pub fn is_talking(gpus: &[GpuUse]) -> bool {
    gpus.iter().any(|gpu| gpu.network >= Some(TALKING))
}

/// A rank that is stuck outside the library leaves its GPU idle. So does a server's first rank
/// while there is no request.
pub fn find(gpus: &[GpuUse], serves: bool) -> Option<Symptom> {
    let is_silent =
        |gpu: &GpuUse| gpu.network.is_some_and(|bytes| bytes < SILENT) && gpu.links < Some(TALKING);
    let spinning = gpus
        .iter()
        .filter(|gpu| gpu.percent >= Some(SPINNING_PERCENT))
        .count();
    let idle = Vec::from_iter(
        gpus.iter()
            .filter(|gpu| gpu.percent.is_some_and(|percent| percent <= IDLE_PERCENT)),
    );
    let is_stuck = spinning + idle.len() == gpus.len()
        && spinning >= idle.len().max(1)
        && (idle.is_empty() || !serves);
    if !is_stuck || !gpus.iter().all(is_silent) {
        return None;
    }
    let evidence = match idle.len() {
        0 => format!("has {spinning} GPUs that are fully busy, and nothing passes between them"),
        _ => format!(
            "is idle, while {spinning} of the job's GPUs are fully busy and nothing passes between them"
        ),
    };
    let culprits = idle.into_iter().map(|gpu| Culprit {
        pod: Some(gpu.pod.to_owned()),
        gpu: Some(gpu.gpu),
        ..Culprit::default()
    });
    Some(Symptom {
        is_guess: true,
        ..Symptom::new(Code::LinksSilent, culprits, evidence)
    })
}

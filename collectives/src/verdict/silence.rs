//! What the hardware alone shows of a hang: GPUs that spin, and nothing passing between them.

use topo_topology::{Code, PciAddress};

use super::Culprit;
use super::symptom::Symptom;
use crate::evidence::ras::Activity;

const SPINNING_PERCENT: u8 = 95;
const IDLE_PERCENT: u8 = 5;
/// In bytes a second.
const SILENT: u64 = 100_000;
/// The bytes a second from which a link or a NIC carries a job's traffic.
pub const TALKING: u64 = 10_000_000;

/// One GPU of ranks that work together.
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

/// `gpus` are those of pods that work together, each pod's in a row.
pub fn activity(gpus: &[GpuUse]) -> Activity {
    let mut pods = gpus.chunk_by(|a, b| a.pod == b.pod);
    if gpus.is_empty() {
        Activity::Unclear
    } else if pods.all(|own| own.iter().any(GpuUse::talks)) {
        Activity::Working
    } else if gpus.iter().all(GpuUse::is_idle) {
        Activity::Idle
    } else {
        Activity::Unclear
    }
}

impl GpuUse<'_> {
    /// Whether it exchanges data with other GPUs.
    pub fn talks(&self) -> bool {
        self.network.max(self.links) >= Some(TALKING)
    }

    /// Whether it is known to do nothing.
    pub fn is_idle(&self) -> bool {
        self.percent.is_some_and(|percent| percent <= IDLE_PERCENT)
    }

    /// Whether it is fully busy, as it also is while it waits in an operation.
    pub fn spins(&self) -> bool {
        self.percent >= Some(SPINNING_PERCENT)
    }
}

pub fn is_talking(gpus: &[GpuUse]) -> bool {
    gpus.iter().any(|gpu| gpu.network >= Some(TALKING))
}

/// A rank that is stuck outside the library leaves its GPU idle. So does a server's first rank
/// while there is no request.
pub fn find(gpus: &[GpuUse], serves: bool) -> Option<Symptom> {
    let is_silent =
        |gpu: &GpuUse| gpu.network.is_some_and(|bytes| bytes < SILENT) && gpu.links < Some(TALKING);
    let spinning = gpus.iter().filter(|gpu| gpu.spins()).count();
    let idle = Vec::from_iter(gpus.iter().filter(|gpu| gpu.is_idle()));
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

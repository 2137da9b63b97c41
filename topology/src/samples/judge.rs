//! What a GPU's use says about it and its job.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{GpuSample, Throttle};
use crate::Severity::{Error, Info, Warning};
use crate::{Code, Finding, Gpu, Pair, PciAddress, Topology};

/// From this utilisation on, a GPU is in high use.
const BUSY_PERCENT: f32 = 50.0;
const IDLE_PERCENT: f32 = 5.0;
/// Longer than most pauses for a checkpoint or an evaluation.
const IDLE_SECONDS: u32 = 120;
/// A GPU is compared with its peers by its mean over this time, and over this many samples at least.
const RECENT_SECONDS: u32 = 60;
const FEWEST_SAMPLES: u32 = 3;

/// A GPU in one word, the most urgent first.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub enum GpuState {
    /// It or its pair's NIC is unhealthy, or it hangs.
    Abnormal,
    /// A pod holds it, and it is busy less than half of the time.
    Low,
    /// A pod holds it and there is no sample, or its node's report is stale.
    NoData,
    /// A pod holds it, and it is busy.
    High,
    /// No pod holds it.
    Free,
    /// A pod holds it, in a namespace that the viewer may not read.
    Hidden,
}

impl GpuState {
    /// The state of a GPU whose node's report is current.
    pub fn of(has_fault: bool, is_held: bool, utilization_percent: Option<u8>) -> Self {
        match utilization_percent.map(f32::from) {
            _ if has_fault => Self::Abnormal,
            _ if !is_held => Self::Free,
            Some(BUSY_PERCENT..) => Self::High,
            Some(_) => Self::Low,
            None => Self::NoData,
        }
    }
}

impl Topology {
    /// The code of what makes a GPU abnormal.
    pub fn fault_of(&self, gpu: PciAddress) -> Option<&str> {
        let cause = self
            .pairs
            .iter()
            .filter(|pair| pair.gpu == gpu)
            .find_map(Pair::fault);
        let is_its_error = |finding: &&Finding| {
            finding.severity == Error && finding.subject.parse().ok() == Some(gpu)
        };
        cause.or_else(|| Some(&self.machine.findings.iter().find(is_its_error)?.code))
    }
}

/// How busy a GPU has been of late.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Pace {
    /// Its mean utilisation, if there are enough samples.
    pub percent: Option<f32>,
    /// It has done nothing for minutes.
    pub is_idle: bool,
}

impl Pace {
    /// From its utilisation so many seconds ago, the latest first.
    pub fn of(history: impl Iterator<Item = (u32, f32)>) -> Self {
        let (mut sum, mut samples) = (0.0, 0);
        let (mut is_idle, mut idle_for) = (true, 0);
        for (age, percent) in history {
            is_idle &= percent < IDLE_PERCENT;
            if is_idle {
                idle_for = age;
            }
            if age <= RECENT_SECONDS {
                (sum, samples) = (sum + percent, samples + 1);
            } else if !is_idle || idle_for >= IDLE_SECONDS {
                break;
            }
        }
        let percent = (samples >= FEWEST_SAMPLES).then(|| sum / samples as f32);
        Self {
            percent,
            is_idle: percent.is_some() && idle_for >= IDLE_SECONDS,
        }
    }

    /// The median of a job's GPUs; of two, the busier.
    pub fn usual(paces: impl Iterator<Item = Self>) -> Option<f32> {
        let mut percents = Vec::from_iter(paces.filter_map(|pace| pace.percent));
        percents.sort_unstable_by(f32::total_cmp);
        percents.get(percents.len() / 2).copied()
    }

    /// `usual` is that of the GPU's job, if its members work in step.
    pub fn finding(self, gpu: &Gpu, usual: Option<f32>) -> Option<Finding> {
        let (own, index) = (self.percent?, gpu.index);
        match usual {
            Some(usual @ BUSY_PERCENT..) if own < usual / 2.0 => {
                let message = format!(
                    "GPU {index} has been {own:.0}% busy in the last minute, against a median of {usual:.0}% in its job."
                );
                let fix = "Its rank may wait for data or a CPU, or have stopped. Read its log.";
                Some(
                    Warning
                        .finding(Code::GpuLagging, gpu.address, message)
                        .fix(fix),
                )
            }
            _ => self.is_idle.then(|| {
                let message =
                    format!("GPU {index} is held, and has done nothing for two minutes or more.");
                Info.finding(Code::GpuIdle, gpu.address, message)
            }),
        }
    }
}

/// The finding on a GPU that is slowed by more than its power limit.
pub fn throttled(gpu: &Gpu, sample: &GpuSample) -> Option<Finding> {
    let (cause, fix) = match sample.throttle? {
        Throttle::None | Throttle::Power => return None,
        Throttle::Thermal => ("heat", "Check the node's cooling."),
        Throttle::Hardware => (
            "a signal from its board",
            "Check the node's power supplies and cooling.",
        ),
    };
    let message = format!(
        "GPU {} has lowered its clocks because of {cause}.",
        gpu.index
    );
    Some(
        Warning
            .finding(Code::GpuThrottled, gpu.address, message)
            .fix(fix),
    )
}

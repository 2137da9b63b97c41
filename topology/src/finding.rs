//! Things about a machine, a pod or a job that its owner should know.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The subject of a finding about the machine as a whole.
pub(crate) const NODE: &str = "node";

/// One problem or notable fact. Findings sort worst first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// How much it matters: `error`, `warning` or `info`.
    pub severity: Severity,
    /// A stable name for this kind of finding, such as `FarPair`.
    pub code: String,
    /// The device, bridge or setting at fault.
    pub subject: String,
    /// What was found, and what it costs.
    pub message: String,
    /// What to do about it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Finding {
    /// Whether it is a note on why pairs are not offered.
    pub fn explains_outage(&self) -> bool {
        let codes = [
            Code::Recovering,
            Code::PairWithheld,
            Code::DriverUpgrade,
            Code::DriverStarting,
            Code::NicTraining,
        ];
        codes.iter().any(|code| code.matches(self))
    }

    /// Adds the remedy.
    #[must_use]
    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self {
            fix: Some(fix.into()),
            ..self
        }
    }
}

/// How much a finding matters.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Hardware that should work cannot be used.
    Error,
    /// Jobs may run slower, or on less hardware.
    Warning,
    /// Nothing needs to be done.
    Info,
}

impl Severity {
    /// A finding of this severity.
    pub fn finding(
        self,
        code: Code,
        subject: impl ToString,
        message: impl Into<String>,
    ) -> Finding {
        Finding {
            severity: self,
            code: code.name(),
            subject: subject.to_string(),
            message: message.into(),
            fix: None,
        }
    }
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Error => "error",
            Self::Warning => "warning",
            Self::Info => "info",
        })
    }
}

/// The kinds of finding. Objects carry the name as text, so that old readers accept new kinds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Code {
    /// A device's files in sysfs or procfs cannot be read.
    DeviceUnreadable,
    /// A device has no file in `/dev`.
    DeviceFileMissing,
    /// A GPU has no driver, or the wrong one.
    GpuNoDriver,
    /// A GPU is bound to vfio.
    GpuVfio,
    /// A GPU is in MIG mode.
    GpuMig,
    /// A GPU has left the bus.
    GpuMissing,
    /// A GPU is not of the node's main vendor.
    GpuOtherVendor,
    /// A GPU has no compute NIC within `pairing.maxPath`.
    GpuTooFar,
    /// NVIDIA's driver fails every query about a GPU.
    GpuLost,
    /// A GPU has reported an Xid that is not in `health.ignoredXids`.
    GpuXid,
    /// A GPU has reported a double-bit ECC error or an uncorrectable RAS error.
    GpuUncorrectableError,
    /// NVIDIA's driver asks for a GPU to be drained, reset or replaced, or for a reboot.
    GpuNeedsRecovery,
    /// AMD's driver is resetting a GPU.
    GpuResetting,
    /// A GPU has not joined its NVLink fabric, which Fabric Manager sets up.
    FabricNotReady,
    /// A container has a pair's GPU from another plugin or through the API that the node has left, or its pod is deleted.
    GpuHeldElsewhere,
    /// A driver does not answer for a device.
    DriverHung,
    /// What a container needs from NVIDIA's software is not known yet.
    DriverStarting,
    /// A vendor's operator is at work on a driver.
    DriverUpgrade,
    /// A device's fault is over, and it has yet to stay well for a while.
    Recovering,
    /// A device has had `health.repeatLimit` faults in a day, and stays out until an admin releases it.
    RepeatedFaults,
    /// A pod has held a device during a fault that is over.
    PairFaulted,
    /// An admin keeps a pair from new pods.
    PairWithheld,
    /// The annotation that withholds pairs has entries that name nothing.
    WithholdUnmatched,
    /// A node with GPUs has no compute NIC.
    NoComputeNic,
    /// A paired NIC is down.
    NicDown,
    /// A NIC is cabled to another switch than the same NIC of the other nodes.
    NicMiscabled,
    /// Most nodes have lost their links to one switch.
    LeafDown,
    /// In a saved scan of the fabric, a leaf group lacks a rail that other groups have.
    LeafMissing,
    /// In a saved scan of the fabric, adapters do not name their hosts.
    HostsUnnamed,
    /// Pods on a RoCE node get no interface on their NICs unless they use the host's network.
    RoceNotSetUp,
    /// A node has no addresses for `network.mode: ipvlan`.
    NoRailAddresses,
    /// A pod has not got its ipvlan interface on a NIC.
    IpvlanFailed,
    /// A NIC's link was down for a moment. Only a device's history has this.
    NicFlapped,
    /// A NIC's link keeps going down.
    NicFlapping,
    /// A NIC's link counts more errors than a sound one does.
    NicErrors,
    /// A NIC has left the bus.
    NicMissing,
    /// A compute NIC has never been up, while others have.
    NicUncabled,
    /// A pair waits for a nearer NIC whose port is still coming up.
    NicTraining,
    /// A GPU's own NIC has no RDMA device.
    NicNoRdma,
    /// A paired NIC is slower than the others.
    NicSlow,
    /// Several GPUs share one NIC.
    NicShared,
    /// The paired NICs are of several models.
    NicModelsMixed,
    /// Some pairs have more NICs than others.
    NicCountsUnequal,
    /// A GPU's NIC is across the CPU.
    FarPair,
    /// A better pairing waits for pods to end.
    PairingDeferred,
    /// The machine does not say where its devices sit.
    TopologyHidden,
    /// A GPU's NUMA node has no cores left for it.
    NoCpuSlice,
    /// The source does not say which CPUs share a core.
    SmtUnknown,
    /// The node has more NUMA nodes than the kubelet's Topology Manager takes by default.
    ManyNumaNodes,
    /// A topology file gave the PCIe tree.
    OverlayApplied,
    /// A topology file does not fit the machine.
    OverlayMismatch,
    /// The topology file in the settings cannot be used.
    OverlayUnusable,
    /// NVIDIA's management library does not load or answer.
    NvmlUnavailable,
    /// NVIDIA's container toolkit gives no CDI spec for the GPUs.
    NvidiaToolkitMissing,
    /// The kubelet does not say who holds the GPUs.
    PodResourcesUnavailable,
    /// A node cannot read the plans for its pods, or tell which pod the kubelet admits.
    PlansNotFollowed,
    /// A device file has no link in `/dev/char`.
    DevCharLinkMissing,
    /// Two pods have one GPU.
    GpuDoubleBooked,
    /// A container of a deleted pod still runs on its pairs.
    LeftoverContainer,
    /// A container waits until a deleted pod's container has left its pairs.
    PairStillInUse,
    /// The runtime may not raise the memlock limit as far as the settings say.
    MemlockCapped,
    /// Topo's files on the node cannot be read or written.
    StateUnusable,
    /// A moved NIC cannot be put back.
    NicNotReturned,
    /// A bridge sends traffic between a GPU and its neighbour up to the CPU.
    AcsRedirect,
    /// The IOMMU translates the addresses of GPUs or NICs.
    IommuTranslating,
    /// A NIC has no way to reach GPU memory.
    GpuDirectUnsupported,
    /// GPUDirect Storage has no drive under a GPU's switch.
    DriveFar,
    /// A PCIe link runs below what both its ends can do.
    PcieLinkSlow,
    /// A PCIe link cannot carry what the NICs below it can.
    PcieTooNarrow,
    /// A PCIe link has had errors.
    PcieErrors,
    /// A RoCE NIC has no address that can be routed.
    RoceNoAddress,
    /// Some of a GPU's NVLinks or xGMI links are not up.
    GpuLinksMissing,
    /// A NIC may not reorder its writes.
    RelaxedOrderingOff,
    /// A NUMA node's memory channels are too few for its NIC.
    NpsTooHigh,
    /// Each L3 group is a NUMA node.
    L3AsNuma,
    /// Each core runs two threads.
    SmtOn,
    /// The kernel cannot use every CPU without x2APIC.
    X2apicOff,
    /// The memory modules do not fill the channels evenly.
    MemoryChannelsUneven,
    /// NUMA nodes have different amounts of memory.
    MemoryUneven,
    /// The kernel encrypts memory.
    MemoryEncrypted,
    /// The frequency governor is not `performance`.
    GovernorSlow,
    /// Idle cores sleep so deeply that they are slow to wake.
    DeepCStates,
    /// The kernel moves pages between NUMA nodes by itself.
    NumaBalancingOn,
    /// Another socket serves a NIC's interrupts.
    NicInterruptsFar,
    /// A board that is built with four or eight GPUs shows fewer.
    GpusTooFew,
    /// A node has other numbers of GPUs, NICs or CPUs than the rest of its kind, or other NIC rates.
    DevicesDiffer,
    /// A node's GPUs and NICs sit elsewhere than in the rest of its kind.
    WiringDiffers,
    /// A node has other BIOS, GPU or NIC firmware than the rest of its kind.
    FirmwareDiffers,
    /// A node has another kernel or driver than the rest of its kind.
    DriverDiffers,
    /// A node has another number of NUMA nodes than the rest of its kind.
    NumaDiffers,
    /// A node has GPUs, and no agent has reported on it.
    AgentMissing,
    /// A node's agent is failing, or its pod is not ready.
    AgentNotReady,
    /// The device plugin cannot reach the kubelet.
    NotRegistered,
    /// The device plugin cannot reach the runtime's NRI.
    NriUnavailable,
    /// Another plugin offers a node's GPUs.
    OtherAllocator,
    /// Another NRI plugin sets containers' CPUs.
    OtherCpuPlugin,
    /// A container asks for more CPUs than its slices have.
    CpuSetWidened,
    /// The kubelet has given CPUs of a container's slices to another container.
    CpuSliceTaken,
    /// The kubelet has given a container CPUs far from its GPUs.
    CpusFar,
    /// The runtime does not apply a container's CPU set.
    CpuSetNotApplied,
    /// A container started while Topo was not connected to the runtime.
    StartedWithoutNri,
    /// A container runs without the devices of its claim, since the runtime has CDI off.
    ClaimNotApplied,
    /// A pod's annotation has a value that Topo does not know.
    AnnotationInvalid,
    /// A pod's own variable contradicts its pairs.
    VariableConflict,
    /// A container may lock too little memory for RDMA.
    MemlockLow,
    /// A pod has a RoCE NIC and no interface on it.
    RoceInterfaceMissing,
    /// A pod's RDMA device is in another network namespace.
    RdmaDeviceHidden,
    /// A NIC could not be moved into its pod.
    NicNotMoved,
    /// A container's GPUs are in a multi-node NVLink domain, and it has no IMEX channel.
    ImexChannelMissing,
    /// A container's GPU has no NIC near it among those that the container uses.
    NicFar,
    /// A container or a job's member has no NIC to use for RDMA.
    NoRdma,
    /// A container runs on every CPU, though its GPUs are on some NUMA nodes only.
    CpusUnpinned,
    /// A container's GPUs are on more NUMA nodes than that many GPUs need.
    NumaSplit,
    /// A container's GPUs are in more NVLink or xGMI islands than that many GPUs need.
    IslandSplit,
    /// A running pod's node has not said what the pod holds.
    NotReported,
    /// The agent of a pod's node is not ready.
    NodeStale,
    /// Another plugin's device IDs do not say which GPUs a container has.
    GpusUnknown,
    /// A node cannot tell which NICs a container has.
    NicsUnknown,
    /// Members of a job have no devices yet.
    MembersPending,
    /// A job uses other rails on some nodes than on the rest.
    RailsDiffer,
    /// A job has GPUs of several models.
    MixedGpuModels,
    /// A job has NICs of several link layers.
    MixedLinkLayers,
    /// A job has NICs of several rates.
    MixedRates,
    /// A few members of a job are worse off than the rest.
    WorseThanPeers,
    /// A job is in more racks or blocks than its nodes would fill.
    SpreadWide,
    /// A pod holds GPUs that do nothing.
    GpuIdle,
    /// A GPU does far less than the others of its job.
    GpuLagging,
    /// A GPU has lowered its clocks for heat, or on a signal from its board.
    GpuThrottled,
    /// NCCL or RCCL sends over TCP.
    SocketFallback,
    /// NCCL or RCCL copies a NIC's traffic through host memory.
    GpuDirectOff,
    /// A rank sends through a NIC that is farther from its GPU than its pair's.
    OtherNic,
    /// A rank has not entered an operation in which others wait.
    RankAbsent,
    /// A rank's process is stopped or has ended, while others wait.
    RankStopped,
    /// Others wait for a rank of which nothing is known.
    RankMissing,
    /// A rank has queued an operation, and its GPU does not get on with it.
    GpuStalled,
    /// A sender has data and its receiver has room, and nothing arrives.
    LinkBlocked,
    /// A job's GPUs are busy, and nothing passes between them.
    LinksSilent,
    /// A rank keeps arriving late.
    RankLate,
    /// A link is far slower than its peers.
    LinkSlow,
    /// A rank has called another operation than its peers, or with another size.
    OperationsDiffer,
    /// Ranks have timed out, and nothing shows what they waited for.
    TimedOut,
    /// A rank or its pod has run out of memory.
    OutOfMemory,
    /// A rank has met a CUDA or HIP error.
    GpuError,
    /// A rank's process was killed, or has crashed.
    RankKilled,
    /// A rank or its pod was the first to end with an error.
    RankFailed,
    /// A member of a job was evicted or preempted.
    PodEvicted,
    /// Others wait for ranks on a node that no longer reports.
    NodeSilent,
    /// A job stands still or has failed, and one of its GPUs or NICs has a fault.
    PairFaulty,
    /// A NIC has given up on a transfer, or could not connect.
    PeerUnreachable,
    /// A NIC could not reach the memory of a transfer.
    DmaFailed,
    /// A rank could not register memory with its NIC.
    MemoryNotRegistered,
    /// A job's hosts use different networks, or different numbers of NICs.
    NetworksDiffer,
    /// Ray has folded lines of a log that differ only in their numbers.
    LogFolded,
}

impl Code {
    /// As objects carry it.
    pub fn name(self) -> String {
        format!("{self:?}")
    }

    /// Whether `finding` is of this kind.
    pub fn matches(self, finding: &Finding) -> bool {
        finding.code == self.name()
    }
}

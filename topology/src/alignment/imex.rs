//! Whether a container can use NVLink between nodes, which takes an IMEX channel.
//!
//! On GPUs in a multi-node NVLink domain, NCCL needs a channel as soon as a communicator spans
//! pods, and fails without one. A pod that works alone needs none, and its node cannot always tell.

use super::{Blame, ContainerSpec, Peer};
use crate::text::some_of;
use crate::variables::{
    NCCL_CUMEM_ENABLE, NCCL_MNNVL_ENABLE, NCCL_P2P_DISABLE, NCCL_P2P_LEVEL, NVIDIA_IMEX_CHANNELS,
};
use crate::{Code, Finding, Machine, PciAddress, Severity};

const CHANNEL_PREFIX: &str = "/dev/nvidia-caps-imex-channels/channel";
/// Kubeflow and LeaderWorkerSet give a job's number of pods in these.
const POD_COUNTS: [&str; 2] = ["PET_NNODES", "LWS_GROUP_SIZE"];
const FIX: &str = "Add a ComputeDomain claim to the container, have an admin set imex.channel, or \
    set NCCL_MNNVL_ENABLE=0 to use the NICs instead.";

/// The device file of a channel.
pub fn channel_file(channel: u32) -> String {
    format!("{CHANNEL_PREFIX}{channel}")
}

/// The channel that a device file opens, under whatever root.
pub fn channel_of(file: &str) -> Option<u32> {
    file.rsplit_once(CHANNEL_PREFIX)?.1.parse().ok()
}

/// Whether one of these GPUs is in a multi-node NVLink domain.
pub fn is_in_domain(machine: &Machine, gpus: impl IntoIterator<Item = PciAddress>) -> bool {
    let mut gpus = gpus.into_iter().filter_map(|gpu| machine.gpu(gpu));
    gpus.any(|gpu| gpu.nvlink_domain.is_some())
}

/// The finding for a container that has such GPUs and no channel's file, unless its variables
/// excuse that. It is a warning if they show that NCCL will want a channel.
pub fn missing_channel<'a>(
    container: &str,
    value_of: impl Fn(&str) -> Option<&'a str>,
) -> Option<Finding> {
    let number = |name| value_of(name)?.trim().parse::<i64>().ok();
    let is_forced = number(NCCL_MNNVL_ENABLE) == Some(1);
    let is_local = |level: &str| level == "0" || level.eq_ignore_ascii_case("LOC");
    let has_no_peers =
        number(NCCL_P2P_DISABLE) == Some(1) || value_of(NCCL_P2P_LEVEL).is_some_and(is_local);
    let is_off = number(NCCL_MNNVL_ENABLE) == Some(0)
        || number(NCCL_CUMEM_ENABLE) == Some(0)
        || has_no_peers && !is_forced;
    // NVIDIA's runtime adds these channels in a hook, where nobody else sees them.
    let asks_runtime = value_of(NVIDIA_IMEX_CHANNELS)
        .is_some_and(|list| list.starts_with(|first: char| first.is_ascii_digit()));
    if is_off {
        return None;
    }
    // An elastic job gives a range, such as 2:4.
    let most_pods = |name| value_of(name)?.rsplit(':').next()?.parse::<u32>().ok();
    let has_peers = POD_COUNTS.into_iter().any(|name| most_pods(name) > Some(1));
    let (severity, effect) = match is_forced || has_peers {
        _ if asks_runtime => (
            Severity::Info,
            "unless NVIDIA's own runtime starts it, because no other runtime reads NVIDIA_IMEX_CHANNELS",
        ),
        true => (Severity::Warning, "so NCCL will fail as it starts"),
        false => (
            Severity::Info,
            "which NCCL needs if its job has several pods",
        ),
    };
    let message = format!(
        "The container's GPUs are in a multi-node NVLink domain, and it has no IMEX channel, {effect}."
    );
    let finding = severity.finding(Code::ImexChannelMissing, container, message);
    Some(finding.fix(FIX))
}

/// Whether the spec answers this finding. A node without NRI sees neither variables nor privileges.
pub(super) fn is_excused(finding: &Finding, spec: &ContainerSpec) -> bool {
    let value_of = |name: &str| {
        let written = spec.variables.iter().rfind(|(key, _)| key == name);
        written.map(|(_, value)| value.as_str())
    };
    Code::ImexChannelMissing.matches(finding)
        && (spec.privileged || missing_channel(&spec.name, value_of).is_none())
}

/// NCCL takes each pod for a node, so members on one node need channels too.
pub(super) fn of_job<'a>(peers: &[&Peer<'a>]) -> Option<Blame<'a>> {
    let lacks = |peer: &&Peer| peer.share.lacks_imex_channel;
    let without = Vec::from_iter(peers.iter().copied().filter(lacks));
    if peers.len() < 2 || without.is_empty() {
        return None;
    }
    let message = format!(
        "The job has several pods on multi-node NVLink, and NCCL fails as it starts because there is no IMEX channel in {}.",
        some_of(without.iter())
    );
    let finding = Severity::Warning.finding(Code::ImexChannelMissing, "", message);
    Some(Blame::on(&without, finding.fix(FIX)))
}

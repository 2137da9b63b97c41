//! A NodeTopology that someone saved to a file.

use kube::Resource;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use topo_topology::read::{self, ReadError};
use topo_topology::{Gpu, Pair, Topology, printable};

use crate::NodeTopology;

/// Above the most that etcd takes, printed as indented JSON.
const MAX_BYTES: usize = 8 << 20;
/// The YAML library takes quadratic time over brackets that are never closed.
const MAX_NESTING: usize = 64;

/// Text that is not one usable NodeTopology. Each message is one line.
#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    /// It is malformed, or a field has the wrong form.
    #[error("a truncated or malformed NodeTopology: {0}")]
    Malformed(String),
    /// It is another kind of object, or of another API version.
    #[error("not a NodeTopology of topo.io/v1alpha1")]
    OtherKind,
    /// It is a list that does not have exactly one item.
    #[error("holds {0} objects; save one with `kubectl get nodetopology NODE -o yaml`")]
    NotOne(usize),
    /// It has no status, or one whose parts do not fit together.
    #[error("the NodeTopology's status is missing, or its pairs do not fit its devices")]
    Incomplete,
    /// It is past a limit.
    #[error(transparent)]
    Limit(#[from] ReadError),
}

#[derive(Deserialize)]
struct Document {
    items: Option<Vec<NodeTopology>>,
}

impl NodeTopology {
    /// Parses YAML or JSON as `kubectl get` or `kubectl topo show` prints it.
    pub fn parse(text: &str) -> Result<Self, SavedError> {
        match <[Self; 1]>::try_from(objects(text)?) {
            Ok([only]) => only.checked(),
            Err(items) => Err(SavedError::NotOne(items.len())),
        }
    }

    /// Parses one object or a list. In a list, an object need not have a status yet.
    pub fn parse_all(text: &str) -> Result<Vec<Self>, SavedError> {
        let check = |object: Self| {
            if object.status.is_some() {
                object.checked()
            } else {
                Ok(object)
            }
        };
        objects(text)?.into_iter().map(check).collect()
    }

    fn checked(self) -> Result<Self, SavedError> {
        let mut object = self;
        if object.types.kind != Self::kind(&())
            || object.types.api_version != Self::api_version(&())
        {
            return Err(SavedError::OtherKind);
        }
        let status = object.status.as_mut().ok_or(SavedError::Incomplete)?;
        let topology = &mut status.topology;
        topology.machine = read::checked(std::mem::take(&mut topology.machine))?;
        let stated = [status.summary.gpus, status.summary.pairs].map(|count| count as usize);
        if stated != [topology.machine.gpus.len(), topology.pairs.len()] || !pairs_fit(topology) {
            return Err(SavedError::Incomplete);
        }
        Ok(object)
    }
}

fn objects(text: &str) -> Result<Vec<NodeTopology>, SavedError> {
    let text = object_within(text);
    check_limits(text)?;
    match decode::<Document>(text)?.items {
        None => Ok(vec![decode(text)?]),
        Some(items) => Ok(items),
    }
}

/// YAML's parser would take most JSON, but not all of its escapes.
fn decode<T: DeserializeOwned>(text: &str) -> Result<T, SavedError> {
    let decoded = if text.starts_with('{') {
        serde_json::from_str(text).map_err(|error| error.to_string())
    } else {
        serde_yaml::from_str(text).map_err(|error| error.to_string())
    };
    decoded.map_err(|cause| SavedError::Malformed(printable(&cause).chars().take(200).collect()))
}

/// People save a terminal's or a chat's text, with prompts or a fence around the object.
fn object_within(text: &str) -> &str {
    const STARTS: [&str; 5] = ["{", "apiVersion:", "kind:", "metadata:", "status:"];
    const ENDS: [&str; 2] = ["$", "```"];
    let before = |text: &str, marks: &[&str]| -> usize {
        let is_unmarked = |line: &&str| !marks.iter().any(|mark| line.starts_with(mark));
        text.split_inclusive('\n')
            .take_while(is_unmarked)
            .map(str::len)
            .sum()
    };
    match &text[before(text, &STARTS)..] {
        "" => text,
        rest => &rest[..before(rest, &ENDS)],
    }
}

/// Whether the pairs are those of the machine's own GPUs and NICs, one for each partition.
fn pairs_fit(topology: &Topology) -> bool {
    let machine = &topology.machine;
    let fits = |gpu: &Gpu| {
        let own: Vec<&Pair> = topology
            .pairs
            .iter()
            .filter(|pair| pair.gpu == gpu.address)
            .collect();
        own.len() <= gpu.partitions.len().max(1) && own.iter().all(|pair| pair.rail == own[0].rail)
    };
    let has_devices = |pair: &Pair| {
        machine.gpu(pair.gpu).is_some() && pair.nics.iter().all(|nic| machine.nic(nic).is_some())
    };
    machine.gpus.iter().all(fits) && topology.pairs.iter().all(has_devices)
}

fn check_limits(text: &str) -> Result<(), ReadError> {
    let over = |limit: usize, unit| ReadError::Limit {
        limit: limit as u64,
        unit,
    };
    if text.len() > MAX_BYTES {
        return Err(over(MAX_BYTES >> 20, "MiB for a saved object"));
    }
    let deeper = |depth: usize, byte| match byte {
        b'[' | b'{' => (depth < MAX_NESTING).then_some(depth + 1),
        b']' | b'}' => Some(depth.saturating_sub(1)),
        _ => Some(depth),
    };
    let depth = text.bytes().try_fold(0, deeper);
    depth
        .map(drop)
        .ok_or(over(MAX_NESTING, "levels of nesting"))
}

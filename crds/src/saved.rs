//! A NodeTopology that someone saved to a file.

use kube::Resource;
use serde::Deserialize;
use topo_topology::printable;
use topo_topology::read::{self, ReadError};

use crate::NodeTopology;

/// Above the most that etcd takes, printed as indented JSON.
const MAX_BYTES: usize = 8 << 20;
/// The YAML library takes quadratic time over brackets that are never closed.
const MAX_NESTING: usize = 64;

/// Text that is not one usable NodeTopology. Each message is one line.
#[derive(Debug, thiserror::Error)]
pub enum SavedError {
    /// It is malformed, or a field has the wrong form.
    #[error("a truncated or malformed NodeTopology: {}", printable(&.0.to_string().chars().take(200).collect::<String>()))]
    Malformed(#[from] serde_yaml::Error),
    /// It is another kind of object, or of another API version.
    #[error("not a NodeTopology of topo.io/v1alpha1")]
    OtherKind,
    /// It is a list that does not have exactly one item.
    #[error("holds {0} objects; save one with `kubectl get nodetopology NODE -o yaml`")]
    NotOne(usize),
    /// It has no status, or one whose parts do not fit together.
    #[error("the NodeTopology's status is missing or incomplete")]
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
        let text = from_first_line_of_object(text);
        check_limits(text)?;
        let mut object = match serde_yaml::from_str::<Document>(text)?.items {
            None => serde_yaml::from_str::<Self>(text)?,
            Some(items) => match <[Self; 1]>::try_from(items) {
                Ok([only]) => only,
                Err(items) => return Err(SavedError::NotOne(items.len())),
            },
        };
        if object.types.kind != Self::kind(&())
            || object.types.api_version != Self::api_version(&())
        {
            return Err(SavedError::OtherKind);
        }
        let status = object.status.as_mut().ok_or(SavedError::Incomplete)?;
        let topology = &mut status.topology;
        topology.machine = read::checked(std::mem::take(&mut topology.machine))?;
        let stated = [status.summary.gpus, status.summary.pairs].map(|count| count as usize);
        let has_devices = topology.pairs.iter().all(|pair| {
            let machine = &topology.machine;
            machine.gpu(pair.gpu).is_some()
                && pair.nics.iter().all(|nic| machine.nic(nic).is_some())
        });
        if stated != [topology.machine.gpus.len(), topology.pairs.len()] || !has_devices {
            return Err(SavedError::Incomplete);
        }
        Ok(object)
    }
}

/// People save a terminal's text with the command above it.
fn from_first_line_of_object(text: &str) -> &str {
    const STARTS: [&str; 5] = ["{", "apiVersion:", "kind:", "metadata:", "status:"];
    let is_preamble = |line: &&str| !STARTS.iter().any(|start| line.starts_with(start));
    let skipped: usize = text
        .split_inclusive('\n')
        .take_while(is_preamble)
        .map(str::len)
        .sum();
    Some(&text[skipped..])
        .filter(|rest| !rest.is_empty())
        .unwrap_or(text)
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

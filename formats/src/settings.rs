//! The settings that the chart hands to every node.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};
use topo_topology::confinement::Scope;
use topo_topology::health::Rules;
use topo_topology::{AllocationApi, Code, ParseError, PathClass, Policy, checks};

use crate::health::HealthValues;
use crate::{AddressPlan, CpuMode, DEFAULT_RESOURCE, Memlock, MemlockError, NetworkMode};

/// Settings that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    /// A key or type is wrong.
    #[error(transparent)]
    Shape(#[from] serde_json::Error),
    /// The list of reserved CPUs is malformed.
    #[error("cpu.reserved: {0}")]
    Reserved(ParseError),
    /// The memlock limit is malformed.
    #[error("rdma.memlock: {0}")]
    Memlock(#[from] MemlockError),
    /// The IMEX channel is malformed.
    #[error("imex.channel: {0:?} is neither none nor a channel's number")]
    ImexChannel(String),
    /// The address ranges cannot be used.
    #[error("network.ranges: {0}")]
    Ranges(String),
    /// A check to ignore is not one.
    #[error("checks.ignore: {0:?} is not the code of a check")]
    Check(String),
}

/// The cluster's settings, and the profiles that override them on some nodes.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Config {
    #[serde(default)]
    profiles: Vec<Profile>,
    #[serde(flatten)]
    base: Map<String, Value>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Profile {
    node_selector: BTreeMap<String, String>,
    #[serde(flatten)]
    overrides: Map<String, Value>,
}

impl Config {
    /// Parses the JSON, and checks the base and every profile.
    pub fn parse(json: &[u8]) -> Result<Self, SettingsError> {
        let config: Self = serde_json::from_slice(json)?;
        let mut plans = vec![config.for_node(&BTreeMap::new())?.address_plan];
        for profile in &config.profiles {
            plans.push(config.for_node(&profile.node_selector)?.address_plan);
        }
        match AddressPlan::mistake(&plans) {
            Some(mistake) => Err(SettingsError::Ranges(mistake)),
            None => Ok(config),
        }
    }

    /// The settings of a node with these labels. Every profile that matches applies, in order.
    pub fn for_node(&self, labels: &BTreeMap<String, String>) -> Result<Settings, SettingsError> {
        let matches = |profile: &&Profile| {
            let mut selector = profile.node_selector.iter();
            selector.all(|(key, value)| labels.get(key) == Some(value))
        };
        let mut merged = Value::Object(self.base.clone());
        for profile in self.profiles.iter().filter(matches) {
            json_patch::merge(&mut merged, &Value::Object(profile.overrides.clone()));
        }
        serde_json::from_value::<Values>(merged)?.try_into()
    }
}

/// One node's settings.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    /// What pods ask for.
    pub resource_name: String,
    /// Which nodes offer pairs.
    pub allocating_nodes: AllocatingNodes,
    /// Through which API they do.
    pub api: AllocationApi,
    /// How GPUs are paired.
    pub policy: Policy,
    /// An NCCL topology file on the host.
    pub topology_file: Option<String>,
    /// Whether containers get NIC devices and variables from Topo.
    pub inject_nics: bool,
    /// Who is confined to which CPUs.
    pub cpu_mode: CpuMode,
    /// How far around its pairs a container may run, unless its pod says.
    pub cpu_scope: Scope,
    /// The memlock limit of containers with pairs.
    pub memlock: Memlock,
    /// How pods get their RoCE interfaces.
    pub network_mode: NetworkMode,
    /// Where ipvlan interfaces get their addresses.
    pub address_plan: AddressPlan,
    /// The IMEX channel that all containers with pairs share.
    pub imex_channel: Option<u32>,
    /// When pairs turn unhealthy, and when they return.
    pub health: Rules,
    /// The checks whose findings are not published.
    pub ignored_checks: Vec<Code>,
}

/// Which nodes offer pairs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AllocatingNodes {
    /// Those that have never had another GPU allocator, and those with the label.
    #[default]
    All,
    /// Only those with the label.
    Labelled,
}

/// The settings as the chart's values spell them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct Values {
    resource_name: Option<String>,
    allocation: AllocationValues,
    pairing: PairingValues,
    nics: NicValues,
    cpu: CpuValues,
    rdma: RdmaValues,
    network: NetworkValues,
    imex: ImexValues,
    health: HealthValues,
    checks: CheckValues,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CheckValues {
    ignore: Vec<String>,
}

impl Default for CheckValues {
    fn default() -> Self {
        Self {
            ignore: vec![Code::SmtOn.name()],
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct AllocationValues {
    nodes: AllocatingNodes,
    api: AllocationApi,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
struct PairingValues {
    max_path: Option<PathClass>,
    topology_file: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NicValues {
    include: Vec<String>,
    exclude: Vec<String>,
    inject: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct CpuValues {
    mode: CpuMode,
    scope: Scope,
    #[serde(deserialize_with = "text")]
    reserved: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RdmaValues {
    #[serde(deserialize_with = "text")]
    memlock: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct NetworkValues {
    mode: NetworkMode,
    ranges: AddressPlan,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct ImexValues {
    #[serde(deserialize_with = "text")]
    channel: Option<String>,
}

/// Helm takes `0` for a number, where `0-3` is text.
fn text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    Ok(match Value::deserialize(deserializer)? {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    })
}

impl TryFrom<Values> for Settings {
    type Error = SettingsError;

    fn try_from(values: Values) -> Result<Self, SettingsError> {
        let reserved_cpus = match values.cpu.reserved.as_deref().unwrap_or_default() {
            "" => None,
            "none" => Some(Default::default()),
            list => Some(list.parse().map_err(SettingsError::Reserved)?),
        };
        let memlock = values.rdma.memlock.map(|text| text.parse()).transpose()?;
        let imex_channel = (values.imex.channel.filter(|text| text != "none"))
            .map(|text| text.parse().map_err(|_| SettingsError::ImexChannel(text)))
            .transpose()?;
        if values.network.mode == NetworkMode::Ipvlan && values.network.ranges.is_empty() {
            return Err(SettingsError::Ranges(
                "the mode ipvlan needs at least one".into(),
            ));
        }
        let check = |name: String| {
            let mut codes = checks::CODES.into_iter();
            codes
                .find(|code| code.name() == name)
                .ok_or(SettingsError::Check(name))
        };
        Ok(Self {
            ignored_checks: values
                .checks
                .ignore
                .into_iter()
                .map(check)
                .collect::<Result<_, _>>()?,
            resource_name: values.resource_name.unwrap_or(DEFAULT_RESOURCE.into()),
            allocating_nodes: values.allocation.nodes,
            api: values.allocation.api,
            policy: Policy {
                include_nics: values.nics.include,
                exclude_nics: values.nics.exclude,
                max_path: values
                    .pairing
                    .max_path
                    .unwrap_or(Policy::default().max_path),
                reserved_cpus,
            },
            topology_file: Some(values.pairing.topology_file).filter(|path| !path.is_empty()),
            inject_nics: values.nics.inject.unwrap_or(true),
            cpu_mode: values.cpu.mode,
            cpu_scope: values.cpu.scope,
            memlock: memlock.unwrap_or_default(),
            network_mode: values.network.mode,
            address_plan: values.network.ranges,
            imex_channel,
            health: values.health.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
        pairs
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect()
    }

    #[test]
    fn matching_profiles_apply_in_order_and_keep_the_rest() {
        let config = Config::parse(
            br#"{"nics": {"exclude": ["a"], "inject": false}, "profiles": [
                {"nodeSelector": {"pool": "x"}, "nics": {"exclude": ["b"]}, "cpu": {"reserved": "0-3"}},
                {"nodeSelector": {"pool": "x", "zone": "1"}, "cpu": {"reserved": "none"}}]}"#,
        )
        .unwrap();

        let plain = config.for_node(&labels(&[("zone", "1")])).unwrap();
        assert_eq!(plain.policy.exclude_nics, ["a"]);
        assert_eq!(plain.policy.reserved_cpus, None);

        let pool = config.for_node(&labels(&[("pool", "x")])).unwrap();
        assert_eq!(pool.policy.exclude_nics, ["b"]);
        assert_eq!(pool.policy.reserved_cpus, "0-3".parse().ok());
        assert!(!pool.inject_nics);

        let both = config
            .for_node(&labels(&[("pool", "x"), ("zone", "1")]))
            .unwrap();
        assert!(both.policy.reserved_cpus.unwrap().is_empty());
    }

    #[test]
    fn a_mistake_in_any_profile_is_refused_at_the_start() {
        for (overrides, cause) in [
            (r#""nic": {}"#, "unknown field `nic`"),
            (r#""cpu": {"reserved": "3-1"}"#, "cpu.reserved"),
            (r#""health": {"settleTime": "10"}"#, "such as 30s"),
            (r#""rdma": {"memlock": "lots"}"#, "rdma.memlock"),
            (r#""imex": {"channel": "all"}"#, "imex.channel"),
        ] {
            let json =
                format!(r#"{{"profiles": [{{"nodeSelector": {{"a": "b"}}, {overrides}}}]}}"#);
            let error = Config::parse(json.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}

//! What is kept of a ResourceClaimTemplate.

use serde::Deserialize;
use serde_json::Value;
use topo_topology::GpuVendor;

use super::Fields;

const CLASS: &str = "gpu-nic-pair.topo.io";

#[derive(Clone, Deserialize)]
pub struct TemplateFields {
    spec: Value,
}

impl Fields for TemplateFields {}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ClaimTemplate {
    /// It asks for no pairs.
    Foreign,
    /// It says which pairs it wants, or has several requests for them.
    Particular,
    /// It asks for some number of pairs, and leaves their choice open.
    Open(OpenRequest),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct OpenRequest {
    pub name: String,
    pub class: String,
    pub count: usize,
}

impl ClaimTemplate {
    pub fn new(fields: TemplateFields) -> Option<Self> {
        let is_pairs = |request: &Value| {
            request["deviceClassName"]
                .as_str()
                .is_some_and(|class| class.ends_with(CLASS))
        };
        let requests = fields.spec["spec"]["devices"]["requests"]
            .as_array()
            .into_iter()
            .flatten();
        let own = requests.filter(|request| {
            let mut alternatives = request["firstAvailable"].as_array().into_iter().flatten();
            is_pairs(&request["exactly"]) || alternatives.any(is_pairs)
        });
        Some(match Vec::from_iter(own)[..] {
            [] => Self::Foreign,
            [only] => OpenRequest::new(only).map_or(Self::Particular, Self::Open),
            _ => Self::Particular,
        })
    }
}

impl OpenRequest {
    fn new(request: &Value) -> Option<Self> {
        let exactly = request["exactly"].as_object()?;
        let is_plain =
            |key: &String| ["deviceClassName", "allocationMode", "count"].contains(&key.as_str());
        exactly.keys().all(is_plain).then_some(())?;
        Some(Self {
            name: request["name"].as_str()?.to_owned(),
            class: exactly.get("deviceClassName")?.as_str()?.to_owned(),
            count: exactly.get("count")?.as_u64()?.try_into().ok()?,
        })
    }

    pub fn takes(&self, vendor: GpuVendor) -> bool {
        let prefix = self.class.strip_suffix(CLASS).unwrap_or_default();
        prefix.is_empty() || prefix.strip_suffix('.') == Some(&vendor.to_string())
    }
}

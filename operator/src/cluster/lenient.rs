//! A watched object that may be malformed without failing its list or its watch.

use std::borrow::Cow;
use std::fmt;

use kube::Resource;
use kube::api::{ApiResource, ObjectMeta};
use kube::core::DynamicResourceScope;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::records::Fields;

#[derive(Clone)]
pub struct Lenient<F> {
    /// Only what names the object and its version, which the API server vouches for.
    pub metadata: ObjectMeta,
    pub fields: Result<F, String>,
}

impl<'de, F: Fields> Deserialize<'de> for Lenient<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Header {
            metadata: Identity,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Identity {
            namespace: Option<String>,
            name: Option<String>,
            resource_version: Option<String>,
        }
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let header: Header = serde_json::from_str(json).map_err(D::Error::custom)?;
        let Identity {
            namespace,
            name,
            resource_version,
        } = header.metadata;
        Ok(Self {
            metadata: ObjectMeta {
                namespace,
                name,
                resource_version,
                ..ObjectMeta::default()
            },
            fields: serde_json::from_str(json).map_err(|error| error.to_string()),
        })
    }
}

impl<F> fmt::Debug for Lenient<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.metadata.name.fmt(f)
    }
}

impl<F: Fields> Resource for Lenient<F> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn metadata_api() -> bool {
        F::METADATA_ONLY
    }

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

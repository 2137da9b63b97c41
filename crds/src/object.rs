//! What the kinds have in common.

/// Defines a kind that has a status and no spec.
macro_rules! object {
    (
        $(#[$doc:meta])*
        $kind:ident($plural:literal, $scope:ident) {
            $(#[$status_doc:meta])*
            status: $status:ident
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub struct $kind {
            /// API version and kind.
            #[serde(flatten)]
            #[schemars(skip)]
            pub types: kube::core::TypeMeta,
            /// Name, owner and the like.
            #[serde(default)]
            #[schemars(skip)]
            pub metadata: kube::core::ObjectMeta,
            $(#[$status_doc])*
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub status: Option<$status>,
        }

        impl $kind {
            /// An object with this name and status.
            pub fn new(name: &str, status: Option<$status>) -> Self {
                Self {
                    types: kube::core::TypeMeta::resource::<Self>(),
                    metadata: kube::core::ObjectMeta {
                        name: Some(name.to_owned()),
                        ..Default::default()
                    },
                    status,
                }
            }
        }

        impl kube::Resource for $kind {
            type DynamicType = ();
            type Scope = kube::core::$scope;

            fn kind(_: &()) -> std::borrow::Cow<'_, str> {
                stringify!($kind).into()
            }

            fn group(_: &()) -> std::borrow::Cow<'_, str> {
                "topo.io".into()
            }

            fn version(_: &()) -> std::borrow::Cow<'_, str> {
                "v1alpha1".into()
            }

            fn plural(_: &()) -> std::borrow::Cow<'_, str> {
                $plural.into()
            }

            fn meta(&self) -> &kube::core::ObjectMeta {
                &self.metadata
            }

            fn meta_mut(&mut self) -> &mut kube::core::ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

pub(crate) use object;

/// A count as objects carry it.
pub(crate) fn count(count: usize) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

/// Text for a column, which is absent if empty.
pub(crate) fn cell(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

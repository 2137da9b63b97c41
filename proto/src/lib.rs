//! The kubelet's gRPC services and the container runtime's NRI, as far as Topo uses them, and
//! Topo's own messages.
//!
//! The code in `generated/` comes from the `.proto` files; `cargo xtask codegen` renews it.

pub mod nri_wire;

/// Registering as a device plugin, and serving as one.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod device_plugin {
    include!("generated/v1beta1.rs");
}

/// Preparing DRA claims.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod dra {
    include!("generated/k8s.io.kubelet.pkg.apis.dra.v1.rs");
}

/// Telling the kubelet of the health of a DRA driver's devices.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod dra_health {
    include!("generated/v1alpha1.rs");
}

/// Being found by the kubelet as a DRA driver.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod plugin_registration {
    include!("generated/pluginregistration.rs");
}

/// Adjusting containers as the runtime creates and updates them.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod nri {
    include!("generated/nri.rs");

    impl Container {
        /// The value that its process will see.
        pub fn variable(&self, name: &str) -> Option<&str> {
            let mut assignments = self.env.iter().rev();
            assignments.find_map(|text| text.strip_prefix(name)?.strip_prefix('='))
        }
    }

    impl Mount {
        /// A bind mount without set-user-ID programs and devices, and with these further options.
        pub fn bind(source: &std::path::Path, destination: &str, options: &[&str]) -> Self {
            let options = ["bind", "nosuid", "nodev"].iter().chain(options);
            Self {
                destination: destination.to_owned(),
                kind: "bind".to_owned(),
                source: source.display().to_string(),
                options: options.map(|&option| option.to_owned()).collect(),
            }
        }
    }
}

/// Who holds which device.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod pod_resources {
    include!("generated/v1.rs");
}

/// Sending samples from an agent to the operator.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod telemetry {
    include!("generated/topo.v1.rs");
}

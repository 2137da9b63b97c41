//! The kubelet's gRPC services and the container runtime's NRI, as far as Topo uses them, and
//! Topo's own service.
//!
//! The code in `generated/` comes from the `.proto` files; `cargo xtask codegen` renews it.

mod codec;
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

/// Being found by the kubelet as a DRA driver.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod plugin_registration {
    include!("generated/pluginregistration.rs");
}

/// Adjusting containers as the runtime creates and updates them.
#[allow(missing_docs, clippy::unwrap_used)]
pub mod nri {
    include!("generated/nri.rs");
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

//! The OCI image layout, as a tar archive.

use std::env;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use super::layer::Layer;
use crate::digest;

/// Wraps an uncompressed layer: the archive is mostly loaded on the machine that made it.
pub fn archive(name: &str, command: &[String], layer: Vec<u8>) -> Result<Vec<u8>> {
    let mut layout = Layer::default();
    let layer = add_blob(&mut layout, "layer.v1.tar", layer);

    let config = json!({
        "os": "linux",
        "architecture": architecture(),
        "config": {"Cmd": command, "Env": ["PATH=/usr/local/bin:/usr/bin:/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]},
    });
    let config = add_blob(&mut layout, "config.v1+json", config.to_string().into());

    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": media_type("manifest.v1+json"),
        "config": config,
        "layers": [layer],
    });
    let mut manifest = add_blob(&mut layout, "manifest.v1+json", manifest.to_string().into());
    manifest["annotations"] = json!({
        "io.containerd.image.name": name,
        "org.opencontainers.image.ref.name": name,
    });

    let index = json!({"schemaVersion": 2, "manifests": [manifest]});
    layout.add_file(Path::new("index.json"), index.to_string().into());
    let version = json!({"imageLayoutVersion": "1.0.0"});
    layout.add_file(Path::new("oci-layout"), version.to_string().into());
    layout.to_tar()
}

/// Stores a blob under its digest and returns its descriptor.
fn add_blob(layout: &mut Layer, kind: &str, blob: Vec<u8>) -> Value {
    let sha256 = digest::sha256(&blob);
    let descriptor = json!({
        "mediaType": media_type(kind),
        "digest": format!("sha256:{sha256}"),
        "size": blob.len(),
    });
    layout.add_file(&Path::new("blobs/sha256").join(sha256), blob);
    descriptor
}

fn media_type(kind: &str) -> String {
    format!("application/vnd.oci.image.{kind}")
}

/// This machine's architecture under the name that Go gives it.
fn architecture() -> &'static str {
    match env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

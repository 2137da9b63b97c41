//! A runc container without capabilities, which holds a [`Share`] and nothing else.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use topo_rig::Run;

use crate::node::Share;
use crate::shell::sh;

pub const MANIFEST: &str = "/opt/topo/allocation.json";
pub const TOPO_EXEC: &str = "/opt/topo/bin/topo-exec";

pub struct Container {
    bundle: TempDir,
    id: String,
}

impl Container {
    /// Starts it in the network namespace at `network`, or else in the host's.
    pub fn start(share: &Share, network: Option<&Path>) -> Result<Self> {
        let bundle = TempDir::with_prefix("container")?;
        let id = bundle.path().file_name().unwrap_or_default();
        let id = id.to_string_lossy().into_owned();
        let container = Self { bundle, id };
        let file = |name| container.bundle.path().join(name);

        let manifest = serde_json::to_vec(&share.grant.manifest)?;
        fs::write(file("allocation.json"), manifest)?;
        fs::write(file("config.json"), config(share, network)?.to_string())?;
        fs::create_dir(file("rootfs"))?;
        sh(format!("mount --bind / {}", file("rootfs").display()))?;

        // The container keeps its output open, so a pipe would never end.
        let log = File::create(file("log"))?;
        let mut runc = Command::new("runc");
        runc.current_dir(container.bundle.path());
        runc.args(["run", "--detach", &container.id]);
        let status = runc.stdout(log.try_clone()?).stderr(log).status()?;
        let log = fs::read_to_string(file("log"))?;
        ensure!(status.success(), "runc failed: {log}");
        Ok(container)
    }

    /// Runs a script that must succeed, and returns what it prints, trimmed.
    pub fn sh(&self, script: impl AsRef<str>) -> Result<String> {
        let mut runc = Command::new("runc");
        runc.args(["exec", &self.id, "dash", "-ec", script.as_ref()]);
        Ok(runc.run()?.trim().to_owned())
    }

    /// A field of `/proc/self/status`.
    pub fn status(&self, field: &str) -> Result<String> {
        self.sh(format!("sed -n 's/^{field}://p' /proc/self/status"))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        let (id, bundle) = (&self.id, self.bundle.path().display());
        if let Err(error) = sh(format!("runc delete --force {id}; umount {bundle}/rootfs")) {
            eprintln!("{error:#}");
        }
    }
}

/// The OCI configuration. Its root is the guest's own, without anything that is mounted on that.
fn config(share: &Share, network: Option<&Path>) -> Result<Value> {
    let variables = share.grant.variables.iter();
    let mut variables = Vec::from_iter(variables.map(|(name, value)| format!("{name}={value}")));
    variables.push("PATH=/usr/sbin:/usr/bin".to_owned());
    let memlock = |bytes| json!({"type": "RLIMIT_MEMLOCK", "soft": bytes, "hard": bytes});

    let mut devices = Vec::new();
    let mut device_rules = vec![json!({"allow": false, "access": "rwm"})];
    for (path, on_host) in &share.grant.devices {
        let file = fs::metadata(on_host).with_context(|| format!("{on_host} is granted"))?;
        let (major, minor) = (libc::major(file.rdev()), libc::minor(file.rdev()));
        devices.push(json!({"path": path, "type": "c", "major": major, "minor": minor}));
        device_rules.push(
            json!({"allow": true, "access": "rw", "type": "c", "major": major, "minor": minor}),
        );
    }
    let mut namespaces = Vec::from(["pid", "ipc", "mount"].map(|kind| json!({"type": kind})));
    namespaces.extend(network.map(|path| json!({"type": "network", "path": path})));

    let mount = |kind, path| json!({"type": kind, "source": kind, "destination": path});
    let bind =
        |source, path| json!({"source": source, "destination": path, "options": ["bind", "ro"]});
    Ok(json!({
        "ociVersion": "1.0.2",
        "root": {"path": "rootfs", "readonly": true},
        "process": {
            "args": ["sleep", "inf"],
            "cwd": "/",
            "env": variables,
            "capabilities": {},
            "rlimits": Vec::from_iter(share.memlock.map(memlock)),
        },
        "mounts": [
            mount("proc", "/proc"),
            mount("sysfs", "/sys"),
            mount("tmpfs", "/dev"),
            mount("tmpfs", "/opt"),
            bind("allocation.json", MANIFEST),
            bind("/job/topo-exec", TOPO_EXEC),
        ],
        "linux": {
            "namespaces": namespaces,
            "devices": devices,
            "resources": {
                "devices": device_rules,
                "cpu": {"cpus": share.cpus, "mems": share.memory_nodes},
            },
        },
    }))
}

//! The agent's NVML process, against the stand-in library.
#![cfg(test)]

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use topo_sim::{Description, Options, install_nvidia_stand_ins};
use topo_topology::health::{Nvml, Remedy};

const GPUS: [&str; 4] = [
    "0000:17:00.0",
    "0000:18:00.0",
    "0000:97:00.0",
    "0000:98:00.0",
];

/// The first that the process says of each GPU.
fn states(machine: &Description) -> Vec<Nvml> {
    let root = tempfile::tempdir().unwrap();
    machine.render(root.path(), &Options::default()).unwrap();
    install_nvidia_stand_ins(root.path(), root.path()).unwrap();
    let library = format!(
        "usr/lib/{}-linux-gnu/libnvidia-ml.so.1",
        std::env::consts::ARCH
    );
    let mut process = Command::new(env!("CARGO_BIN_EXE_topo-node-agent"))
        .env("TOPO_WATCH_NVML", root.path().join(library))
        .args(GPUS)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut states = BTreeMap::<String, Nvml>::new();
    while states.len() < GPUS.len() {
        let report: serde_json::Value =
            serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        states.extend(serde_json::from_value::<(_, _)>(report["State"].clone()));
    }
    // With nobody to read it, it ends.
    drop(lines);
    process.wait().unwrap();
    states.into_values().collect()
}

#[test]
fn it_tells_what_each_gpu_needs_as_far_as_the_driver_says() {
    let mut machine = Description::named("pcie-4gpu-2nic").unwrap();
    machine.gpu_mut(GPUS[1]).unwrap().trouble.recovery_action = 2;
    machine.gpu_mut(GPUS[2]).unwrap().trouble.remapping_failed = true;
    machine.gpu_mut(GPUS[3]).unwrap().trouble.lost = true;
    let (reboot, replacement) = (
        Nvml::Needs(Remedy::Reboot),
        Nvml::Needs(Remedy::Replacement),
    );
    assert_eq!(
        states(&machine),
        [Nvml::Well, reboot, replacement, Nvml::Lost]
    );

    machine.nvidia_driver = Some("535.216.01".into());
    assert_eq!(
        states(&machine),
        [Nvml::Answers, Nvml::Answers, replacement, Nvml::Lost]
    );
}

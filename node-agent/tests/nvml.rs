//! The agent's NVML process, against the stand-in library.
#![cfg(test)]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use topo_sim::{Activity, Description, Options, Work, install_nvidia_stand_ins};
use topo_topology::health::{Nvml, RecoveryAction};
use topo_topology::read::NvmlGpu;
use topo_topology::samples::{GpuReading, Throttle};

const GPUS: [&str; 4] = [
    "0000:17:00.0",
    "0000:18:00.0",
    "0000:97:00.0",
    "0000:98:00.0",
];

/// What the process has said and done by the time it has spoken of each of its GPUs.
struct Start {
    states: Vec<Nvml>,
    refusals: BTreeSet<String>,
    open_gpus: usize,
}

fn states(machine: &Description) -> Vec<Nvml> {
    start(machine, &GPUS).states
}

fn watcher(machine: &Description, root: &Path) -> Command {
    machine.render(root, &Options::default()).unwrap();
    install_nvidia_stand_ins(root, root).unwrap();
    let library = format!(
        "usr/lib/{}-linux-gnu/libnvidia-ml.so.1",
        std::env::consts::ARCH
    );
    let mut command = Command::new(env!("CARGO_BIN_EXE_topo-node-agent"));
    command
        .env("TOPO_WATCH_NVML", root.join(library))
        .stdout(Stdio::piped());
    command
}

fn start(machine: &Description, gpus: &[&str]) -> Start {
    let root = tempfile::tempdir().unwrap();
    let mut process = watcher(machine, root.path()).args(gpus).spawn().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    let mut states = BTreeMap::<String, Nvml>::new();
    let mut refusals = BTreeSet::new();
    while states.len() < gpus.len() {
        let report: serde_json::Value =
            serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        states.extend(serde_json::from_value::<(_, _)>(report["State"].clone()));
        if report["Subscription"][1]["Err"].is_string() {
            refusals.extend(report["Subscription"][0].as_str().map(str::to_owned));
        }
    }
    let files = fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap();
    let files = files.flat_map(|file| fs::read_link(file?.path()));
    let open = BTreeSet::from_iter(files.filter(|file| file.starts_with(root.path().join("dev"))));
    // With nobody to read it, it ends.
    drop(lines);
    process.wait().unwrap();
    Start {
        states: states.into_values().collect(),
        refusals,
        open_gpus: open.len(),
    }
}

#[test]
fn it_tells_what_each_gpu_needs_as_far_as_the_driver_says() {
    let mut machine = Description::named("pcie-4gpu-2nic").unwrap();
    machine.gpu_mut(GPUS[1]).unwrap().trouble.recovery_action = 2;
    machine.gpu_mut(GPUS[2]).unwrap().trouble.remapping_failed = true;
    machine.gpu_mut(GPUS[3]).unwrap().trouble.lost = true;
    let (reboot, replacement) = (
        Nvml::Needs(RecoveryAction::Reboot),
        Nvml::Needs(RecoveryAction::Replacement),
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

#[test]
fn it_finds_the_gpus_under_every_driver() {
    let mut machine = Description::named("pcie-4gpu-2nic").unwrap();
    for version in ["570.148.08", "590.44.01", "600.12", "615.20"] {
        machine.nvidia_driver = Some(version.into());
        assert_eq!(states(&machine), [Nvml::Well; 4], "{version}");
    }
}

#[test]
fn a_gpu_waits_for_its_fabric_and_then_names_its_domain_before_it_is_well() {
    let domain = "7b968a6d-c8aa-45e1-9e07-e1e51be99c31.32766";
    for (name, driver, gpu, well, domain) in [
        (
            "gb200",
            "580.95.05",
            "0008:01:00.0",
            Nvml::Well,
            Some(domain),
        ),
        (
            "hgx-h100",
            "535.216.01",
            "0000:18:00.0",
            Nvml::Answers,
            None,
        ),
    ] {
        let (mut machine, root) = (
            Description::named(name).unwrap(),
            tempfile::tempdir().unwrap(),
        );
        machine.nvidia_driver = Some(driver.into());
        machine.gpu_mut(gpu).unwrap().trouble.awaits_fabric = true;
        let mut process = watcher(&machine, root.path()).arg(gpu).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut next_state = || {
            let mut domains = Vec::new();
            loop {
                let report: serde_json::Value =
                    serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
                let described = serde_json::from_value::<NvmlGpu>(report["Description"].clone());
                domains.extend(described.map(|gpu| gpu.nvlink_domain));
                if let Ok((_, state)) =
                    serde_json::from_value::<(String, Nvml)>(report["State"].clone())
                {
                    return (domains, state);
                }
            }
        };
        let waiting = Nvml::Needs(RecoveryAction::FabricManager);
        assert_eq!(next_state(), (vec![None], waiting));

        machine.gpu_mut(gpu).unwrap().trouble.awaits_fabric = false;
        machine.render(root.path(), &Options::default()).unwrap();
        let joined = std::iter::repeat_with(next_state).find(|(_, state)| *state != waiting);
        assert_eq!(joined, Some((vec![domain.map(str::to_owned)], well)));
        drop(lines);
        process.wait().unwrap();
    }
}

#[test]
fn it_opens_every_gpu_and_tells_whose_xids_it_cannot_hear() {
    let mut machine = Description::named("pcie-4gpu-2nic").unwrap();
    machine.gpu_mut(GPUS[1]).unwrap().trouble.refuses_listeners = true;
    let start = start(&machine, &GPUS[..3]);
    assert_eq!(start.open_gpus, 4, "so a reset needs all of them withheld");
    assert_eq!(start.refusals, [GPUS[1].to_owned()].into());
}

#[test]
fn it_reads_a_gpus_use_and_each_of_its_links() {
    let root = tempfile::tempdir().unwrap();
    let mut command = watcher(&Description::named("pcie-4gpu-2nic").unwrap(), root.path());
    let work = Work {
        percent: 60,
        bytes_per_second: 4096,
        is_hot: true,
    };
    Activity::new(root.path())
        .advance(Duration::from_secs(1), |_| work)
        .unwrap();
    let mut process = command
        .env("TOPO_SAMPLE_SECONDS", "1")
        .arg(GPUS[0])
        .spawn()
        .unwrap();
    let reading = BufReader::new(process.stdout.take().unwrap())
        .lines()
        .find_map(|line| {
            let report: serde_json::Value = serde_json::from_str(&line.unwrap()).unwrap();
            serde_json::from_value::<GpuReading>(report["Reading"].clone()).ok()
        });
    process.wait().unwrap();
    let GpuReading { levels, links, .. } = reading.unwrap();
    assert_eq!(
        (levels.utilization_percent, levels.power_watts),
        (Some(60), Some(430))
    );
    assert_eq!(
        (levels.temperature_celsius, levels.throttle),
        (Some(91), Some(Throttle::Thermal))
    );
    assert_eq!(levels.pcie.unwrap().tx, 6_000_000 * 1024);
    let links = Vec::from_iter(links.iter().map(|link| (link.number, link.peer, link.sent)));
    assert_eq!(
        links,
        [0, 1, 2, 3].map(|number| (number, GPUS[1].parse().ok(), 4096))
    );
}

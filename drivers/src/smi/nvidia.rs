//! Runs `nvidia-smi` and reads its output.
//!
//! Its XML report serves every driver, whereas `--query-gpu` refuses a field that it does not know.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use quick_xml::Reader;
use quick_xml::events::Event;
use topo_topology::health::RecoveryAction;
use topo_topology::samples::Throttle;

use super::{Answer, Figure, Figures, Value, label, number};
use crate::host::Host;
use crate::nvml::Library;
use crate::program::{self, Runner};

/// The tool's name.
pub const NAME: &str = "nvidia-smi";
const MAX_DEPTH: usize = 16;
const KIB: f64 = 1024.0;

/// One GPU's texts, by their elements' path, such as `pci/tx_util`.
type Elements = BTreeMap<String, String>;

/// Runs the `nvidia-smi` that came with the machine's driver, or else the one on the `PATH`.
pub fn ask(host: &Host, runner: &mut Runner) -> Result<Answer> {
    let own = Library::find(host).ok().and_then(|library| {
        let in_folder = |folder| library.driver.find(&format!("{folder}/{NAME}"));
        Some((
            ["/usr/bin", "/bin"].into_iter().find_map(in_folder)?,
            library.file,
        ))
    });
    let mut run = |arguments: &[&str]| {
        let mut command = Command::new(own.as_ref().map_or(NAME.as_ref(), |own| own.0.as_path()));
        // The loader does not search the folders of a driver container.
        command.envs(own.as_ref().map(|(_, library)| ("LD_PRELOAD", library)));
        command.args(arguments);
        runner.run(NAME, command)
    };
    // With a faulty GPU it fails, and may still report on the others.
    let report = run(&["-q", "-x"])?;
    let mut answer = match parse_report(&String::from_utf8_lossy(&report.stdout)) {
        Err(_) if !report.status.success() => anyhow::bail!(program::failure(NAME, &report)),
        answer => answer.with_context(|| format!("cannot read the report of {NAME}"))?,
    };
    for query in [&["nvlink", "-s"][..], &["nvlink", "-gt", "d"]] {
        add_links(&mut answer, &String::from_utf8_lossy(&run(query)?.stdout));
    }
    Ok(answer)
}

/// Reads the output of `nvidia-smi -q -x`.
pub fn parse_report(xml: &str) -> Result<Answer> {
    let mut reader = Reader::from_str(xml);
    let (mut answer, mut gpu) = (Answer::default(), Elements::new());
    let mut path: Vec<String> = Vec::new();
    loop {
        match reader.read_event()? {
            Event::Start(tag) => {
                ensure!(path.len() < MAX_DEPTH, "it is nested too deeply");
                path.push(label(tag.name().as_ref()));
            }
            Event::Text(text) if !text.trim().is_empty() => match &path[..] {
                [_, name] if name == "driver_version" => answer.version = Some(label(&text)),
                [_, name, rest @ ..] if name == "gpu" => {
                    // Drivers before 535 say "throttle".
                    gpu.insert(
                        rest.join("/").replace("_throttle_", "_event_"),
                        label(&text),
                    );
                }
                _ => {}
            },
            Event::End(_) => match (path.pop().as_deref(), path.len()) {
                (Some("nvidia_smi_log"), 0) => return Ok(answer),
                (Some("gpu"), 1) => {
                    let gpu = std::mem::take(&mut gpu);
                    let address = gpu.get("pci/pci_bus_id").and_then(|id| id.parse().ok());
                    answer
                        .gpus
                        .extend(address.map(|address| (address, figures(&gpu))));
                }
                _ => {}
            },
            Event::Eof => anyhow::bail!("it has no complete nvidia_smi_log"),
            _ => {}
        }
    }
}

/// Adds the output of `nvidia-smi nvlink -s` or `nvidia-smi nvlink -gt d`, which name GPUs by UUID.
pub fn add_links(answer: &mut Answer, text: &str) {
    let mut totals: BTreeMap<&str, BTreeMap<Figure, f64>> = BTreeMap::new();
    let mut uuid = "";
    for line in text.lines().map(str::trim) {
        if let Some((_, rest)) = line.split_once("(UUID: ") {
            uuid = rest.trim_end_matches(')');
        }
        let Some((_, state)) = line
            .strip_prefix("Link ")
            .and_then(|rest| rest.split_once(": "))
        else {
            continue;
        };
        let bytes = |count| number(count).map(|kibibytes| kibibytes * KIB);
        let part = match state.split_once(": ") {
            Some(("Data Tx", count)) => bytes(count).map(|bytes| (Figure::LinkTxBytes, bytes)),
            Some(("Data Rx", count)) => bytes(count).map(|bytes| (Figure::LinkRxBytes, bytes)),
            None if state.ends_with("GB/s") => Some((Figure::Nvlinks, 1.0)),
            None if state == "<inactive>" => Some((Figure::Nvlinks, 0.0)),
            _ => None,
        };
        if let Some((figure, amount)) = part {
            *totals.entry(uuid).or_default().entry(figure).or_default() += amount;
        }
    }
    for figures in answer.gpus.values_mut() {
        if let Some(Value::Text(uuid)) = figures.get(&Figure::Uuid)
            && let Some(own) = totals.remove(uuid.as_str())
        {
            figures.extend(
                own.into_iter()
                    .map(|(figure, total)| (figure, Value::rounded(total))),
            );
        }
    }
}

fn figures(gpu: &Elements) -> Figures {
    use Figure::*;
    let text = |path: &str| gpu.get(path).map(String::as_str);
    let scaled = |path, unit: f64| Some(Value::rounded(number(text(path)?)? * unit));
    let plain = |path| scaled(path, 1.0);
    let pci_id = text("pci/pci_device_id").and_then(|id| u32::from_str_radix(id, 16).ok());
    let uuid = text("uuid").filter(|uuid| uuid.starts_with("GPU-"));
    let mig = match text("mig_mode/current_mig") {
        Some("Enabled") => Some(true),
        Some("Disabled" | "N/A") => Some(false),
        _ => None,
    };
    // NVML's own figure is an average on the GPUs that have one.
    let power = [
        "gpu_power_readings/power_draw",
        "gpu_power_readings/average_power_draw",
        "gpu_power_readings/instant_power_draw",
        "power_readings/power_draw",
    ];
    let memory = scaled("fb_memory_usage/total", KIB * KIB);
    // A GB10 shares the host's memory.
    let has_none = matches!(text("fb_memory_usage/total"), Some("N/A" | "Not Supported"));
    // The report lists a lost GPU too, with an error in place of each value.
    if uuid.is_none() || memory.is_none() && !has_none && mig != Some(true) {
        return [(Present, false.into())].into();
    }
    let request = request(gpu);
    let fabric = is_fabric_ready(text("fabric/state"), text("fabric/status"))
        .filter(|_| request.flatten().is_none() && mig != Some(true));
    let all = [
        (Present, Some(true.into())),
        (Product, text("product_name").map(Value::from)),
        (
            PciId,
            pci_id.map(|id| Value::Text(format!("{:04x}:{:04x}", id & 0xffff, id >> 16))),
        ),
        (Uuid, uuid.map(Value::from)),
        (DeviceMinor, plain("minor_number")),
        (MemoryBytes, memory),
        (Mig, mig.map(Value::from)),
        (
            PcieLanes,
            plain("pci/pci_gpu_link_info/link_widths/current_link_width"),
        ),
        (
            NvlinkDomain,
            domain(text("fabric/clusterUuid"), text("fabric/cliqueId")),
        ),
        (FabricReady, fabric.map(Value::from)),
        (DriverRequest, request.map(Value::request)),
        (UtilizationPercent, plain("utilization/gpu_util")),
        (MemoryUsedBytes, scaled("fb_memory_usage/used", KIB * KIB)),
        (PowerWatts, power.into_iter().find_map(plain)),
        (TemperatureCelsius, plain("temperature/gpu_temp")),
        (Throttle, throttle(gpu).map(Value::from)),
        (PcieTxBytesPerSecond, scaled("pci/tx_util", KIB)),
        (PcieRxBytesPerSecond, scaled("pci/rx_util", KIB)),
    ];
    let known = all.into_iter();
    known
        .filter_map(|(figure, value)| Some((figure, value?)))
        .collect()
}

fn domain(cluster: Option<&str>, clique: Option<&str>) -> Option<Value> {
    let (cluster, clique) = cluster.zip(clique)?;
    let is_none = cluster == "N/A" || cluster.chars().all(|c| c == '0' || c == '-');
    let domain = format!("{}.{clique}", cluster.to_ascii_lowercase());
    Some(Value::domain((!is_none).then_some(&domain)))
}

/// The inner None is a driver that says that it needs nothing.
fn request(gpu: &Elements) -> Option<Option<RecoveryAction>> {
    let failure = gpu.get("remapped_rows/remapped_row_failure");
    if failure.is_some_and(|failure| failure == "Yes") {
        return Some(Some(RecoveryAction::Replacement));
    }
    match gpu.get("gpu_recovery_action")?.to_ascii_lowercase() {
        action if action.contains("reset") => Some(Some(RecoveryAction::Reset)),
        action if action.contains("reboot") => Some(Some(RecoveryAction::Reboot)),
        action if action.contains("drain") => Some(Some(RecoveryAction::Drain)),
        action => (action == "none").then_some(None),
    }
}

fn is_fabric_ready(state: Option<&str>, status: Option<&str>) -> Option<bool> {
    match (state?, status?) {
        ("Not Started" | "In Progress", _) => Some(false),
        ("Completed", "N/A" | "Not Supported") => None,
        ("Completed", status) => Some(status == "Success"),
        _ => None,
    }
}

fn throttle(gpu: &Elements) -> Option<Throttle> {
    let state = |reason: &str| {
        let text = gpu.get(&format!(
            "clocks_event_reasons/clocks_event_reason_{reason}"
        ))?;
        ["Active", "Not Active"]
            .contains(&text.as_str())
            .then(|| text == "Active")
    };
    let holds = |reason| state(reason) == Some(true);
    let is_hot = holds("sw_thermal_slowdown") || holds("hw_thermal_slowdown");
    let is_braked = holds("hw_power_brake_slowdown") || holds("hw_slowdown") && !is_hot;
    Some(Throttle::worst([
        (Throttle::Power, state("sw_power_cap")?),
        (Throttle::Thermal, is_hot),
        (Throttle::Hardware, is_braked),
    ]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The figures of a GPU with these further elements, as `NAME=VALUE`.
    fn figures_of(elements: &str, links: &str) -> String {
        let mut answer = parse_report(&format!(
            "<nvidia_smi_log><gpu><uuid>GPU-1</uuid><pci><pci_bus_id>00000008:01:00.0</pci_bus_id></pci>\
             <fb_memory_usage><total>1 MiB</total></fb_memory_usage>{elements}</gpu></nvidia_smi_log>"
        ))
        .unwrap();
        add_links(&mut answer, links);
        let figures = answer.gpus.into_values().flatten();
        let further = figures.filter(|(figure, _)| *figure > Figure::MemoryBytes);
        topo_topology::join(
            further.map(|(figure, value)| format!("{figure}={value}")),
            " ",
        )
    }

    /// The `nvidia-smi` that runs in the tests is too old to print these.
    #[test]
    fn a_recent_driver_names_the_domain_and_the_recovery_action() {
        let fabric = |status, cluster| {
            format!(
                "<fabric><state>Completed</state><status>{status}</status><cliqueId>2</cliqueId>\
                 <clusterUuid>{cluster}</clusterUuid></fabric>"
            )
        };
        let action = |name| format!("<gpu_recovery_action>{name}</gpu_recovery_action>");
        for (elements, expected) in [
            (
                fabric("Success", "0A-1") + &action("None"),
                "nvlinkDomain=0a-1.2 fabricReady=yes driverRequest=none",
            ),
            (
                fabric("Insufficient Resources", "00-0"),
                "nvlinkDomain=none fabricReady=no",
            ),
            (
                fabric("Success", "00-0") + &action("Drain and Reset"),
                "nvlinkDomain=none driverRequest=reset",
            ),
            (action("N/A"), ""),
        ] {
            assert_eq!(figures_of(&elements, ""), expected);
        }
    }

    #[test]
    fn links_are_added_up_for_the_gpu_that_they_follow() {
        let links = "GPU 0: A (UUID: GPU-1)\n\t Link 0: 25 GB/s\n\t Link 1: <inactive>\n\
            \t Link 0: Data Tx: 5 KiB\n\t Link 2: Data Tx: 1 KiB\n\t Link 1: Data Rx: N/A\n\
            GPU 1: A (UUID: GPU-2)\n\t Link 0: 25 GB/s\n";
        assert_eq!(figures_of("", links), "nvlinks=1 linkTxBytes=6144");
    }
}

//! The child process that has NVML open. A library that hangs or crashes takes only this process
//! with it, and killing it closes every handle.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::exit;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use nvml_wrapper::bitmasks::event::EventTypes;
use nvml_wrapper::enums::device::SampleValue;
use nvml_wrapper::enums::event::XidError;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::structs::device::FieldId;
use nvml_wrapper::sys_exports::field_id;
use nvml_wrapper::{Device, EventSet};
use serde::{Deserialize, Serialize};
use topo_topology::PciAddress;
use topo_topology::health::{Nvml, RecoveryAction};
use topo_topology::read::NvmlGpu;
use topo_topology::samples::GpuReading;

use super::fabric::Fabric;
use super::usage::{self, Link};

/// Set to the library's path, this makes the program report on the GPUs in its arguments.
pub const LIBRARY_VARIABLE: &str = "TOPO_WATCH_NVML";
/// Set to a number of seconds, this makes it also report on their use that often.
pub const INTERVAL_VARIABLE: &str = "TOPO_SAMPLE_SECONDS";
/// On a machine with NVSwitches, the path of the driver's control device.
pub const CONTROL_VARIABLE: &str = "TOPO_FABRIC_CONTROL";
/// How often each GPU is asked how it is.
pub const POLL: Duration = Duration::from_secs(2);
/// Turning MIG mode on changes nothing in sysfs, so GPUs are described again and again.
const REFRESH: Duration = Duration::from_secs(30);
const EVENT_WAIT_MILLISECONDS: u32 = 5000;
/// What NVML calls an Xid that it does not know.
const UNKNOWN_XID: u32 = 999;
/// Twice what Blackwell has. A link that does not exist is just an error.
const MAX_NVLINKS: u32 = 36;

/// One line of the process's output.
#[derive(Debug, Serialize, Deserialize)]
pub enum ChildMessage {
    /// The library is initialized. Only a failure comes before this.
    Started,
    Description(NvmlGpu),
    State(PciAddress, Nvml),
    /// Whether the GPU's Xids are heard, or else why not.
    Subscription(PciAddress, Result<(), String>),
    Xid(PciAddress, u32),
    DoubleBitEcc(PciAddress),
    Reading(Box<GpuReading>),
    Failure(String),
}

/// A program that uses a [`Watcher`](super::Watcher) calls this first. In the watcher's child process
/// it never returns.
pub fn run_if_child() {
    if let Some(library) = std::env::var_os(LIBRARY_VARIABLE) {
        let gpus = std::env::args().skip(1).flat_map(|gpu| gpu.parse());
        report_on(library.as_ref(), gpus);
        exit(0);
    }
}

/// Reports until the process is killed, or nobody reads.
fn report_on(library: &Path, gpus: impl Iterator<Item = PciAddress>) {
    // Without flags, as NVIDIA's device plugin does it. That opens every GPU, also a withheld one, but
    // with NO_ATTACH most drivers find no GPU at all.
    let nvml = &nvml_wrapper::Nvml::builder()
        .lib_path(library.as_os_str())
        .init()
        .unwrap_or_else(|error| fail(&error));
    say(&ChildMessage::Started);
    let seconds = std::env::var(INTERVAL_VARIABLE)
        .ok()
        .and_then(|text| text.parse().ok());
    // Threads of its own for each GPU, so that one that hangs silences no other.
    thread::scope(|threads| {
        for address in gpus {
            threads.spawn(move || follow(nvml, address, threads));
            if let Some(interval) = seconds.map(Duration::from_secs) {
                threads.spawn(move || sample(nvml, address, interval));
            }
        }
    });
}

fn follow<'a>(nvml: &'a nvml_wrapper::Nvml, address: PciAddress, threads: &'a Scope<'a, '_>) {
    let mut listener: Option<ScopedJoinHandle<()>> = None;
    let mut described: Option<(Instant, Fabric)> = None;
    let control = std::env::var_os(CONTROL_VARIABLE).map(PathBuf::from);
    loop {
        let device = nvml.device_by_pci_bus_id(address.to_string());
        let state = match device.and_then(|device| Ok((state_of(&device)?, device))) {
            Ok((state, device)) => {
                if listener.as_ref().is_none_or(ScopedJoinHandle::is_finished) {
                    let events = subscribe(nvml, &device);
                    let outcome = events.as_ref().map(drop).map_err(NvmlError::to_string);
                    say(&ChildMessage::Subscription(address, outcome));
                    listener = events
                        .ok()
                        .map(|events| threads.spawn(move || listen(&events, address)));
                }
                // A GPU's links and domain come with its fabric, and must be known before it is offered.
                let fabric = Fabric::read(&device, control.as_deref());
                described.take_if(|(time, last)| time.elapsed() > REFRESH || *last != fabric);
                if described.is_none() {
                    say(&ChildMessage::Description(describe(
                        &device, address, &fabric,
                    )));
                    described = Some((Instant::now(), fabric.clone()));
                }
                match state {
                    Nvml::Well | Nvml::Answers if fabric.is_awaited => {
                        Nvml::Needs(RecoveryAction::FabricManager)
                    }
                    state => state,
                }
            }
            Err(error @ NvmlError::NoPermission) => fail(&error),
            Err(NvmlError::ResetRequired) => Nvml::Needs(RecoveryAction::Reset),
            Err(_) => Nvml::Lost,
        };
        say(&ChildMessage::State(address, state));
        thread::sleep(POLL);
    }
}

fn sample(nvml: &nvml_wrapper::Nvml, address: PciAddress, interval: Duration) {
    let mut links: Option<(Instant, Vec<Link>)> = None;
    loop {
        let start = Instant::now();
        if let Ok(device) = nvml.device_by_pci_bus_id(address.to_string()) {
            links.take_if(|(time, _)| time.elapsed() > REFRESH);
            let (_, links) = links.get_or_insert_with(|| (start, active_links(&device)));
            say(&ChildMessage::Reading(Box::new(usage::read(
                &device, address, links,
            ))));
        }
        thread::sleep(interval.saturating_sub(start.elapsed()));
    }
}

fn state_of(device: &Device) -> Result<Nvml, NvmlError> {
    // Unlike the fields below, this is a query that every driver has.
    if let Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired | NvmlError::Unknown)) =
        device.memory_info()
    {
        return Err(error);
    }
    let field = |id| {
        let sample = device.field_values_for(&[FieldId(id)]).ok()?.pop()?.ok()?;
        match sample.value.ok()? {
            SampleValue::U32(value) => Some(value.into()),
            SampleValue::U64(value) => Some(value),
            SampleValue::I64(_) | SampleValue::F64(_) => None,
        }
    };
    if field(field_id::NVML_FI_DEV_REMAPPED_FAILURE) == Some(1) {
        return Ok(Nvml::Needs(RecoveryAction::Replacement));
    }
    Ok(match field(field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION) {
        Some(0) => Nvml::Well,
        Some(1 | 4) => Nvml::Needs(RecoveryAction::Reset),
        Some(2 | 6 | 7) => Nvml::Needs(RecoveryAction::Reboot),
        Some(3) => Nvml::Needs(RecoveryAction::Drain),
        // The driver is too old, or its action concerns the NVLink domain and not this GPU.
        _ => Nvml::Answers,
    })
}

fn subscribe<'a>(
    nvml: &'a nvml_wrapper::Nvml,
    device: &Device<'a>,
) -> Result<EventSet<'a>, NvmlError> {
    let wanted = EventTypes::CRITICAL_XID_ERROR | EventTypes::DOUBLE_BIT_ECC_ERROR;
    let kinds = wanted & device.supported_event_types()?;
    if !kinds.contains(EventTypes::CRITICAL_XID_ERROR) {
        return Err(NvmlError::NotSupported);
    }
    let events = device.register_events(kinds, nvml.create_event_set()?);
    events.map_err(|failure| failure.error)
}

fn listen(events: &EventSet, address: PciAddress) {
    loop {
        let event = match events.wait(EVENT_WAIT_MILLISECONDS) {
            Ok(event) => event,
            Err(NvmlError::Timeout) => continue,
            Err(_) => return,
        };
        match event.event_data {
            Some(XidError::Value(xid)) => say(&ChildMessage::Xid(
                address,
                xid.try_into().unwrap_or(UNKNOWN_XID),
            )),
            Some(XidError::Unknown) => say(&ChildMessage::Xid(address, UNKNOWN_XID)),
            None if event.event_type.contains(EventTypes::DOUBLE_BIT_ECC_ERROR) => {
                say(&ChildMessage::DoubleBitEcc(address))
            }
            None => {}
        }
    }
}

fn active_links(device: &Device) -> Vec<Link> {
    let active = |number| {
        let link = device.link_wrapper_for(number);
        let far_end = || link.remote_pci_info().ok()?.bus_id.parse().ok();
        link.is_active().ok()?.then(|| (number, far_end()))
    };
    (0..MAX_NVLINKS).filter_map(active).collect()
}

fn describe(device: &Device, address: PciAddress, fabric: &Fabric) -> NvmlGpu {
    NvmlGpu {
        address,
        name: device.name().ok(),
        uuid: device.uuid().ok(),
        minor: device.minor_number().ok(),
        memory_bytes: device.memory_info().ok().map(|memory| memory.total),
        mig: device.mig_mode().is_ok_and(|mode| mode.current != 0),
        nvlinks: active_links(device)
            .into_iter()
            .map(|(_, far_end)| far_end)
            .collect(),
        nvlink_domain: fabric.domain.clone(),
    }
}

fn say(report: &ChildMessage) {
    let mut output = std::io::stdout().lock();
    if serde_json::to_writer(&mut output, report).is_err() || writeln!(output).is_err() {
        exit(1);
    }
}

fn fail(error: &NvmlError) -> ! {
    say(&ChildMessage::Failure(error.to_string()));
    exit(1)
}

//! Whether each PCIe link runs as it should, and is wide enough.

use std::collections::BTreeMap;

use super::{Exam, device_name};
use crate::Severity::{Error, Info, Warning};
use crate::{Code, Hop, Nic, PciAddress, PcieErrors, generation, join};

/// A healthy link has a few correctable errors while it trains.
const MANY_CORRECTABLE: u64 = 100;
const RESEAT: &str = "Reseat the card and its riser or cable";

pub fn check(exam: &mut Exam) {
    let machine = exam.machine;
    let gpus = exam.gpus().map(|gpu| (gpu.address, &gpu.location));
    let nics = exam.nics().flat_map(|(_, nic)| nic.functions());
    let drives = machine
        .drives
        .iter()
        .map(|drive| (drive.address, &drive.location));
    // The functions of one card share a link.
    let mut links = BTreeMap::new();
    for (device, location) in gpus.chain(nics).chain(drives) {
        for hop in machine.hops(device, location) {
            links.entry(hop.below.slot()).or_insert((hop, device));
        }
    }
    // A hypervisor makes up its ports' figures.
    let [speeds, widths, errors] = [Code::PcieLinkSlow, Code::PcieTooNarrow, Code::PcieErrors]
        .map(|code| exam.on_bare_metal(code));
    exam.needs_bridges(Code::PcieLinkSlow);
    for (hop, device) in links.values() {
        if speeds {
            training(exam, hop, *device);
        }
        if errors {
            link_errors(exam, hop, *device);
        }
    }
    if widths {
        capacity(exam);
    }
}

/// `The link from PORT to GPU 3`, or `to the switch above GPU 3`.
fn link_name(exam: &Exam, hop: &Hop, device: PciAddress) -> String {
    let from = hop
        .port
        .map(|port| format!(" from {port}"))
        .unwrap_or_default();
    let switch = if hop.below == device {
        ""
    } else {
        "the switch above "
    };
    format!(
        "The link{from} to {switch}{}",
        device_name(exam.machine, device)
    )
}

fn training(exam: &mut Exam, hop: &Hop, device: PciAddress) {
    let code = Code::PcieLinkSlow;
    if hop.port.is_none() && !exam.platform.partial {
        return;
    }
    let best = hop.best_speed().zip(hop.best_width()).zip(hop.width());
    let reason = "Some links do not report their maximum speed and width.";
    let Some(((best_speed, best_width), width)) = exam.needs(code, best, reason) else {
        return;
    };
    let under_load = || exam.machine.function(hop.below)?.speed_under_load;
    let speed = hop.speed().or_else(under_load);
    exam.needs(code, speed, "An idle GPU slows its link, and not every GPU has been seen at full speed. Look again while a job runs.");
    let share = (speed.unwrap_or(best_speed) / best_speed).min(1.0) * f64::from(width)
        / f64::from(best_width);
    if share < 1.0 {
        let with_speed = |speed: Option<f64>, width| match speed {
            Some(speed) => format!("{} x{width}", generation(speed)),
            None => format!("x{width}"),
        };
        let message = format!(
            "{} runs at {}, and both its ends can do {}. It carries {:.0}% of what it could.",
            link_name(exam, hop, device),
            with_speed(speed, width),
            with_speed(speed.and(Some(best_speed)), best_width),
            100.0 * share
        );
        let fix = format!(
            "{RESEAT}, and power-cycle the node. In the BIOS, check the slot's speed and bifurcation."
        );
        exam.report(Warning.finding(code, hop.below, message).fix(fix));
    }
}

fn link_errors(exam: &mut Exam, hop: &Hop, device: PciAddress) {
    let errors_of = |end| Some((end, exam.machine.function(end)?.errors?));
    let ends = Vec::from_iter(hop.ends().filter_map(errors_of));
    exam.needs(
        Code::PcieErrors,
        ends.first(),
        "The kernel does not count PCIe errors (AER) on every link.",
    );
    for (
        end,
        PcieErrors {
            correctable,
            nonfatal,
            fatal,
        },
    ) in ends
    {
        let (severity, count, kind, cost) = match (fatal, nonfatal, correctable) {
            (Some(count), ..) => (
                Error,
                count,
                "fatal",
                "Each error resets the link, and ends the jobs that use it.",
            ),
            (_, Some(count), _) => (
                Warning,
                count,
                "uncorrectable",
                "Each error loses a transfer, which can end a job.",
            ),
            (.., Some(count @ MANY_CORRECTABLE..)) => (
                Warning,
                count,
                "correctable",
                "Each error causes a retransmission, and such links tend to get worse.",
            ),
            _ => continue,
        };
        let message = format!(
            "{} has had {count} or more {kind} errors at this end since boot. {cost}",
            link_name(exam, hop, device)
        );
        let fix = format!(
            "{RESEAT}; if the errors return, replace them. `dmesg | grep {end}` shows their kind."
        );
        exam.report(severity.finding(Code::PcieErrors, end, message).fix(fix));
    }
}

/// A link and the NICs below it.
struct Load<'a> {
    hop: Hop,
    device: PciAddress,
    flows: Vec<Flow<'a>>,
}

/// A NIC's traffic, as one link sees it.
struct Flow<'a> {
    nic: &'a Nic,
    /// How much of its port's rate goes through this function.
    share: f64,
    /// Its GPU lies beyond the link.
    crosses: bool,
}

impl Flow<'_> {
    fn gbps(&self) -> f64 {
        self.nic.rate_gbps.unwrap_or_default() * self.share
    }

    fn describe(&self) -> String {
        let (name, rate) = (self.nic.name(), self.nic.rate_gbps.unwrap_or_default());
        match self.share < 1.0 {
            true => format!(
                "{:.0} that are {name}'s share of its port's {rate}",
                self.gbps()
            ),
            false => format!("{rate} of {name}"),
        }
    }
}

/// A port on several links spreads its traffic over those in use, by what each can carry.
fn share_of_port(exam: &Exam, nic: &Nic) -> f64 {
    let capacity = |nic: &Nic| {
        let hops = exam.machine.hops(nic.dma_function()?, nic.dma_location());
        hops.iter().filter_map(Hop::capacity_gbps).reduce(f64::min)
    };
    let others = exam.nics().map(|(_, other)| other);
    let twins =
        Vec::from_iter(others.filter(|other| nic.is_same_port_as(other) && !other.is_down()));
    let theirs: Option<f64> = twins.iter().map(|twin| capacity(twin)).sum();
    match capacity(nic).zip(theirs) {
        Some((own, theirs)) if own > 0.0 => own / (own + theirs),
        _ => 1.0 / (1 + twins.len()) as f64,
    }
}

fn capacity(exam: &mut Exam) {
    let (code, machine) = (Code::PcieTooNarrow, exam.machine);
    let mut loads = BTreeMap::new();
    for (device, nic) in exam.nics().filter(|(_, nic)| !nic.is_down()) {
        let pairs = exam
            .topology
            .pairs
            .iter()
            .filter(|pair| pair.nics.contains(&nic.address));
        let gpus = Vec::from_iter(pairs.filter_map(|pair| machine.gpu(pair.gpu)));
        let (device, share) = (
            nic.dma_function().unwrap_or(device),
            share_of_port(exam, nic),
        );
        for hop in machine.hops(device, nic.dma_location()) {
            let stays_below = !gpus.is_empty()
                && gpus
                    .iter()
                    .all(|gpu| gpu.location.pcie_path.contains(&hop.below));
            // Traffic to host memory goes through the NIC's own function.
            if stays_below && nic.data_direct.is_some() {
                break;
            }
            let load = loads.entry(hop.below.slot()).or_insert(Load {
                hop,
                device,
                flows: Vec::new(),
            });
            load.flows.push(Flow {
                nic,
                share,
                crosses: !stays_below,
            });
        }
    }
    for Load { hop, device, flows } in loads.into_values() {
        let has_rates = flows.iter().all(|flow| flow.nic.rate_gbps.is_some());
        let reason = "Not every NIC's rate and link is known.";
        let Some(capacity) = exam.needs(code, hop.capacity_gbps().filter(|_| has_rates), reason)
        else {
            continue;
        };
        let crossing = flows.iter().filter(|flow| flow.crosses);
        let (severity, wanting, cost) = if crossing.clone().map(Flow::gbps).sum::<f64>() > capacity
        {
            (
                Warning,
                Vec::from_iter(crossing),
                "A job gets no more than the link carries.",
            )
        } else {
            let too_fast = flows.iter().filter(|flow| flow.gbps() > capacity).take(1);
            (
                Info,
                Vec::from_iter(too_fast),
                "GPUDirect stays below the switch, so only traffic to host memory is slowed.",
            )
        };
        if wanting.is_empty() {
            continue;
        }
        let rating = hop
            .rating()
            .map(|(speed, width)| format!(" ({} x{width})", generation(speed)));
        let demand = join(wanting.into_iter().map(Flow::describe), " and ");
        let message = format!(
            "{} carries {capacity:.0} Gb/s{}, less than the {demand}. {cost}",
            link_name(exam, &hop, device),
            rating.unwrap_or_default()
        );
        let fix = "Move the NIC to a faster or wider slot, with an uplink of its own.";
        exam.report(severity.finding(code, hop.below, message).fix(fix));
    }
}

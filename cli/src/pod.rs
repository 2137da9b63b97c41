//! `kubectl topo pod`.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use kube::ResourceExt;
use topo_crds::{PodTopology, PodTopologyStatus};
use topo_topology::alignment::{ContainerView, GpuView, NicView};
use topo_topology::{PinnedBy, counted, join};

use crate::output::{Format, Row, finding, optional, paragraph, sections, table, titled, verdict};

pub fn run(object: &PodTopology, format: Option<Format>) -> Result<String> {
    if let Some(format) = format {
        return format.write(object);
    }
    let status = object
        .status
        .as_ref()
        .context("the PodTopology has no status")?;
    let mut parts = vec![headline(&object.name_any(), status)];
    for view in &status.view.containers {
        parts.push(container(view)?);
    }
    parts.push(titled(
        "Findings:",
        status.view.findings.iter().map(finding).collect(),
    ));
    Ok(sections(parts))
}

fn headline(name: &str, status: &PodTopologyStatus) -> String {
    let verdict = verdict(status.view.alignment, status.summary.reason.as_deref());
    let job = optional(status.job.as_ref().map(|job| format!(", in job {job}")));
    paragraph(
        "",
        &format!("pod/{name}: {verdict}, on node {}{job}", status.node),
    )
}

fn container(container: &ContainerView) -> Result<String> {
    let gpus = Vec::from_iter(container.gpus.iter().map(|gpu| gpu_row(container, gpu)));
    let is_unused = |nic: &&NicView| {
        container
            .gpus
            .iter()
            .all(|gpu| !gpu.nics.contains(&nic.address))
    };
    let other_nics = Vec::from_iter(container.nics.iter().filter(is_unused).map(nic_row));
    let other_nics_title = match gpus.len() {
        0 => "NICs:",
        _ => "NICs that no GPU uses:",
    };
    Ok(sections([
        heading(container) + &table(&gpus)?,
        titled(other_nics_title, table(&other_nics)?),
        nic_sources(&container.nics) + &cpus(container),
    ]))
}

fn heading(container: &ContainerView) -> String {
    let kind = if container.init {
        "Init container"
    } else {
        "Container"
    };
    let models = BTreeSet::from_iter(container.gpus.iter().filter_map(|gpu| gpu.model.as_ref()));
    let gpus = match container.gpus.len() {
        0 => "unidentified GPUs".to_owned(),
        count if models.is_empty() => counted(count, "GPU"),
        count => counted(count, &format!("{} GPU", join(models, " and "))),
    };
    let resources = join(&container.resources, ", ");
    paragraph(
        "",
        &format!("{kind} {}: {gpus} from {resources}", container.name),
    )
}

fn gpu_row(container: &ContainerView, gpu: &GpuView) -> Row {
    let nics = || {
        container
            .nics
            .iter()
            .filter(|nic| gpu.nics.contains(&nic.address))
    };
    let drive = gpu.nearest_drive.as_ref().map(|drive| {
        let name = drive
            .name
            .clone()
            .unwrap_or_else(|| drive.address.to_string());
        format!("{name} ({})", drive.path)
    });
    let partitions = Some(gpu.pairs.len()).filter(|&count| count > 1);
    vec![
        ("GPU", gpu.index.to_string()),
        ("ADDRESS", gpu.address.to_string()),
        ("PARTITIONS", optional(partitions)),
        ("NUMA", optional(gpu.numa_node)),
        ("RAIL", optional(gpu.rail)),
        ("NIC", join(nics().map(NicView::name), ",")),
        (
            "VF",
            join(nics().filter_map(|nic| nic.virtual_function), ","),
        ),
        ("LINK", join(BTreeSet::from_iter(nics().map(link)), ",")),
        ("PATH", optional(gpu.path)),
        ("DRIVE", optional(drive)),
    ]
}

fn nic_row(nic: &NicView) -> Row {
    vec![
        ("NIC", nic.name()),
        ("ADDRESS", nic.address.to_string()),
        ("VF", optional(nic.virtual_function)),
        ("NUMA", optional(nic.numa_node)),
        ("RAIL", optional(nic.rail)),
        ("LINK", link(nic)),
    ]
}

/// `infiniband 400 Gb/s`, or `infiniband DOWN`.
fn link(nic: &NicView) -> String {
    let state = match nic.down {
        true => Some("DOWN".to_owned()),
        false => nic.rate_gbps.map(|rate| format!("{rate} Gb/s")),
    };
    let layer = nic.link_layer.map(|layer| layer.to_string());
    join(layer.into_iter().chain(state), " ")
}

fn nic_sources(nics: &[NicView]) -> String {
    let mut sources: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for nic in nics {
        let source = nic
            .resource
            .as_deref()
            .unwrap_or("outside any resource, as in privileged mode");
        sources.entry(source).or_default().push(nic.name());
    }
    let text = match Vec::from_iter(sources).as_slice() {
        [] => return String::new(),
        [(only, _)] => format!("from {only}"),
        several => {
            let each = |(source, names): &(&str, Vec<String>)| {
                format!("{} from {source}", join(names, ", "))
            };
            join(several.iter().map(each), "; ")
        }
    };
    paragraph("NICs: ", &text)
}

fn cpus(container: &ContainerView) -> String {
    let set = (!container.cpus.is_empty()).then(|| container.cpus.to_string());
    let setter = container.pinned_by.map(|who| match who {
        PinnedBy::Topo => "set by Topo",
        PinnedBy::Kubelet => "set by the kubelet",
        PinnedBy::Other => "set by another NRI plugin",
        PinnedBy::None => "not pinned",
    });
    match join(set.as_deref().into_iter().chain(setter), ", ").as_str() {
        "" => paragraph("CPUs: ", "not reported"),
        text => paragraph("CPUs: ", text),
    }
}

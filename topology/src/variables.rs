//! Variables that a pod sets itself, and that contradict its pairs.

use crate::{Code, Finding, Manifest, Severity, join, printable};

/// How much of a pod's value a finding quotes.
const QUOTED: usize = 80;

/// `value_of` looks a variable up in the container.
pub fn variable_conflicts<'a>(
    manifest: &Manifest,
    value_of: impl Fn(&str) -> Option<&'a str>,
) -> Vec<Finding> {
    let nics = manifest.pairs.iter().flat_map(|pair| &pair.nics);
    let working = nics.filter(|nic| !nic.ports.is_empty());
    let mut nics: Vec<&str> = working
        .filter_map(|nic| nic.rdma_device.as_deref())
        .collect();
    nics.sort_unstable();
    nics.dedup();

    let leaves_out = |value, selects: fn(&str, &str) -> bool| {
        let unused = join(nics.iter().filter(|nic| !selects(value, nic)), ", ");
        (!unused.is_empty()).then(|| format!("leaves out its {unused}"))
    };
    let conflict = |name: &str| {
        let value = value_of(name)?;
        let harm = match name {
            "NCCL_IB_HCA" => leaves_out(value, nccl_selects)?,
            "UCX_NET_DEVICES" => leaves_out(value, ucx_selects)?,
            _ => {
                names_other_gpus(value, manifest).then(|| "names other GPUs than its own".into())?
            }
        };
        let value = printable(&value.chars().take(QUOTED).collect::<String>());
        let message = format!("The container sets {name}={value}, which {harm}.");
        let finding = Severity::Warning.finding(Code::VariableConflict, name, message);
        Some(finding.fix("Remove the variable from the pod; Topo sets it."))
    };
    let names = ["NCCL_IB_HCA", "NVIDIA_VISIBLE_DEVICES", "UCX_NET_DEVICES"];
    names.into_iter().filter_map(conflict).collect()
}

/// `^` turns the list into exclusions, and `=` its prefixes into whole names.
fn nccl_selects(value: &str, nic: &str) -> bool {
    let (excludes, list) = without_mark(value, '^');
    let (is_exact, list) = without_mark(list, '=');
    let matches = |name: &str| name == nic || !is_exact && nic.starts_with(name);
    let is_listed = device_names(list).next().is_none() || device_names(list).any(matches);
    is_listed != excludes
}

fn ucx_selects(value: &str, nic: &str) -> bool {
    let (excludes, list) = without_mark(value, '^');
    device_names(list).any(|name| name == nic || name == "all") != excludes
}

fn names_other_gpus(value: &str, manifest: &Manifest) -> bool {
    let is_nvidia = manifest
        .pairs
        .iter()
        .any(|pair| pair.id.starts_with("GPU-"));
    let is_own = |name| manifest.pairs.iter().any(|pair| pair.id == name);
    is_nvidia && device_names(value).any(|name| !is_own(name) && name != "void" && name != "none")
}

fn without_mark(text: &str, mark: char) -> (bool, &str) {
    text.strip_prefix(mark)
        .map_or((false, text), |rest| (true, rest))
}

/// The entries of a list, without their ports.
fn device_names(list: &str) -> impl Iterator<Item = &str> {
    let names = list.split(',').filter_map(|entry| entry.split(':').next());
    names.filter(|name| !name.is_empty())
}

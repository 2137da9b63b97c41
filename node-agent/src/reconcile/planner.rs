//! Decides what the node offers, from a scan, the Node and the plugin's report.

use anyhow::Context;
use tokio::sync::watch;
use topo_formats::{
    AgentState, AllocationReport, GPU_DRIVERS, Inventory, NodeFacts, Settings, Store,
};
use topo_topology::read::Overlay;
use topo_topology::{Code, Finding, Layout, Machine, Severity};
use topo_uplink::VendorSurvey;

use super::enforcement::{self, RuntimeLimits};
use super::{FabricView, driver_files, mode, storage};
use crate::discovery::Scan;
use crate::status::ObserveReason;
use topo_drivers::host::Host;

/// What the node offers, before the pairs' health is judged.
pub struct NodePlan {
    pub inventory: Inventory,
    pub observe_reason: Option<ObserveReason>,
    /// Planning again would change nothing.
    pub is_settled: bool,
}

pub struct Planner {
    pub host: Host,
    pub store: Store,
    /// The kubelet's `--root-dir` on the host.
    pub kubelet_root: String,
    /// Whether the known layout has been checked against the hardware since the machine booted.
    pub layout_is_checked: bool,
    /// None until the operator has said what the rest of the cluster has.
    pub survey: watch::Receiver<Option<VendorSurvey>>,
    pub fabric: FabricView,
}

impl Planner {
    pub fn plan(
        &mut self,
        scan: &Scan,
        node: &NodeFacts,
        settings: &Settings,
        report: &AllocationReport,
        state: &mut AgentState,
    ) -> NodePlan {
        let traces = mode::traces(node, settings, &report.table.other_allocators);
        state.other_allocators.extend(traces);
        state.other_allocators.extend(self.dra_drivers());
        let survey = self.survey.borrow().clone();
        let by_mode = mode::observe_reason(node, settings, state, &report.table, survey.as_ref());
        state.allocating = by_mode.is_none();
        let observe_reason = storage::unreadable(&self.store).or(by_mode);
        state.nvidia.clone_from(&scan.nvidia);

        let mut machine = scan.machine.clone();
        let topology_file = self.apply_overlay(settings, &mut machine);
        if let Some(channel) = settings.imex_channel {
            driver_files::add_imex_channel(&self.host, channel, &mut machine);
        }
        let mounts = driver_files::mounts(&self.host, &machine);
        let enforcement =
            enforcement::fit(settings, &mut machine, RuntimeLimits::of_this_process());
        let is_checked = std::mem::replace(&mut self.layout_is_checked, true);
        let layout = match &state.layout {
            Some(known) if is_checked || known.covers(&machine) => {
                known.update(machine, &settings.policy, &report.table.held_pairs())
            }
            _ => Layout::plan(machine, &settings.policy),
        };
        let mut topology = layout.topology();
        self.fabric.add_cabling(&mut topology, &node.holds(), state);
        let no_addresses = self.fabric.provide_addresses(&topology, settings);
        topology.machine.findings.extend(no_addresses);
        let is_ignored = |finding: &Finding| {
            settings
                .ignored_checks
                .iter()
                .any(|code| code.matches(finding))
        };
        topology
            .machine
            .findings
            .retain(|finding| !is_ignored(finding));
        let cdi_devices = scan
            .nvidia
            .iter()
            .flat_map(|facts| facts.cdi_devices.clone());
        let inventory = Inventory {
            resource_name: settings.resource_name.clone(),
            allocating: observe_reason.is_none(),
            api: settings.api,
            removed: false,
            inject_nics: settings.inject_nics,
            host_root: self.host.root.clone(),
            topology_file,
            cdi_devices: cdi_devices
                .filter_map(|(uuid, name)| Some((uuid, name?)))
                .collect(),
            mounts,
            enforcement: Some(enforcement),
            virtual_functions: scan.virtual_functions.clone(),
            topology,
        };
        NodePlan {
            inventory,
            observe_reason,
            is_settled: state.layout.replace(layout) == state.layout,
        }
    }

    /// A socket can outlive its driver, so it is a trace that the label overrules.
    fn dra_drivers(&self) -> impl Iterator<Item = String> {
        let socket = |driver| format!("{}/plugins/{driver}/dra.sock", self.kubelet_root);
        let drivers = GPU_DRIVERS
            .into_iter()
            .filter(move |&driver| self.host.find(&socket(driver)).is_some());
        drivers.map(str::to_owned)
    }

    /// Returns the file's path if it fits the machine.
    fn apply_overlay(&self, settings: &Settings, machine: &mut Machine) -> Option<String> {
        let file = settings
            .topology_file
            .as_ref()
            .filter(|_| !machine.gpus.is_empty())?;
        let found = self.host.find(file).filter(|path| path.is_file());
        let found = found.context("the node has no such file");
        match found.and_then(|path| Ok(Overlay::read(&path, file)?)) {
            Ok(overlay) => overlay.apply(machine).then(|| file.clone()),
            Err(error) => {
                let message = format!("This topology file is not used: {error}.");
                let finding = Severity::Warning.finding(Code::OverlayUnusable, file, message);
                machine
                    .findings
                    .push(finding.fix("Correct the file, or pairing.topologyFile."));
                None
            }
        }
    }
}

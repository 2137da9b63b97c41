//! A node changes hands from another GPU plugin.

use std::path::PathBuf;
use std::process::{Child, Stdio};

use anyhow::Result;
use topo_crds::Mode;
use topo_formats::{Inventory, Store};
use topo_testbed::Node;
use topo_topology::{Policy, Topology, read};

use crate::bed::{Bed, PAIR, PROGRAMS, offer_reason};
use crate::pod::Pod;

const NODE: &str = "amd";
const VENDOR: &str = "amd.com/gpu";

#[test]
#[ignore = "needs root"]
fn a_node_observes_until_it_is_handed_over() -> Result<()> {
    let bed = &Bed::start(&[Node::simulated(NODE, "mi300x")?])?;
    let mut vendor = OtherPlugin::start(bed)?;
    bed.expect_allocatable(NODE, VENDOR, 8)?;
    let older = Pod::create(bed, "older", NODE, VENDOR, 1)?.running()?;

    bed.install(&[])?;
    let status = bed.status(NODE)?;
    assert_eq!(
        (status.mode, status.summary.free),
        (Some(Mode::Observing), 0)
    );
    assert_eq!(offer_reason(status), "OtherAllocator");
    let holders = |status: topo_crds::NodeTopologyStatus| -> Vec<String> {
        let allocations = status.allocations.iter();
        allocations
            .map(|held| format!("{} {} {:?}", held.pod, held.resource, held.gpus))
            .collect()
    };
    bed.expect(NODE, holders, ["older amd.com/gpu [0000:05:00.0]"])?;

    vendor.withdraw()?;
    bed.expect(NODE, offer_reason, "AwaitingLabel")?;
    assert_eq!(
        bed.allocatable(NODE, PAIR)?,
        "",
        "Topo has never registered"
    );

    bed.kubectl(["label", "node", NODE, "topo.io/allocate=true"])?;
    bed.expect_allocatable(NODE, PAIR, 7)?;
    let newer = Pod::run(bed, "newer", NODE, 3)?;
    assert_eq!(newer.rails()?, [1, 2, 3], "the older pod keeps its GPU");
    older.assert_undisturbed()?;
    older.delete()?;
    bed.expect_allocatable(NODE, PAIR, 8)?;

    bed.kubectl(["label", "node", NODE, "topo.io/allocate-"])?;
    bed.expect_allocatable(NODE, PAIR, 3)?;
    newer.assert_undisturbed()?;
    newer.delete()?;
    bed.expect_allocatable(NODE, PAIR, 0)
}

/// A second device plugin with the vendor's resource name and device IDs: Topo's own program,
/// run straight on the node with a state folder of its own.
struct OtherPlugin {
    process: Child,
    store: Store,
    inventory: Inventory,
}

impl OtherPlugin {
    fn start(bed: &Bed) -> Result<Self> {
        const STATE: &str = "/var/lib/other-plugin";
        let node = bed.node(NODE)?;
        let machine = read::host(&node.machine_root(), &read::Known::default())?;
        let inventory = Inventory {
            resource_name: VENDOR.into(),
            allocating: true,
            inject_nics: false,
            host_root: topo_rig::MACHINE_ROOT.into(),
            topology_file: None,
            cdi_devices: Default::default(),
            enforcement: None,
            topology: Topology::of(machine, &Policy::default()),
        };
        let store = Store::open(&node.path(STATE))?;
        store.write(&inventory)?;
        let program: PathBuf = PROGRAMS.image.with_file_name("topo-device-plugin");
        let mut command = node.command(program);
        command.args(["--state-dir", STATE, "--socket-name=other.sock"]);
        Ok(Self {
            process: command.stdout(Stdio::null()).spawn()?,
            store,
            inventory,
        })
    }

    /// Lists no devices any more, which spares the five minutes that the kubelet would wait.
    fn withdraw(&mut self) -> Result<()> {
        self.inventory.allocating = false;
        Ok(self.store.write(&self.inventory)?)
    }
}

impl Drop for OtherPlugin {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

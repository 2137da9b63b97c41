//! Renders a machine to look at: `cargo run -p topo-sim --example render -- NAME|FILE ROOT`.

use std::path::Path;

use anyhow::{Result, bail};
use topo_sim::{Description, Options};
use topo_topology::read::{self, Source};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [machine, root] = arguments.as_slice() else {
        bail!(
            "give a topology file or a machine ({}), and a directory",
            Description::names()?.join(", ")
        );
    };
    let description = if machine.contains(['/', '.']) {
        let Source::Machine(machine) = read::source(Path::new(machine))? else {
            bail!("{machine} is a saved object, not a topology file");
        };
        Description::from_machine(&machine)?
    } else {
        Description::named(machine)?
    };
    description.render(root, &Options::default())
}

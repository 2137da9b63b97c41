//! Renders a machine to look at: `cargo run -p topo-sim --example render -- NAME ROOT`.

use anyhow::{Result, bail};
use topo_sim::{Description, Options};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [name, root] = arguments.as_slice() else {
        bail!(
            "give a machine ({}) and a directory",
            Description::names()?.join(", ")
        );
    };
    Description::named(name)?.render(root, &Options::default())
}

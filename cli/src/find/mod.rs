//! Finds the object that a name stands for, or says why there is none.

mod job;
mod node;
mod pod;

pub use job::job;
pub use node::node;
pub use pod::pod;

use topo_topology::join;

/// How many other names an error offers.
const SUGGESTED: usize = 5;

/// `a, b, c, d, e, …`.
fn a_few(names: &[String]) -> String {
    let first = names.iter().take(SUGGESTED).map(String::as_str);
    join(first.chain((names.len() > SUGGESTED).then_some("…")), ", ")
}

/// The error for a name that several namespaces have.
fn in_several(name: &str, namespaces: &[String]) -> anyhow::Error {
    anyhow::anyhow!(
        "{name} is in several namespaces; choose one with -n: {}",
        a_few(namespaces)
    )
}

fn namespace_has(names: &[String]) -> String {
    match names {
        [] => "the namespace has none (-n chooses another)".to_owned(),
        _ => format!("the namespace has {}", a_few(names)),
    }
}

pub fn undefined(kind: &str) -> anyhow::Error {
    anyhow::anyhow!("the cluster has no definition of {kind}; install Topo, or upgrade its chart")
}

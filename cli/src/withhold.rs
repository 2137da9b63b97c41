//! `kubectl topo withhold` and `release`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::json;
use topo_crds::NodeTopologyStatus;
use topo_topology::health::{
    REASON_ANNOTATION, RELEASE_ANNOTATION, Releases, WITHHOLD_ANNOTATION, Withholding,
};
use topo_topology::{Code, NicAddress, Pair, Topology, counted, join, printable};

use crate::cluster::{Cluster, NO_CLUSTER, found};
use crate::find;
use crate::input::status_of;
use crate::output::paragraph;

const ALL: &str = "all";
/// The kubelet changes its Node too.
const TRIES: usize = 5;

type Annotations = BTreeMap<String, String>;
/// None removes an annotation.
type Changes = BTreeMap<&'static str, Option<String>>;

#[derive(clap::Args)]
pub struct Pairs {
    /// The node.
    node: String,
    /// Each as a pair's ID, its GPU's or NIC's PCI address, its NIC's RDMA name, or `all`.
    #[arg(required = true, value_name = "PAIR")]
    pairs: Vec<String>,
}

impl Pairs {
    pub fn withhold(&self, reason: &str, cluster: &Cluster) -> Result<String> {
        let most = Withholding::MAX_REASON;
        ensure!(
            (1..=most).contains(&reason.trim().chars().count()),
            "the reason must have 1 to {most} characters"
        );
        self.annotate(cluster, |status, annotations| {
            withhold(status, annotations, &self.pairs, reason)
        })
    }

    pub fn release(&self, cluster: &Cluster) -> Result<String> {
        self.annotate(cluster, |status, annotations| {
            release(status, annotations, &self.pairs, Timestamp::now())
        })
    }

    /// The patch names the version that it was made from, so that two admins lose none of each other's entries.
    fn annotate(
        &self,
        cluster: &Cluster,
        edit: impl Fn(&NodeTopologyStatus, &Annotations) -> Result<(Changes, String)>,
    ) -> Result<String> {
        let status = status_of(find::node(cluster, &self.node)?)?;
        cluster.ask(NO_CLUSTER, async |client| {
            let api = Api::<Node>::all(client);
            for _ in 0..TRIES {
                let node = found(api.get_metadata(&self.node).await)?.context("the Node is gone")?;
                let (changes, text) = edit(&status, node.annotations())?;
                let patch = json!({"metadata": {"resourceVersion": node.resource_version(), "annotations": changes}});
                match api.patch_metadata(&self.node, &PatchParams::default(), &Patch::Merge(patch)).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    answer => return found(answer)?.map(|_| text).context("the Node is gone"),
                }
            }
            bail!("the Node keeps changing; try again")
        })
    }
}

fn withhold(
    status: &NodeTopologyStatus,
    annotations: &Annotations,
    names: &[String],
    reason: &str,
) -> Result<(Changes, String)> {
    let (mut withheld, mut taken) = (withheld(annotations), Vec::new());
    for name in names {
        let pairs = pairs_named(&status.topology, name)?;
        match name.eq_ignore_ascii_case(ALL) {
            true => withheld.add(ALL, reason),
            false => pairs
                .iter()
                .for_each(|pair| withheld.add(&entry_of(pair, name), reason)),
        }
        taken.extend(pairs);
    }
    let taken = Vec::from_iter(
        status
            .topology
            .pairs
            .iter()
            .filter(|pair| taken.contains(pair)),
    );
    let holders = status
        .allocations
        .iter()
        .filter(|held| taken.iter().any(|pair| held.holds(pair)));
    let mut pods = Vec::from_iter(holders.map(|held| format!("{}/{}", held.namespace, held.pod)));
    pods.dedup();
    let mut text = format!("Withheld {} from new pods.", counted(taken.len(), "pair"));
    if !pods.is_empty() {
        text += &format!(
            " These pods keep their pairs until they end: {}.",
            join(pods, ", ")
        );
    }
    Ok((withheld.annotations().into(), paragraph("", &text)))
}

/// `all` only undoes itself, so that the end of a GPU's reset does not bring back what is out for other reasons.
fn release(
    status: &NodeTopologyStatus,
    annotations: &Annotations,
    names: &[String],
    now: Timestamp,
) -> Result<(Changes, String)> {
    let (topology, mut withheld) = (&status.topology, withheld(annotations));
    let (mut named, mut forgiven) = (Vec::new(), Vec::new());
    for name in names {
        // Also an entry that names nothing any more can be removed.
        let was_entry = withheld.remove(name);
        let pairs = pairs_named(topology, name).or_else(|error| {
            if was_entry {
                Ok(Vec::new())
            } else {
                Err(error)
            }
        })?;
        for pair in pairs.iter().filter(|_| !name.eq_ignore_ascii_case(ALL)) {
            withheld.remove(&pair.id);
            if let Some(gpu) = topology
                .machine
                .gpu(pair.gpu)
                .filter(|_| entry_of(pair, name) == pair.gpu.to_string())
            {
                withheld.remove_gpu(gpu);
            }
            forgiven.extend(
                status
                    .device_health
                    .iter()
                    .map(|it| it.device.as_str())
                    .filter(|device| pair.has(device)),
            );
        }
        named.extend(pairs);
    }
    forgiven.sort_unstable();
    forgiven.dedup();
    let obstacle = |pair: &Pair| {
        let is_forgiven = |cause: &str| {
            [Code::RepeatedFaults, Code::NicFlapping, Code::NicErrors]
                .iter()
                .any(|code| code.name() == cause)
                && forgiven.iter().any(|device| pair.has(device))
        };
        match withheld.has_pair(pair, topology.machine.gpu(pair.gpu)) {
            true => Some(format!("another entry of {WITHHOLD_ANNOTATION} names it")),
            false => pair
                .fault()
                .filter(|cause| !is_forgiven(cause))
                .and(pair.reason.clone()),
        }
    };
    let named = Vec::from_iter(topology.pairs.iter().filter(|pair| named.contains(pair)));
    let out = Vec::from_iter(named.iter().filter_map(|pair| {
        Some(paragraph(
            "",
            &format!(
                "The pair {} is still not offered: {}.",
                pair.id,
                obstacle(pair)?
            ),
        ))
    }));
    let text = format!(
        "Released {}.\n{}",
        counted(named.len() - out.len(), "pair"),
        out.concat()
    );
    let mut changes = Changes::from(withheld.annotations());
    if !forgiven.is_empty() {
        changes.insert(
            RELEASE_ANNOTATION,
            Some(Releases::new(value(annotations, RELEASE_ANNOTATION)).with(&forgiven, now)),
        );
    }
    Ok((changes, text))
}

fn value<'a>(annotations: &'a Annotations, key: &str) -> &'a str {
    annotations.get(key).map_or("", String::as_str)
}

fn withheld(annotations: &Annotations) -> Withholding {
    Withholding::new(
        value(annotations, WITHHOLD_ANNOTATION),
        value(annotations, REASON_ANNOTATION),
    )
}

fn pairs_named<'a>(topology: &'a Topology, name: &str) -> Result<Vec<&'a Pair>> {
    let address = name.to_ascii_lowercase().parse::<NicAddress>().ok();
    let is_named = |own: &NicAddress| {
        Some(own) == address.as_ref()
            || topology
                .machine
                .nic(own)
                .is_some_and(|nic| nic.name() == name)
    };
    let mut pairs = Withholding::pairs_named(topology, name);
    pairs.extend(
        topology
            .pairs
            .iter()
            .filter(|pair| pair.nics.iter().any(is_named)),
    );
    ensure!(
        !pairs.is_empty(),
        "the node has no pair with the ID, GPU or NIC {:?}; `kubectl topo show` lists them",
        printable(name)
    );
    Ok(pairs)
}

/// A GPU's address also stands for the GPU that replaces it.
fn entry_of(pair: &Pair, name: &str) -> String {
    match pair.partition {
        Some(_) if name.to_ascii_lowercase().contains("-p") => pair.id.clone(),
        _ => pair.gpu.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use topo_sim::{Description, Options};
    use topo_topology::{Policy, read};

    use super::*;

    struct Admin(NodeTopologyStatus, Annotations);

    impl Admin {
        fn of(machine: &str) -> Self {
            let root = tempfile::tempdir().unwrap();
            Description::named(machine)
                .unwrap()
                .render(root.path(), &Options::default())
                .unwrap();
            let topology = Topology::of(
                read::host(root.path(), &read::Known::default()).unwrap(),
                &Policy::default(),
            );
            Self(
                NodeTopologyStatus::new(topology, None, Vec::new()),
                Annotations::new(),
            )
        }

        /// Without a reason it releases.
        fn run(&mut self, names: &str, reason: Option<&str>) -> Result<String> {
            let names = Vec::from_iter(names.split(' ').map(str::to_owned));
            let (changes, text) = match reason {
                Some(reason) => withhold(&self.0, &self.1, &names, reason)?,
                None => release(&self.0, &self.1, &names, Timestamp::UNIX_EPOCH)?,
            };
            for (key, value) in changes {
                self.1.remove(key);
                self.1.extend(value.map(|value| (key.to_owned(), value)));
            }
            Ok(text)
        }
    }

    #[test]
    fn any_name_of_a_pair_releases_what_another_has_withheld() {
        let mut admin = Admin::of("hgx-h100");
        let pair = admin.0.topology.pairs[1].clone();
        let nic = admin.0.topology.machine.nic(&pair.nics[0]).unwrap().name();
        let names = [
            pair.id.to_lowercase(),
            pair.gpu.to_string().to_uppercase(),
            pair.nics[0].to_string(),
            nic,
        ];
        for (taken, released) in names.iter().zip(names.iter().cycle().skip(1)) {
            assert_eq!(
                admin.run(taken, Some("RMA 7\nall: x")).unwrap(),
                "Withheld 1 pair from new pods.\n"
            );
            assert_eq!(
                admin.1[REASON_ANNOTATION],
                format!("{}: RMA 7 all: x", pair.gpu)
            );
            assert_eq!(admin.run(released, None).unwrap(), "Released 1 pair.\n");
            assert_eq!(admin.1, Annotations::new());
        }
        assert!(
            admin.run("nonsense", Some("why")).is_err() && admin.run("nonsense", None).is_err()
        );
    }

    #[test]
    fn the_end_of_a_reset_leaves_other_entries_and_says_so() {
        let mut admin = Admin::of("mi300x-cpx");
        admin.run("2b:00.0-P3", Some("odd results")).unwrap();
        admin.run("all 05:00.0", Some("reset")).unwrap();
        let text = admin.run("all 05:00.0", None).unwrap();
        assert!(
            text.starts_with("Released 63 pairs.\nThe pair 0000:2b:00.0-p3 is still not offered"),
            "{text}"
        );
        assert_eq!(admin.1[WITHHOLD_ANNOTATION], "0000:2b:00.0-p3");
    }
}

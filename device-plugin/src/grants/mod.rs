//! What containers get for their pairs, and the files that they mount.
//!
//! The kubelet replays an answer whenever the container restarts, also after a reboot. So its
//! file stays for as long as the kubelet may know the pod.

pub mod profiler;
pub mod release;
pub mod workload;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use topo_formats::{AllocationTable, Inventory, replace_file};
use topo_proto::device_plugin::{CdiDevice, ContainerAllocateResponse, DeviceSpec, Mount};
use topo_proto::nri;
use topo_topology::{AllocationApi, Grant, Manifest, Pair, Topology, join};
use tracing::warn;
use uuid::Uuid;

pub const CPUS_VARIABLE: &str = "TOPO_CPUS";
const FOLDER: &str = "grants";
const PROGRAM_IN_CONTAINER: &str = "/opt/topo/bin/topo-exec";
pub const MANIFEST_IN_CONTAINER: &str = "/opt/topo/allocation.json";
const TOPOLOGY_FILE_IN_CONTAINER: &str = "/opt/topo/nccl-topology.xml";
/// The kubelet records a grant a moment after it gets it.
const GRACE: Duration = Duration::from_secs(600);

/// Fails unless `api` may give these pairs to a new pod.
pub fn admit(
    inventory: &Inventory,
    table: &AllocationTable,
    api: AllocationApi,
    ids: &[String],
) -> Result<()> {
    // Such a node still lists its held pairs, and the kubelet hands one on the moment it is free.
    ensure!(
        inventory.offers(api),
        "the node no longer offers pairs through {api}"
    );
    check_health(&inventory.available(api, table), ids)
}

pub fn check_health(topology: &Topology, ids: &[String]) -> Result<()> {
    match pairs(topology, ids)?.into_iter().find(|pair| !pair.healthy) {
        Some(Pair { id, reason, .. }) => {
            bail!(
                "the pair {id} is unhealthy: {}",
                reason.as_deref().unwrap_or_default()
            )
        }
        None => Ok(()),
    }
}

/// What a container gets for these pairs, and the manifest that it mounts.
pub fn prepare(
    state: &Path,
    inventory: &Inventory,
    ids: &[String],
) -> Result<(ContainerAllocateResponse, Manifest)> {
    let topology = &inventory.topology;
    let grant = Grant::new(topology, &pairs(topology, ids)?, inventory.inject_nics);
    let (manifest, program) = (
        grant.manifest.clone(),
        workload::path(state, workload::PROGRAM),
    );
    Ok((
        response(inventory, grant, &manifest_path(state, ids), &program),
        manifest,
    ))
}

/// The same, with the manifest written.
pub fn issue(
    state: &Path,
    inventory: &Inventory,
    ids: &[String],
) -> Result<ContainerAllocateResponse> {
    let (response, manifest) = prepare(state, inventory, ids)?;
    let path = manifest_path(state, ids);
    write_manifest(&path, &manifest).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(response)
}

fn pairs<'a>(topology: &'a Topology, ids: &[String]) -> Result<Vec<&'a Pair>> {
    let pair = |id: &String| {
        topology
            .pair(id)
            .with_context(|| format!("the node has no pair {id:?}"))
    };
    ids.iter().map(pair).collect()
}

/// Whether Topo, and not another plugin of the same name, gave a container these devices.
fn was_issued(state: &Path, ids: &[String]) -> bool {
    manifest_path(state, ids).exists()
}

/// The manifest of these devices, if Topo gave them out.
pub fn issued(state: &Path, ids: &[String]) -> Option<Manifest> {
    read_manifest(&manifest_path(state, ids))
}

/// The manifest that a container's mount brings, if the kubelet put it there.
///
/// A pod can mount any file of the host's itself, and the runtime resolves links in the path. So the
/// kubelet's record of the container's devices decides, where that is readable.
pub fn recognise(
    state: &Path,
    mount: &nri::Mount,
    recorded: impl FnOnce() -> Option<Vec<Vec<String>>>,
) -> Option<Manifest> {
    let source = Path::new(&mount.source);
    let name = source
        .file_name()
        .filter(|_| mount.destination == MANIFEST_IN_CONTAINER)?;
    let own = state.join(FOLDER).join(name);
    let is_granted = match recorded() {
        Some(sets) => sets.iter().any(|ids| manifest_path(state, ids) == own),
        None => source == own,
    };
    is_granted.then(|| read_manifest(&own))?
}

/// The manifest that has the name of a mount's source.
pub fn mounted(state: &Path, mount: &nri::Mount) -> Option<Manifest> {
    read_manifest(
        &state
            .join(FOLDER)
            .join(Path::new(&mount.source).file_name()?),
    )
}

/// Writes the manifest of these held pairs again if it has been damaged.
pub fn mend(state: &Path, inventory: &Inventory, ids: &[String]) -> Result<()> {
    if was_issued(state, ids) && issued(state, ids).is_none() {
        warn!(?ids, "rewriting a damaged allocation manifest");
        issue(state, inventory, ids)?;
    }
    Ok(())
}

/// Removes the manifests of the sets of pairs that are not in `in_use`.
pub fn sweep<'a>(state: &Path, in_use: impl Iterator<Item = &'a Vec<String>>) -> Result<()> {
    let kept: BTreeSet<PathBuf> = in_use.map(|ids| manifest_path(state, ids)).collect();
    for entry in fs::read_dir(state.join(FOLDER)).into_iter().flatten() {
        let entry = entry?;
        let age = entry.metadata()?.modified()?.elapsed().unwrap_or_default();
        if age > GRACE && entry.file_type()?.is_file() && !kept.contains(&entry.path()) {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}

fn manifest_path(state: &Path, ids: &[String]) -> PathBuf {
    let set = join(BTreeSet::from_iter(ids), ",");
    let name = Uuid::new_v5(&Uuid::NAMESPACE_OID, set.as_bytes());
    state.join(FOLDER).join(format!("{name}.json"))
}

fn read_manifest(path: &Path) -> Option<Manifest> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

fn write_manifest(path: &Path, manifest: &Manifest) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    // The runtime makes a folder of a mount's source that someone has deleted.
    if path.is_dir() {
        fs::remove_dir(path)?;
    }
    replace_file(
        path,
        format!("{}\n", serde_json::to_string_pretty(manifest)?).as_bytes(),
    )?;
    // An unchanged file is not rewritten, and must not look abandoned.
    Ok(fs::File::open(path)?.set_modified(std::time::SystemTime::now())?)
}

fn response(
    inventory: &Inventory,
    grant: Grant,
    manifest: &Path,
    program: &Path,
) -> ContainerAllocateResponse {
    let on_host = |path: &str| format!("{}{path}", inventory.host_root.trim_end_matches('/'));
    let mount = |host_path, container_path: &str| Mount {
        container_path: container_path.to_owned(),
        host_path,
        read_only: true,
    };
    let device = |(container_path, host_path): (String, String)| DeviceSpec {
        container_path,
        host_path: on_host(&host_path),
        permissions: "rw".to_owned(),
    };
    let pairs = grant.manifest.pairs.iter();
    let cdi_names = pairs.filter_map(|pair| inventory.cdi_devices.get(&pair.id).cloned());

    let mut response = ContainerAllocateResponse {
        cdi_devices: cdi_names.map(|name| CdiDevice { name }).collect(),
        envs: grant.variables.into_iter().collect(),
        mounts: vec![mount(manifest.display().to_string(), MANIFEST_IN_CONTAINER)],
        devices: grant.devices.into_iter().map(device).collect(),
        ..ContainerAllocateResponse::default()
    };
    if program.is_file() {
        response
            .mounts
            .push(mount(program.display().to_string(), PROGRAM_IN_CONTAINER));
    }
    let of_driver = inventory.mounts.iter();
    response
        .mounts
        .extend(of_driver.map(|(place, source)| mount(on_host(source), place)));
    // Through NRI this becomes the set that the container is confined to.
    let slices = Some(&grant.manifest.cpus).filter(|cpus| !cpus.is_empty());
    response
        .envs
        .extend(slices.map(|cpus| (CPUS_VARIABLE.to_owned(), cpus.to_string())));
    if let Some(file) = &inventory.topology_file {
        response
            .mounts
            .push(mount(on_host(file), TOPOLOGY_FILE_IN_CONTAINER));
        let variable = (
            "NCCL_TOPO_FILE".to_owned(),
            TOPOLOGY_FILE_IN_CONTAINER.to_owned(),
        );
        response.envs.extend([variable]);
    }
    response
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use super::*;
    use crate::fixtures::inventory;

    #[test]
    fn only_old_manifests_that_nobody_holds_are_swept() {
        let (state, inventory) = (tempfile::tempdir().unwrap(), inventory("mi300x"));
        let state = state.path();
        let set = |index: usize| vec![inventory.topology.pairs[index].id.clone()];
        for index in 0..4 {
            issue(state, &inventory, &set(index)).unwrap();
        }
        for index in [0, 1, 2] {
            let file = fs::File::open(manifest_path(state, &set(index))).unwrap();
            file.set_modified(SystemTime::now() - 2 * GRACE).unwrap();
        }
        issue(state, &inventory, &set(2)).unwrap();

        sweep(state, [set(0)].iter()).unwrap();
        let left = [0, 1, 2, 3].map(|index| was_issued(state, &set(index)));
        assert_eq!(left, [true, false, true, true]);
    }

    #[test]
    fn a_manifest_counts_only_for_the_container_that_the_kubelet_gave_it_to() {
        let state = tempfile::tempdir().unwrap();
        let (state, ids) = (state.path(), vec!["0000:05:00.0".to_owned()]);
        let granted = issue(state, &inventory("mi300x"), &ids)
            .unwrap()
            .mounts
            .remove(0);
        let is_recognised = |source: &str, recorded: Option<Vec<Vec<String>>>| {
            let (destination, source) = (granted.container_path.clone(), source.to_owned());
            recognise(
                state,
                &nri::Mount {
                    destination,
                    source,
                    ..nri::Mount::default()
                },
                || recorded,
            )
            .is_some()
        };
        let through_a_link = format!("/data{}", granted.host_path);
        assert!(is_recognised(&through_a_link, Some(vec![ids.clone()])));
        assert!(is_recognised(&granted.host_path, None));
        assert!(!is_recognised(&granted.host_path, Some(vec![])));
        assert!(!is_recognised(&through_a_link, None));
    }

    #[test]
    fn a_pair_that_may_not_be_had_is_refused_with_the_cause() {
        const PAIR: &str = "0000:05:00.0";
        let refusal = |id: &str, change: fn(&mut Inventory, &mut AllocationTable)| {
            let (mut inventory, mut table) = (inventory("mi300x"), AllocationTable::default());
            change(&mut inventory, &mut table);
            let admitted = admit(
                &inventory,
                &table,
                AllocationApi::DevicePlugin,
                &[id.into()],
            );
            admitted.unwrap_err().to_string()
        };
        assert_eq!(refusal("nope", |_, _| {}), r#"the node has no pair "nope""#);
        let gone = "the node no longer offers pairs through the device plugin API";
        assert_eq!(
            refusal(PAIR, |inventory, _| inventory.allocating = false),
            gone
        );
        assert_eq!(
            refusal(PAIR, |inventory, _| inventory.api = AllocationApi::Dra),
            gone
        );
        let sick = |inventory: &mut Inventory, _: &mut AllocationTable| {
            let pair = &mut inventory.topology.pairs[0];
            (pair.healthy, pair.reason) = (false, Some("Xid 79".into()));
        };
        assert_eq!(
            refusal(PAIR, sick),
            "the pair 0000:05:00.0 is unhealthy: Xid 79"
        );
        assert_eq!(
            refusal(PAIR, |_, table| table.claimed = [PAIR.into()].into()),
            "the pair 0000:05:00.0 is unhealthy: a pod holds it through DRA"
        );
    }
}

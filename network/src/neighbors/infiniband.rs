//! Decides when each InfiniBand port's switch is asked.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use topo_topology::fabric::{Neighbor, NeighborTable};
use topo_topology::{LinkLayer, Nic, NicAddress, Port};

use super::infiniband_neighbor;
use crate::kernel::Namespace;

/// A port is also asked whenever it comes up, as it does after any work on its cable.
const INTERVAL: Duration = Duration::from_secs(600);
const FIRST_RETRY: Duration = Duration::from_secs(10);
/// A switch with a management key may log each question, so those grow rare: one in 11 hours.
const MOST_DOUBLINGS: u32 = 12;

pub struct Queries {
    root: PathBuf,
    host_namespace: PathBuf,
    /// Those with a link, by NIC and number.
    ports: BTreeMap<(NicAddress, u32), Schedule>,
}

#[derive(Default)]
struct Schedule {
    due: Duration,
    failures: u32,
}

impl Queries {
    pub fn new(root: PathBuf, host_namespace: PathBuf) -> Self {
        Self {
            root,
            host_namespace,
            ports: BTreeMap::new(),
        }
    }

    pub fn ask(&mut self, nics: &[Nic], table: &mut NeighborTable, now: Duration) {
        let mut before = std::mem::take(&mut self.ports);
        let is_here = |nic: &&Nic| nic.link_layer == Some(LinkLayer::Infiniband) && !nic.in_pod;
        let has_link = |port: &&Port| port.up == Some(true) || port.awaits_subnet_manager;
        for nic in nics.iter().filter(is_here) {
            for port in nic.ports.iter().filter(has_link) {
                let key = (nic.address.clone(), port.number);
                let mut schedule = before.remove(&key).unwrap_or_default();
                if schedule.due <= now {
                    let answer = self.query(nic, port.number);
                    schedule = schedule.after(answer.is_some(), now);
                    if let Some(neighbor) = answer {
                        let link = (nic.ports.len() > 1).then(|| port.number.to_string());
                        table.hear(
                            &nic.address,
                            Neighbor { link, ..neighbor },
                            2 * INTERVAL,
                            now,
                        );
                    }
                }
                self.ports.insert(key, schedule);
            }
        }
    }

    /// Whether the switch on that link can be asked.
    pub fn reach(&self, nic: &NicAddress, link: Option<&str>) -> bool {
        self.ports
            .keys()
            .any(|(own, port)| own == nic && link.is_none_or(|link| link == port.to_string()))
    }

    /// In the kernel's exclusive mode, a device opens only in the namespace that has it.
    fn query(&self, nic: &Nic, port: u32) -> Option<Neighbor> {
        let (device, port) = (
            device_of(&self.root, nic.rdma_device.as_ref()?, port)?,
            port.try_into().ok()?,
        );
        let host = Namespace::open(&self.host_namespace).ok()?;
        host.run(|| Ok(infiniband_neighbor(&device, port))).ok()?
    }
}

impl Schedule {
    fn after(self, is_answered: bool, now: Duration) -> Self {
        match is_answered {
            true => Self {
                due: now + INTERVAL,
                failures: 0,
            },
            false => Self {
                due: now + FIRST_RETRY * (1 << self.failures),
                failures: (self.failures + 1).min(MOST_DOUBLINGS),
            },
        }
    }
}

fn device_of(root: &Path, rdma_device: &str, port: u32) -> Option<PathBuf> {
    let entries = fs::read_dir(root.join("sys/class/infiniband_mad")).ok()?;
    let is_its = |entry: &fs::DirEntry| {
        let says = |file: &str, value: &str| {
            fs::read_to_string(entry.path().join(file)).is_ok_and(|it| it.trim() == value)
        };
        // To open the `issm` beside it would announce a subnet manager.
        entry.file_name().as_encoded_bytes().starts_with(b"umad")
            && says("ibdev", rdma_device)
            && says("port", &port.to_string())
    };
    Some(
        root.join("dev/infiniband")
            .join(entries.flatten().find(is_its)?.file_name()),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_port_is_asked_through_its_own_umad_device_and_never_through_issm() {
        let root = tempfile::tempdir().unwrap();
        for (name, device, port) in [
            ("issm1", "mlx5_1", 1),
            ("issm3", "mlx5_2", 1),
            ("umad0", "mlx5_10", 1),
            ("umad1", "mlx5_1", 1),
            ("umad2", "mlx5_1", 2),
        ] {
            let folder = root.path().join("sys/class/infiniband_mad").join(name);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("ibdev"), format!("{device}\n")).unwrap();
            fs::write(folder.join("port"), format!("{port}\n")).unwrap();
        }
        let found = [("mlx5_1", 1), ("mlx5_1", 2), ("mlx5_2", 1)]
            .map(|(device, port)| device_of(root.path(), device, port));
        assert_eq!(
            found,
            [Some("umad1"), Some("umad2"), None]
                .map(|name| Some(root.path().join("dev/infiniband").join(name?)))
        );
    }

    #[test]
    fn a_switch_that_never_answers_is_asked_ever_more_rarely() {
        let all = std::iter::successors(Some(Schedule::default()), |it| {
            Some(Schedule { ..*it }.after(false, it.due))
        });
        assert_eq!(
            all.take_while(|it| it.due < Duration::from_secs(86_400))
                .count(),
            14
        );
    }
}

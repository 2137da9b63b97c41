//! Control groups, v1 and v2 alike.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::{files, wait_for};

const MOUNT_POINT: &str = "/sys/fs/cgroup";

/// The v2 controllers that a kubelet uses.
const CONTROLLERS: [&str; 6] = ["cpu", "cpuset", "hugetlb", "io", "memory", "pids"];

/// One group, which is a directory in each of the machine's hierarchies.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Cgroup {
    places: Vec<Place>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place {
    /// The hierarchy's directory under `/sys/fs/cgroup`, such as `cpu,cpuacct`. Empty on v2.
    pub hierarchy: String,
    pub directory: PathBuf,
}

impl Cgroup {
    /// The group under which this process should make its own.
    pub fn base() -> Result<Self> {
        let mount_point = Path::new(MOUNT_POINT);
        // On v2 a group that holds processes cannot hand controllers down, so ours will not do.
        let places = if mount_point.join("cgroup.controllers").exists() {
            vec![Place {
                hierarchy: String::new(),
                directory: mount_point.to_owned(),
            }]
        } else {
            v1_places(mount_point, &files::read_text("/proc/self/cgroup")?)
        };
        ensure!(!places.is_empty(), "{MOUNT_POINT} holds no cgroups");
        Ok(Self { places })
    }

    pub fn child(&self, name: &str) -> Self {
        let mut child = self.clone();
        for place in &mut child.places {
            place.directory.push(name);
        }
        child
    }

    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// Creates the group in its parent, which must exist.
    pub fn create(&self) -> Result<()> {
        self.places.iter().try_for_each(|place| {
            let directory = &place.directory;
            let parent = directory.parent().context("a cgroup needs a parent")?;
            files::create_directory(directory)?;
            // A new v1 cpuset is empty, and accepts no process.
            if place.hierarchy.split(',').any(|name| name == "cpuset") {
                for file in ["cpuset.cpus", "cpuset.mems"] {
                    files::write(directory.join(file), files::read(parent.join(file))?)?;
                }
            }
            Ok(())
        })
    }

    /// Lets the group's children use the controllers. On v2, no process can join it afterwards.
    pub fn delegate(&self) -> Result<()> {
        let mut v2 = self.places.iter().filter(|p| p.hierarchy.is_empty());
        v2.try_for_each(|place| delegate_controllers(&place.directory))
    }

    /// The files that a process writes `0` to in order to join.
    pub fn membership_files(&self) -> impl Iterator<Item = PathBuf> {
        self.places.iter().map(|p| p.directory.join("cgroup.procs"))
    }

    /// The live processes of the group itself. A group that does not exist has none.
    pub fn processes(&self) -> BTreeSet<Pid> {
        let directories = self.places.iter().map(|place| &place.directory);
        directories.flat_map(|d| processes_in(d)).collect()
    }

    /// Those of the groups below it too.
    pub fn all_processes(&self) -> BTreeSet<Pid> {
        let mut directories = Vec::new();
        self.places
            .iter()
            .for_each(|place| list_deepest_first(&place.directory, &mut directories));
        directories.iter().flat_map(|it| processes_in(it)).collect()
    }

    /// Kills all processes in and below the group, and removes it, or as much of it as exists.
    pub fn destroy(&self) -> Result<()> {
        wait_for("the cgroups to empty", Duration::from_secs(60), || {
            let mut directories = Vec::new();
            for place in &self.places {
                list_deepest_first(&place.directory, &mut directories);
            }
            for directory in &directories {
                for pid in processes_in(directory) {
                    // It may have ended by itself.
                    let _ = kill(pid, Signal::SIGKILL);
                }
                // runc freezes a container while it updates it, and on v1 the frozen cannot die.
                let freezer = directory.join("freezer.state");
                if freezer.exists() {
                    files::write(freezer, "THAWED")?;
                }
            }
            directories.iter().try_for_each(|directory| {
                fs::remove_dir(directory)
                    .with_context(|| format!("cannot remove {}", directory.display()))
            })
        })
    }
}

/// This process's own group in each mounted hierarchy, so that its limits cover the cluster too.
fn v1_places(mount_point: &Path, memberships: &str) -> Vec<Place> {
    let place = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let hierarchy = match controllers.trim_start_matches("name=") {
            "" => "unified",
            name => name,
        };
        let root = mount_point.join(hierarchy);
        // In a container, the mount may begin at the process's group.
        let directory = [root.join(path.trim_start_matches('/')), root]
            .into_iter()
            .find(|directory| directory.is_dir())?;
        Some(Place {
            hierarchy: hierarchy.to_owned(),
            directory,
        })
    };
    memberships.lines().filter_map(place).collect()
}

fn delegate_controllers(parent: &Path) -> Result<()> {
    let available = files::read_text(parent.join("cgroup.controllers"))?;
    let request: String = available
        .split_whitespace()
        .filter(|name| CONTROLLERS.contains(name))
        .map(|name| format!("+{name} "))
        .collect();
    files::write(parent.join("cgroup.subtree_control"), request)
}

fn processes_in(directory: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    let pids = list.lines().filter_map(|line| line.parse().ok());
    // A process of a foreign pid namespace is listed as 0, which `kill` takes for our own group.
    pids.filter(|&pid| pid > 0).map(Pid::from_raw).collect()
}

fn list_deepest_first(directory: &Path, list: &mut Vec<PathBuf>) {
    let Ok(entries) = fs::read_dir(directory) else {
        return;
    };
    for entry in entries.flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            list_deepest_first(&entry.path(), list);
        }
    }
    list.push(directory.to_owned());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn v1_groups_go_below_the_callers_own() {
        let root = tempfile::tempdir().unwrap();
        for directory in ["cpu,cpuacct/job", "systemd", "unified/job"] {
            files::create_directory(root.path().join(directory)).unwrap();
        }
        let memberships = "3:cpu,cpuacct:/job\n2:rdma:/\n1:name=systemd:/hidden\n0::/job\n";
        let found: Vec<_> = v1_places(root.path(), memberships)
            .into_iter()
            .map(|place| place.directory)
            .collect();
        let expected = ["cpu,cpuacct/job", "systemd", "unified/job"];
        assert_eq!(found, expected.map(|path| root.path().join(path)));
    }

    #[test]
    fn v2_hands_down_only_controllers_that_exist_and_matter() {
        let parent = tempfile::tempdir().unwrap();
        files::write(parent.path().join("cgroup.controllers"), "cpu rdma pids\n").unwrap();
        delegate_controllers(parent.path()).unwrap();
        let request = files::read_text(parent.path().join("cgroup.subtree_control"));
        assert_eq!(request.unwrap(), "+cpu +pids ");
    }
}

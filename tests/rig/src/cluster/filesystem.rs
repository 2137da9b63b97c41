//! A host's view of the files: the real machine's, but for the places where daemons write.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sched::CloneFlags;
use nix::unistd::sethostname;

use super::{Host, MACHINE_ROOT, node_config};
use crate::linux::Cgroup;
use crate::{digest, files};

/// A node keeps its own in the cluster's state directory.
pub const ON_DISK: [&str; 2] = ["/var/lib", "/var/log"];

/// These show the real machine's files, and keep changes in memory.
const OVERLAID: [&str; 2] = ["/etc", "/opt"];

const SCRATCH: &str = "/run/rig";

/// A kubelet sets these, and no namespace confines them.
const GLOBAL_SYSCTLS: [&str; 6] = [
    "kernel/keys/root_maxbytes",
    "kernel/keys/root_maxkeys",
    "kernel/panic",
    "kernel/panic_on_oops",
    "vm/overcommit_memory",
    "vm/panic_on_oom",
];

/// Refuses a directory that hosts need but would not see as it is.
pub fn check_visible(directory: &Path) -> Result<()> {
    for private in ON_DISK.into_iter().chain(OVERLAID).chain(["/run"]) {
        ensure!(
            !directory.starts_with(private),
            "{} lies in {private}, of which each node has its own: \
             point XDG_STATE_HOME and XDG_CACHE_HOME elsewhere",
            directory.display()
        );
    }
    Ok(())
}

pub fn set_up(host: &Host) -> Result<()> {
    let kinds = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS;
    host.namespaces.visit(kinds, || {
        mount_new("tmpfs", "/run", "mode=755")?;
        replace_sys(&host.cgroup)?;
        OVERLAID.into_iter().try_for_each(overlay)?;
        write_identity(host)?;
        if host.is_node() {
            mount_disk(host)?;
            cover_global_sysctls()?;
            node_config::write(host)?;
        }
        // For pods' mount propagation. The tie to the real machine stays cut.
        change("/", MsFlags::MS_REC | MsFlags::MS_SHARED)
    })
}

/// A new sysfs lists the host's own network devices, and its cgroups begin at the host's own.
fn replace_sys(cgroup: &Cgroup) -> Result<()> {
    let sys = Path::new(SCRATCH).join("sys");
    let cgroups = sys.join("fs/cgroup");
    mount_new("sysfs", &sys, "")?;
    if cgroup.places().iter().any(|p| !p.hierarchy.is_empty()) {
        mount_new("tmpfs", &cgroups, "mode=755")?;
    }
    for place in cgroup.places() {
        bind_directory(&place.directory, &cgroups.join(&place.hierarchy))?;
        if place.hierarchy.contains(',') {
            for controller in place.hierarchy.split(',') {
                symlink(&place.hierarchy, cgroups.join(controller))?;
            }
        }
    }
    umount2("/sys", MntFlags::MNT_DETACH).context("cannot unmount /sys")?;
    mount_from(&sys, Path::new("/sys"), MsFlags::MS_MOVE)
}

fn overlay(directory: &str) -> Result<()> {
    let [upper, work] = ["upper", "work"].map(|part| format!("{SCRATCH}{directory}/{part}"));
    files::create_directory(&upper)?;
    files::create_directory(&work)?;
    let options = format!("lowerdir={directory},upperdir={upper},workdir={work}");
    mount_new("overlay", directory, &options)
}

fn write_identity(host: &Host) -> Result<()> {
    let name = host.name();
    sethostname(name).context("cannot set the host name")?;
    let id = digest::sha256(host.directory.as_os_str().as_encoded_bytes());
    for (path, contents) in [
        (
            "/etc/hosts",
            format!("127.0.0.1 localhost\n{} {name}\n", host.address()),
        ),
        ("/etc/machine-id", format!("{}\n", &id[..32])),
        ("/etc/resolv.conf", "nameserver 127.0.0.1\n".to_owned()),
    ] {
        // It may be a link that leads out of the overlay.
        if Path::new(path).is_symlink() {
            fs::remove_file(path).with_context(|| format!("cannot remove {path}"))?;
        }
        files::write(path, contents)?;
    }
    Ok(())
}

fn mount_disk(node: &Host) -> Result<()> {
    for directory in ON_DISK.into_iter().chain([MACHINE_ROOT]) {
        let source = node.path(directory);
        files::create_directory(&source)?;
        bind_directory(&source, Path::new(directory))?;
        // Drops the `nodev` and `noexec` that a home directory may be mounted with.
        change(directory, MsFlags::MS_BIND | MsFlags::MS_REMOUNT)?;
    }
    Ok(())
}

fn cover_global_sysctls() -> Result<()> {
    GLOBAL_SYSCTLS.into_iter().try_for_each(|name| {
        let real = Path::new("/proc/sys").join(name);
        let copy = Path::new(SCRATCH).join("sysctl").join(name);
        files::write(&copy, files::read(&real)?)?;
        mount_from(&copy, &real, MsFlags::MS_BIND)
    })
}

fn mount_new(kind: &str, target: impl AsRef<Path>, options: &str) -> Result<()> {
    let target = target.as_ref();
    files::create_directory(target)?;
    nix::mount::mount(
        Some(kind),
        target,
        Some(kind),
        MsFlags::empty(),
        Some(options),
    )
    .with_context(|| format!("cannot mount {kind} on {}", target.display()))
}

fn bind_directory(source: &Path, target: &Path) -> Result<()> {
    files::create_directory(target)?;
    mount_from(source, target, MsFlags::MS_BIND)
}

fn mount_from(source: &Path, target: &Path, flags: MsFlags) -> Result<()> {
    nix::mount::mount(Some(source), target, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("cannot mount {} on {}", source.display(), target.display()))
}

fn change(target: &str, flags: MsFlags) -> Result<()> {
    nix::mount::mount(None::<&str>, target, None::<&str>, flags, None::<&str>)
        .with_context(|| format!("cannot change the mount on {target}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_home_that_nodes_would_hide_is_refused() {
        assert!(check_visible(Path::new("/var/lib/ci/.cache/topo")).is_err());
        check_visible(Path::new("/var/library/topo")).unwrap();
    }
}

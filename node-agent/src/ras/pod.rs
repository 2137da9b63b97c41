//! A pod's processes, as the host's /proc shows them.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Bounds the search for a socket among those of the host, and among a pod's open files.
const MAX_ENTRIES: usize = 100_000;

/// One process of a pod.
#[derive(Clone)]
pub struct PodProcess {
    host_proc: PathBuf,
    folder: PathBuf,
    pod_uid: String,
}

impl PodProcess {
    pub fn find(host_proc: &Path, pod_uid: &str) -> Option<Self> {
        Self::all(host_proc, pod_uid).next()
    }

    fn all(host_proc: &Path, pod_uid: &str) -> impl Iterator<Item = Self> {
        let entries = fs::read_dir(host_proc).into_iter().flatten().flatten();
        let processes = entries.filter(|entry| {
            entry
                .file_name()
                .as_encoded_bytes()
                .iter()
                .all(u8::is_ascii_digit)
        });
        let process = |entry: fs::DirEntry| Self {
            host_proc: host_proc.to_owned(),
            folder: entry.path(),
            pod_uid: pod_uid.to_owned(),
        };
        processes.map(process).filter(Self::exists)
    }

    /// Its ID may have gone to another pod's process.
    pub fn exists(&self) -> bool {
        let cgroups = fs::read_to_string(self.folder.join("cgroup")).unwrap_or_default();
        cgroups
            .lines()
            .find_map(pod_of)
            .is_some_and(|uid| uid == self.pod_uid)
    }

    /// Moves this thread into its network namespace.
    pub fn enter_network(&self) -> io::Result<()> {
        let namespace = File::open(self.folder.join("ns/net"))?;
        self.exists().then_some(()).ok_or(io::ErrorKind::NotFound)?;
        Ok(move_into_link_name_space(
            namespace.as_fd(),
            Some(LinkNameSpaceType::Network),
        )?)
    }

    /// True also if that cannot be told.
    pub fn has_host_network(&self) -> bool {
        let namespace = |process: &Path| fs::read_link(process.join("ns/net")).ok();
        namespace(&self.folder)
            .zip(namespace(&self.host_proc.join("1")))
            .is_none_or(|(own, hosts)| own == hosts)
    }

    /// Whether a process of this pod holds the other end of a connection on the loopback interface.
    pub fn has_accepted(&self, stream: &TcpStream) -> bool {
        self.other_end(stream).is_some_and(|socket| {
            let files = Self::all(&self.host_proc, &self.pod_uid)
                .flat_map(|it| fs::read_dir(it.folder.join("fd")))
                .flatten()
                .flatten();
            files
                .take(MAX_ENTRIES)
                .any(|file| fs::read_link(file.path()).is_ok_and(|target| target == socket))
        })
    }

    /// As a link in /proc names it.
    fn other_end(&self, stream: &TcpStream) -> Option<PathBuf> {
        let (server, own) = (stream.peer_addr().ok()?, stream.local_addr().ok()?);
        let table =
            File::open(
                self.folder
                    .join(if own.is_ipv4() { "net/tcp" } else { "net/tcp6" }),
            )
            .ok()?;
        let [server, own] = [server, own].map(|end| format!(":{:04X}", end.port()));
        BufReader::new(table)
            .lines()
            .map_while(Result::ok)
            .take(MAX_ENTRIES)
            .find_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
                [_, local, remote, "01", _, _, _, _, _, inode, ..]
                    if local.ends_with(&server) && remote.ends_with(&own) =>
                {
                    Some(format!("socket:[{inode}]").into())
                }
                _ => None,
            })
    }
}

/// The kubelet names a pod's cgroup `podUID`, or under systemd `…-podUID.slice` with underscores. A pod can
/// make cgroups only below its own, so the first such name counts.
fn pod_of(line: &str) -> Option<String> {
    // CRI-O keeps its monitor in the pod's cgroup, and in the host's namespaces.
    (!line.contains("/crio-conmon-")).then_some(())?;
    line.split('/').find_map(|name| {
        let uid = match name.strip_suffix(".slice") {
            Some(unit) => unit.rsplit_once("-pod")?.1,
            None => name.strip_prefix("pod")?,
        };
        let is_uid = uid.len() >= 32
            && uid
                .bytes()
                .all(|byte| byte.is_ascii_hexdigit() || b"-_".contains(&byte));
        is_uid.then(|| uid.replace('_', "-"))
    })
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::unix::fs::symlink;

    use super::*;

    const UID: &str = "0b6f1c3e-52aa-4d0e-9c41-7e2d8a90f1b3";
    const OTHER: &str = "ffffffff-52aa-4d0e-9c41-7e2d8a90f1b3";

    #[test]
    fn a_process_is_in_the_pod_that_its_cgroup_names_first() {
        let unit = UID.replace('-', "_");
        for line in [
            format!("4:memory:/kubepods/burstable/pod{UID}/3f9a/pod{OTHER}"),
            format!(
                "0::/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{unit}.slice/crio-3f9a.scope"
            ),
            format!("0::/../../kubepods-pod{unit}.slice/cri-containerd-3f9a.scope"),
        ] {
            assert_eq!(pod_of(&line).as_deref(), Some(UID), "{line}");
        }
        assert_eq!(pod_of("0::/system.slice/podman"), None);
        assert_eq!(
            pod_of(&format!("0::/kubepods/pod{UID}/crio-conmon-3f9a")),
            None
        );
    }

    #[test]
    fn a_connection_is_the_pods_only_if_one_of_its_processes_has_accepted_it() {
        let host_proc = tempfile::tempdir().unwrap();
        let add = |pid: &str, uid: &str, shared: &[&str]| {
            let folder = host_proc.path().join(pid);
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("cgroup"), format!("0::/kubepods/pod{uid}\n")).unwrap();
            shared.iter().for_each(|name| {
                symlink(Path::new("/proc/self").join(name), folder.join(name)).unwrap()
            });
            PodProcess::find(host_proc.path(), uid).unwrap()
        };
        let (own, other) = (add("7", UID, &["net", "fd"]), add("8", OTHER, &["net"]));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        assert!(!own.has_accepted(&stream));
        let _accepted = listener.accept().unwrap();
        assert!(own.has_accepted(&stream) && !other.has_accepted(&stream));
    }
}

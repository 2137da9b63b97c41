//! Creates a set of namespaces, and puts commands and threads into it.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::{panic, thread};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::libc;
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{Pid, chdir, write};

use super::{Cgroup, fork};

const ALL: CloneFlags = CloneFlags::CLONE_NEWCGROUP
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWUTS);

const NONE: Option<&CStr> = None;

/// How a command relates to whoever spawns it.
#[derive(Clone, Copy)]
pub enum Attachment {
    /// Like any child process.
    Child,
    /// It seems to exit as soon as it has started, and lives on as a child of the init.
    Daemon,
}

/// The namespaces of an init process. They end with it.
#[derive(Clone, Debug)]
pub struct Namespaces {
    init: Pid,
    /// Unlike the number, this never comes to mean another process.
    pidfd: Arc<OwnedFd>,
}

impl Namespaces {
    /// Makes `command` start as the detached init of new namespaces. It lives in `leaf` and takes
    /// `root` for the root of all cgroups.
    pub fn prepare_init(command: &mut Command, root: &Cgroup, leaf: &Cgroup) {
        let (root, leaf) = (Membership::of(root), Membership::of(leaf));
        before_exec(command, move || {
            root.join()?;
            unshare(ALL)?;
            leaf.join()?;
            // From here on no mount reaches the real machine.
            let private = MsFlags::MS_REC | MsFlags::MS_PRIVATE;
            mount(NONE, c"/", NONE, private, NONE)?;
            fork::fork_and_detach()?;
            fork::reap_children_automatically()?;
            let proc = Some(c"proc");
            mount(proc, c"/proc", proc, MsFlags::empty(), NONE)
        });
    }

    pub fn of(init: Pid) -> Result<Self> {
        // SAFETY: the call takes no pointers.
        let result = unsafe { libc::syscall(libc::SYS_pidfd_open, init.as_raw(), 0) };
        let fd = Errno::result(result).with_context(|| format!("cannot open process {init}"))?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        let pidfd = Arc::new(unsafe { OwnedFd::from_raw_fd(fd as i32) });
        Ok(Self { init, pidfd })
    }

    pub fn init(&self) -> Pid {
        self.init
    }

    /// Makes `command` run in the namespaces and in `cgroup`. The caller's threads stay put.
    pub fn prepare(&self, command: &mut Command, cgroup: &Cgroup, attachment: Attachment) {
        let (pidfd, cgroup) = (self.pidfd.clone(), Membership::of(cgroup));
        before_exec(command, move || {
            cgroup.join()?;
            enter_in_same_directory(&pidfd)?;
            match attachment {
                Attachment::Child => fork::fork_and_relay(),
                // The first fork enters the pid namespace. The second leaves an orphan in there.
                Attachment::Daemon => {
                    fork::fork_and_detach().and_then(|()| fork::fork_and_detach())
                }
            }
        });
    }

    /// Does `work` on a thread that is in the namespaces of the given `kinds`.
    pub fn visit<T: Send>(
        &self,
        kinds: CloneFlags,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let visitor = || {
            // Threads share their root directory, which a mount namespace replaces.
            unshare(CloneFlags::CLONE_FS)
                .and_then(|()| setns(&self.pidfd, kinds))
                .with_context(|| format!("cannot enter the namespaces of process {}", self.init))?;
            work()
        };
        thread::scope(|scope| scope.spawn(visitor).join())
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }
}

/// A cgroup in a form that can be joined without allocating.
struct Membership(Vec<CString>);

impl Membership {
    fn of(cgroup: &Cgroup) -> Self {
        // A path with a NUL becomes an empty one, which fails to open.
        let c_string = |bytes| CString::new(bytes).unwrap_or_default();
        let paths = cgroup.membership_files();
        Self(
            paths
                .map(|p| c_string(p.into_os_string().into_vec()))
                .collect(),
        )
    }

    fn join(&self) -> nix::Result<()> {
        self.0.iter().try_for_each(|path| {
            let flags = OFlag::O_WRONLY | OFlag::O_CLOEXEC;
            write(open(path.as_c_str(), flags, Mode::empty())?, b"0").map(drop)
        })
    }
}

/// Entering a mount namespace leads to its root. The process stays there only if its working
/// directory does not exist inside.
fn enter_in_same_directory(pidfd: &OwnedFd) -> nix::Result<()> {
    let mut buffer = [0u8; libc::PATH_MAX as usize];
    // SAFETY: the length is that of the buffer. On failure it stays an empty string.
    unsafe { libc::syscall(libc::SYS_getcwd, buffer.as_mut_ptr(), buffer.len()) };
    setns(pidfd, ALL)?;
    if let Ok(directory) = CStr::from_bytes_until_nul(&buffer) {
        let _ = chdir(directory);
    }
    Ok(())
}

fn before_exec(command: &mut Command, step: impl Fn() -> nix::Result<()> + Send + Sync + 'static) {
    // SAFETY: the steps in this file make system calls on data prepared before the fork. They
    // neither allocate nor lock.
    unsafe { command.pre_exec(move || Ok(step()?)) };
}

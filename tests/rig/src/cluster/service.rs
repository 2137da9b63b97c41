//! Starts and stops a host's daemons. Nothing restarts one that ends, so a crash gets noticed.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::host::SYSTEM_PATH;
use super::{Daemon, Host, PATIENCE};
use crate::linux::Attachment;
use crate::{Run, files, wait_for};

impl Host {
    /// Starts a daemon unless it runs, and returns when it serves.
    pub fn start(&self, daemon: Daemon) -> Result<()> {
        self.launch(daemon)?;
        self.wait_until_serving(daemon)
    }

    /// Ends a daemon if it runs. Pods keep running.
    pub fn stop(&self, daemon: Daemon) -> Result<()> {
        match daemon {
            // Asked politely, these wait up to a minute for their clients' watches to end.
            Daemon::ApiServer | Daemon::Etcd => self.kill(daemon),
            _ => self.end(daemon, Signal::SIGTERM),
        }
    }

    /// Ends a daemon as a crash would.
    pub fn kill(&self, daemon: Daemon) -> Result<()> {
        self.end(daemon, Signal::SIGKILL)
    }

    /// Cuts a node's power: every process ends, and the runtime loses what it kept in memory.
    /// Unlike a real boot, the next start has the same boot ID.
    pub fn power_off(&self) -> Result<()> {
        self.kill(Daemon::Kubelet)?;
        self.kill(Daemon::Containerd)?;
        self.cgroup.child("kubepods").destroy()?;
        self.system_cgroup().destroy()?;
        self.system_cgroup().create()?;
        let forget = "cut -d' ' -f2 /proc/mounts | grep -E '^/run/(containerd|netns)/' \
            | xargs -r umount -l; rm -rf /run/containerd /run/netns /run/nri";
        self.command("sh").args(["-c", forget]).run().map(drop)
    }

    /// Stops every daemon and container of a node, as a hung kernel would, or lets them go on.
    pub fn freeze(&self, is_frozen: bool) {
        let signal = if is_frozen {
            Signal::SIGSTOP
        } else {
            Signal::SIGCONT
        };
        for pid in [self.system_cgroup(), self.cgroup.child("kubepods")]
            .iter()
            .flat_map(|cgroup| cgroup.all_processes())
        {
            // It may just have ended.
            let _ = kill(pid, signal);
        }
    }

    /// Starts a node that is off.
    pub fn power_on(&self) -> Result<()> {
        self.start(Daemon::Containerd)?;
        // It ends if containerd, which already answers, is still going through its old containers.
        wait_for("the kubelet", PATIENCE, || self.start(Daemon::Kubelet))?;
        self.start(Daemon::KubeProxy)
    }

    fn end(&self, daemon: Daemon, signal: Signal) -> Result<()> {
        let Some(pid) = self.process(daemon)? else {
            return Ok(());
        };
        kill(pid, signal).with_context(|| format!("cannot stop {daemon}"))?;
        wait_for(
            &format!("{daemon} to stop"),
            Duration::from_secs(60),
            || {
                let running = Path::new(&format!("/proc/{pid}")).exists();
                ensure!(!running, "it is still process {pid}");
                Ok(())
            },
        )
    }

    /// Stops a daemon and starts it again.
    pub fn restart(&self, daemon: Daemon) -> Result<()> {
        self.stop(daemon)?;
        self.start(daemon)
    }

    /// Restarts a daemon with a further argument, which it keeps.
    pub fn restart_with(&self, daemon: Daemon, argument: &str) -> Result<()> {
        files::write(self.further_argument(daemon), argument)?;
        self.restart(daemon)
    }

    fn further_argument(&self, daemon: Daemon) -> PathBuf {
        self.directory.join(format!("{daemon}.argument"))
    }

    /// The file that holds a daemon's output, seen from outside.
    pub fn log(&self, daemon: Daemon) -> PathBuf {
        self.directory.join(format!("log/{daemon}.log"))
    }

    pub(super) fn launch(&self, daemon: Daemon) -> Result<()> {
        if self.process(daemon)?.is_some() {
            return Ok(());
        }
        let tools = &self.plan.tools;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log(daemon));
        let log = log.with_context(|| format!("cannot open the log of {daemon}"))?;
        let mut command = self.bare_command(tools.program(daemon.program()), Attachment::Daemon);
        command
            .args(daemon.arguments(self))
            .args(fs::read_to_string(self.further_argument(daemon)))
            .env_clear()
            .env("PATH", format!("{}:{SYSTEM_PATH}", tools.bin().display()))
            // These Go programs then collect their garbage less often.
            .env("GOGC", "300")
            // With 5,000 nodes, the API server's garbage would fill the machine.
            .env("GOMEMLIMIT", "16GiB")
            // For the nft that it runs.
            .envs((daemon == Daemon::KubeProxy).then(|| ("LD_LIBRARY_PATH", tools.lib())))
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .run()
            .map(drop)
    }

    pub(super) fn wait_until_serving(&self, daemon: Daemon) -> Result<()> {
        let what = format!("{daemon} on {}", self.name());
        let log = self.log(daemon);
        let alive = wait_for(&what, PATIENCE, || match self.process(daemon)? {
            Some(_) => daemon.probe(self).run().map(|_| true),
            None => Ok(false),
        });
        if alive.with_context(|| format!("see {}", log.display()))? {
            return Ok(());
        }
        let output = files::read_text(&log)?;
        let last_words = output.lines().last().unwrap_or_default();
        Err(anyhow!(
            "{what} ended: {last_words} (see {})",
            log.display()
        ))
    }

    fn process(&self, daemon: Daemon) -> Result<Option<Pid>> {
        ensure!(
            daemon.runs_on_nodes() == self.is_node(),
            "{daemon} does not belong on {}",
            self.name()
        );
        let identity = |path: &Path| fs::metadata(path).ok().map(|m| (m.dev(), m.ino()));
        let path = self.plan.tools.program(daemon.program());
        let program = identity(&path).with_context(|| format!("{} is gone", path.display()))?;
        let mut processes = self.system_cgroup().processes().into_iter();
        Ok(processes.find(|pid| identity(Path::new(&format!("/proc/{pid}/exe"))) == Some(program)))
    }
}

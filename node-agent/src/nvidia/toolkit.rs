//! Runs the host's `nvidia-ctk`.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use topo_topology::printable;
use topo_topology::read::NVIDIA_DRIVER_ROOTS;
use wait_timeout::ChildExt;

use crate::host::Host;

/// Where the GPU Operator puts it, and where packages do.
const PROGRAMS: [&str; 3] = [
    "/usr/local/nvidia/toolkit/nvidia-ctk",
    "/usr/bin/nvidia-ctk",
    "/usr/local/bin/nvidia-ctk",
];
const TIMEOUT: Duration = Duration::from_secs(60);

/// A CDI spec of the kind `topo.io/nvidia`, with a device for each GPU's UUID.
pub fn generate_spec(host: &Host) -> Result<Vec<u8>> {
    let program = PROGRAMS.iter().find(|program| host.find(program).is_some());
    let program = program.context("the node has no nvidia-ctk")?;
    let has_driver = |root: &&str| host.find(&format!("{root}/usr/bin/nvidia-smi")).is_some();
    let driver_root = NVIDIA_DRIVER_ROOTS
        .into_iter()
        .find(has_driver)
        .filter(|root| !root.is_empty());

    let mut command = Command::new(program);
    command.args([
        "cdi",
        "generate",
        "--format=json",
        "--vendor=topo.io",
        "--class=nvidia",
    ]);
    command.arg("--device-name-strategy=uuid");
    command.arg(format!("--driver-root={}", driver_root.unwrap_or("/")));
    command.env_clear().env(
        "PATH",
        "/usr/local/nvidia/toolkit:/usr/sbin:/usr/bin:/sbin:/bin",
    );
    enter_root(&mut command, host)?;
    output(command)
}

/// The program needs the host's libraries, and must write the host's paths into the spec.
#[expect(unsafe_code)]
fn enter_root(command: &mut Command, host: &Host) -> io::Result<()> {
    let root = File::open(&host.mount)?;
    let enter = move || {
        rustix::process::fchdir(&root)?;
        Ok(rustix::process::chroot(c".")?)
    };
    // SAFETY: between fork and exec, the closure makes two system calls and allocates nothing.
    unsafe { command.pre_exec(enter) };
    Ok(())
}

fn output(mut command: Command) -> Result<Vec<u8>> {
    // Files in memory, as pipes would fill up while nobody reads them.
    let buffer = || memfd_create("nvidia-ctk", MemfdFlags::CLOEXEC).map(File::from);
    let (stdout, stderr) = (buffer()?, buffer()?);
    command
        .stdin(Stdio::null())
        .stdout(stdout.try_clone()?)
        .stderr(stderr.try_clone()?);
    let mut child = command.spawn().context("nvidia-ctk does not start")?;
    let Some(status) = child.wait_timeout(TIMEOUT)? else {
        child.kill()?;
        // A process that is stuck in the driver does not die at once.
        std::thread::spawn(move || child.wait());
        bail!("nvidia-ctk does not finish");
    };
    ensure!(
        status.success(),
        "nvidia-ctk failed: {}",
        last_line(&content(stderr)?)
    );
    Ok(content(stdout)?)
}

fn content(mut file: File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut content)?;
    Ok(content)
}

/// Without the time that the toolkit's log lines start with, which would make each failure news.
fn last_line(log: &[u8]) -> String {
    let log = String::from_utf8_lossy(log);
    let line = log
        .trim()
        .lines()
        .next_back()
        .unwrap_or("it gave no reason");
    let message = line.split_once("msg=").map_or(line, |(_, message)| message);
    printable(&message.chars().take(300).collect::<String>())
}

//! Boots an emulated server with a real kernel, and runs one program in it as root.
//!
//! `topo-guest-boot PROGRAM [FILE…]` puts the files in the guest's `/job`, passes on what the
//! program prints, and ends with its exit status.

mod apt;
mod server;
mod system;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use topo_rig::wait_for;

use crate::system::System;

const TIME_LIMIT: Duration = Duration::from_secs(3600);
/// The last one tells the checks that they are in the guest.
const KERNEL_OPTIONS: &str = "console=ttyS0 quiet panic=-1 mitigations=off topo.guest";

fn main() -> Result<ExitCode> {
    let paths: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let (program, files) = paths
        .split_first()
        .context("usage: topo-guest-boot PROGRAM [FILE…]")?;
    let system = System::fetch()?;

    let job = tempfile::tempdir()?;
    let job = job.path();
    copy(program, &job.join("main"))?;
    for file in files {
        copy(file, &job.join(file.file_name().unwrap_or_default()))?;
    }

    eprintln!("booting the guest");
    let mut qemu = emulator(&system, job)?.spawn()?;
    let ended = wait_for("the guest to end", TIME_LIMIT, || {
        qemu.try_wait()?.context("it still runs")
    });
    qemu.kill()?;
    let status = ended.and_then(|_| exit_status(job));
    status.with_context(|| format!("the guest failed:\n{}", last_words(job)))
}

fn copy(from: &Path, to: &Path) -> Result<u64> {
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))
}

/// The first serial port is the kernel's console, and the second is the program's.
fn emulator(system: &System, job: &Path) -> Result<Command> {
    let mut qemu = system.emulator();
    qemu.arg("-kernel").arg(system.kernel());
    qemu.arg("-initrd").arg(system.initramfs());
    qemu.args(["-append", KERNEL_OPTIONS]);
    qemu.args(["-serial", "file:console.log", "-serial", "stdio"]);
    qemu.args(["-virtfs", &(share("root", &system.root()) + ",readonly=on")]);
    qemu.args(["-virtfs", &share("job", job)]);
    // Last, or QEMU would plug the shared folders into the server's switches.
    qemu.args(server::options());
    qemu.current_dir(job).stdin(Stdio::null());
    qemu.stderr(File::create(job.join("qemu.log"))?);
    Ok(qemu)
}

fn share(tag: &str, folder: &Path) -> String {
    let path = folder.to_string_lossy().replace(',', ",,");
    format!("local,path={path},mount_tag={tag},security_model=none,multidevs=remap")
}

fn exit_status(job: &Path) -> Result<ExitCode> {
    let status = fs::read_to_string(job.join("status")).context("the program did not end")?;
    Ok(status.trim().parse::<u8>()?.into())
}

/// The end of the emulator's and the kernel's logs.
fn last_words(job: &Path) -> String {
    let logs = ["qemu.log", "console.log"].map(|name| fs::read(job.join(name)).unwrap_or_default());
    let text = String::from_utf8_lossy(&logs.concat()).into_owned();
    let is_news = |line: &&str| !line.contains("TCG doesn't support");
    let lines: Vec<&str> = text.lines().filter(is_news).collect();
    lines[lines.len().saturating_sub(40)..].join("\n")
}

//! Runs a program that calls into the GPU driver, and so may never return.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{MemfdFlags, memfd_create};
use topo_topology::printable;
use wait_timeout::ChildExt;

/// Without persistence mode, the driver takes seconds per GPU to start.
const TIMEOUT: Duration = Duration::from_secs(40);

#[derive(Default)]
pub struct Runner {
    /// A process that is stuck in the driver outlives its killing. No other is started beside it.
    killed: Option<Child>,
}

impl Runner {
    /// What the program prints. Errors call it `name`.
    pub fn output(&mut self, name: &str, mut command: Command) -> Result<Vec<u8>> {
        self.killed
            .take_if(|child| !matches!(child.try_wait(), Ok(None)));
        ensure!(self.killed.is_none(), "{name} does not answer");

        // Files in memory, as pipes would fill up while nobody reads them.
        let buffer = || memfd_create("output", MemfdFlags::CLOEXEC).map(File::from);
        let (stdout, stderr) = (buffer()?, buffer()?);
        command
            .stdin(Stdio::null())
            .stdout(stdout.try_clone()?)
            .stderr(stderr.try_clone()?);
        let mut child = command
            .spawn()
            .with_context(|| format!("{name} does not start"))?;
        let Some(status) = child.wait_timeout(TIMEOUT)? else {
            self.killed.insert(child).kill()?;
            bail!("{name} does not answer");
        };
        ensure!(
            status.success(),
            "{name} failed: {}",
            last_line(&content(stderr)?).unwrap_or(status.to_string())
        );
        Ok(content(stdout)?)
    }
}

fn content(mut file: File) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut content)?;
    Ok(content)
}

/// Without the time that the toolkit's log lines start with, which would make each failure news.
fn last_line(log: &[u8]) -> Option<String> {
    let log = String::from_utf8_lossy(log);
    let line = log.trim().lines().next_back()?;
    let message = line.split_once("msg=").map_or(line, |(_, message)| message);
    Some(printable(&message.chars().take(300).collect::<String>()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_told_in_words_that_do_not_change_from_run_to_run() {
        let failure = |script: &str| {
            let mut shell = Command::new("sh");
            shell.args(["-c", script]);
            Runner::default()
                .output("it", shell)
                .unwrap_err()
                .to_string()
        };
        assert_eq!(
            failure("echo one >&2; echo time=$$ msg=two >&2; exit 1"),
            "it failed: two"
        );
        assert_eq!(failure("kill -KILL $$"), "it failed: signal: 9 (SIGKILL)");
    }
}

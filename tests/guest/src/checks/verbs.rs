//! rdma-core's own programs, run in containers.

use std::thread;

use anyhow::{Result, anyhow, ensure};
use topo_rig::wait_for;

use crate::container::Container;
use crate::server::PATIENCE;

/// Above the kernel's default memlock limit of 8 MiB.
pub const LARGE_BUFFER: usize = 9 << 20;
const PORT: u16 = 18515;

/// The RDMA devices that the verbs library finds.
pub fn devices(container: &Container) -> Result<Vec<String>> {
    let table = container.sh("ibv_devices")?;
    let rows = table.lines().skip(2);
    let names = rows.filter_map(|row| row.split_whitespace().next());
    Ok(names.map(str::to_owned).collect())
}

/// One end of a ping-pong, on the device that Topo names. GID 1 is the interface's IPv4 address.
pub fn ping_pong_command(bytes: usize) -> String {
    let seconds = PATIENCE.as_secs();
    format!("timeout {seconds} ibv_rc_pingpong -d $TOPO_NICS -g 1 -p {PORT} -n 1 -s {bytes}")
}

/// Sends a buffer there and back over a reliable connection.
pub fn ping_pong(server: &Container, ip: &str, client: &Container, bytes: usize) -> Result<()> {
    let command = ping_pong_command(bytes);
    let reports = thread::scope(|scope| {
        let serving = scope.spawn(|| server.sh(&command));
        wait_for("the server to listen", PATIENCE, || {
            let sockets = server.sh(format!("ss -Hltn sport = {PORT}"))?;
            ensure!(!sockets.is_empty() || serving.is_finished(), "it does not");
            Ok(())
        })?;
        let asked = client.sh(format!("{command} {ip}"));
        let served = serving.join().map_err(|_| anyhow!("a thread panicked"))?;
        match (served, asked) {
            (Err(server), Err(client)) => Err(anyhow!("{server:#}\n{client:#}")),
            (served, asked) => Ok([served?, asked?]),
        }
    })?;
    for report in reports {
        ensure!(report.contains(&format!("{} bytes in", 2 * bytes)), report);
    }
    Ok(())
}

//! The real `ib_write_bw`, through the script of `kubectl topo verify`.

use std::thread;

use anyhow::{Result, anyhow, ensure};

use crate::container::Container;
use crate::node;
use crate::server::SWITCHES;

const SCRIPT: &str = include_str!("../../../../cli/src/verify/measure.sh");

/// What the client says of rail 0, if that should have `gbps`. Each end uses host memory, and its GID of that index.
pub fn measure(
    [server, client]: [(&Container, usize); 2],
    server_ip: &str,
    gbps: u32,
) -> Result<String> {
    let run = |(container, gid): (&Container, usize), server: &str| {
        container.sh(format!("export SERVER={server} WAITS=6 ON_FAILURE=0 FLAGS='--gid-index={gid} --tx-depth=1'; set -- 0:0:1:1:{gbps}; set +e; {SCRIPT}"))
    };
    thread::scope(|scope| {
        let serving = scope.spawn(|| run(server, ""));
        let said = run(client, server_ip)?;
        server.0.sh("killall ib_write_bw || true")?;
        serving.join().map_err(|_| anyhow!("a thread panicked"))??;
        Ok(said)
    })
}

pub fn measures_a_rail() -> Result<()> {
    let [server, client] =
        [0, 2].map(|at| Container::start(&node::share(&[&SWITCHES[at]], None)?, None));
    let (server, client) = (server?, client?);
    for (gbps, expected) in [
        (0, "rail 0: ok, 0 Gb/s"),
        (400, "rail 0: SLOW, 0 of 400 Gb/s"),
    ] {
        let said = measure([(&server, 1), (&client, 1)], &SWITCHES[0].ip(), gbps)?;
        ensure!(said == expected, said);
    }
    Ok(())
}

//! The log and the profiler together give the right communicator.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use topo_collectives::Communicator;
use topo_rig::wait_for;
use topo_testbed::nccl_picture::{self, Pair};

use crate::training::{Agents, HOSTS, Server};

#[test]
#[ignore = "needs root"]
fn rings_trees_and_messages_are_drawn_with_their_nics_and_bytes() -> Result<()> {
    let server = Server::new()?;
    let job = server
        .job()?
        .with_trees()
        .variable("NCCL_DEBUG_SUBSYS", "INIT,GRAPH");
    let job = job.operations("all-reduce all-gather send-receive").run()?;
    let of_host = server.gpus().into_iter().zip(server.nics());
    let of_host = Vec::from_iter(of_host.map(|(gpu, nic)| Pair { gpu, nic }));
    let pairs = vec![of_host; HOSTS];

    let mut agents = Agents::new(&server, &job);
    // A proxy counts its last step a moment after the kernel has ended.
    wait_for("the right picture", Duration::from_secs(60), || {
        let [communicator] = &agents.picture()?[..] else {
            anyhow::bail!("there is not exactly one communicator");
        };
        nccl_picture::check(communicator, &pairs, 2)?;
        check_counts(communicator)
    })
}

fn check_counts(communicator: &Communicator) -> Result<()> {
    const CONTRIBUTION_BYTES: u64 = 256 << 10;
    for member in &communicator.members {
        ensure!(member.operations == Some(2), "{member:?}");
    }
    let mut message_bytes = 0;
    for link in &communicator.links {
        ensure!(link.sent == link.received, "{link:?}");
        if link.point_to_point && (link.from, link.to) == (1, 2) {
            message_bytes += link.sent.context("a message is not counted")?.bytes;
        }
    }
    ensure!(
        message_bytes == CONTRIBUTION_BYTES,
        "a message of {message_bytes} bytes"
    );
    Ok(())
}

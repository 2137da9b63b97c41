//! Has the agent move NICs into pods and back, since that takes privileges.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;
use topo_formats::claims::Question;
use topo_formats::{IpvlanHolders, Loan, MoveError, MoveErrors, MovedNics};

use crate::agent;
use crate::state::Shared;

/// The agent tries failed moves again only when it is asked.
const INTERVAL: Duration = Duration::from_secs(2);
const AGENT_TIMEOUT: Duration = Duration::from_secs(60);
/// The runtime drops a plugin that takes 2 s.
const LONGEST_WAIT: Duration = Duration::from_millis(1500);

pub async fn keep(shared: &Shared, socket: &Path) -> Result<()> {
    let mut moves = shared.moves.subscribe();
    loop {
        let _ = timeout(INTERVAL, moves.wait_for(|moves| moves.wanted != moves.done)).await;
        if !shared.state.borrow().leads {
            shared.moves.send_modify(|moves| moves.done = None);
            shared.wait_until(|state| state.leads).await?;
        }
        let Some(wanted) = moves.borrow().wanted.clone() else {
            continue;
        };
        let errors = ask(shared, socket, &wanted).await;
        shared
            .moves
            .send_modify(|moves| (moves.done, moves.errors) = (Some(wanted), errors));
    }
}

async fn ask(shared: &Shared, socket: &Path, wanted: &[Loan]) -> MoveErrors {
    let (moved, with_ipvlan) = (
        MovedNics::addresses(&shared.store),
        IpvlanHolders::pods(&shared.store),
    );
    if wanted.is_empty() && moved.is_empty() && with_ipvlan.is_empty() {
        return MoveErrors::new();
    }
    let answer = timeout(
        AGENT_TIMEOUT,
        agent::ask(socket, &Question::MoveNics(wanted.to_vec())),
    )
    .await;
    answer.context("timed out").flatten().unwrap_or_else(|error| {
        let is_due = |loan: &&Loan| !moved.contains(&loan.nic) && !with_ipvlan.contains(&loan.pod_uid);
        let due = wanted.iter().filter(is_due);
        let error = MoveError {
            cause: format!("Topo's agent does not answer ({error})"),
            fix: "Read the log of Topo's pod on the node. The pod gets the NIC once the agent is back.".to_owned(),
            pod_uids: due.clone().filter(|loan| loan.is_ipvlan).map(|loan| loan.pod_uid.clone()).collect(),
        };
        due.map(|loan| (loan.nic.clone(), error.clone())).collect()
    })
}

/// Waits a little while a NIC is on its way into this pod or out of it.
pub async fn settle(shared: &Shared, pod_uid: &str) {
    let is_its = |loan: &&Loan| loan.pod_uid == pod_uid;
    let mut moves = shared.moves.subscribe();
    let settled = moves.wait_for(|moves| {
        let both = moves.wanted.as_ref().zip(moves.done.as_ref());
        both.is_none_or(|(wanted, done)| {
            wanted.iter().filter(is_its).eq(done.iter().filter(is_its))
        })
    });
    let _ = timeout(LONGEST_WAIT, settled).await;
}

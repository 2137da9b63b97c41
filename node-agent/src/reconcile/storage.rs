//! What keeps a node from offering pairs when its state folder cannot be trusted.

use anyhow::{Context, Result};
use topo_formats::claims::Claims;
use topo_formats::{AgentState, IpvlanHolders, MovedNics, StateFile, Store, StoreError};
use tracing::warn;

use crate::status::ObserveReason;

/// The agent has to write its own file anew, so it keeps an unreadable one under this name.
const SET_ASIDE: &str = "layout.unreadable";

/// The agent's memory, and whether it is of this boot.
pub fn recall(store: &Store) -> Result<(AgentState, bool)> {
    match store.read_any_boot::<AgentState>() {
        Ok(Some((state, true))) => Ok((state, true)),
        Ok(found) => Ok((found.unwrap_or_default().0.after_boot(), false)),
        Err(error) => {
            let folder = store.folder();
            std::fs::rename(folder.join(AgentState::NAME), folder.join(SET_ASIDE)).with_context(
                || {
                    format!(
                        "it can neither read {} nor move it aside in its stateDir",
                        AgentState::NAME
                    )
                },
            )?;
            warn!(%error, "starting afresh; the file is kept as {SET_ASIDE}");
            Ok(Default::default())
        }
    }
}

/// These files hold what nothing else on the node knows. All others are made again.
pub fn unreadable(store: &Store) -> Option<ObserveReason> {
    let (name, loss) = if store.folder().join(SET_ASIDE).exists() {
        (SET_ASIDE, "the known layout and the devices' faults")
    } else if Claims::read(store).is_err() {
        (Claims::NAME, "which claims hold which pairs")
    } else if store.read::<MovedNics>().is_err() {
        (
            MovedNics::NAME,
            "the addresses of the NICs that are in pods",
        )
    } else if store.read::<IpvlanHolders>().is_err() {
        (IpvlanHolders::NAME, "the addresses that pods have")
    } else {
        return None;
    };
    Some(ObserveReason {
        reason: "StateUnreadable",
        message: format!(
            "Topo cannot read its record of {loss}. Drain the node's pods that hold pairs, check its \
             devices, and delete {name} in its stateDir."
        ),
    })
}

pub fn unwritable(error: &StoreError) -> ObserveReason {
    ObserveReason {
        reason: "StateUnwritable",
        message: format!(
            "Topo cannot write its files: {error}. Free or repair the disk of the node's stateDir."
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_cannot_be_made_again_holds_the_node_back_until_it_is_deleted() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::open(folder.path()).unwrap();
        for (name, kept) in [
            (AgentState::NAME, SET_ASIDE),
            (Claims::NAME, Claims::NAME),
            (MovedNics::NAME, MovedNics::NAME),
            (IpvlanHolders::NAME, IpvlanHolders::NAME),
        ] {
            std::fs::write(folder.path().join(name), r#"{"version":1,"boo"#).unwrap();
            assert_eq!(recall(&store).unwrap().0, AgentState::default());
            assert!(unreadable(&store).unwrap().message.contains(kept));
            std::fs::remove_file(folder.path().join(kept)).unwrap();
            assert_eq!(unreadable(&store), None);
        }
    }
}

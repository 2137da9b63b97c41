//! Gives other containers their CPUs back when Topo is uninstalled.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use crate::state::Shared;

/// Only the agent can tell an uninstall from an upgrade, and it is told to end at the same time.
const WAIT_FOR_AGENT: Duration = Duration::from_secs(7);
/// With the above, within the pod's grace period.
const WORKING_TIME: Duration = Duration::from_secs(20);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

/// Returns when the plugin may end. Its other tasks do the work meanwhile.
pub async fn linger(shared: &Shared) {
    if !shared.containers().confines_others() {
        return;
    }
    let removed =
        shared.wait_until(|state| state.inventory.as_ref().is_some_and(|known| known.removed));
    if timeout(WAIT_FOR_AGENT, removed).await.is_err() {
        return;
    }
    let given_back = async {
        while shared.with_rules(|known, rules| known.lags_the_rules(rules)) {
            sleep(LOOK_INTERVAL).await;
        }
        // For the last answer to reach the runtime.
        sleep(LOOK_INTERVAL).await;
    };
    match timeout(WORKING_TIME, given_back).await {
        Ok(()) => info!("other containers have their CPUs back"),
        Err(_) => warn!("exiting before every container's CPU set is restored"),
    }
}

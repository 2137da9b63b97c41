//! Follows the agent's inventory file.

use std::sync::Arc;

use anyhow::Result;
use topo_formats::{Inventory, StateFile};
use tracing::{info, warn};

use crate::file_watcher::FileWatcher;
use crate::state::Shared;

pub async fn follow(shared: &Shared) -> Result<()> {
    let mut files = FileWatcher::watch(shared.store.folder())?;
    loop {
        match shared.store.read::<Inventory>() {
            Ok(Some(inventory)) => {
                shared.update(|state| state.inventory = Some(Arc::new(inventory)));
                shared.follow_containers();
                shared.table_is_stale.notify_one();
            }
            Ok(None) => info!("waiting for the agent's first scan"),
            Err(error) => {
                warn!(%error, "cannot read the inventory; keeping the previous inventory")
            }
        }
        files.of(Inventory::NAME).await?;
    }
}

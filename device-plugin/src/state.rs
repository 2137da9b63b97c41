//! What the plugin's tasks share.

use std::sync::Arc;

use tokio::sync::{Notify, watch};
use topo_formats::{Holdings, Inventory, Store};

use crate::offer::Offer;

pub struct Shared {
    pub store: Store,
    pub state: watch::Sender<State>,
    /// Asks for an early look at who holds what.
    pub holders_changed: Notify,
}

#[derive(Clone, PartialEq)]
pub struct State {
    pub inventory: Option<Arc<Inventory>>,
    pub holdings: Holdings,
}

impl Shared {
    /// Starts from the last report, as the kubelet may not answer before it wants the first list.
    pub fn new(store: Store) -> Self {
        let last_report = store.read::<Holdings>().ok().flatten();
        let state = State {
            inventory: None,
            holdings: Holdings {
                registered: false,
                ..last_report.unwrap_or_default()
            },
        };
        Self {
            store,
            state: watch::Sender::new(state),
            holders_changed: Notify::new(),
        }
    }

    /// Wakes the watchers only if `change` changes something.
    pub fn update(&self, change: impl FnOnce(&mut State)) {
        self.state.send_if_modified(|state| {
            let before = state.clone();
            change(state);
            *state != before
        });
    }

    pub fn inventory(&self) -> Option<Arc<Inventory>> {
        self.state.borrow().inventory.clone()
    }
}

impl State {
    pub fn offer(&self) -> Option<Offer> {
        Offer::new(self.inventory.as_ref()?, &self.holdings)
    }
}

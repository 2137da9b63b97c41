//! Watches the NICs' neighbours on a thread of its own, since a question to a switch may take its time.

use std::time::Duration;

use tokio::sync::watch;
use topo_network::NeighborWatch;
use topo_topology::Nic;
use topo_topology::fabric::Neighbors;

const INTERVAL: Duration = Duration::from_secs(2);

pub struct NeighborHandle {
    /// With whether their drivers may be unloaded at any moment.
    nics: watch::Sender<(Vec<Nic>, bool)>,
    pub heard: watch::Receiver<Neighbors>,
}

impl NeighborHandle {
    pub fn start(mut neighbors: NeighborWatch) -> std::io::Result<Self> {
        let (nics, inbox) = watch::channel((Vec::new(), false));
        let (sender, heard) = watch::channel(Neighbors::new());
        let run = move || {
            while !sender.is_closed() {
                let (nics, drivers_may_go) = inbox.borrow().clone();
                let now = neighbors.look(&nics, drivers_may_go);
                sender.send_if_modified(|known| std::mem::replace(known, now) != *known);
                std::thread::sleep(INTERVAL);
            }
        };
        std::thread::Builder::new()
            .name("neighbors".into())
            .spawn(run)?;
        Ok(Self { nics, heard })
    }

    pub fn follow(&self, nics: Vec<Nic>, drivers_may_go: bool) {
        self.nics.send_replace((nics, drivers_may_go));
    }
}

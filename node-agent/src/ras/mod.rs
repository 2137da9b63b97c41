//! Answers the operator's questions about GPU pods, from inside their network namespaces.

mod client;
mod pod;

use std::collections::HashMap;
use std::net::{IpAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use tokio::sync::broadcast;
use topo_uplink::reports::MAX_CONTAINERS;
use topo_uplink::{Question, Reply};
use tracing::debug;

use self::client::Client;
use self::pod::PodProcess;
use crate::plugin_report::PluginReport;

/// For the answers of all of a node's pods together. A pod whose answers are larger is asked less often.
const BYTES_PER_SECOND: usize = 256 << 10;

pub struct Questioner {
    host_proc: PathBuf,
    plugin: PluginReport,
    /// By UID.
    pods: Mutex<HashMap<String, Arc<Mutex<Pod>>>>,
    pub replies: broadcast::Sender<Reply>,
}

#[derive(Default)]
struct Pod {
    process: Option<PodProcess>,
    client: Client,
    rests_until: Option<Instant>,
}

impl Questioner {
    pub fn new(host_proc: PathBuf, plugin: PluginReport) -> Arc<Self> {
        Arc::new(Self {
            host_proc,
            plugin,
            pods: Mutex::default(),
            replies: broadcast::Sender::new(MAX_CONTAINERS),
        })
    }

    /// Returns at once. Each question gets a thread, since entering a namespace changes the thread for good.
    pub fn ask(self: &Arc<Self>, question: Question) {
        let Some((pod, neighbours)) = self.pod(&question.pod_uid) else {
            return;
        };
        let own = self.clone();
        let work = move || {
            let mut pod = pod.lock().unwrap_or_else(PoisonError::into_inner);
            let reply = match question.address {
                Some(address) => own
                    .has_address(&mut pod, &question.pod_uid, address)
                    .then_some(None),
                None => Some(own.status(&mut pod, &question.pod_uid, neighbours)),
            };
            if let Some(answer) = reply {
                // Without a stream nobody waits for it.
                let _ = own.replies.send(Reply { question, answer });
            }
        };
        if let Err(error) = thread::Builder::new().name("ras".into()).spawn(work) {
            debug!("cannot query NCCL's RAS in a pod: {error}");
        }
    }

    /// With the number of pods that are asked. None unless it holds GPUs here, and few questions wait for it.
    fn pod(&self, uid: &str) -> Option<(Arc<Mutex<Pod>>, usize)> {
        const MAX_WAITING: usize = 4;
        let report = self.plugin.read();
        let holds_gpus = |uid: &str| {
            report
                .table
                .allocations
                .iter()
                .any(|held| held.pod_uid.as_deref() == Some(uid))
        };
        let mut pods = self.pods.lock().unwrap_or_else(PoisonError::into_inner);
        pods.retain(|uid, _| holds_gpus(uid));
        holds_gpus(uid).then_some(())?;
        let pod = pods.entry(uid.to_owned()).or_default();
        (Arc::strong_count(pod) <= MAX_WAITING)
            .then(|| pod.clone())
            .map(|pod| (pod, pods.len()))
    }

    fn enter(&self, pod: &mut Pod, uid: &str) -> Option<PodProcess> {
        let process = pod
            .process
            .take()
            .filter(PodProcess::exists)
            .or_else(|| PodProcess::find(&self.host_proc, uid))?;
        process
            .enter_network()
            .inspect_err(|error| debug!("cannot enter the network namespace of pod {uid}: {error}"))
            .ok()?;
        Some(pod.process.insert(process).clone())
    }

    fn has_address(&self, pod: &mut Pod, uid: &str, address: IpAddr) -> bool {
        self.enter(pod, uid).is_some() && UdpSocket::bind((address, 0)).is_ok()
    }

    fn status(
        &self,
        pod: &mut Pod,
        uid: &str,
        neighbours: usize,
    ) -> Option<topo_collectives::evidence::ras::Answer> {
        thread::sleep(pod.rests_until.take().map_or(Duration::ZERO, |end| {
            end.saturating_duration_since(Instant::now())
        }));
        let process = self.enter(pod, uid)?;
        let is_shared = process.has_host_network();
        let (answer, bytes) = pod
            .client
            .status(|stream| !is_shared || process.has_accepted(stream));
        pod.rests_until = Some(
            Instant::now()
                + Duration::from_secs_f64((bytes * neighbours) as f64 / BYTES_PER_SECOND as f64),
        );
        answer
    }
}

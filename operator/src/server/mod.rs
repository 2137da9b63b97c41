//! The ports for agents and users, on a thread of their own so that they never hold up the engine
//! for longer than it takes to read the model.

mod access;
mod api;
mod bucket;
mod certificate;
mod failure;
mod intake;
mod listener;
mod page;
mod webhook;

use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{Semaphore, oneshot, watch};
use topo_common::listen;
use topo_uplink::LeaderEndpoint;

use self::access::Access;
use self::certificate::Certificate;
use self::listener::Listener;
use crate::cluster::Term;
use crate::diagnosis;
use crate::live::{Samples, now};
use crate::metrics::Metrics;
use crate::model::SharedModel;

const SWEEP: Duration = Duration::from_secs(60);
/// Connections that may wait to be taken. Agents fill the usual 128 in half a second.
const WAITING_CONNECTIONS: i32 = 4096;

#[derive(clap::Args)]
pub struct Ports {
    /// This replica's address, at which agents and the other replicas reach it.
    #[arg(long, env = "POD_IP", default_value = "127.0.0.1")]
    address: IpAddr,
    /// The port for the API and the page.
    #[arg(long, default_value_t = 8080)]
    http_port: u16,
    /// The port for the same over TLS, and for the agents' samples and the webhook.
    #[arg(long, default_value_t = 8443)]
    https_port: u16,
    /// How often the certificate is made anew.
    #[arg(long, value_name = "SECONDS", default_value_t = 12 * 3600, value_parser = clap::value_parser!(u32).range(1..))]
    certificate_renewal: u32,
}

/// What all requests share.
struct State {
    model: SharedModel,
    samples: Mutex<Samples>,
    mailbox: diagnosis::Mailbox,
    access: Access,
    client: Client,
    /// One slow answer is made at a time, since unpacking a large job's journals takes much memory.
    computing: Arc<Semaphore>,
    metrics: Arc<Metrics>,
}

impl State {
    /// Whoever needs the model too locks that first.
    fn samples(&self) -> MutexGuard<'_, Samples> {
        self.samples.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Server {
    listeners: [TcpListener; 2],
    host: String,
    renewal: Duration,
    certificate: Certificate,
    endpoint: watch::Sender<LeaderEndpoint>,
}

impl Server {
    /// `host` is the name by which the API server knows the operator's Service.
    pub fn bind(ports: &Ports, identity: String, host: String) -> Result<Self> {
        // Each agent takes a descriptor, and runtimes start a container with as few as 1,024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        )?;
        let listeners = [listen(ports.http_port)?, listen(ports.https_port)?];
        rustix::net::listen(&listeners[1], WAITING_CONNECTIONS)?;
        let address = |listener: &TcpListener| {
            anyhow::Ok(SocketAddr::new(
                ports.address,
                listener.local_addr()?.port(),
            ))
        };
        let renewal = Duration::from_secs(ports.certificate_renewal.into());
        let certificate = Certificate::new(&host, renewal)?;
        let endpoint = watch::Sender::new(LeaderEndpoint {
            identity,
            http: address(&listeners[0])?,
            https: address(&listeners[1])?,
            certificate: certificate.pem.clone(),
        });
        Ok(Self {
            listeners,
            host,
            renewal,
            certificate,
            endpoint,
        })
    }

    /// What to put on the Lease.
    pub fn endpoint(&self) -> watch::Receiver<LeaderEndpoint> {
        self.endpoint.subscribe()
    }

    /// `leader` is the endpoint of another replica that leads.
    pub async fn run(
        self,
        client: Client,
        model: SharedModel,
        metrics: Arc<Metrics>,
        term: watch::Receiver<Term>,
        leader: watch::Receiver<Option<LeaderEndpoint>>,
    ) -> Result<()> {
        let state = Arc::new(State {
            model,
            samples: Mutex::default(),
            mailbox: diagnosis::Mailbox::default(),
            access: Access::new(client.clone()),
            client,
            computing: Arc::new(Semaphore::new(1)),
            metrics,
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let (end, ended) = oneshot::channel();
        let serve = move || end.send(runtime.block_on(self.serve(state, term, leader)));
        std::thread::Builder::new()
            .name("server".into())
            .spawn(serve)?;
        ended.await.context("the server has crashed")?
    }

    async fn serve(
        self,
        state: Arc<State>,
        term: watch::Receiver<Term>,
        leader: watch::Receiver<Option<LeaderEndpoint>>,
    ) -> Result<()> {
        let Self {
            listeners: [http, https],
            host,
            renewal,
            certificate,
            endpoint,
        } = self;
        let acceptor = watch::Sender::new(certificate.acceptor);
        let routes = api::routes(state.clone());
        let listener = |routes, tls| Listener {
            routes,
            tls,
            term: term.clone(),
            leader: leader.clone(),
            own: endpoint.subscribe(),
        };
        let plain = listener(routes.clone(), None);
        let secure = listener(
            routes
                .merge(intake::routes(state.clone(), term.clone()))
                .merge(webhook::routes(state.clone())),
            Some(acceptor.subscribe()),
        );
        // Open connections carry on, and new ones fail until the Lease is next renewed.
        let renew = async {
            loop {
                tokio::time::sleep(renewal).await;
                let fresh = Certificate::new(&host, renewal)?;
                acceptor.send_replace(fresh.acceptor);
                endpoint.send_modify(|endpoint| endpoint.certificate = fresh.pem);
            }
        };
        let sweep = async {
            loop {
                tokio::time::sleep(SWEEP).await;
                state.samples().forget_old(now());
            }
        };
        tokio::select! {
            stopped = plain.admit(http) => stopped,
            stopped = secure.admit(https) => stopped,
            stopped = renew => stopped,
            stopped = sweep => stopped,
            never = diagnosis::run(&state.model, &state.samples, &state.mailbox, term.clone()) => match never {},
        }
    }
}

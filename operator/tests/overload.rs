//! The operator's program against an API server that is overloaded, and has a malformed pod.
#![cfg(test)]

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::process::{Child, Command};

const PODS: usize = 40;
const RETRY_AFTER: Duration = Duration::from_secs(2);
/// Time enough for the leader to look at its Lease twice.
const LONG_RETRY_AFTER: Duration = Duration::from_secs(10);

/// By name, when a PodTopology's write was tried.
type Tries = BTreeMap<String, Vec<Instant>>;

struct Server {
    tries: Mutex<Tries>,
    /// All writes are refused for this long after the first.
    overload: Duration,
    /// Another replica has the Lease from the first write on.
    has_rival: bool,
}

#[tokio::test]
async fn writes_wait_as_long_as_the_server_says_and_none_is_lost() {
    let (server, _operator, _kubeconfig) = start(RETRY_AFTER, false).await;
    until(|| server.written() == PODS).await;
    let tries = server.tries.lock().unwrap();
    let refused = Vec::from_iter(tries.values().filter(|times| times.len() > 1));
    assert!(
        (1..=16).contains(&refused.len()),
        "{} were sent meanwhile",
        refused.len()
    );
    assert!(
        refused
            .iter()
            .all(|times| times[1] - times[0] >= RETRY_AFTER)
    );
}

#[tokio::test]
async fn writes_that_wait_are_not_sent_once_another_replica_leads() {
    let (server, mut operator, _kubeconfig) = start(LONG_RETRY_AFTER, true).await;
    until(|| !server.tries.lock().unwrap().is_empty()).await;
    tokio::time::sleep(LONG_RETRY_AFTER + RETRY_AFTER).await;
    assert_eq!((server.written(), operator.try_wait().unwrap()), (0, None));
}

async fn start(overload: Duration, has_rival: bool) -> (Arc<Server>, Child, NamedTempFile) {
    let server = Arc::new(Server {
        tries: Mutex::default(),
        overload,
        has_rival,
    });
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
    });
    let routes = Router::new().fallback(answer).with_state(server.clone());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let operator = Command::new(env!("CARGO_BIN_EXE_topo-operator"))
        .args([
            "--namespace=topo",
            "--identity=test",
            "--agent-labels=a=b",
            "--metrics-port=0",
            "--http-port=0",
            "--https-port=0",
        ])
        .env_clear()
        .env("KUBECONFIG", file.path())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    (server, operator, file)
}

async fn until(holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline);
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

impl Server {
    fn written(&self) -> usize {
        let tries = self.tries.lock().unwrap();
        let last_tries = tries.values().filter_map(|times| times.last());
        last_tries
            .filter(|&&time| !self.is_overloaded(&tries, time))
            .count()
    }

    fn is_overloaded(&self, tries: &Tries, time: Instant) -> bool {
        let mut all = tries.values().flatten();
        all.all(|&first| time < first + self.overload)
    }

    fn lease(&self) -> Response {
        if self.has_rival && !self.tries.lock().unwrap().is_empty() {
            let spec = json!({"holderIdentity": "rival", "leaseDurationSeconds": 3600});
            return json!({"metadata": {}, "spec": spec})
                .to_string()
                .into_response();
        }
        let status = json!({"status": "Failure", "reason": "NotFound", "code": 404});
        (StatusCode::NOT_FOUND, status.to_string()).into_response()
    }
}

async fn answer(
    State(server): State<Arc<Server>>,
    method: Method,
    uri: Uri,
    body: String,
) -> Response {
    let name = uri.path().rsplit('/').next().unwrap();
    let list = |items: Vec<Value>| {
        json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string()
    };
    match method {
        Method::GET
            if uri
                .query()
                .is_some_and(|query| query.contains("watch=true")) =>
        {
            std::future::pending().await
        }
        Method::GET if name == "pods" => list((0..=PODS).map(pod).collect()).into_response(),
        Method::GET if name == "topo-operator" => server.lease(),
        Method::GET => list(Vec::new()).into_response(),
        Method::PATCH => {
            let (mut tries, now) = (server.tries.lock().unwrap(), Instant::now());
            tries.entry(name.to_owned()).or_default().push(now);
            match server.is_overloaded(&tries, now) {
                true => (
                    StatusCode::TOO_MANY_REQUESTS,
                    [(header::RETRY_AFTER, server.overload.as_secs())],
                )
                    .into_response(),
                false => json!({"metadata": {"resourceVersion": "2"}})
                    .to_string()
                    .into_response(),
            }
        }
        _ => body.into_response(),
    }
}

/// The first is malformed.
fn pod(number: usize) -> Value {
    let container = json!({"name": "main", "resources": {"limits": {"nvidia.com/gpu": "1"}}});
    json!({
        "metadata": {"namespace": "ml", "name": format!("pod-{number}"), "uid": number.to_string()},
        "spec": {"nodeName": "a", "containers": if number == 0 { json!("none") } else { json!([container]) }},
        "status": {"phase": "Running"},
    })
}

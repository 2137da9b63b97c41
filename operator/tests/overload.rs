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
use tokio::net::TcpListener;
use tokio::process::Command;

const PODS: usize = 40;
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// By name, when a PodTopology's write was tried. All are refused for a while after the first.
type Tries = Arc<Mutex<BTreeMap<String, Vec<Instant>>>>;

#[tokio::test]
async fn writes_wait_as_long_as_the_server_says_and_none_is_lost() {
    let tries = Tries::default();
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = json!({
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test"}}],
        "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
    });
    tokio::spawn(
        axum::serve(
            listener,
            Router::new().fallback(answer).with_state(tries.clone()),
        )
        .into_future(),
    );
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kubeconfig.to_string()).unwrap();
    let _operator = Command::new(env!("CARGO_BIN_EXE_topo-operator"))
        .args([
            "--namespace=topo",
            "--identity=test",
            "--agent-labels=a=b",
            "--metrics-port=0",
        ])
        .env_clear()
        .env("KUBECONFIG", file.path())
        .stdout(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .unwrap();

    let all_written = async {
        while written(&tries) < PODS {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), all_written)
        .await
        .unwrap();
    let tries = tries.lock().unwrap();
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

fn written(tries: &Tries) -> usize {
    let tries = tries.lock().unwrap();
    let last_tries = tries.values().filter_map(|times| times.last());
    last_tries
        .filter(|&&time| !is_overloaded(&tries, time))
        .count()
}

fn is_overloaded(tries: &BTreeMap<String, Vec<Instant>>, time: Instant) -> bool {
    tries
        .values()
        .flatten()
        .all(|&first| time < first + RETRY_AFTER)
}

async fn answer(State(tries): State<Tries>, method: Method, uri: Uri, body: String) -> Response {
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
        Method::GET if name == "topo-operator" => (
            StatusCode::NOT_FOUND,
            json!({"status": "Failure", "reason": "NotFound", "code": 404}).to_string(),
        )
            .into_response(),
        Method::GET => list(Vec::new()).into_response(),
        Method::PATCH => {
            let (mut tries, now) = (tries.lock().unwrap(), Instant::now());
            tries.entry(name.to_owned()).or_default().push(now);
            match is_overloaded(&tries, now) {
                true => (
                    StatusCode::TOO_MANY_REQUESTS,
                    [(header::RETRY_AFTER, RETRY_AFTER.as_secs())],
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

//! The API server's question about each new pod that may ask for pairs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{DefaultBodyLimit, State as Shared};
use axum::routing::post;
use axum::{Json, Router};
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};
use topo_crds::PLACEMENT;

use super::State;
use crate::model::Admission;
use crate::records::PodFields;

/// The API server takes no larger object.
const MAX_BYTES: usize = 4 << 20;
/// A claim's template is often created just before its pod.
const TEMPLATE_TIME: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(20);

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    namespace: String,
    object: PodFields,
}

/// It takes no token. It changes nothing, and tells only whether such a pod would get the gate.
pub fn routes(state: Arc<State>) -> Router {
    let route = post(review).layer(DefaultBodyLimit::max(MAX_BYTES));
    Router::new()
        .route("/admission/pods", route)
        .with_state(state)
}

async fn review(
    Shared(state): Shared<Arc<State>>,
    Json(Review { request }): Json<Review>,
) -> Json<Value> {
    let (start, pod) = (Instant::now(), request.object.scheduling());
    let admit = || {
        state
            .model
            .lock()
            .admit(&request.namespace, &pod, Instant::now())
    };
    let mut admission = admit();
    while admission == Admission::Undecided && start.elapsed() < TEMPLATE_TIME {
        tokio::time::sleep(POLL).await;
        admission = admit();
    }
    let mut response = json!({"uid": request.uid, "allowed": true});
    if admission == Admission::Gate {
        let gate = json!({"name": PLACEMENT});
        let patch = match request.object.has_gates() {
            true => json!([{"op": "add", "path": "/spec/schedulingGates/-", "value": gate}]),
            false => json!([{"op": "add", "path": "/spec/schedulingGates", "value": [gate]}]),
        };
        response["patchType"] = "JSONPatch".into();
        response["patch"] = json!(ByteString(patch.to_string().into()));
    }
    Json(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}

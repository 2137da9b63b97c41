//! Takes the agents' streams of samples, and sends questions back on them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::routing::get;
use prost::Message as _;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use topo_proto::telemetry::{Sample, Welcome};
use topo_uplink::{PATH, Question, RENEW, Reply, reports, wire};

use super::State;
use super::access::{AGENTS_PER_SECOND, Denial, bearer};
use super::bucket::Bucket;
use super::listener::{Slot, source_of};
use crate::cluster::{Term, end_of};
use crate::diagnosis::Outbox;
use crate::live::now;

/// A stream that is silent for this long is ended.
const SILENCE: Duration = Duration::from_secs(150);
/// After one to two of these an agent is asked to show its token again.
const LIFETIME: Duration = Duration::from_secs(25 * 60);
/// How long an agent has to read why its stream ends.
const CLOSING: Duration = Duration::from_secs(2);
/// Ample for all the questions that may wait.
const MAX_UNSENT_BYTES: usize = 128 << 10;

type Refusal = (StatusCode, String);

pub fn routes(state: Arc<State>, term: watch::Receiver<Term>) -> Router {
    let open = async move |upgrade: WebSocketUpgrade, request: Parts| {
        let node = admit(&state, &request).await?;
        let slot = request.extensions.get::<Arc<Slot>>().cloned();
        let upgrade = upgrade
            .read_buffer_size(wire::READ_BYTES)
            .write_buffer_size(0)
            .max_write_buffer_size(MAX_UNSENT_BYTES)
            .max_frame_size(wire::MAX_BYTES)
            .max_message_size(wire::MAX_BYTES);
        Ok::<_, Refusal>(upgrade.on_upgrade(async move |mut socket| {
            let _open = (slot, state.metrics.stream_opened());
            let (code, reason) = tokio::select! {
                Err(error) = converse(&state, &node, &mut socket) => (close_code::POLICY, error.to_string()),
                () = sleep(LIFETIME.mul_f64(1.0 + fastrand::f64())) => (RENEW, String::new()),
                () = end_of(term) => return,
            };
            let _ = timeout(CLOSING, close(&mut socket, code, &reason)).await;
        }))
    };
    Router::new().route(PATH, get(open))
}

/// The node that the request's token may report for.
async fn admit(state: &State, request: &Parts) -> Result<Arc<str>, Refusal> {
    let settings = state.model.lock().settings().clone();
    if settings.sample_interval.is_none() {
        return Err((StatusCode::CONFLICT, "telemetry is off".into()));
    }
    let token = request
        .headers
        .get(header::AUTHORIZATION)
        .map_or(&[][..], HeaderValue::as_bytes);
    let (token, source) = (
        bearer(token).map_err(refusal)?,
        source_of(&request.extensions),
    );
    let pod = state
        .access
        .pod_of(token, source, &settings.namespace)
        .await
        .map_err(refusal)?;
    let node = state.model.lock().node_of_agent(&pod);
    node.ok_or_else(|| {
        (
            StatusCode::FORBIDDEN,
            format!("the pod {pod} is no agent, or not ready yet"),
        )
    })
}

/// Ends only with an error.
async fn converse(state: &State, node: &Arc<str>, socket: &mut WebSocket) -> Result<()> {
    // They come back more slowly than they are let in.
    let spread_seconds =
        (state.model.lock().agent_count() as u32 * 5 / 4).div_ceil(AGENTS_PER_SECOND);
    let welcome = |questions: &[Question]| {
        let questions = questions.iter().map(Question::encode).collect();
        Message::binary(
            Welcome {
                spread_seconds,
                questions,
            }
            .encode_to_vec(),
        )
    };
    let outbox = Arc::<Outbox>::default();
    state.mailbox.open(node, &outbox);
    socket.send(welcome(&[])).await?;
    // The burst is for those that a busy leader finds waiting.
    let pace = Bucket::new(2, 60);
    loop {
        tokio::select! {
            questions = outbox.next() => timeout(SILENCE, socket.send(welcome(&questions))).await??,
            message = timeout(SILENCE, socket.recv()) => {
                ensure!(pace.allows(Instant::now()), "more than two samples a second");
                match message?.transpose()? {
                    Some(Message::Binary(bytes)) => take(state, node, Sample::decode(bytes)?)?,
                    other => ensure!(other.is_some(), "no more samples"),
                }
            }
        }
    }
}

fn take(state: &State, node: &Arc<str>, message: Sample) -> Result<()> {
    if !message.replies.is_empty() {
        let replies = message.replies.into_iter().take(Reply::AT_ONCE);
        state.mailbox.reply(node, replies.filter_map(Reply::decode));
        return Ok(());
    }
    let (sample, reports) = (wire::decode(&message)?, reports::decode(message.containers));
    let mut known = state.samples();
    known.put(node, sample, now());
    known.put_reports(node, reports);
    state.metrics.took_sample();
    Ok(())
}

/// It reads on, since a socket that is closed with unread data is reset, and the reason lost.
async fn close(socket: &mut WebSocket, code: u16, reason: &str) -> Result<()> {
    /// The most that a close frame holds.
    const MAX_REASON: usize = 123;
    let reason = reason[..reason.floor_char_boundary(MAX_REASON)].into();
    socket
        .send(Message::Close(Some(CloseFrame { code, reason })))
        .await?;
    while socket.recv().await.transpose()?.is_some() {}
    Ok(())
}

fn refusal(denial: Denial) -> Refusal {
    let (status, reason) = match denial {
        Denial::BadToken => (
            StatusCode::UNAUTHORIZED,
            "the token is not a pod's token for Topo's telemetry",
        ),
        Denial::TooFast => (
            StatusCode::TOO_MANY_REQUESTS,
            "too many agents connect at once",
        ),
        Denial::Unknown => (
            StatusCode::SERVICE_UNAVAILABLE,
            "the API server cannot be asked about the token",
        ),
    };
    (status, reason.into())
}

//! Takes the agents' streams of samples, and sends questions back on them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::time::timeout;
use tonic::server::NamedService;
use tonic::{Request, Response, Status, Streaming};
use topo_proto::telemetry::telemetry_server::{Telemetry, TelemetryServer};
use topo_proto::telemetry::{Sample, Welcome};
use topo_uplink::{Question, RENEW, Reply, reports, wire};

use super::State;
use super::access::{AGENTS_PER_SECOND, Denial, bearer};
use super::bucket::Bucket;
use super::listener::Source;
use crate::diagnosis::Outbox;
use crate::live::now;

/// A stream that is silent for this long is ended.
const SILENCE: Duration = Duration::from_secs(150);
/// After one to two of these an agent is asked to show its token again. Its connection lasts longer.
const LIFETIME: Duration = Duration::from_secs(25 * 60);

pub fn routes(state: Arc<State>) -> Router {
    let service = TelemetryServer::new(Intake(state)).max_decoding_message_size(wire::MAX_BYTES);
    Router::new().route_service(
        &format!("/{}/Report", TelemetryServer::<Intake>::NAME),
        service,
    )
}

struct Intake(Arc<State>);

#[tonic::async_trait]
impl Telemetry for Intake {
    type ReportStream = BoxStream<'static, Result<Welcome, Status>>;

    async fn report(
        &self,
        request: Request<Streaming<Sample>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let (metadata, extensions, samples) = request.into_parts();
        let state = self.0.clone();
        if state.model.lock().settings().sample_interval.is_none() {
            return Err(Status::failed_precondition("telemetry is off"));
        }
        let token = bearer(
            metadata
                .get("authorization")
                .map_or(&[], |value| value.as_bytes()),
        )?;
        let namespace = state.model.lock().settings().namespace.clone();
        let pod = state
            .access
            .pod_of(token, Source::of(&extensions), &namespace)
            .await?;
        let (node, agents) = {
            let model = state.model.lock();
            (model.node_of_agent(&pod), model.agent_count())
        };
        let node = node.ok_or_else(|| {
            Status::permission_denied(format!("the pod {pod} is no agent, or not ready yet"))
        })?;
        // They come back more slowly than they are let in.
        let spread_seconds = (agents as u32 * 5 / 4).div_ceil(AGENTS_PER_SECOND);
        let (outbox, message) = (Arc::<Outbox>::default(), move |questions: Vec<Question>| {
            Ok(Welcome {
                spread_seconds,
                questions: questions.iter().map(Question::encode).collect(),
            })
        });
        let questions = stream::unfold(outbox.clone(), async |outbox| {
            Some((outbox.next().await, outbox))
        });
        let end = stream::once(async move { Err(take(&state, &node, &outbox, samples).await) });
        let welcome = stream::iter([Vec::new()]).chain(questions).map(message);
        Ok(Response::new(stream::select(welcome, end).boxed()))
    }
}

/// Returns why it has ended.
async fn take(
    state: &State,
    node: &Arc<str>,
    outbox: &Arc<Outbox>,
    mut samples: Streaming<Sample>,
) -> Status {
    let _open = state.metrics.stream_opened();
    // The burst is for those that a busy leader finds waiting.
    let pace = Bucket::new(2, 60);
    let end = Instant::now() + LIFETIME.mul_f64(1.0 + fastrand::f64());
    while Instant::now() < end {
        let sample = match timeout(SILENCE, samples.message()).await {
            Ok(Ok(Some(_))) if !pace.allows(Instant::now()) => {
                return Status::resource_exhausted("more than two samples a second");
            }
            Ok(Ok(Some(message))) if !message.replies.is_empty() => {
                let replies = message.replies.into_iter().take(Reply::AT_ONCE);
                state.mailbox.reply(node, replies.filter_map(Reply::decode));
                continue;
            }
            Ok(Ok(Some(message))) => {
                if message.takes_questions {
                    state.mailbox.open(node, outbox);
                }
                wire::decode(&message).map(|sample| (sample, reports::decode(message.containers)))
            }
            Ok(Err(status)) => return status,
            Ok(Ok(None)) | Err(_) => return Status::cancelled("no more samples"),
        };
        match sample {
            Ok((sample, reports)) => {
                let mut known = state.samples();
                known.put(node, sample, now());
                known.put_reports(node, reports);
            }
            Err(error) => return Status::invalid_argument(error.to_string()),
        }
        state.metrics.took_sample();
    }
    Status::new(RENEW, "open the stream anew")
}

impl From<Denial> for Status {
    fn from(denial: Denial) -> Self {
        match denial {
            Denial::BadToken => {
                Self::unauthenticated("the token is not a pod's token for Topo's telemetry")
            }
            Denial::TooFast => Self::resource_exhausted("too many agents connect at once"),
            Denial::Unknown => Self::unavailable("the API server cannot be asked about the token"),
        }
    }
}

//! The HTTP API's routes.

use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use topo_api::{
    self as api, ClusterCapacity, Collectives, OwnNamespace, Page, Proposals, Scope, Search,
    Selection, TOKEN_HEADER,
};
use topo_collectives::{MAX_CHANNELS, picture};
use topo_topology::placement::{self, JobSize};
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;
use tower_http::compression::predicate::SizeAbove;

use super::access::{Denial, User, bearer};
use super::listener::Source;
use super::{State, page};
use crate::live::{AllowedNamespaces, QueryContext, Refusal, now};
use crate::settings::Settings;

/// Nothing is loaded from elsewhere, and no markup that slipped in would run.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const LONGEST_NAMESPACE: usize = 63;

type Parameters<T> = Result<Query<T>, QueryRejection>;
type Segments<T> = Result<Path<T>, PathRejection>;

pub fn routes(state: Arc<State>) -> Router {
    let overview = async |viewer: Viewer, scope: Parameters<Scope>| {
        viewer.look(|context| Ok(context.overview(&scope?.0)?))
    };
    let gpus = async |viewer: Viewer, scope: Parameters<Scope>, page: Parameters<Page>| {
        viewer.look(|context| Ok(context.gpus(&scope?.0, &page?.0)?))
    };
    let node = async |viewer: Viewer, name: Segments<String>| {
        viewer.look(|context| Ok(context.node(&name?.0)?))
    };
    let job = async |viewer: Viewer, path: Segments<(String, String)>, page: Parameters<Page>| {
        let (namespace, name) = path?.0;
        viewer.look(|context| Ok(context.job(namespace, name, &page?.0)?))
    };
    let search = async |viewer: Viewer, search: Parameters<Search>| {
        viewer.look(|context| Ok(context.search(&search?.q)?))
    };
    let unknown = async |_: Viewer| {
        Failure(
            StatusCode::NOT_FOUND,
            "There is no such route. See /openapi.json.".into(),
        )
    };
    let api = Router::new()
        .route("/v1/overview", get(overview))
        .route("/v1/gpus", get(gpus))
        .route("/v1/nodes/{name}", get(node))
        .route("/v1/namespaces/{namespace}/jobs/{name}", get(job))
        .route(
            "/v1/namespaces/{namespace}/jobs/{name}/collectives",
            get(collectives),
        )
        .route("/v1/capacity", get(capacity))
        .route("/v1/plan", get(plan))
        .route("/v1/search", get(search))
        .fallback(unknown);
    // Nothing that is given without a token takes a compressor's memory.
    let compression = CompressionLayer::new()
        .quality(CompressionLevel::Fastest)
        .compress_when(SizeAbove::new(1024));
    page::routes()
        .nest("/api", api.layer(compression).with_state(state))
        .layer(map_response(harden))
}

async fn capacity(viewer: Viewer) -> Result<Response, Failure> {
    let answer = |nodes: Vec<_>| {
        Ok(ClusterCapacity {
            kinds: placement::capacity(&nodes),
        })
    };
    viewer
        .compute(|context| Ok(context.model.placement_nodes()), answer)
        .await
}

async fn plan(viewer: Viewer, job: Parameters<JobSize>) -> Result<Response, Failure> {
    let (job, hides_nodes) = (job?.0, viewer.allowed.is_restricted());
    if job.nodes == 0 || job.pairs == 0 {
        return Err(Refusal::Invalid("A job needs at least one node and one pair.").into());
    }
    let gather = |context: &QueryContext| {
        Ok((
            context.model.placement_nodes(),
            context.model.settings().clone(),
            context.model.cross_rail(),
        ))
    };
    let answer = move |(nodes, settings, cross_rail): (Vec<_>, Settings, _)| {
        let mut kinds = placement::plan(&nodes, &settings.domain_labels, cross_rail, job);
        let plans = kinds.iter_mut().filter_map(|kind| kind.plan.as_mut());
        plans
            .filter(|_| hides_nodes)
            .for_each(|plan| plan.nodes.clear());
        Ok(Proposals { kinds })
    };
    viewer.compute(gather, answer).await
}

async fn collectives(
    viewer: Viewer,
    path: Segments<(String, String)>,
    selection: Parameters<Selection>,
) -> Result<Response, Failure> {
    let (
        (namespace, name),
        Selection {
            communicator,
            channel,
        },
    ) = (path?.0, selection?.0);
    if channel >= Some(MAX_CHANNELS) {
        return Err(Refusal::Invalid("No communicator has that many channels.").into());
    }
    let answer = move |(sources, verdicts): (Vec<_>, _)| {
        let too_large = Refusal::Invalid(
            "The job has too many connections to give at once. Ask for one channel.",
        );
        let mut communicators = picture(&sources, channel).or(Err(too_large))?;
        for (_, other) in communicators
            .iter_mut()
            .enumerate()
            .filter(|(position, _)| communicator.is_some_and(|chosen| chosen != *position))
        {
            (other.members, other.rings, other.trees, other.links) = Default::default();
        }
        Ok(Collectives {
            communicators,
            verdicts,
        })
    };
    viewer
        .compute(|context| Ok(context.collectives(namespace, name)?), answer)
        .await
}

async fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// A user who may see something.
struct Viewer {
    state: Arc<State>,
    user: Arc<User>,
    allowed: AllowedNamespaces,
}

impl FromRequestParts<Arc<State>> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(request: &mut Parts, state: &Arc<State>) -> Result<Self, Failure> {
        let header = request
            .headers
            .get(TOKEN_HEADER)
            .or(request.headers.get(header::AUTHORIZATION));
        let user = state
            .access
            .user_of(
                bearer(header.map_or(&[], HeaderValue::as_bytes))?,
                Source::of(&request.extensions),
            )
            .await?;
        let named = Query::<OwnNamespace>::try_from_uri(&request.uri).ok();
        let named = named
            .and_then(|it| it.0.namespace)
            .filter(|name| name.len() <= LONGEST_NAMESPACE);
        let candidates = || {
            let mut namespaces = state.model.lock().namespaces();
            namespaces.extend(named.map(Arc::from));
            namespaces
        };
        match state.access.allowed(&user, candidates).await? {
            AllowedNamespaces::Only(namespaces) if namespaces.is_empty() => Err(Failure(
                StatusCode::FORBIDDEN,
                "No namespace in which you may list PodTopologies has a GPU pod.".into(),
            )),
            allowed => Ok(Self {
                state: state.clone(),
                user,
                allowed,
            }),
        }
    }
}

impl Viewer {
    /// The model is locked for as long as `make` takes, and not while its result is written.
    fn look<T>(
        self,
        make: impl FnOnce(&QueryContext) -> Result<T, Failure>,
    ) -> Result<Json<T>, Failure> {
        let (model, samples) = (self.state.model.lock(), self.state.samples());
        make(&QueryContext::new(&model, &samples, &self.allowed, now())).map(Json)
    }

    /// For slow answers. `answer` runs with no lock held, and off the thread that takes the streams.
    async fn compute<Facts: Send + 'static, T: Serialize>(
        self,
        gather: impl FnOnce(&QueryContext) -> Result<Facts, Failure>,
        answer: impl FnOnce(Facts) -> Result<T, Failure> + Send + 'static,
    ) -> Result<Response, Failure> {
        // A user's other requests wait here, and so not ahead of other users'.
        let own_turn = self.user.computing.clone().lock_owned().await;
        let turn = self.state.computing.clone().acquire_owned().await;
        let Json(facts) = self.look(gather)?;
        let respond = move || {
            let _turns = (own_turn, turn);
            Ok(Json(answer(facts)?).into_response())
        };
        let failed = |_| {
            Failure(
                StatusCode::INTERNAL_SERVER_ERROR,
                "The answer cannot be made.".into(),
            )
        };
        tokio::task::spawn_blocking(respond).await.map_err(failed)?
    }
}

struct Failure(StatusCode, String);

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (status, advice, Json(api::Failure { message })).into_response()
    }
}

impl From<Denial> for Failure {
    fn from(denial: Denial) -> Self {
        let (status, message) = match denial {
            Denial::BadToken => (
                StatusCode::UNAUTHORIZED,
                "This needs a bearer token that the cluster accepts, which `kubectl topo ui` sends by itself.",
            ),
            Denial::TooFast => (
                StatusCode::TOO_MANY_REQUESTS,
                "The limit is 20 requests a second.",
            ),
            Denial::Unknown => (
                StatusCode::SERVICE_UNAVAILABLE,
                "The API server cannot be asked about the token.",
            ),
        };
        Self(status, message.into())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(message) => Self(StatusCode::BAD_REQUEST, message.into()),
            Refusal::Forbidden(message) => Self(StatusCode::FORBIDDEN, message),
            Refusal::NotFound(message) => Self(StatusCode::NOT_FOUND, message),
        }
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

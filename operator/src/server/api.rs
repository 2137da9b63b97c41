//! The HTTP API's routes.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use kube::api::ListParams;
use kube::{Api, Client};
use serde::Serialize;
use tokio::time::timeout;
use topo_api::{
    ClusterCapacity, GroupChoice, JobDetail, Order, OwnNamespace, Page, Proposals, Scope, Search,
    Selection, TOKEN_HEADER,
};
use topo_collectives::MAX_CHANNELS;
use topo_crds::{JobTopology, JobTopologyStatus};
use topo_topology::placement::{self, JobSize};
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;
use tower_http::compression::predicate::SizeAbove;

use super::access::{User, bearer};
use super::failure::Failure;
use super::listener::source_of;
use super::{State, page};
use crate::live::{AllowedNamespaces, Kind, QueryContext, Refusal, now};
use crate::settings::Settings;

/// Nothing is loaded from elsewhere, and no markup that slipped in would run.
const POLICY: &str = "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const LONGEST_NAMESPACE: usize = 63;
const LOOKUP: Duration = Duration::from_secs(5);

type Parameters<T> = Result<Query<T>, QueryRejection>;
type Segments<T> = Result<Path<T>, PathRejection>;

pub fn routes(state: Arc<State>) -> Router {
    let overview = async |viewer: Viewer, scope: Parameters<Scope>| {
        viewer.look(|context| Ok(context.overview(&scope?.0)?))
    };
    let gpus = async |viewer: Viewer, scope: Parameters<Scope>, page: Parameters<Page>| {
        viewer.look(|context| Ok(context.gpus(&scope?.0, &page?.0)?))
    };
    let node = async |viewer: Viewer, name: Segments<String>, scope: Parameters<Scope>| {
        viewer.look(|context| Ok(context.node(&name?.0, &scope?.0)?))
    };
    let list = |kind| {
        get(
            async move |viewer: Viewer,
                        search: Parameters<Search>,
                        order: Parameters<Order>,
                        page: Parameters<Page>| {
                viewer.look(|context| Ok(context.list(kind, &search?.q, &order?.0, &page?.0)?))
            },
        )
    };
    let fabric = async |viewer: Viewer, choice: Parameters<GroupChoice>| {
        viewer.look(|context| Ok(context.fabric(choice?.group.as_deref())?))
    };
    let search = async |viewer: Viewer, search: Parameters<Search>| {
        viewer.look(|context| Ok(context.search(&search?.q)?))
    };
    let unknown = async |_: Viewer| {
        Failure::new(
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
        .route("/v1/jobs", list(Kind::Job))
        .route("/v1/nodes", list(Kind::Node))
        .route("/v1/pods", list(Kind::Pod))
        .route("/v1/fabric", get(fabric))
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

async fn job(
    viewer: Viewer,
    path: Segments<(String, String)>,
    page: Parameters<Page>,
) -> Result<Json<JobDetail>, Failure> {
    let (namespace, name) = path?.0;
    let Json(is_over) = viewer.look(|context| Ok(context.is_over(&namespace, &name)?))?;
    let stored = match is_over {
        true => stored_job(&viewer.state.client, &namespace, &name).await?,
        false => None,
    };
    viewer.look(|context| Ok(context.job(&namespace, &name, &page?.0, stored)?))
}

/// From the API server's cache. The operator may list them, and not get one.
async fn stored_job(
    client: &Client,
    namespace: &str,
    name: &str,
) -> Result<Option<JobTopologyStatus>, Failure> {
    let only = ListParams::default()
        .fields(&format!("metadata.name={name}"))
        .match_any();
    let jobs = Api::<JobTopology>::namespaced(client.clone(), namespace);
    let Ok(Ok(mut found)) = timeout(LOOKUP, jobs.list(&only)).await else {
        return Err(Failure::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "The API server cannot be asked for the job's JobTopology.".into(),
        ));
    };
    Ok(found.items.pop().and_then(|job| job.status))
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
    let ((namespace, name), selection) = (path?.0, selection?.0);
    if selection.channel >= Some(MAX_CHANNELS) {
        return Err(Refusal::Invalid("No communicator has that many channels.").into());
    }
    let gather = |context: &QueryContext| Ok(context.collectives(&namespace, &name)?);
    viewer
        .compute(gather, move |evidence| Ok(evidence.answer(&selection)?))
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
                source_of(&request.extensions),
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
            AllowedNamespaces::Only(namespaces) if namespaces.is_empty() => {
                Err(Failure::no_gpu_pods())
            }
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
        &self,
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
            Failure::new(
                StatusCode::INTERNAL_SERVER_ERROR,
                "The answer cannot be made.".into(),
            )
        };
        tokio::task::spawn_blocking(respond).await.map_err(failed)?
    }
}

//! The API's answers to requests that fail.

use axum::Json;
use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use topo_api::FailureCause;

use super::access::Denial;
use crate::live::Refusal;

pub struct Failure(StatusCode, topo_api::Failure);

impl Failure {
    pub fn new(status: StatusCode, message: String) -> Self {
        Self(
            status,
            topo_api::Failure {
                message,
                cause: None,
            },
        )
    }

    /// Kubernetes cannot list a user's namespaces, so one who has none gets the same answer.
    pub fn no_gpu_pods() -> Self {
        let message = "No namespace in which you may list PodTopologies has a GPU pod.".into();
        Self(
            StatusCode::FORBIDDEN,
            topo_api::Failure {
                message,
                cause: Some(FailureCause::NoGpuPods),
            },
        )
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let Self(status, body) = self;
        let advice = match status {
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            _ => None,
        };
        (status, advice, Json(body)).into_response()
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
        Self::new(status, message.into())
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(message) => Self::new(StatusCode::BAD_REQUEST, message.into()),
            Refusal::Forbidden(message) => Self::new(StatusCode::FORBIDDEN, message),
            Refusal::NotFound(message) => Self::new(StatusCode::NOT_FOUND, message),
        }
    }
}

impl From<QueryRejection> for Failure {
    fn from(rejection: QueryRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl From<PathRejection> for Failure {
    fn from(rejection: PathRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

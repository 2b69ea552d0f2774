//! Answers one AdmissionReview. No answer denies a node: an HTTP error lets it in too, by `failurePolicy: Ignore`.

use std::sync::Arc;

use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, rejection::JsonRejection},
    response::{IntoResponse, Response},
    routing::post,
};
use http::StatusCode;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::Published;
use crate::{
    k8s::objects,
    plan::{self, Policies},
    policy::RECORD,
    telemetry::metrics::Metrics,
};

/// The API server itself takes no larger request.
const MAX_BODY: usize = 3 * 1024 * 1024;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Deserialize)]
struct Request {
    uid: String,
    operation: String,
    kind: Kind,
    object: Option<objects::Node>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

pub fn routes(policies: watch::Receiver<Published>, metrics: Arc<Metrics>) -> Router {
    let handle = move |review| {
        let (result, response) = answer(policies.borrow().as_deref(), review);
        metrics.admissions.get_or_create(&[("result", result.into())]).inc();
        std::future::ready(response)
    };
    Router::new().route("/admit", post(handle)).layer(DefaultBodyLimit::max(MAX_BODY))
}

/// The result for the metric, and the response.
fn answer(
    policies: Option<&Policies>,
    review: Result<Json<Review>, JsonRejection>,
) -> (&'static str, Response) {
    let request = match review {
        Ok(Json(review)) => review.request,
        Err(rejection) => return ("malformed", rejection.into_response()),
    };
    let mut response = json!({"uid": request.uid, "allowed": true});
    let joining = request.object.filter(|_| request.operation == "CREATE" && request.kind.kind == "Node");
    let result = match policies.map(|policies| joining.and_then(|object| patch(policies, &object.node))) {
        None => "unsynced",
        Some(None) => "unchanged",
        Some(Some(patch)) => {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(ByteString(patch.to_string().into()));
            "tainted"
        }
    };
    let review =
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    (result, (StatusCode::OK, Json(review)).into_response())
}

fn patch(policies: &Policies, node: &plan::Node) -> Option<Value> {
    let plan = plan::admit(policies, node);
    let taints = node.taints_after(&plan.changes, None)?;
    // `add` replaces a member that exists. The API server always sends `spec`, even when it is empty.
    let mut patch = vec![json!({"op": "add", "path": "/spec/taints", "value": taints})];
    if let Some(record) = plan.record.flatten() {
        let annotations: serde_json::Map<_, _> = node
            .annotations
            .iter()
            .chain([(RECORD, &*record)])
            .map(|(key, value)| (key.into(), value.into()))
            .collect();
        patch.push(json!({"op": "add", "path": "/metadata/annotations", "value": annotations}));
    }
    Some(patch.into())
}

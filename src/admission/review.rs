//! Answers one AdmissionReview. No answer denies a node: an HTTP error lets it in too, by `failurePolicy: Ignore`.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::{Body, HttpBody},
    extract::State,
    routing::post,
};
use http::StatusCode;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use super::request::{self, Refusal};
use crate::{
    plan::{self, Policies},
    policy::RECORD,
    telemetry::metrics::Metrics,
};

/// The current policies, once the caches have synced.
pub type Published = Option<Arc<Policies>>;

/// The API server itself takes no larger request.
const MAX_BODY: usize = 3 * 1024 * 1024;
/// A Node that registers has about 10 KiB. Every connection may have this much, but only a few at a time more.
const SMALL_BODY: u64 = 64 * 1024;
const LARGE_BODIES_AT_ONCE: usize = 3;

struct Webhook {
    policies: watch::Receiver<Published>,
    metrics: Arc<Metrics>,
    large_bodies: Semaphore,
}

pub fn routes(policies: watch::Receiver<Published>, metrics: Arc<Metrics>) -> Router {
    let webhook = Webhook { policies, metrics, large_bodies: Semaphore::new(LARGE_BODIES_AT_ONCE) };
    Router::new().route("/admit", post(handle)).with_state(Arc::new(webhook))
}

async fn handle(State(webhook): State<Arc<Webhook>>, body: Body) -> Result<Json<Value>, Refusal> {
    let answered = async {
        let _turn = webhook.turn_for(body.size_hint().upper()).await;
        let too_large =
            |_| (StatusCode::PAYLOAD_TOO_LARGE, "the body is cut short, or past the limit of 3 MiB".into());
        let body = axum::body::to_bytes(body, MAX_BODY).await.map_err(too_large)?;
        let policies = webhook.policies.borrow().clone();
        answer(policies.as_deref(), &body)
    };
    let answered = answered.await;
    let result = answered.as_ref().map_or("malformed", |(result, _)| *result);
    webhook.metrics.admissions.get_or_create(&[("result", result.into())]).inc();
    answered.map(|(_, review)| Json(review))
}

impl Webhook {
    /// A body that waits for its turn stays in the sender's buffers.
    async fn turn_for(&self, length: Option<u64>) -> Option<SemaphorePermit<'_>> {
        let is_small = length.is_some_and(|bytes| bytes <= SMALL_BODY);
        if is_small { None } else { self.large_bodies.acquire().await.ok() }
    }
}

/// The result for the metric, and the review to send back.
pub fn answer(policies: Option<&Policies>, body: &[u8]) -> Result<(&'static str, Value), Refusal> {
    let request = request::read(body)?;
    let mut response = json!({"uid": request.uid, "allowed": true});
    let result = match policies.map(|policies| request.joining.and_then(|node| patch(policies, &node))) {
        None => "unsynced",
        Some(None) => "unchanged",
        Some(Some(patch)) => {
            response["patchType"] = json!("JSONPatch");
            response["patch"] = json!(ByteString(patch.to_string().into()));
            "tainted"
        }
    };
    Ok((
        result,
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    ))
}

/// It has only the changes, so its size does not depend on what the node brings.
fn patch(policies: &Policies, node: &plan::Node) -> Option<Value> {
    let plan = plan::admit(policies, node);
    let taints = node.taints_after(&plan.changes, None)?;
    let mut before = json!({"metadata": {}, "spec": {}});
    if !node.taints.is_empty() {
        before["spec"]["taints"] = json!(node.taints);
    }
    if node.annotations.bytes() > 0 {
        before["metadata"]["annotations"] = json!({});
    }
    let mut after = before.clone();
    after["spec"]["taints"] = json!(taints);
    if let Some(record) = plan.record.flatten() {
        after["metadata"]["annotations"][RECORD] = json!(record);
    }
    Some(json!(json_patch::diff(&before, &after)))
}

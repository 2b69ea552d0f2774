//! The only code that writes Nodes.
//!
//! A write is one strategic merge patch that carries the version read. `spec.taints` has no merge key, so the patch
//! replaces the list. A key that begins with `$` would be a directive, and neither a policy nor the record can hold one.
//! docs/architecture.md says why no other kind of patch will do.

use http::{HeaderValue, header::ACCEPT};
use kube::{
    Api,
    api::{ListParams, Patch, PatchParams},
    core::Request,
};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ApiClient, ApiError, ErrorKind, objects::Node, patch_params};
use crate::{
    clock,
    plan::{Kind, Plan},
    policy::RECORD,
};

/// Why a patch was not applied, classed by what to do next.
#[derive(Debug, thiserror::Error)]
pub enum PatchError {
    /// Plan again from the newer version.
    #[error("the node changed after it was read")]
    Conflict,
    #[error("the node is gone")]
    Gone,
    /// The API server said no. Retry with back-off, and tell the user at once.
    #[error("{0}")]
    Refused(String),
    /// There was no answer, or the server could not give one. Retry with back-off, and tell the user if it lasts.
    #[error("{0}")]
    Failed(String),
}

/// Carries out a plan that was made for this version of the node. It is sent at once, even during a pause that the
/// API server asked for, so a caller that wants to honour one must do so before it plans.
pub async fn patch(api: &ApiClient, node: &Node, plan: &Plan) -> Result<(), PatchError> {
    let result = match send(api, node, body(node, plan), &patch_params()).await {
        Ok(version) if *version == *node.version() => Err(PatchError::Refused(
            "the patch was accepted but changed nothing; look for a mutating webhook on Nodes".into(),
        )),
        result => result.map(drop),
    };
    let label = match &result {
        Ok(()) => "ok",
        Err(PatchError::Conflict) => "conflict",
        Err(PatchError::Gone) => "gone",
        Err(PatchError::Refused(_)) => "refused",
        Err(PatchError::Failed(_)) => "error",
    };
    api.metrics.writes.get_or_create(&[("result", label.into())]).inc();
    result
}

/// Asks whether the patch would be accepted, and changes nothing.
pub async fn dry_run(api: &ApiClient, node: &Node, plan: &Plan) -> Result<(), PatchError> {
    // With no version it cannot conflict, so a search ends even on a node that keeps changing.
    let mut patch = body(node, plan);
    if let Some(metadata) = patch["metadata"].as_object_mut() {
        metadata.remove("resourceVersion");
    }
    send(api, node, patch, &patch_params().dry_run()).await.map(drop)
}

/// All that is read of the answer.
#[derive(Deserialize)]
struct Patched {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    resource_version: Box<str>,
}

/// Returns the node's version afterwards.
async fn send(
    api: &ApiClient,
    node: &Node,
    patch: Value,
    params: &PatchParams,
) -> Result<Box<str>, PatchError> {
    let answer = async { api.client.request::<Patched>(request(&node.node.name, patch, params)?).await };
    match answer.await {
        Ok(stored) => Ok(stored.metadata.resource_version),
        Err(error) => {
            let ApiError { kind, detail, .. } = ApiError::new("patch nodes", &api.server, &error);
            Err(match kind {
                ErrorKind::Conflict => PatchError::Conflict,
                ErrorKind::NotFound => PatchError::Gone,
                ErrorKind::Forbidden | ErrorKind::Refused | ErrorKind::UnknownPath | ErrorKind::Expired => {
                    PatchError::Refused(detail)
                }
                ErrorKind::Unauthorized
                | ErrorKind::Unavailable
                | ErrorKind::TimedOut
                | ErrorKind::Unreadable => PatchError::Failed(detail),
            })
        }
    }
}

/// It asks for the row that `kubectl get` would show, which is the smallest answer that has the new version. Even the
/// metadata alone would have all of the node's annotations.
fn request(node: &str, patch: Value, params: &PatchParams) -> kube::Result<http::Request<Vec<u8>>> {
    let request = Request::new("/api/v1/nodes").patch(node, params, &Patch::Strategic(patch));
    let mut request = request.map_err(kube::Error::BuildRequest)?;
    let uri = format!("{}&includeObject=None", request.uri()).parse::<http::Uri>();
    *request.uri_mut() = uri.map_err(|error| kube::Error::HttpError(error.into()))?;
    let table = HeaderValue::from_static("application/json;as=Table;g=meta.k8s.io;v=v1,application/json");
    request.headers_mut().insert(ACCEPT, table);
    Ok(request)
}

fn body(node: &Node, plan: &Plan) -> Value {
    let mut patch = json!({"metadata": {"resourceVersion": node.version()}});
    for change in &plan.changes {
        let map = match change.entry.kind {
            Kind::Taint(_) => continue,
            Kind::Label => "labels",
            Kind::Annotation => "annotations",
        };
        patch["metadata"][map][&change.entry.key] = json!(change.after);
    }
    if let Some(record) = &plan.record {
        patch["metadata"]["annotations"][RECORD] = json!(record);
    }
    let now = format!("{:.0}", clock::now());
    if let Some(taints) = node.node.taints_after(&plan.changes, Some(&now)) {
        patch["spec"]["taints"] = json!(taints);
    }
    patch
}

/// Calls `each` for every node, as it is now.
pub async fn for_each(api: &ApiClient, page_size: u32, each: impl FnMut(Node)) -> Result<(), ApiError> {
    let result =
        api.for_each(Api::all(api.client.clone()), ListParams::default().limit(page_size), each).await;
    api.log_outcome("list nodes", &result);
    result
}

/// The version that the list of nodes has now. No node has a later one.
pub async fn current_version(api: &ApiClient) -> Result<String, ApiError> {
    let (nodes, params) = (Api::<Node>::all(api.client.clone()), ListParams::default().limit(1));
    Ok(api
        .call("list nodes", nodes.list_metadata(&params))
        .await?
        .metadata
        .resource_version
        .unwrap_or_default())
}

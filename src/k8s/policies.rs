//! Reading policies past the cache, and writing their status.

use std::collections::BTreeMap;

use json_patch::{AddOperation, PatchOperation, TestOperation, jsonptr::PointerBuf};
use kube::{
    Api, Resource,
    api::{ListParams, ObjectMeta, Patch},
};
use serde_json::json;

use super::{
    ApiClient, ApiError, ErrorKind,
    crd::{self, CrdState},
    objects::{self, StoredPolicy},
    patch_params,
};
use crate::{
    plan::Name,
    policy::{DrainedWorkload, Status},
};

/// The policies and their CRD, as the API server has them at one moment.
pub struct LivePolicies {
    pub crd: CrdState,
    pub policies: BTreeMap<Name, ObjectMeta>,
}

/// A policy that only a finalizer keeps in being counts as deleted.
async fn list_undeleted(api: &ApiClient) -> Result<Vec<StoredPolicy>, ApiError> {
    let mut policies: Vec<StoredPolicy> = api.list().await?;
    policies.retain(|policy| policy.metadata.deletion_timestamp.is_none());
    Ok(policies)
}

/// Every policy. It is an error if the CRD is not installed.
pub async fn list(api: &ApiClient) -> Result<Vec<StoredPolicy>, ApiError> {
    let result = list_undeleted(api).await;
    if result.as_ref().is_err_and(|error| error.kind == ErrorKind::UnknownPath) {
        // A wrong address gives the same 404, and needs other advice.
        is_installed(api).await?;
    }
    result
}

/// Every policy, or none if the CRD is not installed: a preview is most useful before anything is.
pub async fn list_if_installed(api: &ApiClient) -> Result<Vec<StoredPolicy>, ApiError> {
    match list_undeleted(api).await {
        Err(error) if error.kind == ErrorKind::UnknownPath && !is_installed(api).await? => Ok(Vec::new()),
        result => result,
    }
}

/// The names of the policies that have these labels, in the spelling of `kubectl -l`.
pub async fn names_with_labels(api: &ApiClient, selector: &str) -> Result<Vec<Name>, ApiError> {
    let (mut names, params) = (Vec::new(), ListParams::default().labels(selector));
    let note = |policy: StoredPolicy| names.push(objects::name(&policy.metadata));
    api.for_each(Api::all(api.client.clone()), params, note).await?;
    Ok(names)
}

/// Asks discovery, which every API server answers.
async fn is_installed(api: &ApiClient) -> Result<bool, ApiError> {
    let discovered = api.call("list API groups", api.client.list_api_groups()).await?;
    Ok(discovered.groups.iter().any(|group| group.name == StoredPolicy::group(&())))
}

pub async fn read_live(api: &ApiClient) -> Result<LivePolicies, ApiError> {
    const TASK: &str = "read nodetaintpolicies and their CRD";
    let read = async {
        let policies = Api::<StoredPolicy>::all(api.client.clone());
        let list = api.call(TASK, policies.list_metadata(&ListParams::default())).await?;
        // The CRD is read last. If it is not being deleted by then, its deletion has not thinned out the list.
        Ok(LivePolicies {
            crd: crd::read(api).await?,
            policies: (list.into_iter().map(|item| item.metadata))
                .filter(|metadata| metadata.deletion_timestamp.is_none())
                .map(|metadata| (objects::name(&metadata), metadata))
                .collect(),
        })
    };
    let result = read.await;
    api.log_outcome(TASK, &result);
    result
}

/// Replaces the status of this version of a policy. Returns false if the policy has changed or gone since.
pub async fn write_status(
    api: &ApiClient,
    name: &str,
    version: &str,
    status: &Status,
) -> Result<bool, ApiError> {
    const TASK: &str = "patch nodetaintpolicies/status";
    // A merge patch would keep every field that the new status lacks. The version makes a stale write conflict.
    let replace = |path: &[&str], value| {
        PatchOperation::Add(AddOperation { path: PointerBuf::from_tokens(path.iter().copied()), value })
    };
    let patch = Patch::<()>::Json(json_patch::Patch(vec![
        replace(&["metadata", "resourceVersion"], json!(version)),
        replace(&["status"], json!(status)),
    ]));
    let policies = Api::<StoredPolicy>::all(api.client.clone());
    let result = api.call(TASK, policies.patch_status(name, &patch_params(), &patch)).await;
    let is_obsolete =
        |kind| matches!(kind, ErrorKind::Conflict | ErrorKind::NotFound | ErrorKind::UnknownPath);
    if result.as_ref().is_err_and(|error| is_obsolete(error.kind)) {
        return Ok(false);
    }
    api.log_outcome(TASK, &result);
    result.map(|_| true)
}

/// Sets `status.drainedWorkloads` alone, on whichever version of the policy has this uid.
pub async fn write_drained_workloads(
    api: &ApiClient,
    name: &str,
    uid: &str,
    workloads: &[DrainedWorkload],
) -> Result<(), ApiError> {
    // A patch of a custom resource's status ignores a uid in its metadata, so that must be tested for.
    let patch = Patch::<()>::Json(json_patch::Patch(vec![
        PatchOperation::Test(TestOperation {
            path: PointerBuf::from_tokens(["metadata", "uid"]),
            value: json!(uid),
        }),
        PatchOperation::Add(AddOperation {
            path: PointerBuf::from_tokens(["status", "drainedWorkloads"]),
            value: json!(workloads),
        }),
    ]));
    let policies = Api::<StoredPolicy>::all(api.client.clone());
    api.call_and_log("patch nodetaintpolicies/status", policies.patch_status(name, &patch_params(), &patch))
        .await?;
    Ok(())
}

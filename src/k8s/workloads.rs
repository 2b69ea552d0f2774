//! How many replicas a workload has failed to create. No list of pods can show that.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::apps::v1::{ReplicaSet, StatefulSet};
use kube::Api;

use super::{ApiClient, ApiError, ErrorKind};
use crate::policy::DrainedWorkload;

const TASK: &str = "get replicasets/scale and statefulsets/scale";
const READS_AT_ONCE: usize = 8;

/// By uid. A workload is left out if it is gone, is of another kind, or may not be read.
pub async fn missing_replicas(
    api: &ApiClient,
    workloads: Vec<DrainedWorkload>,
) -> Result<BTreeMap<String, i32>, ApiError> {
    let reads = stream::iter(workloads).map(|workload| read(api, workload)).buffer_unordered(READS_AT_ONCE);
    Ok(reads.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
}

async fn read(api: &ApiClient, workload: DrainedWorkload) -> Result<Option<(String, i32)>, ApiError> {
    let client = api.client.clone();
    let result = match workload.name.split('/').collect::<Vec<_>>()[..] {
        [namespace, "ReplicaSet", name] => {
            api.call(TASK, Api::<ReplicaSet>::namespaced(client, namespace).get_scale(name)).await
        }
        [namespace, "StatefulSet", name] => {
            api.call(TASK, Api::<StatefulSet>::namespaced(client, namespace).get_scale(name)).await
        }
        _ => return Ok(None),
    };
    if result.as_ref().is_err_and(|error| error.kind == ErrorKind::NotFound) {
        return Ok(None);
    }
    api.log_outcome(TASK, &result);
    let scale = match result {
        // Rights that were granted by hand for an earlier release must not stop its drains.
        Err(error) if error.kind == ErrorKind::Forbidden => return Ok(None),
        result => result?,
    };
    let wanted = scale.spec.and_then(|spec| spec.replicas).unwrap_or(0);
    let missing = wanted.saturating_sub(scale.status.map_or(0, |status| status.replicas));
    Ok((scale.metadata.uid.as_ref() == Some(&workload.uid)).then_some((workload.uid, missing)))
}

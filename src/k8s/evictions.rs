//! Carries out a [`DrainAttempt`]. It is the only code that evicts pods.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::{
    api::core::v1, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api,
    api::{DeleteParams, EvictParams, PostParams, Preconditions},
};
use tokio::time::Instant;

use super::{
    ApiClient, ApiError, ErrorKind,
    objects::{self, StoredPolicy},
    pods::{self, NO_NODE},
    read::by_name,
    workloads::missing_replicas,
};
use crate::{
    plan::pods::Pod,
    policy::{self, CRD_NAME, Revision},
    rollout::{DrainAttempt, DrainResult, Elsewhere},
};

/// How long one live read vouches that the policy has not been paused or edited.
const CONFIRMED_FOR: Duration = Duration::from_secs(1);

enum Eviction {
    Allowed,
    /// The pod is gone, or another pod has its name. The next attempt sees which.
    Gone,
    /// A disruption budget said no.
    Refused(String),
    Failed(String),
}

/// `revision` is the policy as the attempt assumes it.
pub async fn attempt(api: &ApiClient, attempt: &DrainAttempt, revision: &Revision) -> DrainResult {
    let result = try_attempt(api, attempt, revision).await;
    result.unwrap_or_else(|error| DrainResult { obstacle: Some(error.advice), ..DrainResult::default() })
}

async fn try_attempt(
    api: &ApiClient,
    attempt: &DrainAttempt,
    revision: &Revision,
) -> Result<DrainResult, ApiError> {
    // A cached list will do to find pods, but not to conclude that there are none.
    let mut pods = cached(api, &attempt.node).await?;
    let mut elsewhere = Elsewhere::default();
    if attempt.inspect(&pods, &elsewhere).0.is_clear() {
        pods = current(api, &attempt.node).await?;
    }
    let staying: Vec<&Pod> =
        pods.iter().filter(|it| it.is_drained_by(&attempt.taints) && !it.terminating).collect();
    let replacements = attempt.replacements.as_ref().filter(|_| !staying.is_empty());
    let mut workloads = replacements.map(|it| it.workloads_of(&staying, &elsewhere)).unwrap_or_default();
    if replacements.is_some() {
        elsewhere.unplaced = cached(api, NO_NODE).await?;
    }
    if !attempt.dry_run {
        elsewhere.missing = missing_replicas(api, workloads.clone()).await?;
    }
    let (mut result, to_evict) = attempt.inspect(&pods, &elsewhere);
    evict_each(api, attempt, revision, to_evict, &mut result).await;

    let would_close = attempt.dry_run && result.obstacle.is_none() && result.awaited.is_none();
    if let Some(replacements) = replacements.filter(|_| would_close) {
        // These reads cost more, so a node that a budget blocks is retried without them.
        workloads.retain(|workload| !replacements.noted.contains(workload));
        workloads.extend(replacements.noted.iter().cloned());
        let missing = missing_replicas(api, workloads).await?;
        result = attempt.inspect(&pods, &Elsewhere { missing, unplaced: current(api, NO_NODE).await? }).0;
    }
    Ok(result)
}

async fn evict_each(
    api: &ApiClient,
    attempt: &DrainAttempt,
    revision: &Revision,
    to_evict: Vec<&Pod>,
    result: &mut DrainResult,
) {
    let mut confirmed_at: Option<Instant> = None;
    let mut awaited_workloads = BTreeSet::new();
    for pod in to_evict {
        if pod.workload.as_ref().is_some_and(|workload| awaited_workloads.contains(&*workload.uid)) {
            continue;
        }
        api.wait_out_throttling().await;
        if !attempt.dry_run && confirmed_at.is_none_or(|at| at.elapsed() > CONFIRMED_FOR) {
            if !is_still_wanted(api, attempt, revision).await {
                result.obstacle =
                    Some("a live read does not confirm the policy, so nothing is evicted".into());
                break;
            }
            confirmed_at = Some(Instant::now());
        }
        let eviction = evict(api, pod, attempt.dry_run).await;
        if !attempt.dry_run {
            report(api, attempt, pod, &eviction);
        }
        match eviction {
            Eviction::Allowed => awaited_workloads.extend(attempt.note_evicted(pod, result)),
            Eviction::Gone => result.leaving = Some(pod.to_string()),
            Eviction::Refused(why) | Eviction::Failed(why) => {
                result.obstacle.get_or_insert_with(|| format!("pod {pod} cannot be evicted: {why}"));
            }
        }
        if attempt.dry_run && result.obstacle.is_some() {
            break;
        }
    }
}

async fn cached(api: &ApiClient, node: &str) -> Result<Vec<Pod>, ApiError> {
    Ok(pods::list_cached(api, node).await?.into_iter().map(|pod| pod.pod).collect())
}

async fn current(api: &ApiClient, node: &str) -> Result<Vec<Pod>, ApiError> {
    let mut pods = Vec::new();
    pods::for_each_on(api, &[node.into()], |pod| pods.push(pod.pod)).await?;
    Ok(pods)
}

/// A pause or an edit must stop evictions even while a watch is behind.
async fn is_still_wanted(api: &ApiClient, attempt: &DrainAttempt, revision: &Revision) -> bool {
    let policies = Api::<StoredPolicy>::all(api.client.clone());
    let nodes = Api::<v1::Node>::all(api.client.clone());
    let params = by_name(&attempt.policy);
    let crds = Api::<CustomResourceDefinition>::all(api.client.clone());
    let (Ok(policies), Ok(node), Ok(crd)) = tokio::join!(
        policies.list_metadata(&params),
        nodes.get_metadata(&attempt.node),
        crds.get_metadata(CRD_NAME)
    ) else {
        return false;
    };
    policies.iter().any(|policy| objects::revision(&policy.metadata) == *revision)
        && !policy::is_paused(&node.metadata)
        && !policy::is_paused(&crd.metadata)
}

async fn evict(api: &ApiClient, pod: &Pod, dry_run: bool) -> Eviction {
    let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
    let params = EvictParams {
        delete_options: Some(DeleteParams { dry_run, preconditions, ..DeleteParams::default() }),
        post_options: PostParams { dry_run, field_manager: None },
    };
    let pods = Api::<v1::Pod>::namespaced(api.eviction_client.clone(), &pod.namespace);
    let Err(cause) = pods.evict(&pod.name, &params).await else { return Eviction::Allowed };
    let error = ApiError::new("create pods/eviction", &api.server, &cause);
    match cause {
        _ if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Conflict) => Eviction::Gone,
        kube::Error::Api(status) => {
            // The budget is named only in the cause.
            let cause = status.details.and_then(|details| details.causes.into_iter().next());
            let why = cause.map_or(error.detail, |cause| cause.message);
            if status.code == 429 { Eviction::Refused(why) } else { Eviction::Failed(why) }
        }
        _ => Eviction::Failed(error.detail),
    }
}

fn report(api: &ApiClient, attempt: &DrainAttempt, pod: &Pod, eviction: &Eviction) {
    let label = match eviction {
        Eviction::Allowed => {
            tracing::info!(node = &*attempt.node, policy = &*attempt.policy, pod = %pod, "evicted pod");
            "ok"
        }
        Eviction::Gone => "gone",
        Eviction::Refused(_) => "refused",
        Eviction::Failed(_) => "error",
    };
    api.metrics.evictions.get_or_create(&[("result", label.into())]).inc();
}

//! Carries out a [`DrainAttempt`]. It is the only code that evicts pods.

use std::time::Duration;

use k8s_openapi::api::core::v1;
use kube::{
    Api,
    api::{DeleteParams, EvictParams, PostParams, Preconditions},
};
use tokio::time::Instant;

use super::{
    ApiClient, ApiError, ErrorKind,
    objects::{self, StoredPolicy},
    pods,
    read::by_name,
};
use crate::{
    plan::pods::Pod,
    policy::{self, Revision},
    rollout::{DrainAttempt, DrainResult},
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
    let pods = match read_pods(api, attempt).await {
        Ok(pods) => pods,
        Err(error) => return DrainResult { obstacle: Some(error.advice), ..DrainResult::default() },
    };
    let (mut result, to_evict) = attempt.inspect(&pods);
    let mut confirmed_at: Option<Instant> = None;
    for pod in to_evict {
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
            Eviction::Allowed => result.evicted = true,
            Eviction::Gone => result.leaving = Some(pod.to_string()),
            Eviction::Refused(why) | Eviction::Failed(why) => {
                result.obstacle.get_or_insert_with(|| format!("pod {pod} cannot be evicted: {why}"));
            }
        }
        // A dry run only asks whether any pod may go.
        if attempt.dry_run && result.evicted {
            break;
        }
    }
    result
}

/// A cached list will do to find pods, but not to conclude that there are none.
async fn read_pods(api: &ApiClient, attempt: &DrainAttempt) -> Result<Vec<Pod>, ApiError> {
    let cached = pods::list_cached(api, &attempt.node).await?;
    let (result, to_evict) = attempt.inspect(&cached);
    if !result.is_clear() || !to_evict.is_empty() {
        return Ok(cached);
    }
    let mut current = Vec::new();
    pods::for_each_on(api, std::slice::from_ref(&attempt.node), |pod| current.push(pod.pod)).await?;
    Ok(current)
}

/// A pause or an edit must stop evictions even while a watch is behind.
async fn is_still_wanted(api: &ApiClient, attempt: &DrainAttempt, revision: &Revision) -> bool {
    let policies = Api::<StoredPolicy>::all(api.client.clone());
    let nodes = Api::<v1::Node>::all(api.client.clone());
    let params = by_name(&attempt.policy);
    let (Ok(policies), Ok(node)) =
        tokio::join!(policies.list_metadata(&params), nodes.get_metadata(&attempt.node))
    else {
        return false;
    };
    policies.iter().any(|policy| objects::revision(&policy.metadata) == *revision)
        && !policy::is_paused(&node.metadata)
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

//! Carries out a [`Visit`]. It is the only code that evicts pods.

use std::time::Instant;

use k8s_openapi::api::core::v1;
use kube::{
    Api, Client,
    api::{DeleteParams, EvictParams, ListParams, PostParams, Preconditions},
};

use super::link::{self, Link};
use crate::{
    plan::{
        pods::Pod,
        rollout::visit::{Sight, Visit},
        roster::Revision,
    },
    pods, policy,
    wire::{self, StoredPolicy},
};

pub const LIST_PODS: &str = "list pods";

/// `revision` is the policy as the visit assumes it.
pub async fn visit(link: &Link, client: Client, visit: &Visit, revision: Revision) -> Sight {
    let blocked = |obstacle| Sight { obstacle: Some(obstacle), ..Sight::default() };
    let pods = match read_pods(client.clone(), visit).await {
        Ok(pods) => pods,
        Err(error) => return blocked(link.complain(LIST_PODS, &error)),
    };
    link.recovered(LIST_PODS);
    let (mut sight, to_evict) = visit.look(&pods);
    let mut confirmed: Option<Instant> = None;
    for pod in to_evict {
        if !visit.dry_run && confirmed.is_none_or(|at| at.elapsed() > link::FRESH) {
            if !is_still_wanted(client.clone(), visit, &revision).await {
                sight.obstacle =
                    Some("a live read does not confirm the policy, so nothing is evicted".into());
                break;
            }
            confirmed = Some(Instant::now());
        }
        let result = evict(client.clone(), pod, visit.dry_run).await;
        let label = match &result {
            Ok(()) => {
                sight.evicted = true;
                if visit.dry_run {
                    break;
                }
                tracing::info!(node = &*visit.node, policy = &*visit.policy, pod = %pod, "evicted pod");
                "ok"
            }
            // It is gone, or another pod has its name. The next visit sees which.
            Err(error) if matches!(link::code(error), Some(404 | 409)) => {
                sight.leaving = Some(pod.to_string());
                "gone"
            }
            Err(error) => {
                sight
                    .obstacle
                    .get_or_insert_with(|| format!("pod {pod} cannot be evicted: {}", refusal(error)));
                if link::code(error) == Some(429) { "refused" } else { "error" }
            }
        };
        if !visit.dry_run {
            link.metrics.evictions.get_or_create(&[("result", label.into())]).inc();
        }
    }
    sight
}

/// A cached list will do to find pods, but not to conclude that there are none.
async fn read_pods(client: Client, visit: &Visit) -> kube::Result<Vec<Pod>> {
    let mut found = pods::glance(client.clone(), &visit.node).await?;
    let (sight, to_evict) = visit.look(&found);
    if sight.is_clear() && to_evict.is_empty() {
        found.clear();
        pods::scan(client, std::slice::from_ref(&visit.node), |pod| found.push(pod.pod)).await?;
    }
    Ok(found)
}

/// A pause or an edit must stop evictions even while a watch is behind.
async fn is_still_wanted(client: Client, visit: &Visit, revision: &Revision) -> bool {
    let by_name = ListParams::default().fields(&format!("metadata.name={}", visit.policy));
    let (policies, nodes) = (Api::<StoredPolicy>::all(client.clone()), Api::<v1::Node>::all(client));
    let (policies, node) = tokio::join!(policies.list_metadata(&by_name), nodes.get_metadata(&visit.node));
    policies.is_ok_and(|found| found.iter().any(|policy| wire::revision(&policy.metadata) == *revision))
        && node.is_ok_and(|node| !policy::is_paused(&node.metadata))
}

async fn evict(client: Client, pod: &Pod, dry_run: bool) -> kube::Result<()> {
    let preconditions = Some(Preconditions { uid: Some(pod.uid.clone()), resource_version: None });
    let params = EvictParams {
        delete_options: Some(DeleteParams { dry_run, preconditions, ..DeleteParams::default() }),
        post_options: PostParams { dry_run, field_manager: None },
    };
    Api::<v1::Pod>::namespaced(client, &pod.namespace).evict(&pod.name, &params).await.map(drop)
}

/// The budget is named only in the cause.
fn refusal(error: &kube::Error) -> String {
    let cause = match error {
        kube::Error::Api(status) => status.details.as_ref().and_then(|details| details.causes.first()),
        _ => None,
    };
    cause.map_or_else(|| link::detail(error), |cause| cause.message.clone())
}

//! The pods that a change would evict, the budgets that this would break, and whether it would be held.

use std::collections::BTreeMap;

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde::Serialize;
use tokio::time::Instant;

use super::Preview;
use crate::{
    cli::output::count,
    k8s::{
        ApiClient,
        pods::{self, Pod},
    },
    plan::{Name, PendingNoExecute, RolloutPhase},
    policy::Strategy,
    rollout::HoldPreview,
    status,
};

/// The requests of each node that has any, and is not paused.
type Requests<'a> = BTreeMap<&'a Name, &'a [PendingNoExecute]>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum How {
    /// Kubernetes deletes it, whatever its budget says.
    Taint,
    Drain,
    /// Not until the policy has a `rollout`.
    Held,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Eviction {
    pub namespace: String,
    pub pod: String,
    pub node: Name,
    pub policy: Name,
    pub taint: String,
    pub how: How,
    /// How long it tolerates the taint.
    pub after_seconds: i64,
    #[serde(skip)]
    labels: BTreeMap<String, String>,
    #[serde(skip)]
    ready: bool,
}

#[derive(Serialize)]
pub struct BrokenBudget {
    pub namespace: String,
    pub name: String,
    pub allowed: usize,
    pub evicted: usize,
}

#[derive(Serialize)]
pub struct HeldPolicy {
    pub policy: Name,
    pub message: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drained {
    pub policy: Name,
    pub nodes: usize,
    pub max_unavailable: usize,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    /// False if pods could not be read, so that `evictions` says nothing.
    pub pods_seen: bool,
    pub evictions: Vec<Eviction>,
    pub broken_budgets: Vec<BrokenBudget>,
    pub held: Vec<HeldPolicy>,
    pub drains: Vec<Drained>,
}

/// Also returns the hold, as the controller would decide it. That is not known if pods cannot be read.
pub async fn forecast(
    api: Option<&ApiClient>,
    preview: &Preview,
    warnings: &mut Vec<String>,
) -> (Forecast, Option<HoldPreview>) {
    let plans = preview.each().map(|(node, plan)| (&node.name, plan));
    let mut hold = HoldPreview::new(preview.unchanged.clone(), plans, Instant::now());
    let waiting = preview.each().filter(|(_, plan)| !plan.paused && !plan.requests.is_empty());
    let requests: Requests = waiting.map(|(node, plan)| (&node.name, plan.requests.as_slice())).collect();

    let mut evicted = Vec::new();
    let keep = |pod: Pod| {
        hold.count(&pod.pod);
        let mut here = requests.get(&pod.pod.node).copied().unwrap_or_default().iter();
        if !pod.pod.terminating && here.any(|request| pod.pod.evicted_after(&request.taint).is_some()) {
            evicted.push(pod);
        }
    };
    let seen = match api {
        _ if requests.is_empty() => Ok(()),
        Some(api) => {
            let nodes: Vec<Name> = requests.keys().copied().cloned().collect();
            pods::for_each_on(api, &nodes, keep).await.map_err(|error| error.to_string())
        }
        None => Err("--nodes uses no cluster".into()),
    };
    let mut forecast =
        Forecast { pods_seen: seen.is_ok(), drains: drains(preview, &requests), ..Forecast::default() };
    if let Err(why) = seen {
        let may_hold = if hold.needs_pods() { ", nor whether it is held as sweeping" } else { "" };
        let nodes = count(requests.len(), "node");
        warnings.push(format!(
            "NoExecute goes on {nodes}, but what it evicts is not known{may_hold}. Pods were not seen: {why}"
        ));
        return (forecast, None);
    }
    for (policy, report) in hold.finish().into_iter().filter(|(_, report)| report.waiting_nodes > 0) {
        forecast.held.push(HeldPolicy { policy, message: status::describe_hold(&report) });
    }
    forecast.evictions =
        evicted.into_iter().filter_map(|pod| eviction(requests.get(&pod.pod.node)?, pod, &hold)).collect();
    if let Some(api) = api.filter(|_| !forecast.evictions.is_empty()) {
        match api.list().await {
            Ok(budgets) => budgets.iter().for_each(|budget| forecast.weigh(budget, warnings)),
            Err(error) => warnings.push(format!("disruption budgets were not checked: {error}")),
        }
    }
    (forecast, Some(hold))
}

/// Of the taints that evict the pod, the one that does so first.
fn eviction(
    requests: &[PendingNoExecute],
    Pod { metadata, pod }: Pod,
    hold: &HoldPreview,
) -> Option<Eviction> {
    let phases = hold.final_phases(&pod.node);
    let fates = requests.iter().filter_map(|request| {
        let is_drained = pod.is_drained_by(std::slice::from_ref(&request.taint));
        let how = if phases.of(request) == RolloutPhase::Held {
            How::Held
        } else if request.strategy == Some(Strategy::Drain) && is_drained {
            How::Drain
        } else {
            How::Taint
        };
        Some((how, pod.evicted_after(&request.taint)?, &request.policy, &request.taint))
    });
    let (how, after_seconds, policy, taint) = fates.min()?;
    Some(Eviction {
        policy: policy.clone(),
        taint: taint.to_string(),
        how,
        after_seconds,
        labels: metadata.labels.unwrap_or_default(),
        ready: pod.ready,
        namespace: pod.namespace,
        pod: pod.name,
        node: pod.node,
    })
}

fn drains(preview: &Preview, requests: &Requests) -> Vec<Drained> {
    let drain = |policy: &std::sync::Arc<crate::plan::Policy>| {
        let rollout = policy.rollout.as_ref().filter(|rollout| rollout.strategy == Strategy::Drain)?;
        let nodes = requests.values().filter(|all| all.iter().any(|it| it.policy == policy.name)).count();
        let max_unavailable = rollout.limit(preview.selected(&policy.name).count());
        (nodes > 0).then(|| Drained { policy: policy.name.clone(), nodes, max_unavailable })
    };
    preview.after.policies.live.values().filter_map(drain).collect()
}

impl Forecast {
    fn weigh(&mut self, budget: &PodDisruptionBudget, warnings: &mut Vec<String>) {
        let (namespace, name) = (budget.namespace().unwrap_or_default(), budget.name_any());
        let selector = budget.spec.as_ref().and_then(|spec| Selector::try_from(spec.selector.clone()?).ok());
        let allowed = budget.status.as_ref().map_or(0, |status| status.disruptions_allowed).max(0) as usize;
        let covered = |it: &&Eviction| {
            it.ready
                && it.namespace == namespace
                && selector.as_ref().is_some_and(|selector| selector.matches(&it.labels))
        };
        let (drained, evicted): (Vec<&Eviction>, Vec<_>) =
            self.evictions.iter().filter(covered).partition(|it| it.how == How::Drain);
        if allowed == 0 && !drained.is_empty() {
            let pods = count(drained.len(), "pod");
            warnings.push(format!(
                "budget {namespace}/{name} allows no disruption now, so Drain would wait for {pods}"
            ));
        }
        if evicted.len() > allowed {
            self.broken_budgets.push(BrokenBudget { namespace, name, allowed, evicted: evicted.len() });
        }
    }
}

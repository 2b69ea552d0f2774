//! The pods that a change would evict, the budgets that this would break, and whether it would be held.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;
use tokio::time::Instant;

use super::{
    Preview,
    drains::{self, DrainForecast, Drained},
};
use crate::{
    cli::output::count,
    k8s::{ApiClient, counts, ledger, pods::Pod},
    plan::{Name, PendingNoExecute, RolloutPhase},
    policy::Strategy,
    rollout::{Budget, HoldPreview, StoredLedger},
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
    /// Not while a pod on its node keeps the drain from beginning.
    Blocked,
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
    /// Why `protectPods` would wait for it, and whether it has local data.
    pub marks: Vec<&'static str>,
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

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Forecast {
    /// False if pods could not be read, so that `evictions` says nothing.
    pub pods_seen: bool,
    pub evictions: Vec<Eviction>,
    /// There may be more, because a drain could also evict the replacements of these.
    pub at_least: bool,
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
    let waiting = preview.each().filter(|(_, plan)| plan.requests.iter().any(|it| !it.node_is_paused));
    let requests: Requests = waiting.map(|(node, plan)| (&node.name, plan.requests.as_slice())).collect();
    let may_be_held = requests.values().copied().flatten().any(|request| request.strategy.is_none());
    let stored = match api {
        Some(api) if may_be_held => read_ledger(api, warnings).await,
        _ => StoredLedger::default(),
    };
    let plans: Vec<_> = preview.each().map(|(node, plan)| (&node.name, plan)).collect();
    let (mut hold, mut estimate) =
        HoldPreview::new(stored, preview.unchanged.clone(), &plans, (Instant::now(), Timestamp::now()));

    estimate.set_nodes(preview.nodes.iter());

    let mut evicted = Vec::new();
    let keep = |pod: Pod| {
        let mut here = requests.get(&pod.pod.node).copied().unwrap_or_default().iter();
        if !pod.pod.terminating && here.any(|request| pod.pod.evicted_after(&request.taint).is_some()) {
            evicted.push(pod);
        }
    };
    let seen = match api {
        _ if requests.is_empty() => Ok(()),
        Some(api) => counts::fill(api, &mut estimate, keep).await.map_err(|error| error.to_string()),
        None => Err("--nodes uses no cluster".into()),
    };
    let mut forecast =
        Forecast { pods_seen: seen.is_ok(), drains: drains::drains(preview), ..Forecast::default() };
    if let Err(why) = seen {
        let may_hold = if hold.may_hold { ", nor whether it is held as sweeping" } else { "" };
        let nodes = count(requests.len(), "node");
        warnings.push(format!(
            "NoExecute goes on {nodes}, but what it evicts is not known{may_hold}. Pods were not seen: {why}"
        ));
        return (forecast, None);
    }
    if estimate.budgets_unknown.take().is_some() {
        // The controller may well have the right that this user lacks.
        warnings.push(
            "the controller also holds a change that breaks a budget, which could not be foreseen".into(),
        );
    }
    for (policy, report) in hold.finish(estimate).into_iter().filter(|(_, report)| report.waiting_nodes > 0) {
        forecast.held.push(HeldPolicy { policy, message: status::describe_hold(&report) });
    }
    let drains = drains::forecast(preview, &evicted, warnings);
    forecast.at_least = drains.may_evict_twice;
    let fate = |pod: Pod| eviction(requests.get(&pod.pod.node)?, pod, &hold, &drains);
    forecast.evictions = evicted.into_iter().filter_map(fate).collect();
    if let Some(api) = api.filter(|_| !forecast.evictions.is_empty()) {
        match counts::budgets(api).await {
            Ok(budgets) => budgets.iter().for_each(|budget| forecast.weigh(budget, warnings)),
            Err(error) => warnings.push(format!("disruption budgets were not checked: {error}")),
        }
    }
    (forecast, Some(hold))
}

/// The controller's settings, and what has been evicted lately. Where no controller has run, they are the defaults.
async fn read_ledger(api: &ApiClient, warnings: &mut Vec<String>) -> StoredLedger {
    let why = match ledger::find_all(api).await {
        Ok(mut found) if found.len() <= 1 => match found.pop() {
            None => return StoredLedger::default(),
            Some((_, Ok(stored))) => return stored,
            Some((namespace, Err(error))) => {
                format!("configmap {namespace}/{} is damaged: {error}", ledger::NAME)
            }
        },
        Ok(found) => {
            let namespaces: Vec<String> = found.into_iter().map(|(namespace, _)| namespace).collect();
            format!(
                "there is a configmap {} in each of {}; delete all but the controller's",
                ledger::NAME,
                namespaces.join(", ")
            )
        }
        Err(error) => error.to_string(),
    };
    warnings.push(format!("the hold is foreseen with its default settings and no earlier evictions: {why}"));
    StoredLedger::default()
}

/// Of the taints that evict the pod, the one that does so first.
fn eviction(
    requests: &[PendingNoExecute],
    Pod { metadata, pod, .. }: Pod,
    hold: &HoldPreview,
    drains: &DrainForecast,
) -> Option<Eviction> {
    let phases = hold.final_phases(&pod.node);
    let fates = requests.iter().filter_map(|request| {
        let is_drained = pod.is_drained_by(std::slice::from_ref(&request.taint));
        let how = if phases.of(request) == RolloutPhase::Held {
            How::Held
        } else if drains.blocked.contains(&(request.policy.clone(), pod.node.clone())) {
            How::Blocked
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
        marks: pod.protection().into_iter().chain(pod.has_local_data.then_some("local data")).collect(),
        labels: metadata.labels.unwrap_or_default(),
        ready: pod.ready,
        namespace: pod.namespace,
        pod: pod.name,
        node: pod.node,
    })
}

impl Forecast {
    fn weigh(&mut self, budget: &Budget, warnings: &mut Vec<String>) {
        let (namespace, name) = budget.name.split_once('/').unwrap_or_default();
        let allowed = budget.disruptions_allowed;
        let covered =
            |it: &&Eviction| it.ready && it.how != How::Blocked && budget.covers(&it.namespace, &it.labels);
        let (drained, evicted): (Vec<&Eviction>, Vec<_>) =
            self.evictions.iter().filter(covered).partition(|it| it.how == How::Drain);
        if allowed == 0 && !drained.is_empty() {
            let pods = count(drained.len(), "pod");
            warnings.push(format!(
                "budget {namespace}/{name} allows no disruption now, so Drain would wait for {pods}"
            ));
        }
        if evicted.len() > allowed {
            self.broken_budgets.push(BrokenBudget {
                namespace: namespace.into(),
                name: name.into(),
                allowed,
                evicted: evicted.len(),
            });
        }
    }
}

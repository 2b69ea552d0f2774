//! The pods that a change would evict, the budgets that this would break, and whether it would be held.

use std::{collections::BTreeMap, time::Instant};

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};
use serde::Serialize;

use super::Preview;
use crate::{
    cli::output::count,
    k8s::{
        ApiClient,
        pods::{self, Pod},
    },
    plan::Name,
    policy::Strategy,
    rollout::{self, Gate, census::Census, hold::Hold},
};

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
pub struct Budget {
    pub namespace: String,
    pub name: String,
    pub allowed: usize,
    pub evicted: usize,
}

#[derive(Serialize)]
pub struct Held {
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
    pub broken_budgets: Vec<Budget>,
    pub held: Vec<Held>,
    pub drains: Vec<Drained>,
}

pub async fn forecast(
    api: Option<&ApiClient>,
    preview: &Preview,
    warnings: &mut Vec<String>,
) -> (Forecast, Hold) {
    let (mut hold, mut census, now) = (Hold::default(), Census::default(), Instant::now());
    let mut gates = BTreeMap::<Name, Vec<Gate>>::new();
    for (node, plan) in
        preview.nodes.iter().zip(&preview.plans).filter(|(_, it)| !it.paused && !it.requests.is_empty())
    {
        hold.track(&node.name, &rollout::gates(plan), false, now);
        gates.insert(node.name.clone(), rollout::gates(plan));
    }
    hold.advance(preview.nodes.len(), &mut census, hold.gathered_at().unwrap_or(now));

    let mut doomed = Vec::new();
    let keep = |pod: Pod| {
        census.count(&pod.pod);
        let mut taints = gates.get(&pod.pod.node).into_iter().flatten().flat_map(|gate| &gate.taints);
        if !pod.pod.terminating && taints.any(|taint| pod.pod.evicted_after(taint).is_some()) {
            doomed.push(pod);
        }
    };
    let seen = match api {
        _ if gates.is_empty() => Ok(()),
        Some(api) => {
            let nodes: Vec<Name> = gates.keys().cloned().collect();
            pods::for_each_on(api, &nodes, keep).await.map_err(|error| error.to_string())
        }
        None => Err("--nodes uses no cluster".into()),
    };
    let mut forecast =
        Forecast { pods_seen: seen.is_ok(), drains: drains(preview, &gates), ..Forecast::default() };
    if let Err(why) = seen {
        let may_hold = if census.nodes.is_empty() { "" } else { ", nor whether it is held as sweeping" };
        let nodes = count(gates.len(), "node");
        warnings.push(format!(
            "NoExecute goes on {nodes}, but what it evicts is not known{may_hold}. Pods were not seen: {why}"
        ));
        return (forecast, Hold::default());
    }
    hold.judge(preview.nodes.len(), &census, None);
    for policy in preview.after.policies.live.keys() {
        forecast.held.extend(
            hold.held(policy).map(|(held, _)| Held { policy: policy.clone(), message: held.message() }),
        );
    }
    forecast.evictions =
        doomed.into_iter().filter_map(|pod| eviction(gates.get(&pod.pod.node)?, pod, &hold)).collect();
    if let Some(api) = api.filter(|_| !forecast.evictions.is_empty()) {
        match api.list().await {
            Ok(budgets) => budgets.iter().for_each(|budget| forecast.weigh(budget, warnings)),
            Err(error) => warnings.push(format!("disruption budgets were not checked: {error}")),
        }
    }
    (forecast, hold)
}

/// Of the taints that evict the pod, the one that does so first.
fn eviction(gates: &[Gate], Pod { metadata, pod }: Pod, hold: &Hold) -> Option<Eviction> {
    let taints = gates.iter().flat_map(|gate| gate.taints.iter().map(move |taint| (gate, taint)));
    let fates = taints.filter_map(|(gate, taint)| {
        let how = match gate.strategy {
            Some(Strategy::Drain) if pod.daemon_set.is_none() => How::Drain,
            None if hold.step(&pod.node, &gate.policy, taint) == crate::plan::RolloutPhase::Held => How::Held,
            _ => How::Taint,
        };
        Some((how, pod.evicted_after(taint)?, &gate.policy, taint))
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

fn drains(preview: &Preview, gates: &BTreeMap<Name, Vec<Gate>>) -> Vec<Drained> {
    let drain = |policy: &std::sync::Arc<crate::plan::Policy>| {
        let rollout = policy.rollout.as_ref().filter(|rollout| rollout.strategy == Strategy::Drain)?;
        let nodes = gates.values().flatten().filter(|gate| gate.policy == policy.name).count();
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
            self.broken_budgets.push(Budget { namespace, name, allowed, evicted: evicted.len() });
        }
    }
}

//! How each `Drain` would go: how many nodes at a time, which nodes would wait, and where replacements could land.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Preview;
use crate::{
    k8s::pods::Pod,
    plan::{Name, Node, Plan, fit, pods::NoExecuteTaint},
    policy::Rollout,
    rollout::drain_obstacle,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Drained {
    pub policy: Name,
    pub nodes: usize,
    pub max_unavailable: usize,
    /// The other draining policies whose closed nodes would count against it.
    pub shares_with: Vec<Name>,
}

#[derive(Default)]
pub struct DrainForecast {
    /// Each policy and node at which the drain could not even begin.
    pub blocked: BTreeSet<(Name, Name)>,
    /// A replacement could land on a node that has yet to be drained, and be evicted in its turn.
    pub may_evict_twice: bool,
    /// The workloads whose replacements would fit no node.
    pub stranded: BTreeSet<String>,
}

pub fn drains(preview: &Preview) -> Vec<Drained> {
    let work =
        |policy: &Name| preview.plans.iter().filter(|plan| !taints_of(plan, policy).is_empty()).count();
    let draining: Vec<(&Name, &Rollout)> = rollouts(preview).filter(|(policy, _)| work(policy) > 0).collect();
    let drain = |(policy, rollout): &(&Name, &Rollout)| {
        let overlaps = |other: &&Name| {
            other != policy
                && preview.plans.iter().any(|it| it.selects(policy) && !taints_of(it, other).is_empty())
        };
        let limit = |(name, rollout): (&Name, &Rollout)| rollout.limit(preview.selected(name).count());
        // Where another policy has work on all of these nodes too, its limit holds as well.
        let shares_nodes = |(other, _): &(&Name, &Rollout)| {
            let mut due = preview.plans.iter().filter(|plan| !taints_of(plan, policy).is_empty());
            due.all(|plan| plan.policies.get(*other).is_some_and(|it| it.selected && it.pending))
        };
        Drained {
            policy: (*policy).clone(),
            nodes: work(policy),
            max_unavailable: rollouts(preview)
                .filter(shares_nodes)
                .map(limit)
                .fold(limit((policy, rollout)), usize::min),
            shares_with: draining.iter().map(|(other, _)| *other).filter(overlaps).cloned().collect(),
        }
    };
    draining.iter().map(drain).collect()
}

/// `pods` are all those that the change would evict.
pub fn forecast(preview: &Preview, pods: &[Pod], warnings: &mut Vec<String>) -> DrainForecast {
    let mut forecast = DrainForecast::default();
    let plans: BTreeMap<&Name, &Plan> = preview.each().map(|(node, plan)| (&node.name, plan)).collect();
    let mut final_nodes: Option<Vec<Node>> = None;
    for (policy, _) in rollouts(preview) {
        let mut workloads = BTreeSet::new();
        for listed @ Pod { pod, .. } in pods {
            let Some(plan) = plans.get(&pod.node) else { continue };
            let taints = taints_of(plan, policy);
            let requests = || plan.requests.iter().filter(|request| request.policy == *policy);
            if !pod.is_drained_by(&taints) {
                continue;
            }
            if let Some(obstacle) = drain_obstacle(pod, &taints, requests().any(|it| it.protects_pods)) {
                if forecast.blocked.insert((policy.clone(), pod.node.clone())) {
                    warnings.push(format!("policy {policy} would not drain node {}: {obstacle}", pod.node));
                }
                continue;
            }
            // One pod speaks for its workload.
            if !pod.workload.as_ref().is_some_and(|workload| workloads.insert(&workload.uid)) {
                continue;
            }
            let placement = listed.placement();
            let fits = |node: &Node| fit::obstacles(&placement, node).is_empty();
            let is_next = |(node, plan): (&Node, &Plan)| {
                node.name != pod.node && pod.is_drained_by(&taints_of(plan, policy)) && fits(node)
            };
            forecast.may_evict_twice = forecast.may_evict_twice || preview.each().any(is_next);
            let final_nodes = final_nodes
                .get_or_insert_with(|| preview.each().map(|(node, plan)| node.after(plan)).collect());
            if !final_nodes.iter().any(fits) {
                let then = if requests().any(|it| it.waits_for_replacements) {
                    "would evict one all the same, and then wait if it has more to do"
                } else {
                    "would evict them all regardless"
                };
                forecast.stranded.extend(listed.workload_name());
                warnings.push(format!(
                    "in the end no node's taints and labels would let in a replacement of pod {pod}; policy {policy} {then}"
                ));
            }
        }
    }
    forecast
}

fn rollouts(preview: &Preview) -> impl Iterator<Item = (&Name, &Rollout)> {
    preview.after.policies.live.values().filter_map(|policy| Some((&policy.name, policy.drain()?)))
}

/// The taints that the policy has yet to put on the node.
fn taints_of(plan: &Plan, policy: &Name) -> Vec<NoExecuteTaint> {
    let requests = plan.requests.iter().filter(|it| it.policy == *policy && !it.node_is_paused);
    requests.map(|request| request.taint.clone()).collect()
}

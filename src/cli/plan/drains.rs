//! How each `Drain` would go: how many nodes at a time, which nodes would wait, and where replacements could land.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use serde_json::json;

use super::Preview;
use crate::{
    k8s::pods::Pod,
    plan::{Name, Node, Plan, fit, pods::NoExecuteTaint},
    policy::{Rollout, Strategy},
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

/// Is shown each pod that the change would evict, and keeps only what it has found.
pub struct DrainSurvey<'a> {
    preview: &'a Preview,
    plans: BTreeMap<&'a Name, &'a Plan>,
    /// The nodes once every plan is carried out. They are made when they are first needed.
    final_nodes: Option<Vec<Node>>,
    /// Each policy, with the uid of each workload that it has been judged for.
    judged: BTreeSet<(Name, String)>,
    /// Whether pods with each placement would fit a node in the end. Many workloads ask the same.
    fits_in_the_end: BTreeMap<String, bool>,
    /// By policy.
    warnings: BTreeMap<Name, Vec<String>>,
    forecast: DrainForecast,
}

impl<'a> DrainSurvey<'a> {
    pub fn new(preview: &'a Preview) -> Self {
        Self {
            preview,
            plans: preview.each().map(|(node, plan)| (&node.name, plan)).collect(),
            final_nodes: None,
            judged: BTreeSet::new(),
            fits_in_the_end: BTreeMap::new(),
            warnings: BTreeMap::new(),
            forecast: DrainForecast::default(),
        }
    }

    pub fn see(&mut self, listed: &Pod) {
        let Some(&plan) = self.plans.get(&listed.pod.node) else { return };
        let draining = plan.requests.iter().filter(|request| request.strategy == Some(Strategy::Drain));
        for policy in draining.map(|request| &request.policy).collect::<BTreeSet<_>>() {
            if let Some(warning) = self.judge(listed, policy, plan) {
                self.warnings.entry(policy.clone()).or_default().push(warning);
            }
        }
    }

    pub fn finish(self, warnings: &mut Vec<String>) -> DrainForecast {
        warnings.extend(self.warnings.into_values().flatten());
        self.forecast
    }

    /// Returns a warning, if the pod is the first to call for it.
    fn judge(&mut self, listed @ Pod { pod, .. }: &Pod, policy: &Name, plan: &Plan) -> Option<String> {
        let (preview, taints) = (self.preview, taints_of(plan, policy));
        let requests = || plan.requests.iter().filter(|request| request.policy == *policy);
        if !pod.is_drained_by(&taints) {
            return None;
        }
        if let Some(obstacle) = drain_obstacle(pod, &taints, requests().any(|it| it.protects_pods)) {
            let is_new = self.forecast.blocked.insert((policy.clone(), pod.node.clone()));
            return is_new.then(|| format!("policy {policy} would not drain node {}: {obstacle}", pod.node));
        }
        // One pod speaks for its workload.
        if !self.judged.insert((policy.clone(), pod.workload.as_ref()?.uid.clone())) {
            return None;
        }
        let placement = listed.placement();
        let fits = |node: &Node| fit::obstacles(&placement, node).is_empty();
        let is_next = |(node, plan): (&Node, &Plan)| {
            node.name != pod.node && pod.is_drained_by(&taints_of(plan, policy)) && fits(node)
        };
        self.forecast.may_evict_twice = self.forecast.may_evict_twice || preview.each().any(is_next);
        let final_nodes = self
            .final_nodes
            .get_or_insert_with(|| preview.each().map(|(node, plan)| node.after(plan)).collect());
        let known = self.fits_in_the_end.entry(json!(placement).to_string());
        if *known.or_insert_with(|| final_nodes.iter().any(fits)) {
            return None;
        }
        let then = if requests().any(|it| it.waits_for_replacements) {
            "would evict one all the same, and then wait if it has more to do"
        } else {
            "would evict them all regardless"
        };
        self.forecast.stranded.extend(listed.workload_name());
        Some(format!(
            "in the end no node's taints and labels would let in a replacement of pod {pod}; policy {policy} {then}"
        ))
    }
}

fn rollouts(preview: &Preview) -> impl Iterator<Item = (&Name, &Rollout)> {
    preview.after.policies.live.values().filter_map(|policy| Some((&policy.name, policy.drain()?)))
}

/// The taints that the policy has yet to put on the node.
fn taints_of(plan: &Plan, policy: &Name) -> Vec<NoExecuteTaint> {
    let requests = plan.requests.iter().filter(|it| it.policy == *policy && !it.node_is_paused);
    requests.map(|request| request.taint.clone()).collect()
}

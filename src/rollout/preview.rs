//! What the hold would make of a change, for `taintkeeper plan`. It runs the controller's own machine, once.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    Event, EvictionEstimate, HoldReport, PolicyState, Rollouts, Scope, StoredLedger, Unlisted,
    hold::{FEW_NODES, GATHER_AT_MOST},
};
use crate::plan::{Name, Plan, RolloutPhase, RolloutPhases};

pub struct HoldPreview {
    rollouts: Rollouts,
    cluster_nodes: usize,
    pods_forbidden: bool,
    now: Instant,
    /// Whether there is so much to evict that the hold's verdict depends on the whole cluster's pods.
    pub may_hold: bool,
}

impl HoldPreview {
    /// `nodes` must have every node of the cluster, each with its plan. Also returns the reading of pods to make, which
    /// covers every node that has a request.
    pub fn new<'a>(
        stored: StoredLedger,
        policies: impl IntoIterator<Item = (Name, PolicyState)>,
        nodes: &[(&'a Name, &'a Plan)],
        (start, wall_clock): (Instant, Timestamp),
    ) -> (Self, EvictionEstimate) {
        let now = start + GATHER_AT_MOST;
        let mut rollouts = Rollouts::new(stored.limits.unwrap_or_default(), (now, wall_clock));
        let pods_forbidden = stored.pods_forbidden;
        rollouts.handle(Event::LedgerLoaded(Ok(stored)), now);
        for (name, state) in policies {
            rollouts.handle(Event::Policy(name, Some(state)), start);
        }
        for (node, plan) in nodes {
            let node = (*node).clone();
            let requests =
                plan.requests.iter().filter(|request| request.strategy.is_none()).cloned().collect();
            rollouts.handle(Event::Requests { node: node.clone(), requests, joining_age: None }, start);
            rollouts.handle(Event::Sidelined(node, plan.sidelined.clone()), start);
        }
        rollouts.hold.decide(nodes.len(), now);

        let mut estimate = rollouts.hold.preview_count(now);
        let may_hold = estimate.is_of_cluster();
        for (node, plan) in nodes {
            for request in plan.requests.iter().filter(|request| !request.node_is_paused) {
                estimate.include(node, &request.taint);
            }
        }
        if !may_hold && estimate.nodes.len() > FEW_NODES {
            estimate.scope = Scope::ManyNodes;
        }
        (Self { rollouts, cluster_nodes: nodes.len(), pods_forbidden, now, may_hold }, estimate)
    }

    /// Takes the finished reading. Returns the policies that would be held.
    pub fn finish(&mut self, mut estimate: EvictionEstimate) -> BTreeMap<Name, HoldReport> {
        if self.pods_forbidden {
            let why = "the chart has rollouts.enabled=false".into();
            estimate.pods_unknown = Some(Unlisted { why, is_forbidden: true });
        }
        self.rollouts.handle(Event::PodsCounted(estimate), self.now);
        self.rollouts.hold.decide(self.cluster_nodes, self.now);
        self.rollouts.holds()
    }

    /// Each request's phase once every drain is through: held, or else permitted.
    pub fn final_phases(&self, node: &str) -> RolloutPhases {
        let current = self.rollouts.phases(node, self.now);
        let mut phases = RolloutPhases::all(RolloutPhase::Permitted);
        for request in self.rollouts.permits.requests(node) {
            if current.of(request) == RolloutPhase::Held {
                phases.set(request, RolloutPhase::Held);
            }
        }
        phases
    }
}

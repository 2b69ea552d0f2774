//! What the hold would make of a change, for `taintkeeper plan`. It runs the controller's own machine, once.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::{Command, Event, EvictionEstimate, HoldReport, PolicyState, Rollouts, hold::GATHER_AT_MOST};
use crate::plan::{Name, Plan, RolloutPhase, RolloutPhases, pods::Pod};

pub struct HoldPreview {
    rollouts: Rollouts,
    cluster_nodes: usize,
    now: Instant,
    /// The count that the hold has asked for, until it is answered.
    estimate: Option<EvictionEstimate>,
}

impl HoldPreview {
    /// `nodes` must have every node of the cluster, each with its plan.
    pub fn new<'a>(
        policies: impl IntoIterator<Item = (Name, PolicyState)>,
        nodes: impl IntoIterator<Item = (&'a Name, &'a Plan)>,
        start: Instant,
    ) -> Self {
        let (mut rollouts, mut cluster_nodes) = (Rollouts::default(), 0);
        for (name, state) in policies {
            rollouts.handle(Event::Policy(name, Some(state)), start);
        }
        for (node, plan) in nodes {
            let requests =
                plan.requests.iter().filter(|request| request.strategy.is_none()).cloned().collect();
            rollouts.handle(Event::Requests { node: node.clone(), requests, joining_age: None }, start);
            rollouts.handle(Event::Sidelined(node.clone(), plan.sidelined.clone()), start);
            cluster_nodes += 1;
        }
        let now = start + GATHER_AT_MOST;
        let commands = rollouts.handle(Event::Tick { cluster_nodes, drain_limits: BTreeMap::new() }, now);
        let estimate = commands.into_iter().find_map(|command| match command {
            Command::CountPods(estimate) => Some(estimate),
            _ => None,
        });
        Self { rollouts, cluster_nodes, now, estimate }
    }

    /// Whether the outcome depends on pods that have yet to be counted.
    pub fn needs_pods(&self) -> bool {
        self.estimate.is_some()
    }

    pub fn count(&mut self, pod: &Pod) {
        if let Some(estimate) = &mut self.estimate {
            estimate.count(pod);
        }
    }

    /// Call it once every pod is counted. Returns the policies that would be held.
    pub fn finish(&mut self) -> BTreeMap<Name, HoldReport> {
        if let Some(estimate) = self.estimate.take() {
            self.rollouts
                .handle(Event::PodsCounted { estimate, cluster_nodes: self.cluster_nodes }, self.now);
        }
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

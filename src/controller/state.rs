//! Everything that the controller knows about the cluster.

use crate::{
    k8s::ApiClient,
    rollout::{drain::Drain, hold::Hold},
};
use std::{sync::Arc, time::Duration};

use super::{daemon_sets::DaemonSetReadiness, nodes::NodeCache, policies::PolicyCache};
use crate::{
    plan::{self, Node, Plan, RolloutPhase},
    policy::Strategy,
    telemetry::metrics::Metrics,
};

pub struct State {
    pub policies: PolicyCache,
    pub nodes: NodeCache,
    pub agents: DaemonSetReadiness,
    pub hold: Hold,
    pub drain: Drain,
    pub stuck_after: Duration,
    pub metrics: Arc<Metrics>,
}

impl State {
    pub fn new(orphan_grace: Duration, stuck_after: Duration, api: &ApiClient) -> Self {
        Self {
            policies: PolicyCache::new(orphan_grace),
            nodes: NodeCache::default(),
            agents: DaemonSetReadiness::new(api.clone()),
            hold: Hold::default(),
            drain: Drain::default(),
            stuck_after,
            metrics: api.metrics.clone(),
        }
    }

    /// An unsynced cache reads as an empty cluster, so nothing is planned before this holds.
    pub fn is_synced(&self) -> bool {
        self.policies.synced && self.nodes.synced
    }

    pub fn plan(&self, node: &Node) -> Plan {
        self.metrics.plans.inc();
        self.plan_uncounted(node)
    }

    /// For a second look at a node, which `plans_total` leaves out.
    pub fn plan_uncounted(&self, node: &Node) -> Plan {
        let tracked = self.nodes.nodes.get(&node.name);
        let mut inputs = plan::Inputs {
            found_right: tracked.map(|it| it.found_right.clone()).unwrap_or_default(),
            ready_daemon_sets: self.agents.ready_on(&node.name).into_iter().cloned().collect(),
            stuck_in: tracked
                .and_then(|it| it.age(jiff::Timestamp::now()))
                .map(|age| self.stuck_after.saturating_sub(age)),
            ..Default::default()
        };
        let plan = plan::plan(&self.policies.current, node, &inputs);
        if plan.requests.is_empty() {
            return plan;
        }
        for it in &plan.requests {
            let phase = match it.strategy {
                None => self.hold.step(&node.name, &it.policy, &it.taint),
                Some(Strategy::Drain) => self.drain.step(&node.name, &it.policy, &it.taint),
                Some(Strategy::Immediate) => RolloutPhase::Permitted,
            };
            inputs.phases.set(it, phase);
        }
        plan::plan(&self.policies.current, node, &inputs)
    }
}

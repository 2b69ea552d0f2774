//! Everything that the controller knows about the cluster.

use crate::{
    k8s::ApiClient,
    rollout::{drain::Drain, hold::Hold},
};
use std::{sync::Arc, time::Duration};

use super::{daemon_sets::DaemonSetReadiness, nodes::NodeCache, policies::PolicyCache};
use crate::{
    plan::{self, Name, Node, Plan, pods::NoExecuteTaint, rollout::Step},
    policy::{DaemonSetRef, Strategy},
    telemetry::metrics::Metrics,
};

pub struct State {
    pub policies: PolicyCache,
    pub nodes: NodeCache,
    pub agents: DaemonSetReadiness,
    pub hold: Hold,
    pub drain: Drain,
    pub metrics: Arc<Metrics>,
}

impl State {
    pub fn new(orphan_grace: Duration, api: &ApiClient) -> Self {
        Self {
            policies: PolicyCache::new(orphan_grace),
            nodes: NodeCache::default(),
            agents: DaemonSetReadiness::new(api.clone()),
            hold: Hold::default(),
            drain: Drain::default(),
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
        plan::plan(&self.policies.current, node, &Facts { state: self, node: &node.name })
    }
}

struct Facts<'a> {
    state: &'a State,
    node: &'a Name,
}

impl plan::Facts for Facts<'_> {
    fn earlier(&self) -> Option<&Node> {
        self.state.nodes.nodes.get(self.node)?.earlier.as_deref()
    }

    fn has_ready_pod(&self, set: &DaemonSetRef) -> bool {
        self.state.agents.ready_on(self.node).contains(&set)
    }

    fn step(&self, policy: &Name, strategy: Option<Strategy>, taint: &NoExecuteTaint) -> Step {
        match strategy {
            None => self.state.hold.step(self.node, policy, taint),
            Some(_) => self.state.drain.step(self.node, policy, taint),
        }
    }
}

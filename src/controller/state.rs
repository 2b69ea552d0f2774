//! Everything that the controller knows about the cluster.

use std::{sync::Arc, time::Duration};

use super::{agents::Agents, nodes::NodeCache, policies::PolicyCache};
use crate::{
    plan::{
        self, Name, Node, Plan,
        pods::Evictor,
        rollout::{Step, drain::Drain, hold::Hold},
    },
    policy::{DaemonSetRef, Strategy},
    telemetry::metrics::Metrics,
};

pub struct State {
    pub policies: PolicyCache,
    pub nodes: NodeCache,
    pub agents: Agents,
    pub hold: Hold,
    pub drain: Drain,
    pub metrics: Arc<Metrics>,
}

impl State {
    pub fn new(orphan_grace: Duration, metrics: Arc<Metrics>) -> Self {
        Self {
            policies: PolicyCache::new(orphan_grace),
            nodes: NodeCache::default(),
            agents: Agents::default(),
            hold: Hold::default(),
            drain: Drain::default(),
            metrics,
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
        self.state.agents.has_ready_pod(set, self.node)
    }

    fn step(&self, policy: &Name, strategy: Option<Strategy>, taint: &Evictor) -> Step {
        match strategy {
            None => self.state.hold.step(self.node, policy, taint),
            Some(_) => self.state.drain.step(self.node, policy, taint),
        }
    }
}

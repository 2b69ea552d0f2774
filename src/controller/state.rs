//! Everything that the controller knows about the cluster.

use std::{sync::Arc, time::Duration};

use super::{agents::Agents, nodes::NodeCache, policies::PolicyCache};
use crate::{
    plan::{self, Node, Plan},
    telemetry::metrics::Metrics,
};

pub struct State {
    pub policies: PolicyCache,
    pub nodes: NodeCache,
    pub agents: Agents,
    pub metrics: Arc<Metrics>,
}

impl State {
    pub fn new(orphan_grace: Duration, metrics: Arc<Metrics>) -> Self {
        Self {
            policies: PolicyCache::new(orphan_grace),
            nodes: NodeCache::default(),
            agents: Agents::default(),
            metrics,
        }
    }

    /// An unsynced cache reads as an empty cluster, so nothing is planned before this holds.
    pub fn is_synced(&self) -> bool {
        self.policies.synced && self.nodes.synced
    }

    pub fn plan(&self, node: &Node) -> Plan {
        self.metrics.plans.inc();
        self.explain(node)
    }

    /// A plan that only words a report, and so is not counted as work.
    pub fn explain(&self, node: &Node) -> Plan {
        plan::plan(&self.policies.current, node, &|set| self.agents.has_ready_pod(set, &node.name))
    }
}

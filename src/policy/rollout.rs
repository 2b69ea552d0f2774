//! How a `NoExecute` taint reaches nodes that are running pods.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{rules, strings::DurationText};

/// How NoExecute taints reach running nodes. Without it they are drained for with Drain's defaults, unless the change is
/// sweeping: by default, more than 5 nodes with pods to lose, under policies that select more than half of all nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = rules::rollout()))]
pub struct Rollout {
    /// Drain evicts pods a few nodes at a time, within their disruption budgets. Immediate taints all nodes at
    /// once, however many pods that evicts.
    #[schemars(length(max = 9))]
    pub strategy: Strategy,

    /// How many nodes Drain works on at a time: a number, or a percentage of the selected nodes, rounded down to
    /// at least 1. The default is 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = rules::node_limit()))]
    pub max_unavailable: Option<IntOrString>,

    /// Unless this is false, a node waits for its pods that are annotated karpenter.sh/do-not-disrupt or
    /// cluster-autoscaler.kubernetes.io/safe-to-evict: "false". With true it also waits for pods that have no controller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protect_pods: Option<bool>,

    /// Drain evicts no pod that no node would take, and stops while a replacement cannot be placed or created. The
    /// default is true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_for_replacements: Option<bool>,

    /// How long a node waits for the running pods of Jobs, from when it was first closed. The default is 1h.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "DurationText")]
    pub wait_for_jobs: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    Immediate,
    Drain,
}

impl Rollout {
    pub const fn new(strategy: Strategy) -> Self {
        Self {
            strategy,
            max_unavailable: None,
            protect_pods: None,
            wait_for_replacements: None,
            wait_for_jobs: None,
        }
    }

    /// How many of this many selected nodes may be draining at once.
    pub fn limit(&self, selected: usize) -> usize {
        self.max_unavailable.as_ref().map_or(1, |limit| node_limit(limit, selected))
    }
}

/// A number of nodes, or a percentage of the selected ones, rounded down to at least 1.
pub fn node_limit(limit: &IntOrString, selected: usize) -> usize {
    let nodes = match limit {
        IntOrString::Int(nodes) => usize::try_from(*nodes).ok(),
        IntOrString::String(share) => {
            share.trim_end_matches('%').parse().ok().map(|percent: usize| selected * percent / 100)
        }
    };
    nodes.unwrap_or(1).max(1)
}

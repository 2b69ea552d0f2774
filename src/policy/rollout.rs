//! How a `NoExecute` taint reaches nodes that are running pods.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rules;

/// How NoExecute taints reach running nodes. Without it they go on at once, unless that would evict pods from more
/// than 5 nodes that are also more than half of the cluster.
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
    #[schemars(extend("x-kubernetes-validations" = rules::max_unavailable()))]
    pub max_unavailable: Option<IntOrString>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Strategy {
    Immediate,
    Drain,
}

impl Rollout {
    /// How many of this many selected nodes may be draining at once.
    pub fn limit(&self, selected: usize) -> usize {
        let limit = match &self.max_unavailable {
            Some(IntOrString::Int(nodes)) => usize::try_from(*nodes).ok(),
            Some(IntOrString::String(share)) => {
                share.trim_end_matches('%').parse().ok().map(|percent: usize| selected * percent / 100)
            }
            None => None,
        };
        limit.unwrap_or(1).max(1)
    }
}

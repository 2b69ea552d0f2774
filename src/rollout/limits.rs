//! The hold's settings, and what makes a change sweeping.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HoldLimits {
    /// A change that evicts pods from no more nodes than this is never sweeping.
    pub nodes: usize,
    /// Past that, it may evict from this share of the nodes, and this share of the workload pods.
    pub percent: usize,
    /// How long an eviction counts towards the next change. With zero no ledger is kept.
    pub window: SignedDuration,
    pub when_budget_breaks: bool,
}

impl Default for HoldLimits {
    fn default() -> Self {
        Self { nodes: 5, percent: 50, window: SignedDuration::from_mins(10), when_budget_breaks: false }
    }
}

/// What some waiting taints would evict, together with what the ledger has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    pub nodes: usize,
    /// Workload pods only.
    pub pods: usize,
    /// How many of the nodes are in the ledger alone.
    pub earlier_nodes: usize,
    pub cluster_nodes: usize,
    /// It is not known if pods cannot be listed.
    pub cluster_pods: Option<usize>,
}

impl HoldLimits {
    pub fn is_sweeping(&self, tally: &Tally) -> bool {
        let is_over_by_pods = tally.cluster_pods.is_some_and(|all| self.is_over_share(tally.pods, all));
        tally.nodes > self.nodes && (self.is_over_share(tally.nodes, tally.cluster_nodes) || is_over_by_pods)
    }

    /// Replacements can be evicted in their turn, so a part may exceed the whole. 100% must still allow it.
    pub fn is_over_share(&self, part: usize, whole: usize) -> bool {
        part.min(whole) * 100 > whole * self.percent
    }
}

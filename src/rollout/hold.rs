//! The hold asks one question of the policies without a `rollout`: did someone mean this many nodes?

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::{
    plan::{Name, Node, PendingNoExecute, PolicyNodeState},
    policy::Strategy,
};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HoldSettings {
    /// A change that takes pods from no more nodes than this is never sweeping.
    pub nodes: usize,
    /// Past that, it is sweeping if its policies select more than this share of all nodes.
    pub percent: usize,
    /// For how long a node that lost pods counts towards the next change.
    pub window: SignedDuration,
    /// False makes a policy without a `rollout` act as `Immediate`, unless it is held.
    pub when_budget_breaks: bool,
}

impl Default for HoldSettings {
    fn default() -> Self {
        Self { nodes: 5, percent: 50, window: SignedDuration::from_mins(10), when_budget_breaks: true }
    }
}

/// One of the cluster's nodes, with what its plan says of it.
#[derive(Clone, Copy)]
pub struct NodeFacts<'a> {
    pub node: &'a Node,
    pub policies: &'a [(Name, PolicyNodeState)],
    /// The record's line of that name.
    pub lost_pods: Option<&'a (Timestamp, Name)>,
}

impl<'a> NodeFacts<'a> {
    pub fn selected_by(&self) -> impl Iterator<Item = &'a Name> + use<'a> {
        self.policies.iter().filter(|(_, state)| state.selected).map(|(name, _)| name)
    }

    pub fn closed_by(&self) -> Option<&'a Name> {
        self.policies.iter().find(|(_, state)| state.has_closed).map(|(name, _)| name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// The nodes that have pods to lose.
    pub waiting_nodes: usize,
    /// The others that lost pods within the window.
    pub earlier_nodes: usize,
    /// All of those, and all that their policies select.
    pub selected_nodes: usize,
    pub cluster_nodes: usize,
}

impl HoldSettings {
    /// Whether the request's taint waits for a drain.
    pub fn drains(&self, request: &PendingNoExecute) -> bool {
        request.strategy.map_or(self.when_budget_breaks, |strategy| strategy == Strategy::Drain)
    }

    /// Whether the request's taint goes on whatever the node's pods and the other nodes are.
    pub fn is_immediate(&self, request: &PendingNoExecute) -> bool {
        !self.drains(request) && !request.may_be_held() && !request.must_not_evict
    }

    pub fn is_sweeping(&self, tally: &Tally) -> bool {
        tally.waiting_nodes + tally.earlier_nodes > self.nodes
            && tally.selected_nodes * 100 > tally.cluster_nodes * self.percent
    }

    /// `waits_for` gives the policies to which a node has pods to lose, and that count.
    pub fn tally<'a>(
        &self,
        nodes: &[NodeFacts<'a>],
        waits_for: impl Fn(&Name) -> Vec<&'a Name>,
        now: Timestamp,
    ) -> Tally {
        let mut tally = Tally { cluster_nodes: nodes.len(), ..Tally::default() };
        let (mut policies, mut uncounted) = (BTreeSet::new(), Vec::new());
        for facts in nodes {
            let is_recent =
                |at: Timestamp| facts.closed_by().is_some() || now.duration_since(at) < self.window;
            let lost_to = facts.lost_pods.filter(|(at, _)| is_recent(*at)).map(|(_, policy)| policy);
            let waiting = waits_for(&facts.node.name);
            if !waiting.is_empty() {
                tally.waiting_nodes += 1;
            } else if lost_to.is_some() {
                tally.earlier_nodes += 1;
            } else {
                uncounted.push(facts);
            }
            policies.extend(waiting.into_iter().chain(lost_to));
        }
        uncounted.retain(|facts| facts.selected_by().any(|policy| policies.contains(policy)));
        tally.selected_nodes = tally.waiting_nodes + tally.earlier_nodes + uncounted.len();
        tally
    }
}

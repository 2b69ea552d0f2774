//! The cluster before and after a change.

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    cli::snapshot::Snapshot,
    plan::{Name, Node, Plan, Policies, Policy},
    policy::StoredHold,
};

/// The cluster before and after.
pub struct Preview {
    pub nodes: Vec<Node>,
    /// The policies that are in force now.
    pub before: Policies,
    pub after: Snapshot,
    /// The policies from files.
    pub declared: BTreeSet<Name>,
    /// The policies that are new, edited or resumed.
    pub changed: BTreeSet<Name>,
    /// The holds of the stored policies whose spec stays the same.
    pub holds: Vec<(Name, StoredHold)>,
    /// For each node, were nothing held and the changed policies' `after` over. So a delay hides no eviction.
    pub plans: Vec<Plan>,
}

impl Preview {
    pub fn new(
        nodes: Vec<Node>,
        before: Policies,
        after: Snapshot,
        declared: BTreeSet<Name>,
        holds: Vec<(Name, StoredHold)>,
    ) -> Self {
        let is_changed = |policy: &&Arc<Policy>| before.live.get(&policy.name) != Some(policy);
        let changed =
            after.policies.live.values().filter(is_changed).map(|policy| policy.name.clone()).collect();
        let undelayed = after.without_delays(&changed, &nodes);
        let plans = nodes.iter().map(|node| undelayed.as_ref().unwrap_or(&after).plan(node)).collect();
        Self { nodes, before, after, declared, changed, holds, plans }
    }

    pub fn each(&self) -> impl Iterator<Item = (&Node, &Plan)> {
        self.nodes.iter().zip(&self.plans)
    }

    pub fn selected(&self, policy: &Name) -> impl Iterator<Item = &Node> {
        self.each().filter(move |(_, plan)| plan.selects(policy)).map(|(node, _)| node)
    }
}

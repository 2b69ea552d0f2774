//! Tells once, in the log and in Events, of what keeps a check from its taint: the ceiling, or its DaemonSet.

use std::collections::BTreeSet;

use super::{stores::Stores, term::Term};
use crate::{
    plan::{Name, agent},
    policy::Reason,
    status,
};

#[derive(Default)]
pub struct CheckLog {
    /// Each policy and taint that is at its limit, with each node that waits.
    waiting: BTreeSet<(Name, String, Name)>,
    /// Each policy, and what is wrong with one of its DaemonSets.
    faults: BTreeSet<(Name, String)>,
}

impl CheckLog {
    pub fn update(&mut self, stores: &Stores, term: &Term) {
        self.tell_of_limits(stores, term);
        let mut faults = BTreeSet::new();
        for policy in stores.current_policies().live.values() {
            let found = agent::faults(policy, |set| stores.daemon_sets.agent(set));
            faults.extend(found.into_iter().map(|fault| (policy.name.clone(), fault)));
        }
        for (policy, detail) in faults.difference(&self.faults) {
            tracing::warn!(policy = &**policy, detail, "a check cannot use its DaemonSet");
        }
        self.faults = faults;
    }

    fn tell_of_limits(&mut self, stores: &Stores, term: &Term) {
        let waiting: BTreeSet<_> = stores
            .ceilings
            .waiting()
            .map(|(taint, node)| (taint.policy.clone(), taint.spell(), node.clone()))
            .collect();
        for (policy, taint, node) in waiting.difference(&self.waiting) {
            if let Some(node) = stores.nodes.get(node) {
                let message = format!("policy {policy}: {}", status::at_limit(taint));
                term.events.warn(&node.object, Reason::AtLimit, message);
            }
        }
        let [before, now] = [&self.waiting, &waiting]
            .map(|all| all.iter().map(|(policy, taint, _)| (&**policy, taint)).collect::<BTreeSet<_>>());
        for (policy, taint) in now.difference(&before) {
            tracing::warn!(policy, taint, "maxNodes is reached, so further nodes wait for this taint");
        }
        for (policy, taint) in before.difference(&now) {
            tracing::info!(policy, taint, "no node waits for this taint any more");
        }
        self.waiting = waiting;
    }
}

//! What status says of the holds. The figures are summed afresh, so they never count a node that no longer waits.

use std::collections::{BTreeMap, BTreeSet};

use super::{Hold, Ticket, TicketStage, evicts};
use crate::{
    plan::{Name, pods::NoExecuteTaint},
    policy::StoredHold,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HoldReport {
    /// What `status.hold` should be.
    pub stored: StoredHold,
    /// The taints that are kept off nodes just now, and how many nodes that is. A paused policy has none.
    pub taints: BTreeSet<NoExecuteTaint>,
    pub waiting_nodes: usize,
    /// Nodes wait, but none has been counted since this leader began, so the figures are not known yet.
    pub awaits_count: bool,
    /// How many pods it would evict, and from how many nodes.
    pub pods: usize,
    pub nodes: usize,
    /// On how many nodes this and the other policies without a `rollout` would evict pods.
    pub all_nodes: usize,
    /// Why pods could not be listed.
    pub pods_unknown: Option<String>,
}

impl Hold {
    pub fn report(&self) -> BTreeMap<Name, HoldReport> {
        let mut policies: BTreeSet<&Name> = self.lasting.taints.keys().collect();
        let mut all_nodes = BTreeSet::new();
        for (name, node, ticket) in self.tickets().filter(|(.., ticket)| !ticket.request.node_is_paused) {
            if self.is_held(ticket) {
                policies.insert(&ticket.request.policy);
            }
            if evicts(&node.impact, ticket) {
                all_nodes.insert(name);
            }
        }
        let report = |policy: &Name| HoldReport { all_nodes: all_nodes.len(), ..self.report_on(policy) };
        policies.into_iter().map(|policy| (policy.clone(), report(policy))).collect()
    }

    fn report_on(&self, policy: &Name) -> HoldReport {
        let mut report = HoldReport::default();
        let (mut is_any_open, mut is_any_counted) = (false, false);
        for node in self.nodes.values() {
            let is_ours =
                |ticket: &&Ticket| ticket.request.policy == *policy && !ticket.request.node_is_paused;
            is_any_open |=
                node.tickets.iter().filter(is_ours).any(|ticket| ticket.stage == TicketStage::Open);
            let held: Vec<&Ticket> =
                node.tickets.iter().filter(is_ours).filter(|it| self.is_held(it)).collect();
            is_any_counted |=
                held.iter().any(|ticket| ticket.stage == TicketStage::Denied || ticket.is_held_for_now());

            let taints: Vec<&NoExecuteTaint> = held.iter().map(|ticket| &ticket.request.taint).collect();
            let pods = node.impact.evicted_by(&taints);
            report.taints.extend(taints.into_iter().cloned());
            report.waiting_nodes += usize::from(!held.is_empty());
            report.pods += pods;
            report.nodes += usize::from(pods > 0);
            if held.iter().any(|ticket| ticket.is_held_for_now()) {
                report.pods_unknown = self.pods_unknown.clone();
            }
        }
        report.awaits_count = is_any_open && !is_any_counted;

        let lasting = self.lasting.taints.get(policy);
        report.stored = StoredHold {
            generation: self.policies.get(policy).map_or(0, |policy| policy.generation),
            taints: lasting.unwrap_or(&report.taints).iter().map(ToString::to_string).collect(),
            temporary: lasting.is_none(),
        };
        report
    }
}

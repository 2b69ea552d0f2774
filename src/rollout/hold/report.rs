//! What status says of the holds. The figures are summed afresh, so they never count a node that no longer waits.

use std::collections::{BTreeMap, BTreeSet};

use super::{Denial, Hold, Ticket, TicketStage, WaitingNode};
use crate::{
    plan::{Name, pods::NoExecuteTaint},
    policy::StoredHold,
    rollout::{BrokenBudget, HoldLimits, Tally},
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
    /// What this and the other policies without a `rollout` would evict, with the ledger.
    pub tally: Tally,
    pub limits: HoldLimits,
    pub cause: HoldCause,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum HoldCause {
    #[default]
    Sweeping,
    BreaksBudgets(Vec<BrokenBudget>),
    PodsUnknown(String),
    BudgetsUnknown(String),
    LedgerFault(String),
}

impl Hold {
    pub fn report(&self) -> BTreeMap<Name, HoldReport> {
        let mut policies: BTreeSet<&Name> = self.lasting.taints.keys().collect();
        for (.., ticket) in self.tickets().filter(|(.., it)| !it.request.node_is_paused && self.is_held(it)) {
            policies.insert(&ticket.request.policy);
        }
        if policies.is_empty() {
            return BTreeMap::new();
        }
        let tally = self.tally(|node, ticket| !ticket.request.node_is_paused && node.loses_pods_to(ticket));
        let report = |policy: &Name| HoldReport { tally, limits: self.limits, ..self.report_on(policy) };
        policies.into_iter().map(|policy| (policy.clone(), report(policy))).collect()
    }

    fn report_on(&self, policy: &Name) -> HoldReport {
        let mut report = HoldReport::default();
        let (mut is_any_open, mut is_any_counted) = (false, false);
        for node in self.nodes.values() {
            let is_ours =
                |ticket: &Ticket| ticket.request.policy == *policy && !ticket.request.node_is_paused;
            for ticket in node.tickets.iter().filter(|ticket| is_ours(ticket)) {
                is_any_open |= ticket.is_unread() && !ticket.goes_alone();
                if self.is_held(ticket) && (ticket.stage == TicketStage::Denied || ticket.is_held_for_now()) {
                    is_any_counted = true;
                    report.cause = self.cause_at(node, ticket).unwrap_or(report.cause);
                }
            }
            let taints = node.taints_where(|ticket| is_ours(ticket) && self.is_held(ticket));
            let pods = node.impact.evicted_by(&taints);
            report.waiting_nodes += usize::from(!taints.is_empty());
            report.taints.extend(taints.into_iter().cloned());
            report.pods += pods;
            report.nodes += usize::from(pods > 0);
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

    /// Why a ticket is held, if that is not just for being sweeping.
    fn cause_at(&self, node: &WaitingNode, ticket: &Ticket) -> Option<HoldCause> {
        match ticket.denial? {
            Denial::BreaksBudget => {
                self.broken_budgets.get(&ticket.request.policy).cloned().map(HoldCause::BreaksBudgets)
            }
            Denial::LedgerFault => self.books.fault.clone().map(HoldCause::LedgerFault),
            Denial::Unlisted => {
                let budgets_unknown = self.last_count.as_ref().and_then(|it| it.budgets_unknown.clone());
                Some(match (&node.unlisted, budgets_unknown) {
                    (Some(unlisted), _) => HoldCause::PodsUnknown(unlisted.why.clone()),
                    (None, Some(why)) => HoldCause::BudgetsUnknown(why),
                    (None, None) => HoldCause::PodsUnknown(self.last_failure.clone()),
                })
            }
            Denial::LastingHold | Denial::SweepingRepair | Denial::Paused => None,
        }
    }
}

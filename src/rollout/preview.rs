//! The table as the controller would have it once all pods are read, for `taintkeeper plan`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    found::Findings,
    hold::{HoldSettings, NodeFacts},
    report::HoldReport,
    table::{GATHER, Table},
};
use crate::{
    plan::{Name, Node, PendingNoExecute, Plan, RolloutPhase, RolloutPhases},
    policy::StoredHold,
};

impl Table {
    /// `nodes` must have every node of the cluster, and `findings` those of each that has a request.
    pub fn preview(
        settings: HoldSettings,
        holds: &[(Name, StoredHold)],
        nodes: &[(&Node, &Plan)],
        mut findings: BTreeMap<Name, Findings>,
        wall_clock: Timestamp,
    ) -> Self {
        let (mut table, now) = (Self::new(settings), Instant::now());
        holds.iter().for_each(|(policy, hold)| table.keep_hold(policy.clone(), hold.clone()));
        for (node, plan) in nodes {
            table.set_requests(&node.name, &plan.requests, false, now);
            if let Some(row) = table.rows.get_mut(&node.name) {
                row.findings = findings.remove(&node.name).map(|findings| (findings, now));
            }
        }
        let states: Vec<Vec<_>> =
            nodes.iter().map(|(_, plan)| plan.policies.clone().into_iter().collect()).collect();
        let facts: Vec<NodeFacts> = (nodes.iter().zip(&states))
            .map(|((node, plan), policies)| NodeFacts { node, policies, lost_pods: plan.lost_pods.as_ref() })
            .collect();
        table.judge_health(&facts, wall_clock);
        // These plans have every taint on, so they do not show that a node waits. No hold may end for that.
        table.decide_holds(&facts, |_| true, now + GATHER, wall_clock);
        table
    }

    pub fn held_policies(&self) -> impl Iterator<Item = (Name, HoldReport)> {
        self.report(Instant::now()).into_iter().filter_map(|(policy, status)| Some((policy, status.hold?)))
    }

    /// Each request's phase once every drain is through: held, or else permitted.
    pub fn final_phases(&self, node: &str) -> RolloutPhases {
        let mut phases = RolloutPhases::all(RolloutPhase::Permitted);
        let Some(row) = self.rows.get(node) else { return phases };
        let is_held = |it: &&PendingNoExecute| self.phase(row, it, Instant::now()) == RolloutPhase::Held;
        row.requests.iter().filter(is_held).for_each(|request| phases.set(request, RolloutPhase::Held));
        phases
    }
}

//! Which pods the hold reads, and what it keeps of them.
//!
//! Listing all of a large cluster's pods takes half a minute. So a few nodes' own pods are read first, and the whole
//! cluster is counted only for a large change, or when a ruling cannot do without.

use std::time::Duration;

use tokio::time::Instant;

use super::{Hold, Route, Ticket, TicketStage, WaitingNode};
use crate::{
    plan::Name,
    rollout::{EvictionEstimate, RECOUNT, Scope, Unlisted, census::Census, permits::Ruling},
};

/// A change of up to this many nodes has their pods read node by node.
pub const FEW_NODES: usize = 5;
/// So do this many repairs that come at one time. They are more urgent, and seldom evict anything.
const FEW_REPAIRS: usize = 50;

/// The last count of the whole cluster.
pub struct ClusterCount {
    pub census: Census,
    pub pods_unknown: Option<Unlisted>,
    pub budgets_unknown: Option<String>,
    pub ended: Instant,
    pub took: Duration,
}

impl ClusterCount {
    /// Whether a permit may be renewed by it. A slow count must last longer, or nothing would ever be written.
    pub fn is_recent(&self, now: Instant) -> bool {
        now < self.ended + RECOUNT.max(self.took * 2)
    }
}

impl Hold {
    /// The readings of single nodes' pods to begin now. The nodes of one change are in one, so that they are ruled on
    /// together.
    pub fn ask_for_own_counts(&mut self, now: Instant) -> Vec<EvictionEstimate> {
        let is_open = |ticket: &Ticket| ticket.stage == TicketStage::Open && ticket.is_pending();
        let is_new = |it: &Ticket| {
            matches!(it.route, Route::Join(until) if it.since < until)
                && !it.is_renewal
                && it.denial.is_none()
        };
        // A Node that was recreated under its pods, and held, is decided again like a repair.
        let is_open_repair =
            |it: &Ticket| is_open(it) && it.route != Route::Change && !it.is_renewal && !is_new(it);
        let is_open_change = |ticket: &Ticket| is_open(ticket) && !ticket.goes_alone();
        let has_few_repairs = self.count_nodes_with(is_open_repair) <= FEW_REPAIRS;
        // The figures of a lasting hold need the cluster's.
        let lacks_figures = self.last_count.is_none()
            && self.tickets().any(|(.., ticket)| is_open_change(ticket) && self.lasting.has_policy(ticket));
        let has_few_changes = self.count_nodes_with(is_open_change) <= FEW_NODES && !lacks_figures;
        let is_gathering = self.gathering.is_some();
        self.needs_count |= !has_few_repairs || !has_few_changes && !is_gathering;

        let new_estimate = |scope| EvictionEstimate {
            census: self.last_count.as_ref().map(|count| count.census.budgets_only()).unwrap_or_default(),
            ..EvictionEstimate::new(scope, now)
        };
        let (mut estimates, mut change) = (Vec::new(), None);
        for (name, node) in &mut self.nodes {
            let goes_alone =
                |it: &Ticket| is_open(it) && it.goes_alone() && (has_few_repairs || !is_open_repair(it));
            if node.tickets.iter().any(goes_alone) {
                let mut estimate =
                    new_estimate(if node.tickets.iter().all(is_new) { Scope::NewNode } else { Scope::Nodes });
                begin_reading(name, node, goes_alone, &mut estimate);
                estimates.push(estimate);
            }
            if has_few_changes && !is_gathering && node.tickets.iter().any(is_open_change) {
                begin_reading(
                    name,
                    node,
                    is_open_change,
                    change.get_or_insert_with(|| new_estimate(Scope::Nodes)),
                );
            }
        }
        estimates.extend(change);
        estimates
    }

    /// A count of the whole cluster, if one is needed. It covers the nodes that have a permit too, since they are part
    /// of the same change until they are tainted.
    pub fn ask_for_count(&self, now: Instant) -> Option<EvictionEstimate> {
        self.needs_count.then(|| self.whole_count(now))
    }

    /// One reading that is enough for any ruling on the tickets that there are.
    pub fn preview_count(&self, now: Instant) -> EvictionEstimate {
        let mut estimate = self.whole_count(now);
        let nodes = estimate.nodes.len();
        let is_small = nodes <= FEW_NODES && nodes + self.books.ledger.node_count() <= self.limits.nodes;
        if nodes == 0 || is_small && !self.limits.when_budget_breaks && self.lasting.taints.is_empty() {
            estimate.scope = Scope::Nodes;
        }
        estimate
    }

    /// Takes a reading. Returns the permits that it shows to be wrong.
    pub fn on_count(&mut self, estimate: &EvictionEstimate, now: Instant) -> Vec<Ruling> {
        match &estimate.pods_unknown {
            Some(unlisted) => self.last_failure.clone_from(&unlisted.why),
            None => self.held_unseen.clear(),
        }
        let has_failed = estimate.pods_unknown.is_some() || estimate.budgets_unknown.is_some();
        if estimate.is_of_cluster() {
            self.failed_readings = if has_failed { self.failed_readings.saturating_add(1) } else { 0 };
            self.last_count = Some(ClusterCount {
                census: estimate.census.clone(),
                pods_unknown: estimate.pods_unknown.clone(),
                budgets_unknown: estimate.budgets_unknown.clone(),
                ended: now,
                took: now.saturating_duration_since(estimate.as_of),
            });
        }
        let is_gathering = self.gathering.is_some();
        let mut rulings = Vec::new();
        for (name, impact) in &estimate.nodes {
            let Some(node) = self.nodes.get_mut(name) else { continue };
            let is_covered = |it: &Ticket| impact.covers(&it.request.taint) && it.since <= estimate.as_of;
            // A slow count must not replace what a later reading of the node has shown.
            let is_later =
                |it: &Ticket| matches!(it.stage, TicketStage::Read(as_of) if as_of > estimate.as_of);
            if node.tickets.iter().any(is_later) || !node.tickets.iter().any(is_covered) {
                continue;
            }
            let lost_pods_before: Vec<bool> = node.tickets.iter().map(|it| node.loses_pods_to(it)).collect();
            (node.impact, node.unlisted) = (impact.clone(), estimate.pods_unknown.clone());
            node.is_judged_without_pods = estimate.is_forbidden() && !self.limits.when_budget_breaks;
            let loses_pods: Vec<bool> = node.tickets.iter().map(|it| node.loses_pods_to(it)).collect();
            for (index, ticket) in node.tickets.iter_mut().enumerate().filter(|(_, it)| it.is_pending()) {
                let has_gained_pods = loses_pods[index] && !lost_pods_before[index];
                let awaits_it = match ticket.stage {
                    TicketStage::Open => !is_gathering || estimate.is_of_cluster(),
                    TicketStage::Reading | TicketStage::Read(_) => true,
                    _ => has_gained_pods && estimate.pods_unknown.is_none(),
                };
                if !is_covered(ticket) {
                    // What was known of its taint has just been replaced.
                    if matches!(ticket.stage, TicketStage::Read(_)) {
                        ticket.stage = TicketStage::Open;
                    }
                } else if awaits_it {
                    rulings.extend(ticket.has_yes().then(|| Ruling::deny(name, &ticket.request)));
                    ticket.stage = TicketStage::Read(estimate.as_of);
                    ticket.counts += u32::from(estimate.is_of_cluster());
                    ticket.distrusts_census |= has_gained_pods;
                }
            }
        }
        rulings
    }

    fn whole_count(&self, now: Instant) -> EvictionEstimate {
        let scope = if self.limits.when_budget_breaks { Scope::ClusterAndBudgets } else { Scope::Cluster };
        let mut estimate =
            EvictionEstimate { census: Census::new(&self.books.ledger), ..EvictionEstimate::new(scope, now) };
        for (name, node) in self.nodes.iter().filter(|(_, node)| node.tickets.iter().any(Ticket::is_pending))
        {
            node.tickets.iter().for_each(|ticket| estimate.include(name, &ticket.request.taint));
        }
        estimate
    }

    fn count_nodes_with(&self, is_meant: impl Fn(&Ticket) -> bool) -> usize {
        self.nodes.values().filter(|node| node.tickets.iter().any(&is_meant)).count()
    }
}

/// A reading is for all of the node's taints, since it replaces the last one.
fn begin_reading(
    name: &Name,
    node: &mut WaitingNode,
    is_meant: impl Fn(&Ticket) -> bool,
    estimate: &mut EvictionEstimate,
) {
    for ticket in &mut node.tickets {
        estimate.include(name, &ticket.request.taint);
        if is_meant(ticket) {
            ticket.stage = TicketStage::Reading;
        }
    }
}

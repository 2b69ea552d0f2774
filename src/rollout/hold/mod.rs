//! The hold on sweeping evictions, for policies that have no `rollout`.

mod report;
mod ticket;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use report::HoldReport;
use ticket::{Denial, Ticket, TicketStage, WaitingNode, evicts};
use tokio::time::Instant;

use super::{EvictionEstimate, PolicyState, RECOUNT, estimate::NodeImpact, next_recount, permits::Ruling};
use crate::{
    backoff,
    plan::{Name, PendingNoExecute, RolloutPhase, SidelinedTaint, pods::NoExecuteTaint},
    policy::spelling,
};

/// A change that evicts pods from no more nodes than this is never sweeping.
const ALWAYS_SMALL: usize = 5;
/// Policies that are applied together, and nodes that are relabelled together, arrive one by one. They are counted
/// as one change until none has come for this long, or the first has waited for `GATHER_AT_MOST`.
const GATHER_QUIET: Duration = Duration::from_millis(500);
pub const GATHER_AT_MOST: Duration = Duration::from_secs(5);

fn is_sweeping(nodes: usize, cluster_nodes: usize) -> bool {
    nodes > ALWAYS_SMALL && nodes * 2 > cluster_nodes
}

/// The holds that last until the spec changes or no node waits. They are what `status.hold` stores.
#[derive(Default)]
struct LastingHolds {
    /// A hold from the first release names no taint, until a count has shown which ones evict.
    taints: BTreeMap<Name, BTreeSet<NoExecuteTaint>>,
}

impl LastingHolds {
    /// A prompt repair puts back what the node had, so it is no part of the change that is held.
    fn keeps_off(&self, ticket: &Ticket) -> bool {
        let PendingNoExecute { policy, taint, .. } = &ticket.request;
        !ticket.is_prompt_repair && self.taints.get(policy).is_some_and(|held| held.contains(taint))
    }

    /// Once a policy is held, so is any other taint of it that evicts a pod.
    fn has_policy(&self, ticket: &Ticket) -> bool {
        self.taints.contains_key(&ticket.request.policy)
    }
}

/// Whether each of four ways to count the nodes that have yet to be tainted finds a sweeping change.
struct Sweeping {
    /// Counting those with a prompt repair, whatever their pods are.
    repairs: bool,
    /// Counting all, whatever their pods are.
    at_worst: bool,
    /// Counting those that lose a pod, by the last reading.
    by_pods: bool,
    /// The same, but for repairs that are already held. Those are counted again from time to time, and a small change
    /// that happens to come just then must not get a lasting hold.
    changes_by_pods: bool,
}

impl Sweeping {
    /// Whether a repair that evicts pods must wait. A few prompt ones go ahead whatever else is sweeping.
    fn holds_repair(&self, ticket: &Ticket) -> bool {
        ticket.request.is_repair && self.by_pods && (self.repairs || !ticket.is_prompt_repair)
    }
}

#[derive(Default)]
pub struct Hold {
    policies: BTreeMap<Name, PolicyState>,
    nodes: BTreeMap<Name, WaitingNode>,
    /// By node.
    sidelined: BTreeMap<Name, Vec<SidelinedTaint>>,
    lasting: LastingHolds,
    /// When the first and the last of the changes being gathered came.
    gathering: Option<(Instant, Instant)>,
    /// When the tickets that are held for now are decided again.
    reopen_at: Option<Instant>,
    /// Why the last count failed, and how many have in a row.
    pods_unknown: Option<String>,
    failed_counts: u32,
}

impl Hold {
    /// A new spec ends the policy's hold, and all its requests are decided afresh. Returns whether it is new.
    pub fn set_policy(&mut self, name: &Name, state: Option<PolicyState>, now: Instant) -> bool {
        let identity = |state: &PolicyState| (state.uid.clone(), state.generation);
        let old = self.policies.remove(name);
        let is_edited = old.is_some() && old.as_ref().map(identity) != state.as_ref().map(identity);
        if is_edited {
            self.lasting.taints.remove(name);
            self.reopen_policy(name, now);
        }
        if let Some(state) = state {
            if let Some(stored) = state.stored_hold.as_ref().filter(|stored| !stored.temporary) {
                let taints = stored.taints.iter().filter_map(|text| spelling::taint(text).ok());
                let held = self.lasting.taints.entry(name.clone()).or_default();
                held.extend(taints.map(|taint| NoExecuteTaint { key: taint.key, value: taint.value }));
            }
            self.policies.insert(name.clone(), state);
        }
        is_edited
    }

    /// Takes all of a node's requests. A node that is new has no pods to lose, so it gets its permits at once.
    pub fn set_requests(
        &mut self,
        name: &Name,
        requests: &[PendingNoExecute],
        is_new: bool,
        now: Instant,
    ) -> Vec<Ruling> {
        let mut node = self.nodes.remove(name).unwrap_or_default();
        let (mut old_tickets, mut rulings) = (std::mem::take(&mut node.tickets), Vec::new());
        node.was_paused |= requests.iter().any(|request| request.node_is_paused);
        for request in requests.iter().filter(|request| request.strategy.is_none()) {
            if let Some(index) = old_tickets.iter().position(|ticket| ticket.request == *request) {
                node.tickets.push(old_tickets.swap_remove(index));
                continue;
            }
            let mut ticket = Ticket {
                request: request.clone(),
                stage: TicketStage::Open,
                since: now,
                is_prompt_repair: request.is_repair && !node.was_paused,
                denial: None,
            };
            if is_new && !node.was_paused {
                node.impact.include(&request.taint);
                rulings.push(allow(name, &mut ticket, now));
            } else if ticket.is_undecided() && !ticket.is_prompt_repair {
                self.gather(now);
            }
            node.tickets.push(ticket);
        }
        if !node.tickets.is_empty() {
            self.nodes.insert(name.clone(), node);
        }
        rulings
    }

    pub fn sidelined(&self, node: &str) -> &[SidelinedTaint] {
        self.sidelined.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn set_sidelined(&mut self, node: Name, taints: Vec<SidelinedTaint>) {
        if taints.is_empty() {
            self.sidelined.remove(&node);
        } else {
            self.sidelined.insert(node, taints);
        }
    }

    /// The phase of a request that has no valid permit.
    pub fn phase(&self, node: &str, request: &PendingNoExecute) -> RolloutPhase {
        let mut tickets = self.nodes.get(node).into_iter().flat_map(|node| &node.tickets);
        match tickets.find(|ticket| ticket.request == *request) {
            Some(ticket) if self.is_held(ticket) => RolloutPhase::Held,
            _ => RolloutPhase::Undecided,
        }
    }

    /// Begins to decide a request again, if it had a permit. Where that rested on pods, the node's own are read.
    pub fn recheck(
        &mut self,
        name: &Name,
        request: &PendingNoExecute,
        own_pods: &mut EvictionEstimate,
        now: Instant,
    ) {
        let Some(WaitingNode { tickets, impact, .. }) = self.nodes.get_mut(name) else { return };
        let is_meant =
            |ticket: &&mut Ticket| ticket.request == *request && ticket.stage == TicketStage::Allowed;
        let Some(ticket) = tickets.iter_mut().find(is_meant) else { return };
        if impact.covers(&request.taint) {
            ticket.enter(TicketStage::Rechecking, now);
            tickets.iter().for_each(|ticket| own_pods.include(name, &ticket.request.taint));
        } else {
            ticket.enter(TicketStage::Open, now);
        }
    }

    /// Gives a permit to each ticket that needs no count of the cluster's pods.
    pub fn decide(&mut self, cluster_nodes: usize, now: Instant) -> Vec<Ruling> {
        self.end_holds_that_no_node_waits_for();
        if cluster_nodes <= ALWAYS_SMALL || self.gathered_at().is_some_and(|at| at <= now) {
            self.gathering = None;
        }
        if self.reopen_at.take_if(|at| *at <= now).is_some() {
            self.reopen_what_is_held_for_now(now);
        }
        let sweeping = self.sweeping(cluster_nodes);
        let is_gathering = self.gathering.is_some();
        let mut rulings = Vec::new();
        for (name, WaitingNode { tickets, impact, .. }) in &mut self.nodes {
            for ticket in tickets.iter_mut().filter(|ticket| ticket.is_undecided()) {
                let is_held = self.lasting.keeps_off(ticket);
                let as_of = match ticket.stage {
                    // A repair waits neither for other changes nor for a count, since pods could land meanwhile.
                    _ if ticket.is_prompt_repair && !sweeping.repairs => now,
                    TicketStage::Rechecked(as_of) if !evicts(impact, ticket) => as_of,
                    TicketStage::Rechecked(as_of) if !sweeping.by_pods && !is_held => as_of,
                    _ if !is_gathering && !sweeping.at_worst && !self.lasting.has_policy(ticket) => now,
                    _ => continue,
                };
                rulings.push(allow(name, ticket, as_of));
            }
        }
        rulings
    }

    /// Asks for a count if [`Self::decide`] left any ticket open. It covers the nodes that have a permit too, since
    /// they are part of the same change until they are tainted.
    pub fn ask_for_count(&self, estimate: &mut EvictionEstimate) {
        if self.gathering.is_some() || !self.tickets().any(|(.., ticket)| ticket.is_undecided()) {
            return;
        }
        for (name, node) in &self.nodes {
            if node.tickets.iter().any(Ticket::is_pending) {
                node.tickets.iter().for_each(|ticket| estimate.include(name, &ticket.request.taint));
            }
        }
    }

    /// Rules on the tickets that a count covers.
    pub fn on_count(
        &mut self,
        estimate: &EvictionEstimate,
        cluster_nodes: usize,
        now: Instant,
    ) -> Vec<Ruling> {
        self.note_outcome_of_count(estimate, now);
        let is_known = estimate.pods_unknown.is_none();
        for (name, impact) in estimate.nodes.iter().filter(|_| is_known) {
            if let Some(node) = self.nodes.get_mut(name)
                && node.tickets.iter().any(|ticket| covers(estimate, name, ticket))
            {
                node.impact = impact.clone();
            }
        }
        let sweeping = self.sweeping(cluster_nodes);
        if is_known {
            self.hold_taints_that_evict(estimate, sweeping.changes_by_pods);
        }

        let mut rulings = Vec::new();
        for (name, node) in self.nodes.iter_mut().filter(|(name, _)| estimate.nodes.contains_key(*name)) {
            for ticket in node.tickets.iter_mut().filter(|ticket| ticket.is_pending()) {
                // Only a ticket that was waiting for this count can get a permit from it, but any can lose one.
                let awaited_it = ticket.is_undecided() && covers(estimate, name, ticket);
                let is_costly = is_known && evicts(&node.impact, ticket);
                if awaited_it && !is_known {
                    rulings.push(deny(name, ticket, Denial::PodsUnknown));
                } else if is_costly && sweeping.holds_repair(ticket) {
                    rulings.push(deny(name, ticket, Denial::SweepingRepair));
                } else if self.lasting.keeps_off(ticket) && (awaited_it || is_costly) {
                    rulings.push(deny(name, ticket, Denial::LastingHold));
                } else if awaited_it {
                    rulings.push(allow(name, ticket, estimate.as_of));
                }
            }
        }
        rulings
    }

    /// Takes the reading that [`Self::recheck`] asked for.
    pub fn on_own_count(&mut self, estimate: &EvictionEstimate, now: Instant) {
        for (name, impact) in &estimate.nodes {
            let Some(node) = self.nodes.get_mut(name) else { continue };
            let is_meant = |ticket: &&mut Ticket| {
                ticket.stage == TicketStage::Rechecking && covers(estimate, name, ticket)
            };
            for ticket in node.tickets.iter_mut().filter(is_meant) {
                // If this node has gained pods then others may have too, and its own cannot tell how many.
                let has_gained_pods = evicts(impact, ticket) && !evicts(&node.impact, ticket);
                if estimate.pods_unknown.is_some() || has_gained_pods {
                    ticket.enter(TicketStage::Open, now);
                } else {
                    ticket.enter(TicketStage::Rechecked(estimate.as_of), now);
                }
            }
        }
    }

    pub fn next_tick(&self) -> Option<Instant> {
        [self.gathered_at(), self.reopen_at].into_iter().flatten().min()
    }

    fn hold_taints_that_evict(&mut self, estimate: &EvictionEstimate, is_sweeping: bool) {
        for (name, node) in &self.nodes {
            for ticket in node.tickets.iter().filter(|it| it.is_undecided() && covers(estimate, name, it)) {
                let counts = is_sweeping || self.lasting.has_policy(ticket);
                if counts && !ticket.request.is_repair && evicts(&node.impact, ticket) {
                    let held = self.lasting.taints.entry(ticket.request.policy.clone()).or_default();
                    held.insert(ticket.request.taint.clone());
                }
            }
        }
    }

    fn note_outcome_of_count(&mut self, estimate: &EvictionEstimate, now: Instant) {
        self.pods_unknown = estimate.pods_unknown.clone();
        let reopen_at = if self.pods_unknown.is_some() {
            self.failed_counts = self.failed_counts.saturating_add(1);
            now + backoff::exponential(self.failed_counts, Duration::from_secs(1), RECOUNT)
        } else {
            self.failed_counts = 0;
            next_recount(estimate, now)
        };
        // A stream of other counts must not put off a decision that is already due.
        self.reopen_at = Some(self.reopen_at.map_or(reopen_at, |due| due.min(reopen_at)));
    }

    fn sweeping(&self, cluster_nodes: usize) -> Sweeping {
        let is_pending = |ticket: &&Ticket| ticket.is_pending() && !self.lasting.keeps_off(ticket);
        let is_sweeping_by = |counts: &dyn Fn(&NodeImpact, &Ticket) -> bool| {
            let has_such_ticket = |node: &&WaitingNode| {
                node.tickets.iter().filter(is_pending).any(|it| counts(&node.impact, it))
            };
            is_sweeping(self.nodes.values().filter(has_such_ticket).count(), cluster_nodes)
        };
        Sweeping {
            repairs: is_sweeping_by(&|_, ticket| ticket.is_prompt_repair),
            at_worst: is_sweeping_by(&|_, _| true),
            by_pods: is_sweeping_by(&evicts),
            changes_by_pods: is_sweeping_by(&|impact, ticket| {
                evicts(impact, ticket) && ticket.denial != Some(Denial::SweepingRepair)
            }),
        }
    }

    fn is_held(&self, ticket: &Ticket) -> bool {
        let has_no_permit = matches!(ticket.stage, TicketStage::Open | TicketStage::Denied);
        has_no_permit && (ticket.is_held_for_now() || self.lasting.keeps_off(ticket))
    }

    fn end_holds_that_no_node_waits_for(&mut self) {
        let mut awaited = BTreeSet::new();
        for (.., ticket) in self.tickets() {
            let names_no_taint =
                self.lasting.taints.get(&ticket.request.policy).is_some_and(BTreeSet::is_empty);
            if names_no_taint || self.lasting.keeps_off(ticket) {
                awaited.insert(ticket.request.policy.clone());
            }
        }
        for SidelinedTaint { policy, taint } in self.sidelined.values().flatten() {
            if self.lasting.taints.get(policy).is_some_and(|held| held.is_empty() || held.contains(taint)) {
                awaited.insert(policy.clone());
            }
        }
        let is_frozen = |name: &Name| self.policies.get(name).is_some_and(|policy| !policy.is_enforcing);
        self.lasting.taints.retain(|name, _| awaited.contains(name) || is_frozen(name));
    }

    fn reopen_what_is_held_for_now(&mut self, now: Instant) {
        for ticket in self.nodes.values_mut().flat_map(|node| &mut node.tickets) {
            if ticket.stage == TicketStage::Denied && ticket.is_held_for_now() {
                ticket.enter(TicketStage::Open, now);
            }
        }
    }

    fn reopen_policy(&mut self, policy: &Name, now: Instant) {
        let mut has_tickets = false;
        for ticket in self.nodes.values_mut().flat_map(|node| &mut node.tickets) {
            if ticket.request.policy == *policy {
                ticket.enter(TicketStage::Open, now);
                ticket.denial = None;
                has_tickets = true;
            }
        }
        if has_tickets {
            self.gather(now);
        }
    }

    fn gather(&mut self, now: Instant) {
        let first = self.gathering.map_or(now, |(first, _)| first);
        self.gathering = Some((first, now));
    }

    fn gathered_at(&self) -> Option<Instant> {
        self.gathering.map(|(first, last)| (last + GATHER_QUIET).min(first + GATHER_AT_MOST))
    }

    fn tickets(&self) -> impl Iterator<Item = (&Name, &WaitingNode, &Ticket)> {
        self.nodes.iter().flat_map(|(name, node)| node.tickets.iter().map(move |ticket| (name, node, ticket)))
    }
}

/// Whether a reading of pods was made for this ticket, and not for an earlier one.
fn covers(estimate: &EvictionEstimate, node: &Name, ticket: &Ticket) -> bool {
    let has_taint = estimate.nodes.get(node).is_some_and(|impact| impact.covers(&ticket.request.taint));
    has_taint && ticket.since <= estimate.as_of
}

fn allow(node: &Name, ticket: &mut Ticket, as_of: Instant) -> Ruling {
    ticket.stage = TicketStage::Allowed;
    ticket.denial = None;
    Ruling::permit(node, &ticket.request, as_of)
}

fn deny(node: &Name, ticket: &mut Ticket, denial: Denial) -> Ruling {
    ticket.stage = TicketStage::Denied;
    ticket.denial = Some(denial);
    Ruling::deny(node, &ticket.request)
}

//! The hold on sweeping evictions, for policies that have no `rollout`.
//!
//! This file keeps a [`ticket`] for each request. [`reading`] gets each the pods that it rests on, and [`ruling`] says
//! yes or no.

mod bookkeeper;
mod lasting;
mod reading;
mod report;
mod ruling;
mod ticket;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use bookkeeper::Bookkeeper;
use jiff::Timestamp;
use lasting::LastingHolds;
use reading::ClusterCount;
pub use reading::FEW_NODES;
pub use report::{HoldCause, HoldReport};
use ticket::{Denial, Route, Ticket, TicketStage, WaitingNode};
use tokio::time::Instant;

use super::{Command, HoldLimits, PolicyState, StoredLedger, census::BrokenBudget, permits::Ruling};
use crate::plan::{NEW_NODE, Name, PendingNoExecute, RolloutPhase, SidelinedTaint};

/// Policies that are applied together, and nodes that are relabelled together, arrive one by one. They are counted
/// as one change until none has come for this long, or the first has waited for `GATHER_AT_MOST`.
const GATHER_QUIET: Duration = Duration::from_millis(500);
pub const GATHER_AT_MOST: Duration = Duration::from_secs(5);

pub struct Hold {
    limits: HoldLimits,
    policies: BTreeMap<Name, PolicyState>,
    nodes: BTreeMap<Name, WaitingNode>,
    /// By node.
    sidelined: BTreeMap<Name, Vec<SidelinedTaint>>,
    lasting: LastingHolds,
    /// The policies whose change was sweeping by nodes alone. It stays held until pods can be listed, since it would
    /// otherwise go ahead, half by half, as the window passes.
    held_unseen: BTreeSet<Name>,
    /// When each policy was last resumed.
    resumed_at: BTreeMap<Name, Instant>,
    books: Bookkeeper,
    cluster_nodes: usize,
    last_count: Option<ClusterCount>,
    /// A ruling waits for a count of the whole cluster.
    needs_count: bool,
    /// By policy, the budgets for whose sake it was last held.
    broken_budgets: BTreeMap<Name, Vec<BrokenBudget>>,
    /// When the first and the last of the changes being gathered came.
    gathering: Option<(Instant, Instant)>,
    /// When the tickets that are held for now are decided again.
    reopen_at: Option<Instant>,
    /// How many counts of the whole cluster in a row have failed.
    failed_readings: u32,
    /// Why pods last could not be listed. A ticket that was denied for it says so until it is decided again.
    last_failure: String,
}

impl Hold {
    pub fn new(limits: HoldLimits, began: (Instant, Timestamp)) -> Self {
        Self {
            limits,
            policies: BTreeMap::new(),
            nodes: BTreeMap::new(),
            sidelined: BTreeMap::new(),
            lasting: LastingHolds::default(),
            held_unseen: BTreeSet::new(),
            resumed_at: BTreeMap::new(),
            books: Bookkeeper::new(limits, began),
            cluster_nodes: 0,
            last_count: None,
            needs_count: false,
            broken_budgets: BTreeMap::new(),
            gathering: None,
            reopen_at: None,
            failed_readings: 0,
            last_failure: String::new(),
        }
    }

    /// A new spec ends the policy's hold, and all its requests are decided afresh. Returns whether it is new.
    pub fn set_policy(&mut self, name: &Name, state: Option<PolicyState>, now: Instant) -> bool {
        let identity = |state: &PolicyState| (state.uid.clone(), state.generation);
        let old = self.policies.remove(name);
        let is_edited = old.is_some() && old.as_ref().map(identity) != state.as_ref().map(identity);
        if is_edited {
            self.lasting.end(name);
            self.broken_budgets.remove(name);
            self.held_unseen.remove(name);
            self.reopen_policy(name, now);
        }
        if let Some(state) = state {
            if let Some(stored) = state.stored_hold.as_ref().filter(|stored| !stored.temporary) {
                self.lasting.take_over(name, stored);
            }
            if old.is_none() && state.stored_hold.as_ref().is_some_and(|stored| stored.temporary) {
                self.held_unseen.insert(name.clone());
            }
            if old.is_some_and(|old| !old.is_enforcing) && state.is_enforcing {
                self.resumed_at.insert(name.clone(), now);
            }
            self.policies.insert(name.clone(), state);
        }
        is_edited
    }

    /// Takes all of a node's requests. `joining_age` is its age, if it has only just registered.
    pub fn set_requests(
        &mut self,
        name: &Name,
        requests: &[PendingNoExecute],
        joining_age: Option<Duration>,
        now: Instant,
    ) {
        let mut node = self.nodes.remove(name).unwrap_or_default();
        let mut old_tickets = std::mem::take(&mut node.tickets);
        node.was_paused |= requests.iter().any(|request| request.node_is_paused);
        for request in requests.iter().filter(|request| request.strategy.is_none()) {
            if let Some(index) = old_tickets.iter().position(|ticket| ticket.request == *request) {
                node.tickets.push(old_tickets.swap_remove(index));
                continue;
            }
            let is_just_resumed =
                self.resumed_at.get(&request.policy).is_some_and(|at| now < *at + GATHER_QUIET);
            let route = match joining_age {
                _ if node.was_paused => Route::Change,
                Some(age) if age < NEW_NODE => Route::Join(now + (NEW_NODE - age)),
                // Pods that tolerate the gate may have landed by now, so it is no longer taken as empty.
                _ if request.replaces_gate => Route::Join(now),
                _ if request.is_repair && !is_just_resumed => Route::PromptRepair,
                _ => Route::Change,
            };
            if route == Route::Change && !request.node_is_paused {
                self.gather(now);
            }
            node.tickets.push(Ticket::new(request.clone(), route, now));
        }
        if !node.tickets.is_empty() {
            // Thousands of nodes may wait, nearly all with one ticket, and a `Vec` starts with room for four.
            node.tickets.shrink_to_fit();
            self.nodes.insert(name.clone(), node);
        }
    }

    pub fn forget_node(&mut self, name: &str, now: Instant) {
        self.sidelined.remove(name);
        let Some(node) = self.nodes.remove(name) else { return };
        for ticket in
            node.tickets.iter().filter(|it| node.loses_pods_to(it) || it.stage != TicketStage::Denied)
        {
            self.lasting.await_return(ticket, now);
        }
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
            Some(ticket) if self.is_held(ticket) || ticket.stage == TicketStage::Denied => RolloutPhase::Held,
            _ => RolloutPhase::Undecided,
        }
    }

    /// Begins to decide a request again, if it had a permit.
    pub fn renew(&mut self, name: &Name, request: &PendingNoExecute, now: Instant) {
        let mut tickets = self.nodes.get_mut(name).into_iter().flat_map(|node| &mut node.tickets);
        if let Some(ticket) = tickets.find(|it| it.request == *request && it.stage == TicketStage::Allowed) {
            ticket.reopen(now);
            ticket.is_renewal = true;
        }
    }

    /// Lets time pass, and rules on every ticket that can be ruled on.
    pub fn decide(&mut self, cluster_nodes: usize, now: Instant) -> Vec<Ruling> {
        self.cluster_nodes = cluster_nodes;
        self.books.expire(now);
        self.resumed_at.retain(|_, at| now < *at + GATHER_QUIET);
        self.held_unseen.retain(|name| {
            let has_ticket = |node: &WaitingNode| node.tickets.iter().any(|it| it.request.policy == *name);
            self.policies.get(name).is_some_and(|it| !it.is_enforcing) || self.nodes.values().any(has_ticket)
        });
        self.lasting.end_those_that_no_node_waits_for(
            self.nodes.values().flat_map(|node| &node.tickets),
            self.sidelined.values().flatten(),
            |name| self.policies.get(name).is_some_and(|policy| !policy.is_enforcing),
            now,
        );
        let can_hold = cluster_nodes > self.limits.nodes || self.limits.when_budget_breaks;
        if !can_hold || self.gathered_at().is_some_and(|at| at <= now) {
            self.gathering = None;
        }
        if self.reopen_at.take_if(|at| *at <= now).is_some() {
            self.reopen_denied(Ticket::is_held_for_now, now);
        }
        self.rule(now)
    }

    pub fn next_ledger_request(&mut self, now: Instant) -> Option<Command> {
        self.books.next_request(now)
    }

    pub fn on_ledger_loaded(&mut self, result: Result<StoredLedger, String>, now: Instant) {
        self.books.on_loaded(result, now);
        self.reopen_if_ledger_works(now);
    }

    pub fn on_ledger_saved(&mut self, result: Result<(), String>, now: Instant) {
        self.books.on_saved(result, now);
        self.reopen_if_ledger_works(now);
    }

    pub fn next_tick(&self) -> Option<Instant> {
        let times = [self.gathered_at(), self.reopen_at, self.books.next_tick(), self.lasting.next_tick()];
        times.into_iter().flatten().min()
    }

    fn is_held(&self, ticket: &Ticket) -> bool {
        // These are usually let through after all, as having nothing to evict.
        let may_be_empty = ticket.goes_alone() && ticket.denial.is_none();
        !ticket.has_yes() && (ticket.is_held_for_now() || self.lasting.keeps_off(ticket) && !may_be_empty)
    }

    fn reopen_if_ledger_works(&mut self, now: Instant) {
        if self.books.fault.is_none() {
            self.reopen_denied(|ticket| ticket.denial == Some(Denial::LedgerFault), now);
        }
    }

    fn reopen_denied(&mut self, is_meant: impl Fn(&Ticket) -> bool, now: Instant) {
        for ticket in self.nodes.values_mut().flat_map(|node| &mut node.tickets) {
            if ticket.stage == TicketStage::Denied && is_meant(ticket) {
                ticket.reopen(now);
            }
        }
    }

    fn reopen_policy(&mut self, policy: &Name, now: Instant) {
        let mut has_tickets = false;
        for ticket in self.nodes.values_mut().flat_map(|node| &mut node.tickets) {
            if ticket.request.policy == *policy {
                ticket.reopen(now);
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

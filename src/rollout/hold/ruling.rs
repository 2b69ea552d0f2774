//! The yes or no to each ticket whose pods are known.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::{Denial, Hold, Route, Ticket, TicketStage, WaitingNode};
use crate::{
    backoff,
    plan::{Name, pods::NoExecuteTaint},
    rollout::{RECOUNT, Tally, census::BrokenBudget, ledger::PodId, permits::Ruling, recount_after},
};

/// Tickets are ruled on in this order, and each batch is counted with those before it and with the ledger. So a few
/// repairs go ahead whatever else is sweeping, and a small change whatever repairs are held.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Batch {
    Prompt,
    Changes,
    HeldRepairs,
}

impl Batch {
    fn of(ticket: &Ticket) -> Self {
        match (ticket.denial, ticket.route) {
            (Some(Denial::SweepingRepair), _) => Self::HeldRepairs,
            (_, Route::Change) => Self::Changes,
            _ => Self::Prompt,
        }
    }
}

/// What becomes of the tickets of one batch that would evict pods.
enum Verdict {
    Go,
    AwaitLedger,
    AwaitCount,
    Sweeping,
    /// These policies' tickets are held, and the others go.
    BreaksBudgets(BTreeMap<Name, Vec<BrokenBudget>>),
    CannotTell(Denial),
}

impl Hold {
    pub(super) fn rule(&mut self, now: Instant) -> Vec<Ruling> {
        self.needs_count = false;
        let mut rulings = Vec::new();
        for batch in [Batch::Prompt, Batch::Changes, Batch::HeldRepairs] {
            if self.tickets().any(|(.., ticket)| is_due(ticket, batch)) {
                self.rule_on(batch, &mut rulings, now);
            }
        }
        self.finish_recordings(&mut rulings);
        rulings
    }

    /// What the tickets that `counts` picks would evict, together with the ledger.
    pub(super) fn tally(&self, counts: impl Fn(&WaitingNode, &Ticket) -> bool) -> Tally {
        let ledger = &self.books.ledger;
        let count = self.last_count.as_ref().filter(|count| count.pods_unknown.is_none());
        let mut tally = Tally {
            nodes: ledger.node_count(),
            pods: ledger.pod_count(),
            earlier_nodes: ledger.node_count(),
            cluster_nodes: self.cluster_nodes,
            cluster_pods: count.map(|count| count.census.workload_pods()),
        };
        for (name, node) in &self.nodes {
            let taints = node.taints_where(|ticket| counts(node, ticket));
            if taints.is_empty() {
                continue;
            }
            if ledger.has_node(name) {
                tally.earlier_nodes -= 1;
            } else {
                tally.nodes = tally.nodes.saturating_add(1);
            }
            let pods = node.impact.workload_pods_evicted_by(&taints);
            tally.pods =
                tally.pods.saturating_add(pods.iter().filter(|it| !ledger.has_pod(name, it)).count());
        }
        tally
    }

    fn rule_on(&mut self, batch: Batch, rulings: &mut Vec<Ruling>, now: Instant) {
        // Holding a further taint of a held policy takes it out of the tally, so that comes first.
        self.add_lasting_holds(batch, |hold, ticket| hold.lasting.has_policy(ticket));
        let verdict = self.verdict(batch, now);
        match &verdict {
            Verdict::Sweeping if self.last_count.as_ref().is_some_and(|it| it.pods_unknown.is_none()) => {
                self.add_lasting_holds(batch, |_, _| true);
            }
            Verdict::Sweeping => {
                let changes =
                    self.tickets().filter(|(.., ticket)| is_due(ticket, batch) && ticket.is_change());
                let policies: Vec<Name> = changes.map(|(.., ticket)| ticket.request.policy.clone()).collect();
                self.held_unseen.extend(policies);
            }
            Verdict::BreaksBudgets(broken) => self.broken_budgets.extend(broken.clone()),
            Verdict::AwaitCount => self.needs_count = true,
            _ => {}
        }

        // A change is ruled on as a whole: its empty nodes fare as its others do.
        let mut costly_taints = BTreeSet::<(Name, NoExecuteTaint)>::new();
        for (_, node, ticket) in self.tickets().filter(|(.., it)| is_due(it, batch) && !it.goes_alone()) {
            if node.loses_pods_to(ticket) && ticket.is_change() {
                costly_taints.insert((ticket.request.policy.clone(), ticket.request.taint.clone()));
            }
        }
        let mut outcomes = Vec::new();
        for (name, node) in &self.nodes {
            for (index, ticket) in node.tickets.iter().enumerate() {
                let is_costly = node.loses_pods_to(ticket);
                if ticket.has_yes() && is_costly && self.lasting.keeps_off(ticket) {
                    outcomes.push((name.clone(), index, Err(Denial::LastingHold)));
                } else if is_due(ticket, batch) {
                    let taint = (ticket.request.policy.clone(), ticket.request.taint.clone());
                    let is_part = !ticket.goes_alone() && costly_taints.contains(&taint);
                    let outcome = self.outcome(node, ticket, is_costly || is_part, &verdict);
                    outcomes.extend(outcome.map(|outcome| (name.clone(), index, outcome)));
                }
            }
        }
        for (name, index, outcome) in outcomes {
            match outcome {
                Ok(()) => self.begin_recording(&name, index, now),
                Err(denial) => rulings.extend(self.deny(&name, index, denial, now)),
            }
        }
    }

    /// Gives nothing if the ticket must wait.
    fn outcome(
        &self,
        node: &WaitingNode,
        ticket: &Ticket,
        is_costly: bool,
        verdict: &Verdict,
    ) -> Option<Result<(), Denial>> {
        if !is_costly && ticket.goes_alone() {
            // An empty node that joins gets even a held taint.
            return Some(Ok(()));
        }
        let is_unlisted = node.unlisted.is_some();
        if is_unlisted && (ticket.request.must_not_evict || self.is_of_held_policy(ticket)) {
            // Only a reading could show that this one is harmless.
            return Some(Err(Denial::Unlisted));
        }
        if ticket.request.must_not_evict {
            return Some(Err(Denial::Paused));
        }
        if self.lasting.keeps_off(ticket) {
            return Some(Err(Denial::LastingHold));
        }
        if !is_costly {
            return Some(Ok(()));
        }
        let denial = match verdict {
            Verdict::AwaitLedger | Verdict::AwaitCount => return None,
            Verdict::Sweeping if is_unlisted => Denial::Unlisted,
            // A change has got a lasting hold by now, so this is no part of one.
            Verdict::Sweeping => Denial::SweepingRepair,
            Verdict::BreaksBudgets(broken) if broken.contains_key(&ticket.request.policy) => {
                Denial::BreaksBudget
            }
            // Its pods are missing from the verdict. They would be from the ledger too, and so from every later count.
            Verdict::Go | Verdict::BreaksBudgets(_) if is_unlisted && !node.is_judged_without_pods => {
                Denial::Unlisted
            }
            Verdict::Go | Verdict::BreaksBudgets(_) => return Some(Ok(())),
            Verdict::CannotTell(denial) => *denial,
        };
        Some(Err(denial))
    }

    fn verdict(&self, batch: Batch, now: Instant) -> Verdict {
        if self.books.is_needed() && self.books.fault.is_some() {
            return Verdict::CannotTell(Denial::LedgerFault);
        }
        if self.books.is_needed() && !self.books.is_loaded {
            return Verdict::AwaitLedger;
        }
        let counts = |ticket: &Ticket| {
            let is_ruled_out = self.lasting.keeps_off(ticket) || ticket.request.must_not_evict;
            ticket.is_pending() && Batch::of(ticket) <= batch && !is_ruled_out
        };
        let evicts = |node: &WaitingNode, ticket: &Ticket| counts(ticket) && node.loses_pods_to(ticket);
        let costly: Vec<&Ticket> = self
            .tickets()
            .filter(|(_, node, it)| is_due(it, batch) && evicts(node, it))
            .map(|it| it.2)
            .collect();
        let is_unread = |ticket: &Ticket| counts(ticket) && ticket.is_unread() && !ticket.is_renewal;
        let is_small = self.tally(|node, it| evicts(node, it) || is_unread(it)).nodes <= self.limits.nodes;
        if costly.is_empty() || is_small && !self.limits.when_budget_breaks {
            return Verdict::Go;
        }

        let Some(count) = &self.last_count else { return Verdict::AwaitCount };
        // More of the same change may have come during a slow count. One further count takes that in, and no more are
        // waited for, or a steady trickle would never be ruled on.
        let counts_needed = if self.tickets().any(|(.., ticket)| is_unread(ticket)) { 2 } else { 1 };
        let is_counted = |ticket: &&Ticket| {
            let is_vouched_for = ticket.is_renewal && !ticket.distrusts_census && count.is_recent(now);
            is_vouched_for || ticket.counts >= counts_needed
        };
        if !costly.iter().all(is_counted) {
            return Verdict::AwaitCount;
        }
        let tally = self.tally(evicts);
        let has_failed_for_now = count.pods_unknown.as_ref().is_some_and(|unlisted| !unlisted.is_forbidden);
        if self.limits.is_sweeping(&tally) {
            return Verdict::Sweeping;
        }
        if has_failed_for_now && tally.nodes > self.limits.nodes {
            return Verdict::CannotTell(Denial::Unlisted);
        }
        if !self.limits.when_budget_breaks {
            return Verdict::Go;
        }
        if count.pods_unknown.is_some() || count.budgets_unknown.is_some() {
            return Verdict::CannotTell(Denial::Unlisted);
        }
        Verdict::BreaksBudgets(self.budgets_broken_by(counts))
    }

    /// By policy, the budgets that it has a part in breaking.
    fn budgets_broken_by(&self, counts: impl Fn(&Ticket) -> bool) -> BTreeMap<Name, Vec<BrokenBudget>> {
        let mut costs = BTreeMap::<&Name, (BTreeSet<PodId>, BTreeSet<&Name>)>::new();
        for (_, node, ticket) in self.tickets().filter(|(.., ticket)| counts(ticket)) {
            for group in node.impact.groups_evicted_by(&[&ticket.request.taint]).collect::<Vec<_>>() {
                for budget in &group.budgets {
                    let (pods, policies) = costs.entry(budget).or_default();
                    pods.extend(&group.pods);
                    policies.insert(&ticket.request.policy);
                }
            }
        }
        let mut by_policy = BTreeMap::<Name, Vec<BrokenBudget>>::new();
        for (budget, (pods, policies)) in costs {
            let Some(broken) = self.last_count.as_ref().and_then(|it| it.census.weigh(budget, &pods)) else {
                continue;
            };
            policies.into_iter().for_each(|it| by_policy.entry(it.clone()).or_default().push(broken.clone()));
        }
        by_policy
    }

    fn is_of_held_policy(&self, ticket: &Ticket) -> bool {
        let is_held = self.lasting.has_policy(ticket) || self.held_unseen.contains(&ticket.request.policy);
        is_held && ticket.route != Route::PromptRepair
    }

    fn add_lasting_holds(&mut self, batch: Batch, is_meant: impl Fn(&Self, &Ticket) -> bool) {
        let mut requests = Vec::new();
        for (_, node, ticket) in self.tickets().filter(|(.., it)| is_due(it, batch) && it.is_change()) {
            if node.unlisted.is_none() && node.loses_pods_to(ticket) && is_meant(self, ticket) {
                requests.push(ticket.request.clone());
            }
        }
        requests.iter().for_each(|request| self.lasting.add(request));
    }

    /// Enters what the ticket evicts in the ledger.
    fn begin_recording(&mut self, name: &Name, index: usize, now: Instant) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let ticket = &node.tickets[index];
        let TicketStage::Read(as_of) = ticket.stage else { return };
        let (taints, mut revision) = ([&ticket.request.taint], 0);
        if node.loses_pods_to(ticket) {
            revision = self.books.enter(name, node.impact.workload_pods_evicted_by(&taints), now);
        }
        if let Some(count) = &mut self.last_count {
            for group in node.impact.groups_evicted_by(&taints) {
                group.budgets.iter().for_each(|budget| count.census.doom(budget, &group.pods));
            }
        }
        let ticket = &mut node.tickets[index];
        ticket.stage = TicketStage::Recording { as_of, revision };
        (ticket.denial, ticket.times_unlisted) = (None, 0);
    }

    fn finish_recordings(&mut self, rulings: &mut Vec<Ruling>) {
        for (name, node) in &mut self.nodes {
            for ticket in &mut node.tickets {
                let TicketStage::Recording { as_of, revision } = ticket.stage else { continue };
                if self.books.has_stored(revision) {
                    ticket.stage = TicketStage::Allowed;
                    rulings.push(Ruling::permit(name, &ticket.request, as_of));
                } else if self.books.fault.is_some() {
                    (ticket.stage, ticket.denial) = (TicketStage::Denied, Some(Denial::LedgerFault));
                    rulings.push(Ruling::deny(name, &ticket.request));
                }
            }
        }
    }

    fn deny(&mut self, name: &Name, index: usize, denial: Denial, now: Instant) -> Option<Ruling> {
        let ticket = self.nodes.get_mut(name)?.tickets.get_mut(index)?;
        (ticket.stage, ticket.denial) = (TicketStage::Denied, Some(denial));
        let wait = match denial {
            Denial::Unlisted => {
                ticket.times_unlisted = ticket.times_unlisted.saturating_add(1);
                let failures = self.failed_readings.max(ticket.times_unlisted);
                backoff::exponential(failures, Duration::from_secs(1), RECOUNT)
            }
            _ => recount_after(self.last_count.as_ref().map_or(Duration::ZERO, |count| count.took)),
        };
        if ticket.is_held_for_now() {
            // A stream of other rulings must not put off a decision that is already due.
            self.reopen_at = Some(self.reopen_at.map_or(now + wait, |due| due.min(now + wait)));
        }
        Some(Ruling::deny(name, &ticket.request))
    }
}

fn is_due(ticket: &Ticket, batch: Batch) -> bool {
    matches!(ticket.stage, TicketStage::Read(_)) && Batch::of(ticket) == batch
}

//! The holds that last until the spec changes or no node waits. They are what `status.hold` stores.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;

use super::ticket::{Route, Ticket};
use crate::{
    plan::{Name, PendingNoExecute, SidelinedTaint, pods::NoExecuteTaint},
    policy::{StoredHold, spelling},
};

/// Kubernetes collects the pods of a deleted Node within a minute. Until then it may be recreated under them.
const POD_COLLECTION: Duration = Duration::from_secs(90);

#[derive(Default)]
pub struct LastingHolds {
    /// A hold from the first release names no taint, until a count has shown which ones evict.
    pub taints: BTreeMap<Name, BTreeSet<NoExecuteTaint>>,
    /// Until when a deleted Node still counts as waiting for each policy.
    awaited_until: BTreeMap<Name, Instant>,
}

impl LastingHolds {
    pub fn take_over(&mut self, policy: &Name, stored: &StoredHold) {
        let taints = stored.taints.iter().filter_map(|text| spelling::taint(text).ok());
        let held = self.taints.entry(policy.clone()).or_default();
        held.extend(taints.map(|taint| NoExecuteTaint { key: taint.key, value: taint.value }));
    }

    pub fn add(&mut self, request: &PendingNoExecute) {
        self.taints.entry(request.policy.clone()).or_default().insert(request.taint.clone());
    }

    pub fn end(&mut self, policy: &Name) {
        self.taints.remove(policy);
        self.awaited_until.remove(policy);
    }

    /// A prompt repair puts back what the node had, so it is no part of the change that is held.
    pub fn keeps_off(&self, ticket: &Ticket) -> bool {
        let PendingNoExecute { policy, taint, .. } = &ticket.request;
        ticket.route != Route::PromptRepair
            && self.taints.get(policy).is_some_and(|held| held.contains(taint))
    }

    /// Once a policy is held, so is any other taint of it that evicts a pod.
    pub fn has_policy(&self, ticket: &Ticket) -> bool {
        self.taints.contains_key(&ticket.request.policy)
    }

    /// The ticket's Node was deleted while it had pods to lose.
    pub fn await_return(&mut self, ticket: &Ticket, now: Instant) {
        if self.keeps_off(ticket) {
            self.awaited_until.insert(ticket.request.policy.clone(), now + POD_COLLECTION);
        }
    }

    pub fn end_those_that_no_node_waits_for<'a>(
        &mut self,
        tickets: impl Iterator<Item = &'a Ticket>,
        sidelined: impl Iterator<Item = &'a SidelinedTaint>,
        is_frozen: impl Fn(&Name) -> bool,
        now: Instant,
    ) {
        self.awaited_until.retain(|_, until| now < *until);
        let mut awaited: BTreeSet<&Name> = self.awaited_until.keys().collect();
        for ticket in tickets {
            let names_no_taint = self.taints.get(&ticket.request.policy).is_some_and(BTreeSet::is_empty);
            if names_no_taint || self.keeps_off(ticket) {
                awaited.insert(&ticket.request.policy);
            }
        }
        for SidelinedTaint { policy, taint } in sidelined {
            if self.taints.get(policy).is_some_and(|held| held.is_empty() || held.contains(taint)) {
                awaited.insert(policy);
            }
        }
        self.taints.retain(|name, _| awaited.contains(name) || is_frozen(name));
    }

    pub fn next_tick(&self) -> Option<Instant> {
        self.awaited_until.values().min().copied()
    }
}

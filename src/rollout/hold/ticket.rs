//! One request of a policy that has no `rollout`, on its way to a permit or a hold.
//!
//! ```text
//!   ┌───────────────────── decided again from time to time ─────────────────────┐
//!   ▼                                                                           │
//! Open ─▶ Reading ─▶ Read ──┬── it is sweeping, or breaks a budget ────────▶ Denied
//!   ▲                       ├── it evicts ─▶ Recording ── ledger stored ─┐
//!   │                       └── it evicts nothing ───────────────────────┴─▶ Allowed
//!   └───────────────────────────── its permit expired ──────────────────────────┘
//! ```

use tokio::time::Instant;

use crate::{
    plan::{PendingNoExecute, pods::NoExecuteTaint},
    rollout::{Unlisted, estimate::NodeImpact},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TicketStage {
    Open,
    /// The node's own pods are being read.
    Reading,
    /// The node's pods are known as of this time.
    Read(Instant),
    /// It gets its permit once this revision of the ledger is stored.
    Recording {
        as_of: Instant,
        revision: u64,
    },
    /// It got a permit, which may have expired since.
    Allowed,
    /// It got no permit. It adds nothing to other changes, so that it holds up none of them.
    Denied,
}

/// By what route the taint comes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// An edit, a relabel, a resume or a check. It waits for the rest of the same change.
    Change,
    /// A repair, where neither the node nor the policy was paused meanwhile. It waits for nothing else, since pods could land.
    PromptRepair,
    /// Nor does a node that has just registered, or whose gate opens. It counts as new until this time.
    Join(Instant),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Denial {
    LastingHold,
    /// It is sweeping, but comes from repairs, checks or recreated Nodes, and not from an edit.
    SweepingRepair,
    BreaksBudget,
    /// Pods or budgets cannot be listed.
    Unlisted,
    LedgerFault,
    /// It would evict pods while every policy is paused.
    Paused,
}

pub struct Ticket {
    pub request: PendingNoExecute,
    pub stage: TicketStage,
    pub route: Route,
    /// A reading of pods that began before this says nothing about the ticket.
    pub since: Instant,
    /// Why it last got no permit. It stays so while it is decided again.
    pub denial: Option<Denial>,
    /// How often it was denied because something could not be listed.
    pub times_unlisted: u32,
    /// It had a permit, and is being decided again because that ended.
    pub is_renewal: bool,
    /// How many counts of the whole cluster it has been in since it was opened.
    pub counts: u32,
    /// Its node has gained pods, so others may have too, and the last count of the cluster cannot tell how many.
    pub distrusts_census: bool,
}

impl Ticket {
    pub fn new(request: PendingNoExecute, route: Route, now: Instant) -> Self {
        let (stage, since) = (TicketStage::Open, now);
        Self {
            request,
            stage,
            route,
            since,
            denial: None,
            times_unlisted: 0,
            is_renewal: false,
            counts: 0,
            distrusts_census: false,
        }
    }

    pub fn reopen(&mut self, now: Instant) {
        let Self { denial, times_unlisted, .. } = *self;
        *self = Self { denial, times_unlisted, ..Self::new(self.request.clone(), self.route, now) };
    }

    /// Whether it is held only until it is decided again.
    pub fn is_held_for_now(&self) -> bool {
        !matches!(self.denial, None | Some(Denial::LastingHold | Denial::Paused))
    }

    /// Whether its taint may yet go on: it has a permit, or may get one.
    pub fn is_pending(&self) -> bool {
        self.stage != TicketStage::Denied && !self.request.node_is_paused
    }

    pub fn is_unread(&self) -> bool {
        matches!(self.stage, TicketStage::Open | TicketStage::Reading) && !self.request.node_is_paused
    }

    pub fn has_yes(&self) -> bool {
        matches!(self.stage, TicketStage::Recording { .. } | TicketStage::Allowed)
    }

    /// Whether it is decided apart from the change that is being gathered.
    pub fn goes_alone(&self) -> bool {
        self.route != Route::Change || self.is_renewal
    }

    /// Whether someone's edit or relabelling asks for it, so that a hold on it should last.
    pub fn is_change(&self) -> bool {
        self.route == Route::Change && !self.request.is_repair && !self.request.is_from_check
    }
}

#[derive(Default)]
pub struct WaitingNode {
    pub tickets: Vec<Ticket>,
    /// It has been paused since it last had all its taints.
    pub was_paused: bool,
    /// Its pods, as last read.
    pub impact: NodeImpact,
    /// Why the last reading failed. The node is then taken to lose pods.
    pub unlisted: Option<Unlisted>,
    /// The right to list pods is missing and no budget is to be kept, so nodes alone count.
    pub is_judged_without_pods: bool,
}

impl WaitingNode {
    /// Whether the ticket's taint evicts any pod, as far as the last reading tells.
    pub fn loses_pods_to(&self, ticket: &Ticket) -> bool {
        if self.unlisted.is_none() {
            return self.impact.evicted_by(&[&ticket.request.taint]) > 0;
        }
        // Without the right to list pods a new node must be taken as empty, or a scale-up would be held.
        let is_new = matches!(ticket.route, Route::Join(until) if ticket.since < until);
        !(self.is_judged_without_pods && is_new)
    }

    pub fn taints_where(&self, counts: impl Fn(&Ticket) -> bool) -> Vec<&NoExecuteTaint> {
        self.tickets.iter().filter(|ticket| counts(ticket)).map(|ticket| &ticket.request.taint).collect()
    }
}

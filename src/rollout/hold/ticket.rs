//! One request of a policy that has no `rollout`, on its way to a permit or a hold.
//!
//! ```text
//!        ┌──────────── decided again from time to time ────────────┐
//!        ▼                                                         │
//!      Open ──┬── pods counted, and it is sweeping ───────────▶ Denied
//!        ▲    └── it is small, or counted and not sweeping ───▶ Allowed
//!        │                                                       │  ▲
//!        │ the node has gained pods            its permit expired ▼  │ it is still not sweeping
//!        └─────────────────────────────────────── Rechecking ─▶ Rechecked
//! ```

use tokio::time::Instant;

use crate::{plan::PendingNoExecute, rollout::estimate::NodeImpact};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TicketStage {
    Open,
    /// It was counted and got no permit. It adds nothing to other changes, so that it holds up none of them.
    Denied,
    /// It got a permit, which may have expired since.
    Allowed,
    /// The node's own pods are being read.
    Rechecking,
    /// At this time the node's own pods showed nothing that the last count had not.
    Rechecked(Instant),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Denial {
    LastingHold,
    SweepingRepair,
    PodsUnknown,
}

pub struct Ticket {
    pub request: PendingNoExecute,
    pub stage: TicketStage,
    /// A reading of pods that began before this says nothing about the ticket.
    pub since: Instant,
    /// It is a repair on a node that was never paused meanwhile, so few pods can have landed there.
    pub is_prompt_repair: bool,
    /// Why it last got no permit. It stays so while it is decided again.
    pub denial: Option<Denial>,
}

impl Ticket {
    pub fn enter(&mut self, stage: TicketStage, now: Instant) {
        self.stage = stage;
        self.since = now;
    }

    /// Whether it is held only until it is decided again.
    pub fn is_held_for_now(&self) -> bool {
        matches!(self.denial, Some(Denial::SweepingRepair | Denial::PodsUnknown))
    }

    /// Whether its taint may yet go on: it has a permit, or may get one.
    pub fn is_pending(&self) -> bool {
        self.stage != TicketStage::Denied && !self.request.node_is_paused
    }

    /// Whether it waits for a ruling.
    pub fn is_undecided(&self) -> bool {
        matches!(self.stage, TicketStage::Open | TicketStage::Rechecked(_)) && !self.request.node_is_paused
    }
}

#[derive(Default)]
pub struct WaitingNode {
    pub tickets: Vec<Ticket>,
    /// It has been paused since it last had all its taints.
    pub was_paused: bool,
    /// Its pods, as last read.
    pub impact: NodeImpact,
}

/// Whether the ticket's taint evicts any pod, as far as the impact tells.
pub fn evicts(impact: &NodeImpact, ticket: &Ticket) -> bool {
    impact.evicted_by(&[&ticket.request.taint]) > 0
}

//! The one place that decides whether a `NoExecute` taint may go on a node.
//!
//! [`Rollouts`] is a pure machine: an [`Event`] and the time go in, and [`Command`]s come out. A plan puts a taint on
//! only under a permit from here, and every permit expires.
//!
//! ```text
//!                         ┌─ no strategy ─▶ hold  ─┐
//! a plan's request ───────┼─ Drain ───────▶ drain ─┼─▶ permit ─▶ the node is reconciled
//!        ▲                └─ Immediate ────────────┘     │
//!        └──── it expired, or its write failed ──────────┘
//! ```

mod attempt;
mod census;
mod drain;
mod estimate;
mod hold;
mod ledger;
mod limits;
mod permits;
mod preview;
mod replacements;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Duration};

pub use attempt::{DrainAttempt, DrainResult, drain_obstacle};
pub use census::{BrokenBudget, Budget};
pub use drain::{Drain, DrainGroup};
pub use estimate::{EvictionEstimate, Scope, Unlisted};
use hold::Hold;
pub use hold::{HoldCause, HoldReport};
use jiff::Timestamp;
pub use ledger::StoredLedger;
pub use limits::{HoldLimits, Tally};
use permits::{Permits, Ruling};
pub use preview::HoldPreview;
pub use replacements::Elsewhere;
use tokio::time::Instant;

use crate::{
    plan::{NEW_NODE, Name, PendingNoExecute, Policy, RolloutPhase, RolloutPhases, SidelinedTaint},
    policy::{DrainedWorkload, Revision, Status, StoredHold, Strategy},
};

/// How often what waits is counted again. A slow count is repeated less often.
const RECOUNT: Duration = Duration::from_secs(30);
/// To pick one node's pods, an API server may have to read all from etcd. Beyond this, one whole list is cheaper.
const MAX_DRAIN_LISTS_BY_NODE: usize = 3;

#[derive(Clone, Debug)]
pub enum Event {
    /// A policy or its status changed. It is `None` if it was deleted.
    Policy(Name, Option<PolicyState>),
    /// A node was planned, and these are all its requests.
    Requests {
        node: Name,
        requests: Vec<PendingNoExecute>,
        /// The node's age, if this replica saw it register and it has not been right since, or if its gate opens.
        joining_age: Option<Duration>,
    },
    NodeGone(Name),
    /// All of a node's sidelined taints, from the same plan as its requests.
    Sidelined(Name, Vec<SidelinedTaint>),
    /// The node is about to be planned for a write, so its expired permits are worth deciding again.
    Reconciling(Name),
    /// The node's patch failed. Pods may land before the next try, so its permits end now.
    WriteFailed(Name),
    /// The answer to [`Command::CountPods`].
    PodsCounted(EvictionEstimate),
    /// The answer to [`Command::CountOwnPods`].
    OwnPodsCounted(EvictionEstimate),
    Attempted(DrainAttempt, DrainResult),
    LedgerLoaded(Result<StoredLedger, String>),
    LedgerSaved(Result<(), String>),
    /// The answer to [`Command::NoteWorkloads`].
    WorkloadsNoted {
        policy: Name,
        uid: String,
        result: Result<(), String>,
    },
    /// The time that [`Rollouts::next_tick`] asked for has come.
    Tick {
        cluster_nodes: usize,
        /// Each policy that is draining.
        drains: BTreeMap<Name, DrainGroup>,
    },
}

#[derive(Clone, Debug)]
pub struct PolicyState {
    pub uid: String,
    pub generation: i64,
    /// False while it is frozen or unreadable. It has no requests then, but that must not end its hold.
    pub is_enforcing: bool,
    /// The hold that its status has for this generation.
    pub stored_hold: Option<StoredHold>,
    pub drained_workloads: Vec<DrainedWorkload>,
}

impl PolicyState {
    /// `policy` is `None` if it cannot be decoded.
    pub fn new(revision: &Revision, policy: Option<&Policy>, status: Option<&Status>) -> Self {
        Self {
            uid: revision.uid.clone(),
            generation: revision.generation,
            is_enforcing: policy.is_some_and(|policy| policy.frozen.is_none()),
            stored_hold: status.and_then(|status| status.hold_at(revision.generation)),
            drained_workloads: status.map(|status| status.drained_workloads.clone()).unwrap_or_default(),
        }
    }
}

#[derive(Debug)]
pub enum Command {
    /// One of the node's requests is in another phase.
    Reconcile(Name),
    /// The same, because a drain closed or opened the node. The write may repeat an earlier one, yet has no rival.
    DrainMoved(Name),
    /// Count the pods of these nodes, listing all of the cluster's if need be.
    CountPods(EvictionEstimate),
    /// Count a few nodes' own pods, which is cheap.
    CountOwnPods(EvictionEstimate),
    Attempt(DrainAttempt),
    CancelAttempt(u64),
    LoadLedger,
    SaveLedger(StoredLedger),
    /// Set the policy's `status.drainedWorkloads`.
    NoteWorkloads {
        policy: Name,
        uid: String,
        workloads: Vec<DrainedWorkload>,
    },
    CannotDrain {
        node: Name,
        policy: Name,
        obstacle: String,
    },
}

pub struct Rollouts {
    permits: Permits,
    hold: Hold,
    drain: Drain,
    /// Only one count runs at a time, since each may list every pod.
    is_counting: bool,
    next_tick: Option<Instant>,
}

impl Rollouts {
    /// `began` is one moment by both clocks. The ledger needs the wall clock, since it outlives the process.
    pub fn new(limits: HoldLimits, began: (Instant, Timestamp)) -> Self {
        Self {
            permits: Permits::default(),
            hold: Hold::new(limits, began),
            drain: Drain::default(),
            is_counting: false,
            next_tick: Some(began.0),
        }
    }

    pub fn handle(&mut self, event: Event, now: Instant) -> Vec<Command> {
        let commands = match event {
            Event::Tick { cluster_nodes, drains } => return self.tick(cluster_nodes, &drains, now),
            // Nearly every node event is one of these, and must cost nothing.
            Event::Requests { node, requests, .. } if requests == self.permits.requests(&node) => {
                return Vec::new();
            }
            Event::Sidelined(node, taints) if taints == self.hold.sidelined(&node) => return Vec::new(),
            Event::Reconciling(node) | Event::WriteFailed(node)
                if self.permits.requests(&node).is_empty() =>
            {
                return Vec::new();
            }
            Event::Policy(name, state) => self.on_policy(&name, state, now),
            Event::Requests { node, requests, joining_age } => {
                self.on_requests(&node, requests, joining_age, now)
            }
            Event::Sidelined(node, taints) => {
                self.hold.set_sidelined(node, taints);
                Vec::new()
            }
            Event::Reconciling(node) => self.renew_permits(&node, now),
            Event::WriteFailed(node) => {
                self.permits.revoke_node(&node);
                Vec::new()
            }
            Event::NodeGone(node) => {
                self.hold.forget_node(&node, now);
                self.on_requests(&node, Vec::new(), None, now)
            }
            Event::PodsCounted(estimate) => {
                self.is_counting = false;
                let mut rulings = self.hold.on_count(&estimate, now);
                rulings.extend(self.drain.on_count(&estimate, now));
                self.enact(rulings)
            }
            Event::OwnPodsCounted(estimate) => {
                let mut rulings = self.hold.on_count(&estimate, now);
                rulings.extend(self.drain.on_own_count(&estimate, now));
                self.enact(rulings)
            }
            Event::LedgerLoaded(result) => {
                self.hold.on_ledger_loaded(result, now);
                Vec::new()
            }
            Event::LedgerSaved(result) => {
                self.hold.on_ledger_saved(result, now);
                Vec::new()
            }
            Event::WorkloadsNoted { policy, uid, result } => {
                self.drain.on_noted(&policy, &uid, result, now);
                Vec::new()
            }
            Event::Attempted(attempt, result) => self.on_attempt(attempt, result, now),
        };
        // Deciding means looking at every request, so it is left to a tick, which can follow many events.
        self.next_tick = Some(now);
        commands
    }

    pub fn next_tick(&self) -> Option<Instant> {
        self.next_tick
    }

    /// The phase of each of a node's requests.
    pub fn phases(&self, node: &str, now: Instant) -> RolloutPhases {
        let mut phases = RolloutPhases::default();
        for request in self.permits.requests(node) {
            let phase = match request.strategy {
                _ if self.permits.allows(node, request, now) => RolloutPhase::Permitted,
                None => self.hold.phase(node, request),
                Some(Strategy::Drain) => self.drain.phase(node, &request.policy),
                Some(Strategy::Immediate) => RolloutPhase::Undecided,
            };
            phases.set(request, phase);
        }
        phases
    }

    /// The policies that are held.
    pub fn holds(&self) -> BTreeMap<Name, HoldReport> {
        self.hold.report()
    }

    pub fn drain(&self) -> &Drain {
        &self.drain
    }

    fn on_policy(&mut self, name: &Name, state: Option<PolicyState>, now: Instant) -> Vec<Command> {
        self.drain.set_policy(name, state.as_ref());
        let is_edited = self.hold.set_policy(name, state, now);
        if is_edited {
            self.permits.revoke_policy(name);
        }
        Vec::new()
    }

    fn on_requests(
        &mut self,
        node: &Name,
        requests: Vec<PendingNoExecute>,
        joining_age: Option<Duration>,
        now: Instant,
    ) -> Vec<Command> {
        let is_new = joining_age.is_some_and(|age| age < NEW_NODE);
        self.hold.set_requests(node, &requests, joining_age, now);
        let commands = self.drain.set_requests(node, &requests, is_new, now);
        self.permits.set_requests(node, requests);
        commands
    }

    /// A permit is decided again only when its node is about to be written. So a node that refuses writes costs one
    /// small read for each retry, and one that waits for its turn costs none.
    fn renew_permits(&mut self, node: &Name, now: Instant) -> Vec<Command> {
        let mut estimate = EvictionEstimate::new(Scope::Nodes, now);
        for request in self.permits.requests(node).to_vec() {
            if request.node_is_paused || self.permits.allows(node, &request, now) {
                continue;
            }
            match request.strategy {
                None => self.hold.renew(node, &request, now),
                Some(Strategy::Drain) => self.drain.recheck(node, &request.policy, &mut estimate, now),
                Some(Strategy::Immediate) => self.permits.apply(&Ruling::permit(node, &request, now)),
            }
        }
        if estimate.is_empty() { Vec::new() } else { vec![Command::CountOwnPods(estimate)] }
    }

    fn on_attempt(&mut self, attempt: DrainAttempt, result: DrainResult, now: Instant) -> Vec<Command> {
        let outcome = self.drain.on_attempt(&attempt, result, now);
        let DrainAttempt { node, policy, .. } = attempt;
        outcome.rulings.iter().for_each(|ruling| self.permits.apply(ruling));
        let mut commands = Vec::new();
        if outcome.has_moved {
            commands.push(Command::DrainMoved(node.clone()));
        }
        if let Some(obstacle) = outcome.new_obstacle {
            commands.push(Command::CannotDrain { node, policy, obstacle });
        }
        commands
    }

    fn tick(
        &mut self,
        cluster_nodes: usize,
        drains: &BTreeMap<Name, DrainGroup>,
        now: Instant,
    ) -> Vec<Command> {
        let rulings = self.hold.decide(cluster_nodes, now);
        let mut commands = self.enact(rulings);
        commands.extend(self.drain.give_up_on_closing(now).into_iter().map(Command::DrainMoved));
        commands.extend(self.drain.start_attempts(drains, now).into_iter().map(Command::Attempt));
        commands.extend(self.drain.next_note_writes(now));
        commands.extend(self.hold.next_ledger_request(now));
        commands.extend(self.hold.ask_for_own_counts(now).into_iter().map(Command::CountOwnPods));
        if !self.is_counting
            && let Some(estimate) = self.next_count(now)
        {
            self.is_counting = true;
            commands.push(Command::CountPods(estimate));
        }
        self.next_tick = [self.hold.next_tick(), self.drain.next_tick(now)].into_iter().flatten().min();
        commands
    }

    /// One list serves both the hold and the drains.
    fn next_count(&mut self, now: Instant) -> Option<EvictionEstimate> {
        let mut estimate =
            self.hold.ask_for_count(now).unwrap_or_else(|| EvictionEstimate::new(Scope::Nodes, now));
        self.drain.ask_for_count(&mut estimate, now);
        if estimate.scope == Scope::Nodes && estimate.nodes.len() > MAX_DRAIN_LISTS_BY_NODE {
            estimate.scope = Scope::ManyNodes;
        }
        (!estimate.is_empty()).then_some(estimate)
    }

    /// Grants or revokes the permits, and has each of their nodes reconciled once.
    fn enact(&mut self, rulings: Vec<Ruling>) -> Vec<Command> {
        rulings.iter().for_each(|ruling| self.permits.apply(ruling));
        let mut nodes: Vec<Name> = rulings.into_iter().map(|ruling| ruling.node).collect();
        nodes.sort();
        nodes.dedup();
        nodes.into_iter().map(Command::Reconcile).collect()
    }
}

/// How long to wait after a count that took this long, so that listing pods takes a twentieth of the time at most.
fn recount_after(took: Duration) -> Duration {
    RECOUNT.max(took * 20)
}

//! One policy's drain of one node.
//!
//! ```text
//! Uncounted ── has pods ──▶ Waiting ── its turn, and a pod may go ──▶ Draining ── pods gone ──▶ Clear
//!     │                       ▲  ▲                                       │                      ▲  │
//!     │                       │  └──────── every eviction is refused ────┘                      │  │ its permit
//!     └── nothing to evict ───│─────────────────────────────────────────────────────────────────┤  ▼ expired
//!                             └──────────────────── pods have landed ───────────────────────── Rechecking
//! ```

use std::{collections::BTreeSet, time::Duration};

use tokio::time::Instant;

use crate::{
    backoff,
    plan::{Name, PendingNoExecute, RolloutPhase, pods::NoExecuteTaint},
    rollout::{DrainAttempt, DrainResult, EvictionEstimate, Scope, permits::Ruling, replacements::Awaited},
};

/// How long a closed node keeps its place while every eviction is refused. A budget often reopens within seconds.
const REFUSED_FOR_AT_MOST: Duration = Duration::from_secs(5);
/// How long a workload gets to create a replacement, before the lack of an unplaced pod is taken as good news.
const REPLACEMENT_GRACE: Duration = Duration::from_secs(1);
/// After this long, status reports a replacement even if the scheduler has said nothing of it.
const STUCK_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DrainStage {
    Uncounted,
    Waiting,
    Draining {
        last_progress: Instant,
    },
    /// It has nothing to evict, and got a permit, which may have expired since.
    Clear,
    /// The node's own pods are being read.
    Rechecking,
}

pub struct Job {
    /// One for each of the policy's taints that the node lacks. There is at least one.
    pub requests: Vec<PendingNoExecute>,
    pub stage: DrainStage,
    /// A reading of pods that began before this says nothing about the job.
    pub since: Instant,
    /// The id of the attempt under way, and when it began.
    pub attempt: Option<(u64, Instant)>,
    pub next_attempt: Instant,
    /// How often in a row it has had to give up its place.
    pub refusals: u32,
    pub needs_seal: bool,
    pub replaced_late: BTreeSet<String>,
    pub awaited: Option<Awaited>,
    pub awaited_since: Option<Instant>,
    pub leaving: Option<String>,
    pub obstacle: Option<String>,
}

impl Job {
    pub fn new(requests: Vec<PendingNoExecute>, now: Instant) -> Self {
        Self {
            requests,
            stage: DrainStage::Uncounted,
            since: now,
            attempt: None,
            next_attempt: now,
            refusals: 0,
            needs_seal: false,
            replaced_late: BTreeSet::new(),
            awaited: None,
            awaited_since: None,
            leaving: None,
            obstacle: None,
        }
    }

    pub fn taints(&self) -> Vec<&NoExecuteTaint> {
        self.requests.iter().map(|request| &request.taint).collect()
    }

    /// Whether the node's record shows it closed. This is all of a drain that must outlive the process.
    pub fn is_closed(&self) -> bool {
        self.requests.iter().any(|request| request.node_is_closed)
    }

    pub fn protects_pods(&self) -> bool {
        self.requests.iter().any(|request| request.protects_pods)
    }

    pub fn waits_for_replacements(&self) -> bool {
        self.requests.iter().any(|request| request.waits_for_replacements)
    }

    /// Whether what is known of the other job still holds for this one.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let settings = |job: &Self| [job.is_paused(), job.protects_pods(), job.waits_for_replacements()];
        self.taints() == other.taints() && settings(self) == settings(other)
    }

    pub fn lacks_twin(&self) -> bool {
        self.requests.iter().any(|request| request.node_lacks_twin)
    }

    pub fn is_sealed(&self) -> bool {
        self.requests.iter().any(|request| request.node_is_sealed)
    }

    pub fn is_draining(&self) -> bool {
        matches!(self.stage, DrainStage::Draining { .. })
    }

    pub fn is_paused(&self) -> bool {
        self.requests.iter().any(|request| request.node_is_paused)
    }

    /// Whether it counts against `maxUnavailable`.
    pub fn has_place(&self) -> bool {
        self.is_closed() || self.attempt.is_some() || self.is_draining()
    }

    /// Its phase, unless it has a valid permit.
    pub fn phase(&self) -> RolloutPhase {
        match self.stage {
            DrainStage::Uncounted | DrainStage::Clear | DrainStage::Rechecking => RolloutPhase::Undecided,
            DrainStage::Waiting => RolloutPhase::Waiting,
            DrainStage::Draining { .. } if self.needs_seal => RolloutPhase::Sealed,
            DrainStage::Draining { .. } => RolloutPhase::Closed,
        }
    }

    pub fn include_in(&self, node: &Name, estimate: &mut EvictionEstimate) {
        self.requests.iter().for_each(|request| estimate.include(node, &request.taint));
    }

    /// Takes a reading of the node's pods, unless that was made for an earlier job.
    pub fn on_count(&mut self, node: &Name, estimate: &EvictionEstimate, now: Instant) -> Vec<Ruling> {
        let Some(impact) = estimate.nodes.get(node) else { return Vec::new() };
        if self.since > estimate.as_of || !self.taints().iter().all(|taint| impact.covers(taint)) {
            return Vec::new();
        }
        let is_empty = match estimate.pods_unknown {
            None => impact.workload_pods_evicted_by(&self.taints()).is_empty(),
            // Without the right to list pods a new node must be taken as empty, or it would never get the taint.
            Some(_) => estimate.scope == Scope::NewNode && estimate.is_forbidden(),
        };
        if is_empty {
            return self.clear(node, estimate.as_of);
        }
        if self.stage == DrainStage::Waiting {
            return Vec::new();
        }
        self.stage =
            if self.is_closed() { DrainStage::Draining { last_progress: now } } else { DrainStage::Waiting };
        self.requests.iter().map(|request| Ruling::deny(node, request)).collect()
    }

    /// Moves on from the result of an attempt that did not find the node clear.
    pub fn on_unfinished_attempt(&mut self, attempt: &DrainAttempt, result: DrainResult, now: Instant) {
        let is_for_real = !attempt.dry_run;
        match self.stage {
            // The dry run found that every pod may go, or is going already.
            DrainStage::Waiting if result.obstacle.is_none() => {
                self.stage = DrainStage::Draining { last_progress: now };
            }
            // There is progress.
            DrainStage::Draining { .. } if is_for_real && result.evicted => {
                self.stage = DrainStage::Draining { last_progress: now };
                self.refusals = 0;
                self.look_again_soon(now, now);
            }
            // A pod that is stopping may take as long as it needs.
            DrainStage::Draining { last_progress } if result.leaving.is_some() => {
                self.look_again_soon(last_progress, now);
            }
            // It waits for the seal, for status or for a replacement. Opening the node would let a replacement back on,
            // only to be evicted again.
            DrainStage::Draining { last_progress }
                if is_for_real && (result.awaited.is_some() || result.obstacle.is_none()) =>
            {
                self.look_again_soon(last_progress, now);
            }
            // Every eviction was refused, but not for long yet.
            DrainStage::Draining { last_progress }
                if is_for_real && now < last_progress + REFUSED_FOR_AT_MOST =>
            {
                self.look_again_soon(last_progress, now);
            }
            _ => self.give_up_place(now),
        }
        let has_just_lost_pod = result.evicted || !self.replaced_late.is_subset(&result.replaced_late);
        if is_for_real && has_just_lost_pod && attempt.replacements.is_some() {
            self.next_attempt = self.next_attempt.max(now + REPLACEMENT_GRACE);
        }
        self.needs_seal = self.is_draining() && (self.needs_seal || result.needs_seal);
        self.replaced_late = result.replaced_late;
        self.set_awaited(result.awaited, now);
        self.leaving = result.leaving;
        self.obstacle = result.obstacle;
    }

    pub fn clear(&mut self, node: &Name, as_of: Instant) -> Vec<Ruling> {
        self.stage = DrainStage::Clear;
        self.set_awaited(None, as_of);
        self.leaving = None;
        self.obstacle = None;
        self.requests.iter().map(|request| Ruling::permit(node, request, as_of)).collect()
    }

    /// Whether it has waited for a replacement for more than a moment.
    pub fn is_stuck(&self) -> bool {
        self.awaited.as_ref().is_some_and(|awaited| awaited.is_stuck)
    }

    pub fn set_awaited(&mut self, mut awaited: Option<Awaited>, now: Instant) {
        self.awaited_since = awaited.as_ref().map(|_| self.awaited_since.unwrap_or(now));
        if let (Some(awaited), Some(since)) = (&mut awaited, self.awaited_since) {
            awaited.is_stuck |= now >= since + STUCK_AFTER;
        }
        self.awaited = awaited;
    }

    pub fn give_up_place(&mut self, now: Instant) {
        self.stage = DrainStage::Waiting;
        self.refusals = self.refusals.saturating_add(1);
        self.next_attempt =
            now + backoff::exponential(self.refusals, Duration::from_secs(1), Duration::from_secs(30));
    }

    /// The longer nothing has happened, the less often the node is looked at.
    pub fn look_again_soon(&mut self, last_progress: Instant, now: Instant) {
        let wait = now.saturating_duration_since(last_progress) / 5;
        self.next_attempt = now + wait.clamp(Duration::from_millis(200), Duration::from_secs(3));
    }
}

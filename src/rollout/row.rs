//! One node's requests, and how far they have got.
//!
//! Nothing here needs to outlive the process. The node's record says whether it is closed, and the rest is read again.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    found::{Findings, Found},
    health::Health,
    obstacle::Obstacle,
};
use crate::{
    backoff,
    plan::{DrainRules, Name, PendingNoExecute, RolloutPhase, pods::NoExecuteTaint},
};

/// For how long a node that was found empty may get its taint. Pods could land on it meanwhile.
const PERMIT_LASTS: Duration = Duration::from_secs(10);
/// A budget that a drain has just used may refuse once, so it takes this many refusals for a node to count as blocked.
const REFUSALS_TO_BLOCK: u32 = 2;
/// After this many failed readings of a node's pods, the other nodes are judged without it.
const READS_TO_GO_ON: u32 = 3;

pub struct Row {
    pub requests: Vec<PendingNoExecute>,
    /// It changes with what the requests ask for, so that work which was begun for earlier ones is not believed.
    pub epoch: u64,
    pub since: Instant,
    pub is_joining: bool,
    pub health: Health,

    /// What the last reading of its pods found, and when that began.
    pub findings: Option<(Findings, Instant)>,
    /// A write has failed since then, so pods have had time to land.
    pub is_revoked: bool,
    /// When its pods are next read. It is nothing while they are being read, and while there is no need.
    pub next_read: Option<Instant>,
    pub failed_reads: u32,

    /// The hold has looked at it, and let it pass.
    pub is_released: bool,
    /// Its turn has come, so it is to be closed, and takes a place.
    pub has_place: bool,
    pub tries: Tries,
    pub obstacle: Option<Obstacle>,
    pub waits_for: Option<String>,
    /// The phases for which it was last reconciled.
    pub phases: Vec<RolloutPhase>,
}

/// What a node's drain is to do.
#[derive(Clone, Debug)]
pub struct Order {
    pub epoch: u64,
    /// All that the node has, and of those the ones that it is drained for.
    pub requests: Vec<PendingNoExecute>,
    pub policies: Vec<Name>,
    pub taints: Vec<NoExecuteTaint>,
    pub rules: DrainRules,
    pub is_dead: bool,
    pub has_place: bool,
}

/// How a node's turn ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// It is empty, or its drain is no longer wanted as it was.
    Over,
    /// It could not finish soon, so other nodes go first.
    Deferred,
    /// It has a pod that no drain may touch.
    Obstructed,
    /// It was closed although it is blocked, and its time is up.
    OutOfTime,
    /// It is opened again, so that a DaemonSet can start its pod.
    MadeWayForAgent,
}

/// How a node's turns have gone.
pub struct Tries {
    pub failures: u32,
    pub last: Ending,
    pub next: Instant,
    /// How often it has been closed in vain, and when it may be again.
    pub vain_closings: u32,
    pub next_closing: Instant,
}

impl Tries {
    fn new(now: Instant) -> Self {
        Self { failures: 0, last: Ending::Over, next: now, vain_closings: 0, next_closing: now }
    }

    /// It is not known yet whether the node can finish.
    pub fn may_finish(&self) -> bool {
        self.last == Ending::Over || self.last == Ending::Deferred && self.failures < REFUSALS_TO_BLOCK
    }

    pub fn is_blocked(&self) -> bool {
        !self.may_finish() && matches!(self.last, Ending::Deferred | Ending::OutOfTime)
    }

    pub fn note(&mut self, ending: Ending, now: Instant) {
        self.last = ending;
        if ending == Ending::Over {
            self.failures = 0;
            return;
        }
        self.failures = self.failures.saturating_add(1);
        self.next =
            now + backoff::exponential(self.failures, Duration::from_secs(1), Duration::from_secs(30));
        if matches!(ending, Ending::OutOfTime | Ending::MadeWayForAgent) {
            self.vain_closings = self.vain_closings.saturating_add(1);
            self.next_closing = now
                + backoff::exponential(self.vain_closings, Duration::from_mins(1), Duration::from_hours(1));
        }
        if ending == Ending::MadeWayForAgent {
            self.next = self.next_closing;
        }
    }
}

impl Row {
    pub fn new(requests: Vec<PendingNoExecute>, epoch: u64, is_joining: bool, now: Instant) -> Self {
        Self {
            has_place: requests.iter().any(|request| request.node_is_closed && !request.is_urgent),
            requests,
            epoch,
            since: now,
            is_joining,
            health: Health::Ready,
            findings: None,
            is_revoked: false,
            next_read: Some(now),
            failed_reads: 0,
            is_released: false,
            tries: Tries::new(now),
            obstacle: None,
            waits_for: None,
            phases: Vec::new(),
        }
    }

    /// Whether all that is known of the row still holds with these requests.
    pub fn asks_the_same(&self, requests: &[PendingNoExecute]) -> bool {
        let asked = |it: &PendingNoExecute| PendingNoExecute { node_is_closed: false, ..it.clone() };
        self.requests.iter().map(asked).eq(requests.iter().map(asked))
    }

    pub fn is_paused(&self) -> bool {
        self.requests.iter().all(|request| request.node_is_paused)
    }

    pub fn is_closed(&self) -> bool {
        self.requests.iter().any(|request| request.node_is_closed)
    }

    pub fn is_read_or_unreadable(&self) -> bool {
        self.findings.is_some() || self.failed_reads >= READS_TO_GO_ON
    }

    pub fn found(&self, request: &PendingNoExecute) -> Option<&Found> {
        self.findings.as_ref().filter(|_| !request.node_is_paused)?.0.0.get(&request.policy)
    }

    /// Whether the taint would take nothing from the node that a drain cares for. A closed node also waits for the pods
    /// that are stopping, so that its DaemonSets serve them to their end.
    pub fn is_clear(&self, request: &PendingNoExecute) -> bool {
        let Some(found) = self.found(request).filter(|found| !found.is_unknown) else { return false };
        let Some(&pods) = found.evicting.get(&request.taint) else { return true };
        let is_stranding = found.stranded.is_some() && self.health != Health::Dead;
        pods == 0 && !is_stranding && (found.leaving == 0 || !request.node_is_closed)
    }

    pub fn has_permit(&self, request: &PendingNoExecute, now: Instant) -> bool {
        let is_fresh = self.findings.as_ref().is_some_and(|(_, as_of)| now < *as_of + PERMIT_LASTS);
        is_fresh && !self.is_revoked && self.is_clear(request)
    }
}

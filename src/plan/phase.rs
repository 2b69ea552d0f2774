//! How a plan and `rollout` talk about a `NoExecute` taint.
//!
//! Whether one may go on depends on the whole cluster, so a plan cannot decide it. The plan returns a request for each
//! that the node lacks, and the next plan is told what phase that request is in.

use std::time::Duration;

use super::{Name, pods::NoExecuteTaint};
use crate::policy::Strategy;

/// A request: a `NoExecute` taint that a policy has yet to put on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingNoExecute {
    pub policy: Name,
    pub strategy: Option<Strategy>,
    pub taint: NoExecuteTaint,
    pub rules: DrainRules,
    /// The taint was on the node before and someone took it off, or only a check asks for it. Pods must not land
    /// meanwhile, so the node is closed at once.
    pub is_urgent: bool,
    /// The record says that the node is draining for this policy.
    pub node_is_closed: bool,
    /// The node is paused, or every policy is.
    pub node_is_paused: bool,
    /// The policy is paused, but the node is new. It may have the taint if that evicts nothing.
    pub must_not_evict: bool,
    /// A gate has kept the node closed since it joined, so it is joining still, whatever its age.
    pub replaces_gate: bool,
}

impl PendingNoExecute {
    /// Whether the hold counts it, and may keep it back.
    pub fn may_be_held(&self) -> bool {
        self.strategy.is_none() && !self.is_urgent
    }
}

/// What a drain waits for, from the `rollout` of the policies that have a say.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DrainRules {
    pub protects: Protects,
    pub waits_for_replacements: bool,
    pub wait_for_jobs: Duration,
}

/// The three meanings of `protectPods`: false, not set, and true.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protects {
    Nothing,
    MarkedPods,
    MarkedAndBarePods,
}

impl DrainRules {
    /// Where policies drain one node together, the more careful setting holds.
    pub fn and(self, other: Self) -> Self {
        Self {
            protects: self.protects.max(other.protects),
            waits_for_replacements: self.waits_for_replacements || other.waits_for_replacements,
            wait_for_jobs: self.wait_for_jobs.max(other.wait_for_jobs),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum RolloutPhase {
    /// Not known yet. The taint stays off, and a drain's twins stay as they are.
    #[default]
    Undecided,
    /// The taint stays off.
    Held,
    /// The node waits for its turn to drain, and the `PreferNoSchedule` twin steers new pods away.
    Waiting,
    /// The node is draining, and the seal keeps new pods off.
    Closed,
    /// The taint goes on.
    Permitted,
}

/// The phase of each of one node's requests. By default all are undecided.
#[derive(Clone, Debug, Default)]
pub struct RolloutPhases {
    listed: Vec<(Name, NoExecuteTaint, RolloutPhase)>,
    otherwise: RolloutPhase,
    /// A permitted taint deletes pods that no drain has moved, as it may where `hold.whenBudgetBreaks` is false.
    pub deletes_pods: bool,
}

impl RolloutPhases {
    /// Every request is in this phase, unless it is [set](Self::set) to another.
    pub fn all(phase: RolloutPhase) -> Self {
        Self { otherwise: phase, ..Self::default() }
    }

    pub fn set(&mut self, request: &PendingNoExecute, phase: RolloutPhase) {
        self.listed.push((request.policy.clone(), request.taint.clone(), phase));
    }

    pub fn of(&self, request: &PendingNoExecute) -> RolloutPhase {
        let mut listed = self.listed.iter();
        let found = listed.rfind(|(policy, taint, _)| *policy == request.policy && *taint == request.taint);
        found.map_or(self.otherwise, |(.., phase)| *phase)
    }
}

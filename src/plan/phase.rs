//! How a plan and `rollout` talk about a `NoExecute` taint.
//!
//! Whether one may go on depends on the whole cluster, so a plan cannot decide it. The plan returns a request for each
//! that the node lacks, and the next plan is told what phase that request is in.

use super::{Name, pods::NoExecuteTaint};
use crate::policy::Strategy;

/// A request: a `NoExecute` taint that a policy has yet to put on a node.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingNoExecute {
    pub policy: Name,
    pub strategy: Option<Strategy>,
    pub taint: NoExecuteTaint,
    /// Any policy that selects the node has `protectPods`.
    pub protects_pods: bool,
    /// Any `Drain` policy that shares the taint waits for replacements.
    pub waits_for_replacements: bool,
    /// The taint was on the node before, and someone took it off or changed it.
    pub is_repair: bool,
    /// Only a check asks for it, and no policy wants it on every node.
    pub is_from_check: bool,
    /// The record says that the node is draining for this policy.
    pub node_is_closed: bool,
    /// It is closed, but someone has taken the `NoSchedule` twin off, and that has yet to be repaired.
    pub node_lacks_twin: bool,
    /// It is closed, and has the seal.
    pub node_is_sealed: bool,
    /// The node is paused, or every policy is.
    pub node_is_paused: bool,
    /// Every policy is paused, but the node is new. It may have the taint if that evicts nothing.
    pub must_not_evict: bool,
    /// A gate has kept the node closed since it joined, so it is joining still, whatever its age.
    pub replaces_gate: bool,
}

/// A `NoExecute` taint that a policy declares and the node lacks, but that is no request of that policy just now. Another
/// policy outranks it, rolls out the same taint, or may yet return. It can become a request with no edit of its own, so
/// the node still counts as waiting for it, and a hold goes on.
#[derive(Clone, Debug, PartialEq)]
pub struct SidelinedTaint {
    pub policy: Name,
    pub taint: NoExecuteTaint,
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
    /// The node is draining, and the `NoSchedule` twin keeps new pods off.
    Closed,
    /// The same, and the seal keeps off the pods that tolerate the twin.
    Sealed,
    /// The taint goes on.
    Permitted,
}

/// The phase of each of one node's requests. By default all are undecided.
#[derive(Clone, Debug, Default)]
pub struct RolloutPhases {
    listed: Vec<(Name, NoExecuteTaint, RolloutPhase)>,
    otherwise: RolloutPhase,
}

impl RolloutPhases {
    /// Every request is in this phase, unless it is [set](Self::set) to another.
    pub fn all(phase: RolloutPhase) -> Self {
        Self { listed: Vec::new(), otherwise: phase }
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

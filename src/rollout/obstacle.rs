//! What is in a drain's way.

use jiff::Timestamp;

use crate::{
    plan::{
        Protects,
        pods::{Pod, WorkloadName},
    },
    policy::{Effect, Reason, SEAL},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Obstacle {
    pub reason: Reason,
    /// The cause, and the way on.
    pub message: String,
}

impl Obstacle {
    pub fn refused(message: String) -> Self {
        Self { reason: Reason::EvictionRefused, message }
    }

    /// A request has failed, which says nothing of any budget.
    pub fn of_failure(message: String) -> Self {
        Self { reason: Reason::WriteFailed, message }
    }

    /// Adds to what a closed node waits for that this DaemonSet cannot start its pod there.
    pub fn with_sealed_out_agent(
        obstacle: Option<Self>,
        waits_for: Option<String>,
        agent: &WorkloadName,
        is_opened: bool,
    ) -> Self {
        let Self { reason, message } = obstacle.unwrap_or(Self {
            reason: Reason::Waiting,
            message: waits_for.unwrap_or("it is draining".into()),
        });
        let meanwhile = if is_opened { "it is opened for a while, because" } else { "meanwhile" };
        let message = format!(
            "{message}; {meanwhile} {agent} has no pod there, since it lacks the toleration {{key: {SEAL}, operator: Exists}}"
        );
        Self { reason, message }
    }

    /// `why` is the API server's answer to an eviction.
    pub fn of_refusal(pod: &Pod, why: &str) -> Self {
        Self::refused(format!("pod {pod} cannot be evicted: {why}"))
    }

    /// `causes` are from [`Replacement::why_stranded`](super::Replacement::why_stranded).
    pub fn stranding(causes: &[String]) -> Self {
        let message = format!(
            "no node would take {}. Add a node or a toleration, or set rollout: {{strategy: Drain, waitForReplacements: false}}",
            causes.join(", nor ")
        );
        Self { reason: Reason::WouldStrand, message }
    }

    /// What keeps a drain from the pod's whole node, if the pod does.
    pub fn of_pod(pod: &Pod, protects: Protects, now: Timestamp) -> Option<Self> {
        let is_bare = pod.workload.is_none();
        let mark = pod.mark_at(now).filter(|_| protects >= Protects::MarkedPods);
        if let Some(mark) =
            mark.or((is_bare && protects == Protects::MarkedAndBarePods).then_some("no controller"))
        {
            return Some(Self::refused(format!(
                "pod {pod} has {mark}; wait for it to end, delete it, or set rollout: {{strategy: Drain, protectPods: false}}"
            )));
        }
        let why = if is_bare {
            return None;
        } else if pod.is_pinned {
            "its template has a nodeName"
        } else if pod.tolerations.iter().any(|it| it.matches(SEAL, "", Effect::NoSchedule.as_str())) {
            "it tolerates every NoSchedule taint"
        } else {
            return None;
        };
        Some(Self::refused(format!(
            "the replacement of pod {pod} could come back to the closed node, since {why}; \
             change that, or let it tolerate the NoExecute taint"
        )))
    }
}

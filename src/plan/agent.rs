//! An agent is a DaemonSet that a check names. This is as much of one as the planner reads.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::PodSpec};

use super::{Entry, Kind, Node, Policy, fit, pods::Pod};
use crate::policy::{DaemonSetRef, Effect};

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Agent {
    /// It or its pods have yet to be listed.
    #[default]
    Unseen,
    /// It or its pods cannot be read, for this reason.
    Unreadable(Arc<str>),
    Missing,
    /// As much of its pod template as says which nodes it fits.
    Known(Arc<PodSpec>),
}

impl Agent {
    pub fn of(set: Option<DaemonSet>) -> Self {
        // A foreground deletion takes the pods first, which is no fault of their nodes.
        let set = set.filter(|set| set.metadata.deletion_timestamp.is_none());
        let Some(pod) = set.and_then(|set| set.spec?.template.spec) else { return Self::Missing };
        let PodSpec { node_selector, affinity, tolerations, os, .. } = pod;
        Self::Known(Arc::new(PodSpec { node_selector, affinity, tolerations, os, ..PodSpec::default() }))
    }

    /// Whether it is known that the taint would keep its pods off a node.
    pub fn is_repelled_by(&self, entry: &Entry, value: &str) -> bool {
        let (Self::Known(pod), Kind::Taint(effect)) = (self, entry.kind) else { return false };
        effect != Effect::PreferNoSchedule && !fit::tolerates(pod, &entry.key, value, effect.as_str())
    }

    pub fn is_for_another_platform(&self, node: &Node) -> bool {
        matches!(self, Self::Known(pod) if fit::is_for_another_platform(pod, node))
    }
}

/// What keeps the policy's checks from using the DaemonSets that they name, and what to do about it.
pub fn faults(policy: &Policy, agent: impl Fn(&DaemonSetRef) -> Agent) -> Vec<String> {
    let mut faults = Vec::new();
    for (entry, value, check) in policy.checks() {
        let Some(set) = &check.daemon_set else { continue };
        let fault = match agent(set) {
            Agent::Missing => format!("DaemonSet {set} does not exist; create it, or correct its name"),
            Agent::Unreadable(why) => format!("DaemonSet {set} cannot be read: {why}"),
            agent if agent.is_repelled_by(entry, value) => format!(
                "DaemonSet {set} does not tolerate {}, so its pods cannot start under that taint; add the toleration",
                entry.spell(value)
            ),
            Agent::Unseen | Agent::Known(_) => continue,
        };
        if !faults.contains(&fault) {
            faults.push(fault);
        }
    }
    faults
}

/// Whether an agent's pod is Ready, and since when that has been as it is, if the pod tells.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Readiness {
    pub is_ready: bool,
    pub since: Option<Timestamp>,
    /// When the pod was created. Without a pod it is nothing.
    pub created: Option<Timestamp>,
}

impl Readiness {
    pub fn of(pod: &Pod) -> Self {
        // A pod that is being deleted may be marked Ready still, and the time that it has is then of becoming so.
        let is_leaving = pod.ready && pod.is_terminating();
        let since = pod.ready_changed.filter(|_| !is_leaving);
        Self { is_ready: pod.ready && !is_leaving, since, created: Some(pod.created) }
    }

    /// Of a node that has all these pods, as it has two during an update. With none, it is not Ready.
    pub fn of_all(pods: impl Iterator<Item = Self>) -> Self {
        let both = |a: Self, b: Self| match (a.is_ready, b.is_ready) {
            (true, true) => Self {
                since: a.since.into_iter().chain(b.since).min(),
                created: a.created.max(b.created),
                ..a
            },
            (true, false) => a,
            (false, true) => b,
            (false, false) => Self { since: a.since.zip(b.since).map(|(a, b)| a.max(b)), ..a },
        };
        pods.reduce(both).unwrap_or_default()
    }
}

/// An agent, and its pods on one node.
#[derive(Clone, Debug, Default)]
pub struct AgentOnNode {
    pub agent: Agent,
    pub readiness: Readiness,
}

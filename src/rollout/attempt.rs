//! One attempt to drain a node: which of its pods to evict, and what came of it.

use std::collections::BTreeSet;

use super::replacements::{Awaited, Elsewhere, Replacements};
use crate::{
    plan::{
        Name,
        pods::{NoExecuteTaint, Pod},
    },
    policy::DrainedWorkload,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainAttempt {
    /// Tells its result from that of an earlier attempt.
    pub id: u64,
    pub policy: Name,
    pub node: Name,
    pub taints: Vec<NoExecuteTaint>,
    /// Only ask whether evictions would be allowed. A node that could not be finished is then never closed, or the pods
    /// that can go would be chased from one such node to the next for ever.
    pub dry_run: bool,
    pub is_sealed: bool,
    pub protects_pods: bool,
    /// It is `None` if the drain does not wait for replacements.
    pub replacements: Option<Replacements>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainResult {
    /// A pod has yet to be evicted or to leave, or has only just left.
    pub is_unfinished: bool,
    /// A pod that is on its way out.
    pub leaving: Option<String>,
    /// Whether an eviction was allowed.
    pub evicted: bool,
    /// The first thing in the way.
    pub obstacle: Option<String>,
    /// A pod's replacement could get past the twin.
    pub needs_seal: bool,
    /// The workloads that status must have before their pods are evicted.
    pub to_note: Vec<DrainedWorkload>,
    pub awaited: Option<Awaited>,
    /// The uids of the workloads that have a pod on its way out, and replace it only once it is gone.
    pub replaced_late: BTreeSet<String>,
}

/// What keeps a drain from even closing this pod's node, if anything does.
pub fn drain_obstacle(pod: &Pod, taints: &[NoExecuteTaint], protects_pods: bool) -> Option<String> {
    if let Some(why) = pod.protection().filter(|_| protects_pods) {
        return Some(format!("pod {pod} has {why}; wait for it to end, delete it, or turn protectPods off"));
    }
    let why = pod.passes_any_closing(taints)?;
    Some(format!(
        "the replacement of pod {pod} could come back to the closed node, since {why}; \
         change that, or let it tolerate the NoExecute taint"
    ))
}

impl DrainAttempt {
    /// What the pods show before any is evicted, and the ones to evict.
    pub fn inspect<'a>(&self, pods: &'a [Pod], elsewhere: &Elsewhere) -> (DrainResult, Vec<&'a Pod>) {
        let (leaving, mut staying): (Vec<&Pod>, Vec<&Pod>) =
            pods.iter().filter(|pod| pod.is_drained_by(&self.taints)).partition(|pod| pod.terminating);
        let is_settling = self.replacements.as_ref().is_some_and(|it| !it.just_leaving.is_empty());
        let mut result = DrainResult {
            is_unfinished: !leaving.is_empty() || !staying.is_empty() || is_settling,
            leaving: leaving.last().map(ToString::to_string),
            obstacle: staying.iter().find_map(|pod| drain_obstacle(pod, &self.taints, self.protects_pods)),
            needs_seal: staying.iter().any(|pod| pod.may_pass_twins(&self.taints)),
            ..DrainResult::default()
        };
        leaving.iter().for_each(|pod| self.note_leaving(pod, &mut result));
        if result.obstacle.is_some() || result.needs_seal && !self.is_sealed && !self.dry_run {
            staying.clear();
        }
        if let Some(replacements) = self.replacements.as_ref().filter(|_| !staying.is_empty()) {
            replacements.keep_back(&mut staying, elsewhere, self.dry_run, &mut result);
        }
        (result, staying)
    }

    /// Takes an eviction that was allowed. Returns the uid of the workload that may lose no further pod in this attempt.
    pub fn note_evicted<'a>(&self, pod: &'a Pod, result: &mut DrainResult) -> Option<&'a str> {
        result.evicted = true;
        self.note_leaving(pod, result);
        Some(&pod.workload.as_ref().filter(|_| self.replacements.is_some() && !self.dry_run)?.uid)
    }

    /// A ReplicaSet replaces a pod as soon as that is told to stop. A StatefulSet waits until it is gone, and of other
    /// kinds there is no telling.
    fn note_leaving(&self, pod: &Pod, result: &mut DrainResult) {
        let workload = pod.workload.as_ref().filter(|workload| workload.kind != "ReplicaSet");
        if let Some(workload) = workload.filter(|_| self.replacements.is_some() && !self.dry_run) {
            result.replaced_late.insert(workload.uid.clone());
        }
    }
}

impl DrainResult {
    /// Whether the node has nothing left to evict.
    pub fn is_clear(&self) -> bool {
        !self.is_unfinished && !self.evicted && self.obstacle.is_none()
    }
}

//! One attempt to drain a node: which of its pods to evict, and what came of it.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::{
    plan::{
        Name,
        pods::{NoExecuteTaint, Pod, Workload},
    },
    policy::{DrainedWorkload, Status},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainAttempt {
    /// Tells its result from that of an earlier attempt.
    pub id: u64,
    pub policy: Name,
    pub node: Name,
    pub taints: Vec<NoExecuteTaint>,
    /// Only ask whether evictions would be allowed. A node that could not lose a pod is then never closed.
    pub dry_run: bool,
    pub is_sealed: bool,
    pub protects_pods: bool,
    /// It is `None` if the drain does not wait for replacements.
    pub replacements: Option<Replacements>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replacements {
    /// What the policy's status has.
    pub noted: Vec<DrainedWorkload>,
    /// What other policies' drains have evicted from. These count only where this node has a pod of theirs too.
    pub noted_elsewhere: Vec<DrainedWorkload>,
    /// The last attempt's [`DrainResult::replaced_late`].
    pub just_leaving: BTreeSet<String>,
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
    pub unplaced: Option<Unplaced>,
    /// The uids of the workloads that have a pod on its way out, and replace it only once it is gone.
    pub replaced_late: BTreeSet<String>,
}

/// A replacement that has no node.
#[derive(Clone, Debug, PartialEq)]
pub struct Unplaced {
    pub pod: String,
    /// The scheduler's words, once it has tried.
    pub verdict: Option<String>,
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
    /// What the pods show before any is evicted, and the ones to evict. `unplaced` are those without a node.
    pub fn inspect<'a>(&self, pods: &'a [Pod], unplaced: &[Pod]) -> (DrainResult, Vec<&'a Pod>) {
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
            replacements.keep_back(&mut staying, unplaced, self.dry_run, &mut result);
        }
        (result, staying)
    }

    /// Takes an eviction that was allowed. Returns the uid of the workload that may lose no further pod in this attempt.
    pub fn note_evicted<'a>(&self, pod: &'a Pod, result: &mut DrainResult) -> Option<&'a str> {
        result.evicted = true;
        self.note_leaving(pod, result);
        Some(&pod.workload.as_ref().filter(|_| self.replacements.is_some())?.uid)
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

impl Replacements {
    /// Leaves in `staying` the pods that may go now.
    fn keep_back(&self, staying: &mut Vec<&Pod>, unplaced: &[Pod], dry_run: bool, result: &mut DrainResult) {
        let is_noted = |uid: &str| self.noted.iter().any(|noted| noted.uid == uid);
        for pod in staying.iter() {
            let Some(workload) = &pod.workload else { continue };
            if !is_noted(&workload.uid) && result.to_note.iter().all(|it| it.uid != workload.uid) {
                result.to_note.push(self.note_for(pod, workload, unplaced));
            }
        }
        let awaited = || self.noted.iter().chain(&result.to_note);
        let waiting: Vec<&Pod> =
            unplaced.iter().filter(|pod| awaited().any(|workload| is_replacement(pod, workload))).collect();
        let named = waiting.iter().find(|pod| pod.unschedulable.is_some()).or(waiting.first());
        result.unplaced =
            named.map(|pod| Unplaced { pod: pod.to_string(), verdict: pod.unschedulable.clone() });
        if dry_run {
            staying.retain(|_| waiting.is_empty());
            return;
        }
        let is_full = self.noted.len() >= Status::MAX_WORKLOADS;
        staying.retain(|pod| {
            let Some(Workload { uid, .. }) = &pod.workload else { return true };
            let awaits_replacement = result.replaced_late.contains(uid)
                || self.just_leaving.contains(uid)
                || waiting.iter().any(|other| other.workload == pod.workload);
            (is_noted(uid) || is_full) && !awaits_replacement
        });
    }

    /// The time is that of the API server's clock, so that no other need agree with it.
    fn note_for(&self, pod: &Pod, workload: &Workload, unplaced: &[Pod]) -> DrainedWorkload {
        if let Some(noted) = self.noted_elsewhere.iter().find(|noted| noted.uid == workload.uid) {
            return noted.clone();
        }
        let already_waiting = unplaced.iter().filter(|other| other.workload == pod.workload);
        DrainedWorkload {
            name: format!("{}/{}/{}", pod.namespace, workload.kind, workload.name),
            uid: workload.uid.clone(),
            created_after: already_waiting.map(|other| other.created).max().map(Time),
        }
    }
}

fn is_replacement(pod: &Pod, workload: &DrainedWorkload) -> bool {
    let is_new = workload.created_after.as_ref().is_none_or(|after| pod.created > after.0);
    is_new
        && !pod.terminating
        && !pod.finished
        && pod.workload.as_ref().is_some_and(|it| it.uid == workload.uid)
}

impl DrainResult {
    /// Whether the node has nothing left to evict.
    pub fn is_clear(&self) -> bool {
        !self.is_unfinished && !self.evicted && self.obstacle.is_none()
    }
}

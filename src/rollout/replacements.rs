//! Whether the pods that a drain has evicted have been replaced, and so whether it may go on.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::DrainResult;
use crate::{
    plan::pods::{Pod, Workload},
    policy::{DrainedWorkload, Status},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replacements {
    /// What the policy's status has.
    pub noted: Vec<DrainedWorkload>,
    /// What other policies' drains have evicted from. These count only where this node has a pod of theirs too.
    pub noted_elsewhere: Vec<DrainedWorkload>,
    /// The last attempt's [`DrainResult::replaced_late`].
    pub just_leaving: BTreeSet<String>,
}

/// What an attempt has read besides its node's pods.
#[derive(Default)]
pub struct Elsewhere {
    /// The pods that have no node.
    pub unplaced: Vec<Pod>,
    /// By a workload's uid, how many of its replicas do not even exist, as when a quota or a webhook refuses them.
    pub missing: BTreeMap<String, i32>,
}

/// A replacement that the drain waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct Awaited {
    pub message: String,
    /// It is more than the moment that creating and placing a pod takes.
    pub is_stuck: bool,
}

impl Replacements {
    /// The workloads of these pods, each as it is noted or would be.
    pub fn workloads_of(&self, pods: &[&Pod], elsewhere: &Elsewhere) -> Vec<DrainedWorkload> {
        let mut workloads: Vec<DrainedWorkload> = Vec::new();
        for (pod, workload) in pods.iter().filter_map(|pod| Some((pod, pod.workload.as_ref()?))) {
            if workloads.iter().all(|known| known.uid != workload.uid) {
                let noted = self.noted.iter().chain(&self.noted_elsewhere).find(|it| it.uid == workload.uid);
                workloads.push(noted.cloned().unwrap_or_else(|| first_note(pod, workload, elsewhere)));
            }
        }
        workloads
    }

    /// Leaves in `staying` the pods that may go now.
    pub(super) fn keep_back(
        &self,
        staying: &mut Vec<&Pod>,
        elsewhere: &Elsewhere,
        dry_run: bool,
        result: &mut DrainResult,
    ) {
        let is_noted = |uid: &str| self.noted.iter().any(|noted| noted.uid == uid);
        result.to_note = self.workloads_of(staying, elsewhere);
        result.to_note.retain(|workload| !is_noted(&workload.uid));
        let watched = self.noted.iter().chain(&result.to_note);
        let awaited: BTreeMap<&String, Awaited> =
            watched.filter_map(|workload| Some((&workload.uid, awaited(workload, elsewhere)?))).collect();
        result.awaited = awaited.values().max_by_key(|awaited| awaited.is_stuck).cloned();
        if dry_run {
            staying.retain(|_| awaited.is_empty());
            return;
        }
        let is_full = self.noted.len() >= Status::MAX_WORKLOADS;
        staying.retain(|pod| {
            let Some(Workload { uid, .. }) = &pod.workload else { return true };
            let is_leaving = result.replaced_late.contains(uid) || self.just_leaving.contains(uid);
            (is_noted(uid) || is_full) && !is_leaving && !awaited.contains_key(uid)
        });
    }
}

/// What the workload lacks even now is not the drain's doing. The time is by the API server's clock, so that no other
/// need agree with it.
fn first_note(pod: &Pod, workload: &Workload, elsewhere: &Elsewhere) -> DrainedWorkload {
    let already_waiting = elsewhere.unplaced.iter().filter(|other| other.workload == pod.workload);
    DrainedWorkload {
        name: format!("{}/{}/{}", pod.namespace, workload.kind, workload.name),
        uid: workload.uid.clone(),
        created_after: already_waiting.map(|other| other.created).max().map(Time),
        already_missing: elsewhere.missing.get(&workload.uid).copied().filter(|missing| *missing > 0),
    }
}

fn awaited(workload: &DrainedWorkload, elsewhere: &Elsewhere) -> Option<Awaited> {
    const WAY_OUT: &str = "or set waitForReplacements: false";
    let is_replacement = |pod: &&Pod| {
        let is_new = workload.created_after.as_ref().is_none_or(|after| pod.created > after.0);
        let is_its_own = pod.workload.as_ref().is_some_and(|it| it.uid == workload.uid);
        is_its_own && is_new && !pod.terminating && !pod.finished
    };
    if let Some(pod) =
        elsewhere.unplaced.iter().filter(is_replacement).max_by_key(|it| it.unschedulable.is_some())
    {
        let verdict = pod.unschedulable.as_ref().map(|words| format!("The scheduler says: {words}"));
        let message = format!(
            "the drain waits for pod {pod}, which replaces an evicted one and has no node. Add a node for it, \
             {WAY_OUT}. {}",
            verdict.as_deref().unwrap_or("No scheduler has looked at it; check that its scheduler runs")
        );
        return Some(Awaited { message, is_stuck: verdict.is_some() });
    }
    let missing = *elsewhere.missing.get(&workload.uid)?;
    (missing > workload.already_missing.unwrap_or(0)).then(|| Awaited {
        message: format!(
            "the drain waits for {}, which has not created {missing} of its pods. See its Events for why, {WAY_OUT}",
            workload.name
        ),
        is_stuck: false,
    })
}

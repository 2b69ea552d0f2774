//! Counts the pods of the workloads that a drain takes from, and keeps the notes of what they had before.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream};
use kube::core::SelectorExt;
use tokio::time::{Instant, sleep};

use crate::{
    clock,
    controller::{stores::Stored, term::Term},
    k8s::{self, ApiError},
    plan::{
        Name,
        pods::{Pod, WorkloadName},
    },
    policy::DrainedWorkload,
    rollout::{Headcount, Standing, Workload},
};

const READS_AT_ONCE: usize = 8;
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(3);
/// A workload that has not recovered by this long after the last drain has other troubles.
const KEPT_FOR: Duration = Duration::from_mins(10);

/// Reads the workloads of these pods and all that have a note, and drops the notes of those that have recovered. Also
/// gives the pods as they are now, less those that have gone or are going. The caller must hold `Drains::evicting`.
pub async fn standings(term: &Term, pods: Vec<Pod>) -> Result<(Vec<Standing>, Vec<Pod>), ApiError> {
    let mut names: BTreeSet<WorkloadName> = pods.iter().filter_map(|pod| pod.workload.clone()).collect();
    names.extend(term.drains.notes.lock().keys().filter_map(|path| WorkloadName::from_path(path)));
    let reads = stream::iter(names).map(|name| read(term, name, &pods)).buffered(READS_AT_ONCE);
    let (mut standings, current): (Vec<Standing>, Vec<Vec<Pod>>) = reads.try_collect().await?;
    for standing in standings.iter_mut().filter(|standing| standing.has_recovered(clock::now())) {
        standing.note = None;
        term.drains.notes.lock().remove(&standing.workload.name.path());
    }
    let current: BTreeMap<String, Pod> =
        current.into_iter().flatten().map(|pod| (pod.uid.clone(), pod)).collect();
    let as_it_is = |pod: Pod| if pod.workload.is_some() { current.get(&pod.uid).cloned() } else { Some(pod) };
    Ok((standings, pods.into_iter().filter_map(as_it_is).collect()))
}

/// The pods are counted, since a workload's own status lags behind an eviction.
async fn read(term: &Term, name: WorkloadName, on_node: &[Pod]) -> Result<(Standing, Vec<Pod>), ApiError> {
    let api = &term.replica.api;
    let mut workload = k8s::workloads::read(api, &name).await?;
    // It was deleted without its pods, and another has taken its name.
    if on_node.iter().any(|pod| pod.is_of(&name) && !workload.selector.matches(&pod.labels)) {
        workload = Workload::named(&name);
    }
    let uids: BTreeSet<&String> = on_node.iter().map(|pod| &pod.uid).collect();
    let (mut pods, mut current) = (Headcount::default(), Vec::new());
    let count = |pod: Pod| {
        if pod.is_of(&name) {
            pods.count(&pod, clock::now());
            current
                .extend((uids.contains(&pod.uid) && !pod.is_terminating() && !pod.finished).then_some(pod));
        }
    };
    k8s::pods::for_each_in(api, &name.namespace, &workload.selector, count).await?;
    let note = term.drains.notes.lock().get(&name.path()).cloned();
    Ok((Standing { workload, pods, note }, current))
}

/// Notes what the workloads have before they lose a pod. It goes into the policy's status first, for the next leader.
pub async fn store(term: &Term, policy: &Name, about_to_lose: &[&Standing]) -> Result<(), ApiError> {
    let uid = term.replica.stores().policies().stored().get(policy).map(|stored| stored.revision.uid.clone());
    if about_to_lose.is_empty() {
        return Ok(());
    }
    let all: Vec<DrainedWorkload> = {
        let mut notes = term.drains.notes.lock();
        let new = about_to_lose.iter().map(|standing| standing.note_eviction(clock::now()));
        notes.extend(new.map(|note| (note.name.clone(), note)));
        notes.values().cloned().collect()
    };
    k8s::policies::write_drained_workloads(&term.replica.api, policy, &uid.unwrap_or_default(), &all).await
}

/// Puts a workload's note back as it was, since it has lost no pod after all.
pub fn take_back(term: &Term, standing: &Standing) {
    let (mut notes, name) = (term.drains.notes.lock(), standing.workload.name.path());
    notes.remove(&name);
    notes.extend(standing.note.clone().map(|note| (name, note)));
}

/// Drops the notes that no drain is left to drop.
pub async fn forget_in_time(term: &Term) -> Infallible {
    let mut last_drain = Instant::now();
    loop {
        sleep(LOOK_AGAIN_AFTER).await;
        let is_paused_midway = |stored: &Stored| {
            stored.revision.paused
                && stored.status.as_ref().is_some_and(|it| !it.drained_workloads.is_empty())
        };
        let may_resume = term.replica.stores().policies().stored().values().any(is_paused_midway);
        if may_resume || !term.drains.table().is_empty() || term.drains.notes.lock().is_empty() {
            last_drain = Instant::now();
        }
        if term.drains.notes.lock().is_empty() || term.drains.table().has_turns() {
            continue;
        }
        let _evicting = term.drains.evicting.lock().await;
        if last_drain.elapsed() >= KEPT_FOR {
            term.drains.notes.lock().clear();
        }
        // If this fails, the notes only stay for longer.
        let _ = standings(term, Vec::new()).await;
        term.replica.status_timer.touch();
    }
}

//! `Drain`: a [`job`] for each policy and node, and what status says of them. [`turns`] moves them on.

mod job;
mod notes;
mod places;
mod turns;

use std::{collections::BTreeMap, time::Duration};

use job::{DrainStage, Job};
use notes::Notes;
pub use places::DrainGroup;
use tokio::time::Instant;

use super::{Command, EvictionEstimate, PolicyState, Scope, permits::Ruling, recount_after};
use crate::{
    plan::{Name, PendingNoExecute, RolloutPhase},
    policy::{Progress, Reason, Strategy},
};

const TICK: Duration = Duration::from_millis(100);
/// How long a node keeps its place while the write that closes it does not get through.
const CLOSE_WITHIN: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Drain {
    /// By policy, then by node.
    jobs: BTreeMap<Name, BTreeMap<Name, Job>>,
    /// By policy.
    notes: BTreeMap<Name, Notes>,
    /// For each policy that cannot close a node because of another: that one's closed node, and its name.
    place_holders: BTreeMap<Name, (Name, Name)>,
    last_attempt_id: u64,
    next_retry: Option<Instant>,
    recount_at: Option<Instant>,
}

#[derive(Default)]
pub(super) struct AttemptOutcome {
    pub rulings: Vec<Ruling>,
    /// The node is to be closed, opened or tainted.
    pub has_moved: bool,
    /// What blocks the node, if nothing did before.
    pub new_obstacle: Option<String>,
}

impl Drain {
    pub(super) fn set_policy(&mut self, name: &Name, state: Option<&PolicyState>) {
        let old = self.notes.remove(name);
        let Some(state) = state else { return };
        // From here on the status follows the notes, so it is read only once.
        let mut notes = old
            .filter(|notes| notes.policy_uid == state.uid)
            .unwrap_or_else(|| Notes::new(state.uid.clone(), state.drained_workloads.clone()));
        notes.is_enforcing = state.is_enforcing;
        self.notes.insert(name.clone(), notes);
    }

    /// Takes all of a node's requests. Returns the attempts to cancel, and the reading of a new node's pods.
    pub(super) fn set_requests(
        &mut self,
        node: &Name,
        requests: &[PendingNoExecute],
        is_new: bool,
        now: Instant,
    ) -> Vec<Command> {
        let mut by_policy = BTreeMap::<Name, Vec<PendingNoExecute>>::new();
        for request in requests.iter().filter(|request| request.strategy == Some(Strategy::Drain)) {
            by_policy.entry(request.policy.clone()).or_default().push(request.clone());
        }
        let mut old_jobs: BTreeMap<Name, Job> = self
            .jobs
            .iter_mut()
            .filter_map(|(policy, jobs)| Some((policy.clone(), jobs.remove(node)?)))
            .collect();

        let mut own_pods = EvictionEstimate::new(Scope::NewNode, now);
        for (policy, requests) in by_policy {
            let mut job = Job::new(requests, now);
            if old_jobs.get(&policy).is_some_and(|old| job.is_same_as(old))
                && let Some(old) = old_jobs.remove(&policy)
            {
                job = Job { requests: job.requests, ..old };
            } else if is_new && !job.is_closed() && !job.is_paused() {
                job.stage = DrainStage::Rechecking;
                job.include_in(node, &mut own_pods);
            }
            // The write that closed it may be an earlier leader's, or for an earlier value, and be seen late.
            if job.is_closed() && job.stage == DrainStage::Uncounted {
                job.stage = DrainStage::Draining { last_progress: now };
            }
            self.jobs.entry(policy).or_default().insert(node.clone(), job);
        }
        self.jobs.retain(|_, jobs| !jobs.is_empty());
        let cancelled = old_jobs.into_values().filter_map(|job| job.attempt);
        let reading = (!own_pods.is_empty()).then_some(Command::CountOwnPods(own_pods));
        cancelled.map(|(id, _)| Command::CancelAttempt(id)).chain(reading).collect()
    }

    /// The phase of a policy's requests on a node, unless they have a valid permit.
    pub(super) fn phase(&self, node: &str, policy: &str) -> RolloutPhase {
        self.job(policy, node).map_or(RolloutPhase::Undecided, Job::phase)
    }

    /// Begins to decide again, from the node's own pods, if it had a permit.
    pub(super) fn recheck(
        &mut self,
        node: &Name,
        policy: &str,
        own_pods: &mut EvictionEstimate,
        now: Instant,
    ) {
        if let Some(job) = self.job_mut(policy, node).filter(|job| job.stage == DrainStage::Clear) {
            job.stage = DrainStage::Rechecking;
            job.since = now;
            job.include_in(node, own_pods);
        }
    }

    /// Asks about the nodes that were never counted. From time to time it also asks about those that have yet to
    /// get a turn, since their pods may have left. One that has had a turn is looked at when it is retried.
    pub(super) fn ask_for_count(&mut self, estimate: &mut EvictionEstimate, now: Instant) {
        let is_recount_due = self.recount_at.take_if(|at| *at <= now).is_some();
        for (node, job) in self.jobs.values().flatten().filter(|(_, job)| !job.is_paused()) {
            let awaits_first_turn = job.stage == DrainStage::Waiting && job.refusals == 0 && !job.has_place();
            if job.stage == DrainStage::Uncounted || is_recount_due && awaits_first_turn {
                job.include_in(node, estimate);
            }
        }
    }

    pub(super) fn on_count(&mut self, estimate: &EvictionEstimate, now: Instant) -> Vec<Ruling> {
        self.recount_at = Some(now + recount_after(now.saturating_duration_since(estimate.as_of)));
        let mut rulings = Vec::new();
        for (node, job) in self.jobs.values_mut().flatten() {
            if matches!(job.stage, DrainStage::Uncounted | DrainStage::Waiting)
                && !job.has_place()
                && !job.is_paused()
            {
                rulings.extend(job.on_count(node, estimate, now));
            }
        }
        rulings
    }

    /// Takes the reading that [`Self::recheck`] asked for.
    pub(super) fn on_own_count(&mut self, estimate: &EvictionEstimate, now: Instant) -> Vec<Ruling> {
        let mut rulings = Vec::new();
        for jobs in self.jobs.values_mut() {
            for node in estimate.nodes.keys() {
                if let Some(job) = jobs.get_mut(node).filter(|job| job.stage == DrainStage::Rechecking) {
                    rulings.extend(job.on_count(node, estimate, now));
                }
            }
        }
        rulings
    }

    /// Sends back to waiting the nodes that could not be closed in time, and returns them.
    pub(super) fn give_up_on_closing(&mut self, now: Instant) -> Vec<Name> {
        let mut nodes = Vec::new();
        for (node, job) in self.jobs.values_mut().flatten() {
            if let DrainStage::Draining { last_progress } = job.stage
                && !job.is_closed()
                && job.attempt.is_none()
                && now >= last_progress + CLOSE_WITHIN
            {
                job.give_up_place(now);
                nodes.push(node.clone());
            }
        }
        nodes
    }

    pub(super) fn next_note_writes(&mut self, now: Instant) -> Vec<Command> {
        let write = |(policy, notes): (&Name, &mut Notes)| {
            notes.next_write(policy, self.jobs.contains_key(policy), now)
        };
        self.notes.iter_mut().filter_map(write).collect()
    }

    pub(super) fn on_noted(&mut self, policy: &Name, uid: &str, result: Result<(), String>, now: Instant) {
        if let Some(notes) = self.notes.get_mut(policy).filter(|notes| notes.policy_uid == uid) {
            notes.on_written(result, now);
        }
    }

    pub(super) fn next_tick(&self, now: Instant) -> Option<Instant> {
        let for_jobs = (!self.jobs.is_empty()).then(|| now + TICK);
        self.notes.values().filter_map(Notes::next_tick).chain(for_jobs).min()
    }

    /// The policies that have nodes to drain.
    pub fn policies(&self) -> impl Iterator<Item = &Name> {
        self.jobs.keys()
    }

    pub fn progress(&self, policy: &str) -> Option<Progress> {
        let mut progress = Progress::default();
        for job in self.jobs.get(policy)?.values() {
            match job.stage {
                DrainStage::Waiting if job.obstacle.is_some() => progress.blocked_nodes += 1,
                DrainStage::Waiting => progress.waiting_nodes += 1,
                DrainStage::Draining { .. } => progress.draining_nodes += 1,
                DrainStage::Uncounted | DrainStage::Clear | DrainStage::Rechecking => {}
            }
        }
        (progress != Progress::default()).then_some(progress)
    }

    /// What keeps a node from its turn, or from being finished.
    pub fn obstacle(&self, policy: &str, node: &str) -> Option<(Reason, String)> {
        let job = self.job(policy, node)?;
        if let Some(awaited) = job.awaited.as_ref().filter(|awaited| awaited.is_stuck) {
            return Some((Reason::ReplacementPending, awaited.message.clone()));
        }
        let obstacle = job.obstacle.clone().filter(|_| job.stage == DrainStage::Waiting)?;
        Some((Reason::EvictionRefused, obstacle))
    }

    /// What the drain is waiting for just now.
    pub fn waits_for(&self, policy: &str) -> Option<String> {
        if let Some(fault) = self.notes.get(policy).and_then(|notes| notes.fault.as_ref()) {
            return Some(format!("nothing is evicted until its workload is noted in status: {fault}"));
        }
        if let Some((node, holder)) = self.place_holders.get(policy) {
            return Some(format!(
                "policy {holder} has closed node {node}, which counts against maxUnavailable"
            ));
        }
        self.jobs.get(policy)?.iter().filter(|(_, job)| job.is_closed()).find_map(|(node, job)| {
            let leaving = job.leaving.as_ref().map(|pod| format!("pod {pod} is leaving"));
            Some(format!("node {node}: {}", leaving.or_else(|| job.obstacle.clone())?))
        })
    }

    fn job(&self, policy: &str, node: &str) -> Option<&Job> {
        self.jobs.get(policy)?.get(node)
    }

    fn job_mut(&mut self, policy: &str, node: &str) -> Option<&mut Job> {
        self.jobs.get_mut(policy)?.get_mut(node)
    }
}

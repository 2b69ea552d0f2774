//! `Drain`: whose turn it is. [`job`] has the stages that each node goes through.

mod job;

use std::{collections::BTreeMap, time::Duration};

use job::{DrainStage, Job};
use tokio::time::Instant;

use super::{DrainAttempt, DrainResult, EvictionEstimate, next_recount, permits::Ruling};
use crate::{
    plan::{Name, PendingNoExecute, RolloutPhase},
    policy::{Progress, Strategy},
};

const TICK: Duration = Duration::from_millis(100);
/// How long a node keeps its place while the write that closes it does not get through.
const CLOSE_WITHIN: Duration = Duration::from_secs(20);
/// Blocked nodes are tried no more often than this in all, however many there are.
const RETRY_PACE: Duration = Duration::from_millis(200);
const ATTEMPTS_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct Drain {
    /// By policy, then by node.
    jobs: BTreeMap<Name, BTreeMap<Name, Job>>,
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
    /// Takes all of a node's requests. Returns the permits of a new node, which has no pods to lose, and the ids of
    /// the attempts that must stop.
    pub(super) fn set_requests(
        &mut self,
        node: &Name,
        requests: &[PendingNoExecute],
        is_new: bool,
        now: Instant,
    ) -> (Vec<Ruling>, Vec<u64>) {
        let mut by_policy = BTreeMap::<Name, Vec<PendingNoExecute>>::new();
        for request in requests.iter().filter(|request| request.strategy == Some(Strategy::Drain)) {
            by_policy.entry(request.policy.clone()).or_default().push(request.clone());
        }
        let mut old_jobs: BTreeMap<Name, Job> = self
            .jobs
            .iter_mut()
            .filter_map(|(policy, jobs)| Some((policy.clone(), jobs.remove(node)?)))
            .collect();

        let mut rulings = Vec::new();
        for (policy, requests) in by_policy {
            let mut job = Job::new(requests, now);
            let is_same = |old: &Job| old.taints() == job.taints() && old.is_paused() == job.is_paused();
            if old_jobs.get(&policy).is_some_and(is_same)
                && let Some(old) = old_jobs.remove(&policy)
            {
                job = Job { requests: job.requests, ..old };
            } else if is_new && !job.is_closed() && !job.is_paused() {
                rulings.extend(job.clear(node, now));
            }
            // The write that closed it may be an earlier leader's, or for an earlier value, and be seen late.
            if job.is_closed() && job.stage == DrainStage::Uncounted {
                job.stage = DrainStage::Draining { last_progress: now };
            }
            self.jobs.entry(policy).or_default().insert(node.clone(), job);
        }
        self.jobs.retain(|_, jobs| !jobs.is_empty());
        (rulings, old_jobs.into_values().filter_map(|job| job.attempt).map(|(id, _)| id).collect())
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
        self.recount_at = Some(next_recount(estimate, now));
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

    /// The attempts to begin now: evictions on closed nodes, and a dry run for each place that is free.
    pub(super) fn start_attempts(
        &mut self,
        limits: &BTreeMap<Name, usize>,
        now: Instant,
    ) -> Vec<DrainAttempt> {
        let under_way = self.jobs.values().flatten().filter(|(_, job)| job.attempt.is_some()).count();
        let mut attempts = Vec::new();
        for (policy, jobs) in &mut self.jobs {
            let limit = limits.get(policy).copied().unwrap_or(1);
            let mut free_places = limit.saturating_sub(jobs.values().filter(|job| job.has_place()).count());
            for (position, (node, job)) in in_turn_order(jobs).into_iter().enumerate() {
                let has_room = under_way + attempts.len() < ATTEMPTS_AT_ONCE;
                if !has_room || job.is_paused() || job.attempt.is_some() || now < job.next_attempt {
                    continue;
                }
                let is_retry = job.refusals > 0;
                let is_too_soon = is_retry && self.next_retry.is_some_and(|at| now < at);
                let dry_run = match job.stage {
                    // More nodes than the limit are closed if it was lowered. The surplus evict no more.
                    DrainStage::Draining { .. } if job.is_closed() => position >= limit,
                    DrainStage::Waiting if !job.is_closed() && free_places > 0 && !is_too_soon => {
                        free_places -= 1;
                        if is_retry {
                            self.next_retry = Some(now + RETRY_PACE);
                        }
                        true
                    }
                    _ => continue,
                };
                self.last_attempt_id += 1;
                job.attempt = Some((self.last_attempt_id, now));
                attempts.push(DrainAttempt {
                    id: self.last_attempt_id,
                    policy: policy.clone(),
                    node: node.clone(),
                    taints: job.taints().into_iter().cloned().collect(),
                    dry_run,
                    original_pods: job.original_pods.clone(),
                });
            }
        }
        attempts
    }

    pub(super) fn on_attempt(
        &mut self,
        attempt: &DrainAttempt,
        result: DrainResult,
        now: Instant,
    ) -> AttemptOutcome {
        let Some(job) = self.job_mut(&attempt.policy, &attempt.node) else {
            return AttemptOutcome::default();
        };
        let Some((_, began)) = job.attempt.take_if(|(id, _)| *id == attempt.id) else {
            return AttemptOutcome::default();
        };
        if result.is_clear() {
            return AttemptOutcome {
                rulings: job.clear(&attempt.node, began),
                has_moved: true,
                new_obstacle: None,
            };
        }
        let (old_phase, was_blocked) = (job.phase(), job.refusals > 0);
        job.on_unfinished_attempt(attempt, result, now);
        AttemptOutcome {
            rulings: Vec::new(),
            has_moved: job.phase() != old_phase,
            new_obstacle: job.obstacle.clone().filter(|_| job.stage == DrainStage::Waiting && !was_blocked),
        }
    }

    pub(super) fn next_tick(&self, now: Instant) -> Option<Instant> {
        (!self.jobs.is_empty()).then(|| now + TICK)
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

    /// What keeps a waiting node from its turn.
    pub fn obstacle(&self, policy: &str, node: &str) -> Option<&str> {
        self.job(policy, node).filter(|job| job.stage == DrainStage::Waiting)?.obstacle.as_deref()
    }

    /// What one of the closed nodes is waiting for.
    pub fn waits_for(&self, policy: &str) -> Option<String> {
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

/// The closed nodes by name, and then whichever has been due for longest.
fn in_turn_order(jobs: &mut BTreeMap<Name, Job>) -> Vec<(&Name, &mut Job)> {
    let (mut closed, mut open): (Vec<_>, Vec<_>) = jobs.iter_mut().partition(|(_, job)| job.is_closed());
    open.sort_by_key(|(_, job)| job.next_attempt);
    closed.append(&mut open);
    closed
}

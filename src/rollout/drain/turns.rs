//! Whose turn it is: the attempts to begin at a tick, and what follows from each one's result.

use std::{collections::BTreeMap, time::Duration};

use tokio::time::Instant;

use super::{AttemptOutcome, Drain, DrainGroup, DrainStage, Job, places::Places};
use crate::{
    plan::Name,
    policy::DrainedWorkload,
    rollout::{DrainAttempt, DrainResult, replacements::Replacements},
};

/// Blocked nodes are tried no more often than this in all, however many there are.
const RETRY_PACE: Duration = Duration::from_millis(200);
const ATTEMPTS_AT_ONCE: usize = 8;
/// How often a node looks again whether there is room to note its workloads.
const ROOM_PACE: Duration = Duration::from_secs(1);

impl Drain {
    /// The attempts to begin now: evictions on closed nodes, and a dry run for each place that is free.
    pub(in crate::rollout) fn start_attempts(
        &mut self,
        groups: &BTreeMap<Name, DrainGroup>,
        now: Instant,
    ) -> Vec<DrainAttempt> {
        let mut places = Places::new(groups);
        for (policy, jobs) in &self.jobs {
            jobs.iter().filter(|(_, job)| job.has_place()).for_each(|(node, _)| places.take(node, policy));
        }
        let under_way = self.jobs.values().flatten().filter(|(_, job)| job.attempt.is_some()).count();
        self.place_holders.clear();
        let mut attempts = Vec::new();
        for (policy, group) in groups {
            let room = ATTEMPTS_AT_ONCE.saturating_sub(under_way + attempts.len());
            for (node, dry_run) in self.pick_nodes(policy, group.limit, room, &mut places, now) {
                attempts.extend(self.begin_attempt(policy, node, dry_run, now));
            }
        }
        attempts
    }

    /// Up to `room` of the policy's nodes, each with whether its attempt is a dry run.
    fn pick_nodes(
        &mut self,
        policy: &Name,
        limit: usize,
        room: usize,
        places: &mut Places,
        now: Instant,
    ) -> Vec<(Name, bool)> {
        let Some(jobs) = self.jobs.get(policy) else { return Vec::new() };
        let mut own_places = jobs.values().filter(|job| job.has_place()).count();
        // While a replacement has no node, only the node that found that out is tried again.
        let probe = jobs.iter().find(|(_, job)| job.stage == DrainStage::Waiting && job.awaited.is_some());
        let mut picked = Vec::new();
        for (position, (node, job)) in in_turn_order(jobs).into_iter().enumerate() {
            if picked.len() >= room || job.is_paused() || job.attempt.is_some() || now < job.next_attempt {
                continue;
            }
            let is_retry = job.refusals > 0;
            let is_too_soon = is_retry && self.next_retry.is_some_and(|at| now < at);
            let may_try = !is_too_soon && own_places < limit && probe.is_none_or(|(probe, _)| probe == node);
            match job.stage {
                // A replacement could come straight back.
                DrainStage::Draining { .. } if job.lacks_twin() => {}
                // More nodes than the limit are closed if it was lowered. The surplus evict no more.
                DrainStage::Draining { .. } if job.is_closed() => {
                    picked.push((node.clone(), position >= limit))
                }
                DrainStage::Waiting if !job.is_closed() && may_try && places.may_close(node) => {
                    places.take(node, policy);
                    own_places += 1;
                    if is_retry {
                        self.next_retry = Some(now + RETRY_PACE);
                    }
                    picked.push((node.clone(), true));
                }
                DrainStage::Waiting if own_places == 0 && !self.place_holders.contains_key(policy) => {
                    self.place_holders.extend(places.holder(node, policy).map(|it| (policy.clone(), it)));
                }
                _ => {}
            }
        }
        picked
    }

    fn begin_attempt(
        &mut self,
        policy: &Name,
        node: Name,
        dry_run: bool,
        now: Instant,
    ) -> Option<DrainAttempt> {
        let noted_by = |is_own: bool| -> Vec<DrainedWorkload> {
            let notes = self.notes.iter().filter(|(name, _)| (*name == policy) == is_own);
            notes.flat_map(|(_, notes)| notes.stored.clone()).collect()
        };
        let (noted, noted_elsewhere) = (noted_by(true), noted_by(false));
        self.last_attempt_id += 1;
        let id = self.last_attempt_id;
        let job = self.job_mut(policy, &node)?;
        job.attempt = Some((id, now));
        let just_leaving = job.replaced_late.clone();
        Some(DrainAttempt {
            id,
            policy: policy.clone(),
            node,
            taints: job.taints().into_iter().cloned().collect(),
            dry_run,
            is_sealed: job.is_sealed(),
            protects_pods: job.protects_pods(),
            replacements: job.waits_for_replacements().then_some(Replacements {
                noted,
                noted_elsewhere,
                just_leaving,
            }),
        })
    }

    pub(in crate::rollout) fn on_attempt(
        &mut self,
        attempt: &DrainAttempt,
        result: DrainResult,
        now: Instant,
    ) -> AttemptOutcome {
        let Some(jobs) = self.jobs.get_mut(&attempt.policy) else { return AttemptOutcome::default() };
        let is_alone = jobs.iter().all(|(node, job)| *node == attempt.node || !job.is_draining());
        if result.awaited.is_some() && jobs.get(&attempt.node).is_some_and(Job::is_stuck) {
            // The waiting nodes are not tried meanwhile, so what last blocked them may be long gone.
            jobs.values_mut()
                .filter(|job| job.stage == DrainStage::Waiting)
                .for_each(|job| job.obstacle = None);
        }
        let Some(job) = jobs.get_mut(&attempt.node) else { return AttemptOutcome::default() };
        let Some((_, began)) = job.attempt.take_if(|(id, _)| *id == attempt.id) else {
            return AttemptOutcome::default();
        };
        if result.is_clear() {
            let rulings = job.clear(&attempt.node, began);
            return AttemptOutcome { rulings, has_moved: true, new_obstacle: None };
        }

        let is_open = job.stage == DrainStage::Waiting;
        let mut notes = self.notes.get_mut(&attempt.policy);
        if is_open && result.awaited.is_none() && is_alone {
            notes.iter_mut().for_each(|notes| notes.make_room_for(&result.to_note));
        }
        let lacks_room =
            !is_alone && notes.as_ref().is_some_and(|notes| !notes.has_room_for(&result.to_note));
        if is_open && (result.awaited.is_some() || lacks_room) {
            job.obstacle = None;
            job.set_awaited(result.awaited, now);
            match job.awaited_since {
                Some(since) => job.look_again_soon(since, now),
                None => job.next_attempt = now + ROOM_PACE,
            }
            return AttemptOutcome::default();
        }

        let (old_phase, was_blocked) = (job.phase(), job.refusals > 0);
        let to_note = result.to_note.clone();
        job.on_unfinished_attempt(attempt, result, now);
        if let Some(notes) = notes.filter(|_| job.is_draining()) {
            notes.add(&to_note);
        }
        AttemptOutcome {
            rulings: Vec::new(),
            has_moved: job.phase() != old_phase,
            new_obstacle: job.obstacle.clone().filter(|_| job.stage == DrainStage::Waiting && !was_blocked),
        }
    }
}

/// The closed nodes by name, and then whichever has been due for longest.
fn in_turn_order(jobs: &BTreeMap<Name, Job>) -> Vec<(&Name, &Job)> {
    let (mut closed, mut open): (Vec<_>, Vec<_>) = jobs.iter().partition(|(_, job)| job.is_closed());
    open.sort_by_key(|(_, job)| job.next_attempt);
    closed.append(&mut open);
    closed
}

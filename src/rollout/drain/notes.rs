//! The workloads that one policy's drain has evicted from, and keeping `status.drainedWorkloads` in step with them.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    plan::Name,
    policy::{DrainedWorkload, Status},
    rollout::Command,
};

/// Nodes that are relabelled one by one are each a drain of their own. The notes outlast the gaps between them.
const KEEP_FOR: Duration = Duration::from_secs(600);
const RETRY_AFTER: Duration = Duration::from_secs(2);

pub struct Notes {
    pub policy_uid: String,
    pub is_enforcing: bool,
    /// What the status is known to have.
    pub stored: Vec<DrainedWorkload>,
    /// Why the last write failed.
    pub fault: Option<String>,
    wanted: Vec<DrainedWorkload>,
    under_way: Option<Vec<DrainedWorkload>>,
    retry_at: Option<Instant>,
    /// When the notes are dropped, if the policy has nothing to drain until then.
    drop_at: Option<Instant>,
}

impl Notes {
    pub fn new(policy_uid: String, stored: Vec<DrainedWorkload>) -> Self {
        let (wanted, is_enforcing) = (stored.clone(), true);
        Self {
            policy_uid,
            is_enforcing,
            stored,
            fault: None,
            wanted,
            under_way: None,
            retry_at: None,
            drop_at: None,
        }
    }

    pub fn has_room_for(&self, workloads: &[DrainedWorkload]) -> bool {
        self.wanted.len() + workloads.len() <= Status::MAX_WORKLOADS
    }

    /// Drops the oldest notes to make room. Call it only when no replacement is awaited.
    pub fn make_room_for(&mut self, workloads: &[DrainedWorkload]) {
        if !self.has_room_for(workloads) {
            self.wanted.drain(..self.wanted.len().saturating_sub(Status::MAX_WORKLOADS / 4));
        }
    }

    pub fn add(&mut self, workloads: &[DrainedWorkload]) {
        for workload in workloads {
            let is_new = self.wanted.iter().all(|noted| noted.uid != workload.uid);
            if is_new && self.wanted.len() < Status::MAX_WORKLOADS {
                self.wanted.push(workload.clone());
            }
        }
    }

    pub fn next_write(&mut self, policy: &Name, has_work: bool, now: Instant) -> Option<Command> {
        let is_idle = !has_work && self.is_enforcing && !self.wanted.is_empty();
        self.drop_at = is_idle.then(|| self.drop_at.unwrap_or(now + KEEP_FOR));
        if self.drop_at.take_if(|at| *at <= now).is_some() {
            self.wanted.clear();
        }
        self.retry_at.take_if(|at| *at <= now);
        if self.wanted == self.stored || self.under_way.is_some() || self.retry_at.is_some() {
            return None;
        }
        self.under_way = Some(self.wanted.clone());
        let (policy, uid) = (policy.clone(), self.policy_uid.clone());
        Some(Command::NoteWorkloads { policy, uid, workloads: self.wanted.clone() })
    }

    pub fn on_written(&mut self, result: Result<(), String>, now: Instant) {
        let Some(written) = self.under_way.take() else { return };
        self.fault = result.err();
        match self.fault {
            None => self.stored = written,
            Some(_) => self.retry_at = Some(now + RETRY_AFTER),
        }
    }

    pub fn next_tick(&self) -> Option<Instant> {
        self.retry_at.into_iter().chain(self.drop_at).min()
    }
}

//! Keeps the ledger and its stored copy in step: one load when a term begins, then one write at a time.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    backoff,
    plan::Name,
    rollout::{
        Command, HoldLimits, RECOUNT, StoredLedger,
        ledger::{Ledger, PodId},
        permits::PERMIT_LIFETIME,
    },
};

pub struct Bookkeeper {
    pub ledger: Ledger,
    pub is_loaded: bool,
    /// Why the last load or write failed.
    pub fault: Option<String>,
    limits: HoldLimits,
    /// One moment by both clocks. From there, time passes by the monotonic one.
    began: (Instant, Timestamp),
    /// Counts the changes to what should be stored.
    revision: u64,
    stored_revision: u64,
    /// The revision at which the request under way was made.
    under_way: Option<u64>,
    failures: u32,
    retry_at: Option<Instant>,
}

impl Bookkeeper {
    pub fn new(limits: HoldLimits, began: (Instant, Timestamp)) -> Self {
        Self {
            ledger: Ledger::default(),
            is_loaded: false,
            fault: None,
            limits,
            began,
            revision: 0,
            stored_revision: 0,
            under_way: None,
            failures: 0,
            retry_at: None,
        }
    }

    /// Whether an eviction must wait for the ledger.
    pub fn is_needed(&self) -> bool {
        self.limits.window.is_positive()
    }

    /// Returns the revision that must be stored before the pods may go.
    pub fn enter(&mut self, node: &Name, pods: BTreeSet<PodId>, now: Instant) -> u64 {
        if !self.is_needed() {
            return 0;
        }
        // A permit that is renewed at once, as after a slow list, costs no second write.
        let now = self.wall_clock(now);
        if !self.ledger.has_since(node, &pods, now.saturating_sub(PERMIT_LIFETIME).unwrap_or(now)) {
            self.ledger.enter(node, pods, now);
            self.revision += 1;
        }
        self.revision
    }

    pub fn has_stored(&self, revision: u64) -> bool {
        revision <= self.stored_revision
    }

    pub fn expire(&mut self, now: Instant) {
        self.ledger.expire(self.limits.window, self.wall_clock(now));
    }

    pub fn next_request(&mut self, now: Instant) -> Option<Command> {
        self.retry_at.take_if(|at| *at <= now);
        let is_current = self.is_loaded && self.has_stored(self.revision);
        if is_current || self.under_way.is_some() || self.retry_at.is_some() {
            return None;
        }
        self.under_way = Some(self.revision);
        if !self.is_loaded {
            return Some(Command::LoadLedger);
        }
        let (limits, evicted) = (Some(self.limits), self.ledger.bounded());
        Some(Command::SaveLedger(StoredLedger { limits, evicted, ..StoredLedger::default() }))
    }

    pub fn on_loaded(&mut self, result: Result<StoredLedger, String>, now: Instant) {
        self.under_way = None;
        let Some(stored) = self.note_outcome(result, now) else { return };
        self.is_loaded = true;
        self.ledger = stored.evicted;
        self.revision += u64::from(stored.limits != Some(self.limits));
        self.expire(now);
    }

    pub fn on_saved(&mut self, result: Result<(), String>, now: Instant) {
        let revision = self.under_way.take();
        if self.note_outcome(result, now).is_some() {
            self.stored_revision = revision.unwrap_or(self.stored_revision);
        }
    }

    pub fn next_tick(&self) -> Option<Instant> {
        self.retry_at
    }

    fn note_outcome<T>(&mut self, result: Result<T, String>, now: Instant) -> Option<T> {
        self.fault = result.as_ref().err().cloned();
        self.failures = if result.is_ok() { 0 } else { self.failures.saturating_add(1) };
        if result.is_err() {
            self.retry_at =
                Some(now + backoff::exponential(self.failures, Duration::from_millis(500), RECOUNT));
        }
        result.ok()
    }

    fn wall_clock(&self, now: Instant) -> Timestamp {
        let (instant, timestamp) = self.began;
        timestamp.saturating_add(now.saturating_duration_since(instant)).unwrap_or(timestamp)
    }
}

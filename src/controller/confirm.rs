//! The live read that must agree with the cache before anything is taken back.
//!
//! A cache can lag: behind a silent watch, behind admission naming a new policy, or behind the CRD's deletion.
//! A newly elected leader's may lag behind what the last leader wrote, so it writes nothing before such a read.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use super::queue::Lane;
use crate::{backoff::exponential as backoff, plan::Name};

/// A long batch is confirmed again this often.
const LASTS: Duration = Duration::from_secs(2);
/// A read that races with an edit disagrees once or twice, which is no cause for distrust.
const PATIENCE: u32 = 3;

#[derive(Default)]
pub struct Confirmation {
    /// Nodes whose plans wait for the next read.
    pub waiting: BTreeMap<Name, Lane>,
    /// When the read under way began.
    reading_since: Option<Instant>,
    /// When the last read that agreed began and ended.
    agreed: Option<(Instant, Instant)>,
    /// No read has agreed since this replica was elected.
    pub is_unproven: bool,
    failures: u32,
    retry_at: Option<Instant>,
}

impl Confirmation {
    /// Whether a plan made at `planned_at` is confirmed.
    pub fn covers(&self, planned_at: Instant, now: Instant) -> bool {
        self.agreed.is_some_and(|(began, ended)| began >= planned_at && now < ended + LASTS)
    }

    /// While this is false the planner takes nothing back, so the rest of each plan need not wait.
    pub fn is_trusted(&self) -> bool {
        self.failures < PATIENCE
    }

    /// When to begin the next read.
    pub fn due(&self, now: Instant) -> Option<Instant> {
        let needed = !self.waiting.is_empty() || !self.is_trusted();
        (needed && self.reading_since.is_none()).then(|| self.retry_at.unwrap_or(now))
    }

    pub fn begin(&mut self, now: Instant) {
        self.reading_since = Some(now);
    }

    pub fn end(&mut self, agreed: bool, now: Instant) {
        self.agreed = self.reading_since.take().filter(|_| agreed).map(|began| (began, now));
        self.is_unproven &= !agreed;
        self.failures = if agreed { 0 } else { self.failures.saturating_add(1) };
        self.retry_at = (!agreed)
            .then(|| now + backoff(self.failures, Duration::from_millis(200), Duration::from_secs(10)));
        if self.failures == PATIENCE {
            tracing::warn!(
                "a live read does not confirm the cached policies, so nothing is {} until one does",
                if self.is_unproven { "written" } else { "taken back" }
            );
        }
    }
}

//! When to leave one node alone for a while: after failed writes, and when a rival keeps undoing ours.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    time::{Duration, Instant},
};

use crate::plan::Plan;
use crate::policy::Reason;

/// How often the same write is repeated at once. People retry a hand edit a few times before they look it up.
const FREE_REPEATS: u32 = 4;
/// A fight is over once nothing had to be repeated for this long.
const CALM: Duration = Duration::from_secs(60);
/// A passing fault is not worth a problem in status.
const QUIET_FAILURES: u32 = 2;

pub use crate::backoff::exponential as backoff;

/// What a write does, to tell when it is done again.
#[derive(Clone, Debug, Default)]
pub struct Fingerprint(Vec<u64>);

impl Fingerprint {
    pub fn of(plan: &Plan) -> Self {
        fn hash(value: impl Hash) -> u64 {
            let mut hasher = DefaultHasher::new();
            value.hash(&mut hasher);
            hasher.finish()
        }
        if plan.changes.is_empty() {
            return Self(vec![hash(&plan.record)]);
        }
        Self(plan.changes.iter().map(|change| hash((&change.entry, &change.after))).collect())
    }
}

#[derive(Debug, Default)]
pub struct Restraint {
    failures: u32,
    refusal: Option<String>,
    retry_at: Option<Instant>,
    recent: Fingerprint,
    repeats: u32,
    repeat_at: Option<Instant>,
    rival: Option<String>,
}

impl Restraint {
    /// The time before which this write should not be tried.
    pub fn not_before(&self, write: &Fingerprint) -> Option<Instant> {
        self.retry_at.max(self.repeat_at.filter(|_| self.is_repeat(write)))
    }

    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// Whether making this write would show a fight, so that the rival is worth looking up.
    pub fn would_fight(&self, write: &Fingerprint) -> bool {
        self.repeats >= FREE_REPEATS && self.is_repeat(write)
    }

    pub fn wrote(&mut self, write: Fingerprint, rival: Option<String>, now: Instant) {
        let mut next = Self::default();
        if !self.is_spent_fight(now) {
            next.repeats = self.repeats + u32::from(self.is_repeat(&write));
            next.rival = rival.or(self.rival.take());
            next.recent = std::mem::take(&mut self.recent);
        }
        next.recent.0.extend(write.0);
        next.recent.0.sort_unstable();
        next.recent.0.dedup();
        let excess = next.repeats.saturating_sub(FREE_REPEATS);
        let wait = if excess > 0 {
            backoff(excess, Duration::from_secs(1), Duration::from_secs(300))
        } else {
            Duration::ZERO
        };
        next.repeat_at = Some(now + wait);
        *self = next;
    }

    /// `refused` means that the server said no, as opposed to failing to answer.
    pub fn failed(&mut self, message: String, refused: bool, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.retry_at =
            Some(now + backoff(self.failures, Duration::from_millis(500), Duration::from_secs(120)));
        if refused || self.failures > QUIET_FAILURES {
            self.refusal = Some(message);
        }
    }

    /// The node needs no write, whoever saw to that.
    pub fn settled(&mut self) {
        (self.failures, self.refusal, self.retry_at) = (0, None, None);
    }

    /// A policy changed: what went wrong before may not now, and a repeated write is no sign of a rival.
    pub fn start_over(&mut self) {
        *self = Self { refusal: self.refusal.take(), ..Self::default() };
    }

    /// Whether there is nothing left to remember.
    pub fn is_spent(&self, now: Instant) -> bool {
        self.failures == 0 && self.refusal.is_none() && self.is_spent_fight(now)
    }

    pub fn reason(&self) -> Option<Reason> {
        let contested = (self.repeats > FREE_REPEATS).then_some(Reason::Contested);
        self.refusal.as_ref().map(|_| Reason::Refused).or(contested)
    }

    pub fn message(&self) -> String {
        match (&self.refusal, &self.rival) {
            (Some(refusal), _) => format!("the write is retried with back-off, after: {refusal}"),
            (None, rival) => format!(
                "{} keeps undoing taintkeeper's writes, so repairs are slowed; stop it, or pause the node",
                rival.as_deref().unwrap_or("another writer")
            ),
        }
    }

    fn is_repeat(&self, write: &Fingerprint) -> bool {
        write.0.iter().all(|part| self.recent.0.contains(part))
    }

    fn is_spent_fight(&self, now: Instant) -> bool {
        self.repeat_at.is_none_or(|at| now >= at + CALM)
    }
}

//! The two times that a drain leaves in a node's record, so that a restart changes neither wait.

use std::time::Duration;

use jiff::{RoundMode, Timestamp, TimestampRound, Unit};

use super::{PendingNoExecute, RolloutPhase, draft::Draft};

impl Draft<'_> {
    pub fn note_times(&mut self) {
        // Rounding up keeps the record short, and cuts no wait short.
        let whole_seconds = TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil);
        let now = self.inputs.now.round(whole_seconds).unwrap_or(self.inputs.now);
        self.note_first_closed(now);
        self.note_lost_pods(now);
    }

    /// The time stays while a node that gave up its place waits for another turn.
    fn note_first_closed(&mut self, now: Timestamp) {
        let closes = self.plan.requests.iter().any(|it| self.inputs.phases.of(it) == RolloutPhase::Closed);
        if !self.new_record.twins.is_empty() || !self.new_record.draining.is_empty() {
            self.new_record.first_closed = self.record.first_closed.or(closes.then_some(now));
        }
    }

    /// The line goes on when the node is closed, since the policy may be gone by the time that it is opened. It is dated
    /// again then, and comes off once the hold no longer counts it.
    fn note_lost_pods(&mut self, now: Timestamp) {
        let Some(window) = self.inputs.hold_window else { return };
        let phases = &self.inputs.phases;
        let begins_to_evict = |request: &&PendingNoExecute| match phases.of(request) {
            RolloutPhase::Closed => !request.node_is_closed,
            RolloutPhase::Permitted => phases.deletes_pods,
            _ => false,
        };
        let evicting = self.plan.requests.iter().filter(|it| it.may_be_held()).find(begins_to_evict);
        let (was_closed, is_closed) =
            (!self.record.draining.is_empty(), !self.new_record.draining.is_empty());
        let mut line = match (evicting, self.record.lost_pods.clone()) {
            (Some(request), _) => Some((now, request.policy.clone())),
            (None, Some((_, policy))) if was_closed && !is_closed => Some((now, policy)),
            (None, line) => line,
        };
        if window.is_zero() {
            line = None;
        } else if let Some((at, _)) = line.as_ref().filter(|_| !is_closed) {
            let ends = at.saturating_add(window).unwrap_or(Timestamp::MAX);
            match Duration::try_from(ends.duration_since(self.inputs.now)) {
                Ok(left) if !left.is_zero() => self.replan_after(Some(left)),
                _ => line = None,
            }
        }
        self.new_record.lost_pods = line;
    }
}

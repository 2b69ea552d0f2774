//! What a check has found, and since when.

use std::time::Duration;

use jiff::Timestamp;

use crate::policy::ConditionStatus;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Verdict {
    Holds,
    Fails,
    /// The condition of a `when` check has turned `Unknown`, as when its reporter dies, or the agent's pod is from an
    /// earlier Node. That calls neither for a taint nor against it.
    Unknown,
    /// What it asks about is not there: the condition, the DaemonSet, or that part of the node's status.
    Absent,
    /// The DaemonSet or its pods cannot be seen just now.
    Unreadable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Reading {
    pub verdict: Verdict,
    /// Since when the verdict has been this.
    pub since: Timestamp,
    /// The cluster has that time. Otherwise it is when this process first saw the state.
    pub has_own_time: bool,
    /// Identifies the check, from one plan to the next.
    pub(super) check: u64,
    /// The last transition, as the cluster has it.
    pub(super) transition: Option<Timestamp>,
    /// The status of the condition that it reads, if it reads one.
    pub(super) status: Option<ConditionStatus>,
}

impl Reading {
    /// When the verdict will have lasted this long.
    pub fn after(&self, wait: Duration) -> Timestamp {
        later(self.since, wait)
    }
}

/// When this process first saw the present state of each check on one node. Losing it only makes a wait start over.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FirstSeen(pub(super) Box<[Reading]>);

impl FromIterator<Reading> for FirstSeen {
    fn from_iter<I: IntoIterator<Item = Reading>>(readings: I) -> Self {
        Self(readings.into_iter().collect())
    }
}

pub(super) fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

//! What the planner answers.

use std::{collections::BTreeMap, fmt};

use super::{Entry, Name, record::Unreadable, rollout::Gate};
use crate::policy::Until;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub changes: Vec<Change>,
    /// The record's new text, if it changes. `Some(None)` deletes it.
    pub record: Option<Option<String>>,
    /// Whether the plan rests on a policy no longer wanting an entry. A live read must confirm that first.
    pub releases: bool,
    /// The node is paused: `changes` only say what differs.
    pub paused: bool,
    pub unreadable_record: Option<Unreadable>,
    /// Whether the plan changes the labels that selectors see.
    pub reselects: bool,
    /// Every policy that has to do with this node.
    pub standings: BTreeMap<Name, Standing>,
    pub notes: Vec<Note>,
    /// The `NoExecute` taints that the node lacks, whether `changes` has them or they are kept back.
    pub gates: Vec<Gate>,
    /// One of them awaits a decision, and so does the write.
    pub undecided: bool,
}

impl Plan {
    pub fn selects(&self, policy: &str) -> bool {
        self.standings.get(policy).is_some_and(|standing| standing.selected)
    }

    /// Whether drift is being repaired, or may be once a gate opens or a pause ends.
    pub fn has_drift(&self) -> bool {
        self.changes.iter().any(|change| change.why == Why::Drift)
            || !self.gates.is_empty()
            || self.standings.values().any(|standing| standing.differs)
    }

    pub fn needs_write(&self) -> bool {
        !self.paused && !self.undecided && (!self.changes.is_empty() || self.record.is_some())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub entry: Entry,
    pub before: Option<String>,
    pub after: Option<String>,
    pub policy: Name,
    pub why: Why,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Why {
    Declared,
    Drift,
    Removed,
    Started,
    EditedOut,
    Deselected,
    PolicyDeleted,
    Released,
    Waiting,
    Closed,
    TwinDone,
}

impl fmt::Display for Why {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Declared => "the policy declares it",
            Self::Drift => "drift repaired",
            Self::Removed => "the policy removes it",
            Self::Started => "startup is over",
            Self::EditedOut => "the policy no longer declares it",
            Self::Deselected => "the policy no longer selects the node",
            Self::PolicyDeleted => "the policy was deleted",
            Self::Released => "released",
            Self::Waiting => "the node waits for its turn to drain",
            Self::Closed => "the node is draining",
            Self::TwinDone => "it stays only as long as the drain",
        })
    }
}

/// Something that a policy's owner should know about one entry.
#[derive(Clone, Debug, PartialEq)]
pub struct Note {
    pub policy: Name,
    pub entry: Entry,
    pub finding: Finding,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Finding {
    /// The policy lost a tie.
    Conflict { winner: Name },
    /// The policy is frozen, and would change this.
    Differs { found: Option<String>, wanted: Option<String> },
    /// The policy has let go of the entry, but it is too early to take it back.
    Lingers,
    /// The policy must wait, because not enough is known about the entry's holder.
    Blocked { holder: Name },
    /// The policy's startup taint is still on.
    Starting { until: Option<Until> },
}

/// How one policy fares on one node, small enough to keep for every node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standing {
    pub selected: bool,
    /// The plan writes something for this policy.
    pub pending: bool,
    pub conflict: bool,
    pub differs: bool,
    pub lingers: bool,
    pub blocked: bool,
    pub starting: bool,
    /// One of its `NoExecute` taints is kept back.
    pub gated: bool,
    /// The selector would match if it saw the labels that taintkeeper set.
    pub own_labels_only: bool,
}

impl Standing {
    pub(super) fn note(&mut self, finding: &Finding) {
        *match finding {
            Finding::Conflict { .. } => &mut self.conflict,
            Finding::Differs { .. } => &mut self.differs,
            Finding::Lingers => &mut self.lingers,
            Finding::Blocked { .. } => &mut self.blocked,
            Finding::Starting { .. } => &mut self.starting,
        } = true;
    }
}

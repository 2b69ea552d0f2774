//! What a plan is told besides the policies and the node.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::Timestamp;

use super::{CeilingId, Change, Entry, FirstSeen, FoundRight, Name, RolloutPhases, Why, agent::AgentOnNode};
use crate::policy::DaemonSetRef;

/// How long a node that has yet to be brought in line counts as new.
pub const NEW_NODE: Duration = Duration::from_secs(30);

/// All that a plan depends on, besides the policies and the node.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// What the node's last plan returned as [`Plan::found_right`].
    pub found_right: FoundRight,
    /// The same for [`Plan::first_seen`].
    pub first_seen: FirstSeen,
    pub now: Timestamp,
    /// The DaemonSets that checks name. One that is not here cannot be seen.
    pub agents: BTreeMap<DaemonSetRef, AgentOnNode>,
    /// The conditional taints for which the node has a place under `maxNodes`.
    pub places: Vec<CeilingId>,
    /// How far each `NoExecute` taint that the node lacks has got.
    pub phases: RolloutPhases,
    /// For how long the record says that the node lost pods. Without it, that line stays as it is.
    pub hold_window: Option<Duration>,
    /// The node has only just registered, and has not been right since.
    pub is_joining: bool,
    /// It is joining, and less than [`NEW_NODE`] old.
    pub is_new: bool,
    /// How long until the node is so old that a startup taint counts as stuck. It is zero from then on.
    pub stuck_in: Option<Duration>,
    /// The entries that the API server refuses to have changed. They stay as they are, with the rest of their [`Part`].
    pub refused: BTreeSet<Entry>,
}

impl Inputs {
    /// Whether the change undoes someone else's: it repairs drift, or removes what has been put back.
    pub fn is_repair(&self, change: &Change) -> bool {
        change.why == Why::Drift
            || change.why == Why::Removed && self.is_put_back(&change.policy, &change.entry)
    }

    /// Whether an entry that the policy removes had been found gone already.
    pub(super) fn is_put_back(&self, policy: &Name, entry: &Entry) -> bool {
        self.found_right.contains(policy, entry, None)
    }
}

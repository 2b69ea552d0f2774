//! What to do to one node. Values go in and a [`Plan`] comes out: there is no client, clock, callback or logging here.
//!
//! ```text
//! policies, node, inputs ─▶ select ─▶ wishes ─▶ decide (each entry) ─▶ no_execute (may it go on yet?) ─▶ Plan
//!                              ▲                   │
//!                              └───── a label ─────┘
//! ```

mod admit;
mod adopt;
pub mod agent;
mod ceiling;
mod check;
mod conditional;
mod decide;
mod draft;
mod drain_times;
mod entry;
pub mod fit;
mod found_right;
mod gate;
mod lift;
mod no_execute;
mod node;
mod node_status;
mod outcome;
mod owner;
mod pairs;
mod parts;
mod pause;
mod phase;
pub mod pods;
mod policies;
mod pool;
pub mod record;
pub mod resources;
mod select;
#[cfg(test)]
pub mod tests;
mod waits;
mod wishes;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

pub use admit::{MAX_ANNOTATION_BYTES, admit};
use agent::{Agent, AgentOnNode};
pub use ceiling::{CeilingId, Ceilings, PLACE_ROUNDS};
pub use check::{FirstSeen, Reading, Verdict};
pub use conditional::{Conditional, ConditionalState, Count, Stage};
use draft::Draft;
pub use entry::{Entry, Kind};
pub use found_right::FoundRight;
use jiff::Timestamp;
pub use lift::lift;
pub use node::{Node, NodePools, NodeTaint};
pub use node_status::NodeStatus;
use node_status::Version;
pub use outcome::{Change, Finding, Note, Plan, PolicyNodeState, Why};
pub use owner::{Owner, Tie, owner_of, setter_of, stances, tie_between};
pub use pairs::{Pairs, Texts};
pub use parts::Part;
pub use phase::{DrainRules, PendingNoExecute, Protects, RolloutPhase, RolloutPhases};
pub use policies::{Desired, Freeze, Missing, Policies, Policy, Startup};
pub use pool::Pool;
use record::{Record, Unreadable};
use select::View;
pub use waits::StartupWait;

use crate::policy::{DaemonSetRef, RECORD};

/// The name of a policy or a node.
pub type Name = std::sync::Arc<str>;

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
    fn is_put_back(&self, policy: &Name, entry: &Entry) -> bool {
        self.found_right.contains(policy, entry, None)
    }
}

/// Plans one node.
pub fn plan(policies: &Policies, node: &Node, inputs: &Inputs) -> Plan {
    let (record, unreadable_record) = read_record(node);
    let is_newer = matches!(unreadable_record, Some(Unreadable::Newer { .. }));
    let mut draft = Draft::new(policies, node, &record, inputs);
    draft.plan.unreadable_record = unreadable_record;
    if !is_newer {
        // Labels come first, because they decide which policies select the node.
        draft.decide_labels();
        draft.note_skipped_roles();
    }
    // Even a node that is left alone counts towards `maxNodes`.
    draft.wish_for_conditional_taints();
    if !is_newer {
        draft.decide_taints_and_annotations();
        draft.name_checks_as_causes();
        draft.open_gates();
        draft.adopt();
        draft.note_found_right();
        draft.stage_no_execute();
        if policies.paused_all.is_some() {
            draft.keep_back_all_but_joining();
        }
    }
    draft.note_waiting_for_places();
    draft.note_waits();
    draft.finish().without(node, &inputs.refused)
}

/// Whether a new or edited policy could select this node. It is cheaper than a plan, and holds for a node whose
/// plan does not [reselect](Plan::reselects).
pub fn concerns(changed: &[&Policy], node: &Node) -> bool {
    let (plain, view) = (View::plain(node), View::new(node, &read_record(node).0));
    changed.iter().any(|policy| {
        policy.selector.selects(&node.name, &view) || policy.selector.selects(&node.name, &plain)
    })
}

/// Says how the policy's selector nearly matches this node, if it does.
pub fn near_miss(policy: &Policy, node: &Node) -> Option<String> {
    policy.selector.near_miss(&node.name, &View::plain(node))
}

/// What keeps the policy from selecting the node as it is. Nothing, if it selects it.
pub fn why_not(policy: &Policy, node: &Node) -> Vec<String> {
    policy.selector.why_not(&node.name, &View::new(node, &read_record(node).0))
}

/// Whether the node has this label from someone other than taintkeeper.
pub fn sees_label(node: &Node, key: &str) -> bool {
    View::new(node, &read_record(node).0).get(key).is_some()
}

/// A record that cannot be read claims nothing.
pub fn read_record(node: &Node) -> (Record, Option<Unreadable>) {
    match record::parse(node.annotations.get(RECORD).unwrap_or_default()) {
        Ok(record) => (record, None),
        Err(why) => (Record::default(), Some(why)),
    }
}

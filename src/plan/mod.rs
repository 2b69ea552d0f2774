//! Every decision: policies and a node in, changes and their reasons out. No client, clock, async or logging.
//!
//! ```text
//! node + record ─▶ select (which policies?) ─▶ decide (each entry) ─▶ Plan ─▶ status
//!                     ▲                            │
//!                     └── a label that it sees ────┘
//! ```

mod admit;
mod decide;
mod entry;
mod node;
mod outcome;
mod pairs;
mod policies;
pub mod record;
pub mod restraint;
pub mod roster;
mod select;
pub mod status;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use admit::admit;
use decide::{Case, Decision};
pub use entry::{Entry, Kind};
pub use node::{Node, NodeTaint};
pub use outcome::{Change, Finding, Note, Plan, Standing, Why};
pub use pairs::Pairs;
pub use policies::{Freeze, Missing, Policies, Policy, Want};
use record::{Record, Unreadable};
use select::View;

use crate::policy::{DaemonSetRef, RECORD, Until};

/// The name of a policy or a node.
pub type Name = std::sync::Arc<str>;

/// Plans one node. `has_ready_pod` tells whether a DaemonSet has a Ready pod on it.
pub fn plan(policies: &Policies, node: &Node, has_ready_pod: &dyn Fn(&DaemonSetRef) -> bool) -> Plan {
    let (record, unreadable_record) = read_record(node);
    let mut plan = Plan { paused: node.is_paused(), unreadable_record, ..Plan::default() };
    let has_happened = |until: &Until| {
        until.daemon_set.as_ref().is_none_or(has_ready_pod)
            && until
                .node_condition
                .as_ref()
                .is_none_or(|c| node.conditions.get(&c.type_) == Some(c.status.as_str()))
    };

    // Labels come first, because a removal, a repair or a retained label changes what selectors see. Setting or
    // taking back a label does not, so each label's view only moves towards absent, and this ends.
    let mut draft =
        Draft { node, record: &record, policies, has_happened: &has_happened, decided: BTreeMap::new() };
    let mut view = View::new(node, &record);
    let selected = loop {
        let selects = |policy: &&Policy| policy.selector.selects(&node.name, &view);
        let selected: Vec<&Policy> = policies.live.values().map(AsRef::as_ref).filter(selects).collect();
        if matches!(plan.unreadable_record, Some(Unreadable::Newer { .. })) {
            break selected;
        }
        draft.decide(&selected, |kind| kind == Kind::Label);
        let next = draft.view();
        if next == view {
            draft.decide(&selected, |kind| kind != Kind::Label);
            break selected;
        }
        view = next;
        plan.reselects = true;
    };

    for policy in selected {
        plan.standings.entry(policy.name.clone()).or_default().selected = true;
    }
    if !view.is_plain() && !plan.reselects {
        let plain = View::plain(node);
        for policy in policies.live.values().filter(|policy| policy.selector.selects(&node.name, &plain)) {
            let standing = plan.standings.entry(policy.name.clone()).or_default();
            standing.own_labels_only = !standing.selected;
        }
    }
    draft.finish(plan)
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

/// A record that cannot be read claims nothing.
fn read_record(node: &Node) -> (Record, Option<Unreadable>) {
    match record::parse(node.annotations.get(RECORD).unwrap_or_default()) {
        Ok(record) => (record, None),
        Err(why) => (Record::new(), Some(why)),
    }
}

/// The decisions so far, laid over the node.
struct Draft<'a> {
    node: &'a Node,
    record: &'a Record,
    policies: &'a Policies,
    has_happened: &'a dyn Fn(&Until) -> bool,
    decided: BTreeMap<Entry, Decision>,
}

impl<'a> Draft<'a> {
    /// Decides every entry of the given kinds that is wanted or claimed.
    fn decide(&mut self, selected: &[&Policy], kinds: impl Fn(Kind) -> bool) {
        let wanted = selected.iter().flat_map(|policy| policy.wants.keys());
        let known = wanted.chain(self.record.keys()).chain(self.decided.keys());
        let entries: BTreeSet<Entry> = known.filter(|entry| kinds(entry.kind)).cloned().collect();
        for entry in entries {
            let earlier = self.decided.remove(&entry);
            let (found, claim) = match &earlier {
                Some(earlier) => (earlier.value.as_deref(), earlier.claim.as_ref()),
                None => (self.node.value(&entry), self.record.get(&entry)),
            };
            let (policies, has_happened) = (self.policies, self.has_happened);
            let mut decision =
                Case { entry: &entry, found, claim, selected, policies, has_happened }.decide();
            if let Some(earlier) = earlier {
                decision.releases |= earlier.releases;
                if decision.value == earlier.value {
                    decision.cause = earlier.cause;
                }
            }
            self.decided.insert(entry, decision);
        }
    }

    fn view(&self) -> View<'a> {
        let mut view = View::plain(self.node);
        for (entry, decision) in self.decided.iter().filter(|(entry, _)| entry.kind == Kind::Label) {
            let ours = decision.claim.as_ref().filter(|claim| decision.value.as_ref() == Some(&claim.value));
            view.set(&entry.key, ours.map_or(&decision.value, |claim| &claim.was).as_deref());
        }
        view
    }

    fn finish(self, mut plan: Plan) -> Plan {
        let mut record = Record::new();
        for (entry, decision) in self.decided {
            let (before, old_claim) = (self.node.value(&entry), self.record.get(&entry));
            let changed = before != decision.value.as_deref();
            let pending = changed || old_claim != decision.claim.as_ref();
            let holders = old_claim.into_iter().flat_map(|claim| claim.holders.keys());
            let cause = decision.cause.filter(|_| changed);
            for policy in holders.chain(&decision.serves).chain(cause.iter().map(|(policy, _)| policy)) {
                plan.standings.entry(policy.clone()).or_default().pending |= pending;
            }
            for note in decision.notes {
                plan.standings.entry(note.policy.clone()).or_default().note(&note.finding);
                plan.notes.push(note);
            }
            plan.releases |= decision.releases;
            if let Some((policy, why)) = cause {
                let before = before.map(Into::into);
                plan.changes.push(Change {
                    entry: entry.clone(),
                    before,
                    after: decision.value,
                    policy,
                    why,
                });
            }
            record.extend(decision.claim.map(|claim| (entry, claim)));
        }
        if record != *self.record {
            plan.record = Some(record::format(&record));
        }
        plan
    }
}

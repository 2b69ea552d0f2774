//! Every decision: policies and a node in, changes and their reasons out. No client, clock, async or logging.
//!
//! ```text
//! node + record ─▶ select (which policies?) ─▶ decide (each entry) ─▶ rollout (NoExecute yet?) ─▶ Plan ─▶ status
//!                     ▲                            │
//!                     └── a label that it sees ────┘
//! ```

mod admit;
mod decide;
mod entry;
pub mod fit;
mod node;
mod outcome;
mod pairs;
pub mod pods;
mod policies;
pub mod record;
pub mod restraint;
pub mod rollout;
pub mod roster;
mod select;
pub mod status;
#[cfg(test)]
pub mod tests;

use std::collections::{BTreeMap, BTreeSet};

pub use admit::admit;
use decide::{Case, Decision};
pub use entry::{Entry, Kind};
pub use node::{Node, NodeTaint};
pub use outcome::{Change, Finding, Note, Plan, Standing, Why};
pub use pairs::Pairs;
pub use policies::{Freeze, Missing, Policies, Policy, Want};
use record::{Record, Unreadable};
use rollout::Step;
use select::View;

use crate::policy::{DaemonSetRef, RECORD, Strategy, Until};

/// The name of a policy or a node.
pub type Name = std::sync::Arc<str>;

/// What a plan needs to know about a node that the node does not say.
pub trait Facts {
    /// The node as it was before the change that has yet to be repaired, if that was seen.
    fn earlier(&self) -> Option<&Node> {
        None
    }

    fn has_ready_pod(&self, set: &DaemonSetRef) -> bool;

    /// How far a `NoExecute` taint of a policy with this strategy has got on the node.
    fn step(&self, policy: &Name, strategy: Option<Strategy>, taint: &pods::NoExecuteTaint) -> Step;
}

/// Plans one node.
pub fn plan(policies: &Policies, node: &Node, facts: &dyn Facts) -> Plan {
    let (record, unreadable_record) = read_record(node);
    let mut plan = Plan { paused: node.is_paused(), unreadable_record, ..Plan::default() };
    let has_happened = |until: &Until| {
        until.daemon_set.as_ref().is_none_or(|set| facts.has_ready_pod(set))
            && until
                .node_condition
                .as_ref()
                .is_none_or(|c| node.conditions.get(&c.type_) == Some(c.status.as_str()))
    };

    // Labels come first, because a removal, a repair or a retained label changes what selectors see. Setting or
    // taking back a label does not, so each label's view only moves towards absent, and this ends.
    let mut draft = Draft {
        node,
        record: &record,
        policies,
        facts,
        has_happened: &has_happened,
        decided: BTreeMap::new(),
    };
    let mut view = View::new(node, &record);
    let selected = loop {
        let selects = |policy: &&Policy| policy.selector.selects(&node.name, &view);
        let selected: Vec<&Policy> = policies.live.values().map(AsRef::as_ref).filter(selects).collect();
        if matches!(plan.unreadable_record, Some(Unreadable::Newer { .. })) {
            break selected;
        }
        let paused = selected.iter().copied().filter(|policy| policy.frozen == Some(Freeze::Paused));
        let resting: Vec<&Policy> =
            paused.chain(policies.remembered.values().map(AsRef::as_ref).filter(selects)).collect();
        draft.decide(&selected, &resting, |kind| kind == Kind::Label);
        let next = draft.view();
        if next == view {
            draft.decide(&selected, &resting, |kind| kind != Kind::Label);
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

/// What keeps the policy from selecting the node as it is. Nothing, if it selects it.
pub fn why_not(policy: &Policy, node: &Node) -> Vec<String> {
    policy.selector.why_not(&node.name, &View::new(node, &read_record(node).0))
}

/// A record that cannot be read claims nothing.
pub fn read_record(node: &Node) -> (Record, Option<Unreadable>) {
    match record::parse(node.annotations.get(RECORD).unwrap_or_default()) {
        Ok(record) => (record, None),
        Err(why) => (Record::default(), Some(why)),
    }
}

/// The decisions so far, laid over the node.
struct Draft<'a> {
    node: &'a Node,
    record: &'a Record,
    policies: &'a Policies,
    facts: &'a dyn Facts,
    has_happened: &'a dyn Fn(&Until) -> bool,
    decided: BTreeMap<Entry, Decision>,
}

impl<'a> Draft<'a> {
    /// Decides every entry of the given kinds that is wanted or claimed.
    fn decide(&mut self, selected: &[&Policy], resting: &[&Policy], kinds: impl Fn(Kind) -> bool) {
        let wanted = selected.iter().flat_map(|policy| policy.wants.keys());
        let known = wanted.chain(self.record.claims.keys()).chain(self.decided.keys());
        let entries: BTreeSet<Entry> = known.filter(|entry| kinds(entry.kind)).cloned().collect();
        for entry in entries {
            let earlier = self.decided.remove(&entry);
            let (found, claim) = match &earlier {
                Some(earlier) => (earlier.value.as_deref(), earlier.claim.as_ref()),
                None => (self.found(&entry), self.record.claims.get(&entry)),
            };
            let (policies, has_happened) = (self.policies, self.has_happened);
            let had = self.had(&entry, found);
            let mut decision =
                Case { entry: &entry, found, claim, selected, resting, had, policies, has_happened }.decide();
            if let Some(earlier) = earlier {
                decision.releases |= earlier.releases;
                if decision.value == earlier.value {
                    decision.cause = earlier.cause;
                }
            }
            self.decided.insert(entry, decision);
        }
    }

    /// The entry's value, unless that is a twin of ours.
    fn found(&self, entry: &Entry) -> Option<&'a str> {
        self.node.value(entry).filter(|_| !self.has_twin(entry))
    }

    /// The entry's earlier value, if that was another than `found`, and none of ours.
    fn had(&self, entry: &Entry, found: Option<&str>) -> Option<&'a str> {
        let earlier = self.facts.earlier()?;
        let value = earlier.value(entry).filter(|value| Some(*value) != found)?;
        let (record, unreadable) = read_record(earlier);
        let is_ours = record.claims.contains_key(entry) || record.twins.contains_key(entry);
        (!is_ours && unreadable.is_none()).then_some(value)
    }

    fn has_twin(&self, entry: &Entry) -> bool {
        self.record.twins.get(entry).is_some_and(|twin| self.node.value(entry) == Some(&twin.value))
    }

    fn view(&self) -> View<'a> {
        let mut view = View::plain(self.node);
        for (entry, decision) in self.decided.iter().filter(|(entry, _)| entry.kind == Kind::Label) {
            let ours = decision.claim.as_ref().filter(|claim| decision.value.as_ref() == Some(&claim.value));
            view.set(&entry.key, ours.map_or(&decision.value, |claim| &claim.was).as_deref());
        }
        view
    }

    fn finish(mut self, mut plan: Plan) -> Plan {
        let mut record = self.gate(&mut plan);
        for (entry, decision) in self.decided {
            let (before, old_claim) = (self.node.value(&entry), self.record.claims.get(&entry));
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
            record.claims.extend(decision.claim.map(|claim| (entry, claim)));
        }
        if record != *self.record {
            plan.record = Some(record::format(&record));
        }
        plan
    }
}

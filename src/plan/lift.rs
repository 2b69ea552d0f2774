//! `taintkeeper pause --lift`: taking some policies' taints off one node, and nothing else.

use std::collections::BTreeMap;

use super::{
    Change, Desired, Entry, Finding, Kind, Name, Node, Note, Plan, Policies, Policy, Why, read_record,
    record::{self, Line},
    select::View,
};

/// A taint that another enforcing policy wants stays, with a note, since the controller would put it back.
///
/// The claims go with the taints. So resuming counts as a change and not as a repair, and the edit guard lets this pass.
pub fn lift(lifted: &[Name], policies: &Policies, node: &Node) -> Plan {
    let (old, unreadable_record) = read_record(node);
    let mut plan = Plan { paused: node.is_paused(), unreadable_record, ..Plan::default() };
    let view = View::new(node, &old);
    let selecting = policies.live.values().filter(|policy| policy.selector.selects(&node.name, &view));
    let (ours, others): (Vec<&Policy>, Vec<&Policy>) =
        selecting.map(AsRef::as_ref).partition(|policy| lifted.contains(&policy.name));
    for policy in &ours {
        plan.policies.entry(policy.name.clone()).or_default().selected = true;
    }
    if matches!(plan.unreadable_record, Some(record::Unreadable::Newer { .. })) {
        return plan;
    }

    // A taint that was already right has no line, but is as much the policy's to someone in an incident.
    let mut taints = BTreeMap::<&Entry, &Name>::new();
    for policy in ours.iter().filter(|policy| !policy.is_audit) {
        let is_there = |entry: &&Entry| keeps(policy, entry, node);
        taints.extend(policy.desired.keys().filter(is_there).map(|entry| (entry, &policy.name)));
        let conditional = policy.conditional.values().filter(|it| node.value(&it.entry) == Some(&it.value));
        taints.extend(conditional.map(|it| (&it.entry, &policy.name)));
    }
    for (entry, claim) in old.claims.iter().filter(|(entry, claim)| node.value(entry) == Some(&claim.value)) {
        taints.extend(lifted.iter().find(|name| claim.holders.contains_key(*name)).map(|name| (entry, name)));
    }
    for (entry, twin) in old.twins.iter().filter(|(entry, twin)| node.value(entry) == Some(&twin.value)) {
        taints.extend(lifted.iter().find(|name| **name == twin.policy).map(|name| (entry, name)));
    }

    let mut new = old.clone();
    new.twins.retain(|_, twin| !lifted.contains(&twin.policy));
    new.draining.retain(|policy| !lifted.contains(policy));
    new.first_closed.take_if(|_| new.twins.is_empty() && new.draining.is_empty());
    for (entry, policy) in taints.into_iter().filter(|(entry, _)| matches!(entry.kind, Kind::Taint(_))) {
        let (entry, policy) = (entry.clone(), policy.clone());
        let claim = old.claims.get(&entry).filter(|claim| node.value(&entry) == Some(&claim.value));
        let holds_it = |other: &Policy| claim.is_some_and(|claim| claim.holders.contains_key(&other.name));
        let keeps_it =
            |other: &&&Policy| holds_it(other) || other.frozen.is_none() && keeps(other, &entry, node);
        if let Some(other) = others.iter().find(keeps_it) {
            plan.notes.push(Note { policy, entry, finding: Finding::Blocked { holder: other.name.clone() } });
            continue;
        }
        // Bringing back an earlier `NoExecute` value would evict pods.
        let was = claim.and_then(|claim| claim.value_to_restore(policies)).filter(|_| !entry.evicts());
        let was = was.filter(|was| node.value(&entry) != Some(was));
        // A taint that was there before taintkeeper is still not its own once it is back.
        let first_found = match claim {
            Some(claim) => claim.was.clone(),
            None if old.twins.contains_key(&entry) => None,
            None => node.value(&entry).map(Into::into),
        };
        if let Some(value) = first_found.filter(|_| was.is_none()) {
            new.lifted.insert(entry.clone(), Line { value, policy: policy.clone() });
        }
        new.claims.remove(&entry);
        let before = node.value(&entry).map(Into::into);
        plan.changes.push(Change { entry, before, after: was, policy, why: Why::Lifted });
    }
    if new != old {
        plan.record = Some(record::format(&new));
    }
    plan
}

/// Whether the node has the entry just as the policy keeps it.
fn keeps(policy: &Policy, entry: &Entry, node: &Node) -> bool {
    matches!(policy.desired.get(entry), Some(Desired::Set(value)) if node.value(entry) == Some(value))
}

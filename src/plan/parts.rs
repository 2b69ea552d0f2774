//! Splitting a plan, so that an entry which the API server refuses holds up no other.

use std::collections::BTreeSet;

use super::{
    Change, Entry, Kind, Name, Node, Plan, Why, read_record,
    record::{self, Record},
};
use crate::policy::Effect;

/// Entries that are written together or not at all.
pub type Part = BTreeSet<Entry>;

impl Plan {
    /// The parts that have a change. Each label and annotation is one. Taints share one where writing only some of
    /// them would open the node, or leave a drain half-recorded.
    pub fn parts(&self, node: &Node) -> Vec<Part> {
        let mut parts = self.all_parts(&read_record(node).0, &self.record_after(node));
        parts.retain(|part| self.changes.iter().any(|change| part.contains(&change.entry)));
        parts
    }

    /// The plan without the parts that have any of these entries, and with a record of just the rest.
    pub fn without(mut self, node: &Node, refused: &BTreeSet<Entry>) -> Self {
        if refused.is_empty() {
            return self;
        }
        let (old, mut new) = (read_record(node).0, self.record_after(node));
        let parts = self.all_parts(&old, &new).into_iter().filter(|part| !part.is_disjoint(refused));
        let left_out: BTreeSet<Entry> = parts.flatten().collect();
        self.changes.retain(|change| !left_out.contains(&change.entry));

        for policy in &old.draining ^ &new.draining {
            if !self.drain_entries(&policy, &old, &new).is_disjoint(&left_out)
                && !new.draining.remove(&policy)
            {
                new.draining.insert(policy);
            }
        }
        for entry in &left_out {
            new.claims.remove(entry);
            new.claims.extend(old.claims.get(entry).map(|claim| (entry.clone(), claim.clone())));
            new.twins.remove(entry);
            new.twins.extend(old.twins.get(entry).map(|twin| (entry.clone(), twin.clone())));
        }
        if new.draining == old.draining && !self.changes.iter().any(|change| change.entry.evicts()) {
            (new.first_closed, new.lost_pods) = (old.first_closed, old.lost_pods.clone());
        }
        self.record = (new != old).then(|| record::format(&new));
        self
    }

    /// The policies for whose sake the part is written.
    pub fn policies_behind(&self, part: &Part) -> BTreeSet<Name> {
        let named = self.changes.iter().map(|change| (&change.entry, &change.policy));
        let all = named.chain(self.also_wanted_by.iter().map(|(entry, policy)| (entry, policy)));
        all.filter(|(entry, _)| part.contains(entry)).map(|(_, policy)| policy.clone()).collect()
    }

    pub fn record_after(&self, node: &Node) -> Record {
        read_record(&node.after(self)).0
    }

    fn all_parts(&self, old: &Record, new: &Record) -> Vec<Part> {
        let mut parts = Vec::new();
        for change in &self.changes {
            join(&mut parts, with_all_effects([&change.entry]));
        }
        join(&mut parts, with_all_effects(&self.with_gates));
        for policy in self.policies.keys() {
            join(&mut parts, self.drain_entries(policy, old, new));
            join(&mut parts, self.swapped_taints(policy));
        }
        parts
    }

    /// A drain's twins and the taints that they stand in for, if the policy drains the node or is about to.
    fn drain_entries(&self, policy: &Name, old: &Record, new: &Record) -> Part {
        let twins = old.twins.iter().chain(&new.twins).filter(|(_, twin)| twin.policy == *policy);
        let mut entries = with_all_effects(twins.map(|(entry, _)| entry));
        if !entries.is_empty() || old.draining.contains(policy) || new.draining.contains(policy) {
            for request in self.requests.iter().filter(|request| request.policy == *policy) {
                entries.extend(with_all_effects([&Entry::new(
                    Kind::Taint(Effect::NoExecute),
                    &request.taint.key,
                )]));
            }
        }
        entries
    }

    /// The taints that the policy has let go of and those that it has yet to put on, if there are both.
    fn swapped_taints(&self, policy: &Name) -> Part {
        let own_taints = |why: Why| {
            let is_meant = move |it: &&Change| it.policy == *policy && it.entry.is_taint() && it.why == why;
            with_all_effects(self.changes.iter().filter(is_meant).map(|change| &change.entry))
        };
        let (old, new) =
            (own_taints(Why::EditedOut), &own_taints(Why::Declared) | &own_taints(Why::Triggered));
        if old.is_empty() || new.is_empty() { Part::new() } else { &old | &new }
    }
}

/// A key's old effect must not come off without the new one, so a taint brings the other effects of its key.
fn with_all_effects<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Part {
    let mut part = Part::new();
    for entry in entries {
        match entry.kind {
            Kind::Taint(_) => {
                part.extend(Effect::ALL.map(|effect| Entry::new(Kind::Taint(effect), &entry.key)))
            }
            Kind::Label | Kind::Annotation => part.extend([entry.clone()]),
        }
    }
    part
}

/// Adds a part, merged with those that it overlaps.
fn join(parts: &mut Vec<Part>, mut part: Part) {
    let overlapping: Vec<Part> = parts.extract_if(.., |other| !other.is_disjoint(&part)).collect();
    part.extend(overlapping.into_iter().flatten());
    if !part.is_empty() {
        parts.push(part);
    }
}

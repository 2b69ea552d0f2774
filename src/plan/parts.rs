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
        let (mut parts, others): (Vec<Part>, Vec<Part>) =
            self.all_parts(&old, &new).into_iter().partition(|part| !part.is_disjoint(refused));
        // A taint must not come off without its replacement. The other way round, the node only has both.
        if parts.iter().any(|part| self.puts_a_taint_on(part)) {
            parts.extend(others.into_iter().filter(|part| self.gives_up_a_taint(part)));
        }
        let left_out: BTreeSet<Entry> = parts.into_iter().flatten().collect();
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
            new.lifted.remove(entry);
            new.lifted.extend(old.lifted.get(entry).map(|line| (entry.clone(), line.clone())));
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

    /// Whether the part puts on a taint that may be meant to replace another.
    pub fn puts_a_taint_on(&self, part: &Part) -> bool {
        let is_new = |it: &Change| it.entry.is_taint() && matches!(it.why, Why::Declared | Why::Triggered);
        self.changes.iter().any(|change| is_new(change) && part.contains(&change.entry))
    }

    fn gives_up_a_taint(&self, part: &Part) -> bool {
        self.changes.iter().any(|change| change.gives_up_a_taint() && part.contains(&change.entry))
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

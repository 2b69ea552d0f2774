//! What policies ask of one node beyond what they ask of all.

use std::collections::BTreeMap;

use super::{Desired, Entry, Name, Policy};

/// By entry, and then by policy.
#[derive(Default)]
pub struct Wishes(pub BTreeMap<Entry, BTreeMap<Name, Desired>>);

impl Wishes {
    /// What the policy wants of the entry on this node, be that the same on every node or not.
    pub fn of<'a>(&'a self, policy: &'a Policy, entry: &Entry) -> Option<&'a Desired> {
        policy.desired.get(entry).or_else(|| self.0.get(entry)?.get(&policy.name))
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.0.keys()
    }

    pub fn set(&mut self, policy: &Name, entry: &Entry, desired: Option<Desired>) {
        if let Some(desired) = desired {
            self.0.entry(entry.clone()).or_default().insert(policy.clone(), desired);
        } else if let Some(wishes) = self.0.get_mut(entry) {
            wishes.remove(policy);
        }
    }
}

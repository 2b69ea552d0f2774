//! `maxUnavailable`: a node that any policy has closed counts against every drain that selects it.

use std::collections::{BTreeMap, BTreeSet};

use crate::plan::Name;

/// What a tick is told of a policy that has nodes to drain, or shares a taint that another is draining for.
#[derive(Clone, Debug, Default)]
pub struct DrainGroup {
    /// Its `maxUnavailable`, in nodes.
    pub limit: usize,
    pub selected: BTreeSet<Name>,
    /// The selected nodes that their records show closed, each with the policy that closed it. That may be a paused one.
    pub closed: BTreeMap<Name, Name>,
}

/// The nodes that are closed or about to be, each with a policy that it is for.
pub struct Places<'a> {
    groups: &'a BTreeMap<Name, DrainGroup>,
    taken: BTreeMap<Name, Name>,
    /// How many places each policy has left.
    free: BTreeMap<&'a Name, usize>,
}

impl<'a> Places<'a> {
    pub fn new(groups: &'a BTreeMap<Name, DrainGroup>) -> Self {
        let free = groups.iter().map(|(policy, group)| (policy, group.limit)).collect();
        let mut places = Self { groups, taken: BTreeMap::new(), free };
        for (node, policy) in groups.values().flat_map(|group| &group.closed) {
            places.take(node, policy);
        }
        places
    }

    pub fn take(&mut self, node: &Name, policy: &Name) {
        if self.taken.contains_key(node) {
            return;
        }
        self.taken.insert(node.clone(), policy.clone());
        for (name, free) in &mut self.free {
            if self.groups[*name].selected.contains(node) {
                *free = free.saturating_sub(1);
            }
        }
    }

    /// A node that another policy has closed takes no further place.
    pub fn may_close(&self, node: &Name) -> bool {
        self.taken.contains_key(node) || self.full_groups_of(node).next().is_none()
    }

    /// A closed node, and its policy, that is one reason why `policy` may not close `node`.
    pub fn holder(&self, node: &Name, policy: &Name) -> Option<(Name, Name)> {
        self.full_groups_of(node).find_map(|group| {
            let mut others = self.taken.iter().filter(|(_, holder)| *holder != policy);
            let (node, holder) = others.find(|(node, _)| group.selected.contains(*node))?;
            Some((node.clone(), holder.clone()))
        })
    }

    fn full_groups_of(&self, node: &Name) -> impl Iterator<Item = &DrainGroup> {
        let full = self.free.iter().filter(|(_, free)| **free == 0);
        full.map(|(name, _)| &self.groups[*name]).filter(move |group| group.selected.contains(node))
    }
}

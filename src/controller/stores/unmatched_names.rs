//! For each policy, the items of its `nodeNames` that match no node.
//!
//! An item that begins with `*` must be tried on every node, so the answer is kept until it may have changed.

use std::{collections::BTreeMap, sync::Arc};

use super::nodes::NodeStore;
use crate::plan::{Name, Policies, Policy};

#[derive(Default)]
pub struct UnmatchedNames(BTreeMap<Name, (Arc<Policy>, Vec<String>)>);

impl UnmatchedNames {
    pub fn get(&self, policy: &str) -> &[String] {
        self.0.get(policy).map_or(&[], |(_, items)| items)
    }

    /// Makes sure that there is an answer for each policy.
    pub fn cover(&mut self, policies: &Policies, nodes: &NodeStore) {
        self.0.retain(|name, (known, _)| policies.live.get(name).is_some_and(|it| Arc::ptr_eq(it, known)));
        for (name, policy) in policies.live.iter().filter(|(_, policy)| policy.selector.has_names()) {
            let search =
                || (policy.clone(), policy.selector.unmatched_names(|start| nodes.names_from(start)));
            self.0.entry(name.clone()).or_insert_with(search);
        }
    }

    /// Takes the name of a node that has joined or left.
    pub fn reconsider(&mut self, node: &str) {
        self.0.retain(|_, (policy, _)| !policy.selector.admits_name(node));
    }
}

//! The one thing that a plan is told of a node's past.
//!
//! An entry that was already right is never claimed, so the record does not mention it. When someone then changes it,
//! the node alone cannot tell a repair from setting the entry for the first time, which would claim it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use super::Entry;

/// The unclaimed entries that a selecting policy wanted and found right. Each is kept as a hash, since there is a set
/// for every node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FoundRight(Vec<u64>);

impl FoundRight {
    /// A `value` of `None` is an entry that the policy removes.
    pub(super) fn insert(&mut self, policy: &str, entry: &Entry, value: Option<&str>) {
        self.0.push(hash(policy, entry, value));
    }

    pub(super) fn contains(&self, policy: &str, entry: &Entry, value: Option<&str>) -> bool {
        self.0.contains(&hash(policy, entry, value))
    }
}

fn hash(policy: &str, entry: &Entry, value: Option<&str>) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one((policy, entry, value))
}

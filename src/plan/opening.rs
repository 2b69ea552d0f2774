//! The gates that one plan lifts.

use std::collections::{BTreeMap, BTreeSet};

use super::{Entry, Name};

/// The gates whose label has come, and what takes their place.
#[derive(Default)]
pub struct Opening {
    /// Each with one of the policies that declare it.
    pub gates: BTreeMap<Entry, Name>,
    /// The taints that the node lacks, of the policies that select it by such a label.
    pub taints: BTreeSet<Entry>,
    /// Such policies that have only just gone or cannot be read. One may be in the middle of a rename.
    pub missing_policies: BTreeSet<Name>,
    /// Those taints that are startup taints. They go on only in the write that lifts the gates.
    pub startup_taints: BTreeSet<Entry>,
    /// Those that replace a claimed gate. Anyone can put an unclaimed one on a running node, so only a claim
    /// shows that the node has been closed since it joined.
    pub part_of_joining: BTreeSet<Entry>,
}

impl Opening {
    pub fn lifts_gates(&self) -> bool {
        !self.gates.is_empty()
    }
}

//! A policy's conditional taints, and the stages that one goes through on a node.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Entry, Kind, Name, Reading, Startup, Verdict, desired::duration};
use crate::policy::{Check, ConditionalTaint, node_limit};

const DEFAULT_MAX_NODES: &str = "33%";
/// One of a policy's `conditionalTaints`.
#[derive(Clone, Debug, PartialEq)]
pub struct Conditional {
    pub policy: Name,
    pub entry: Entry,
    pub value: String,
    pub check: Check,
    /// It is an `unless` taint, and not a `when` one.
    pub is_unless: bool,
    pub after: Duration,
    pub clear_after: Duration,
    max_nodes: IntOrString,
}

impl Conditional {
    pub fn new(policy: &Name, taint: &ConditionalTaint) -> Self {
        Self {
            policy: policy.clone(),
            entry: Entry::new(Kind::Taint(taint.effect), &taint.key),
            value: taint.value.clone(),
            check: taint.when.clone().or(taint.unless.clone()).unwrap_or_default(),
            is_unless: taint.unless.is_some(),
            after: duration(&taint.after).unwrap_or_default(),
            clear_after: duration(&taint.clear_after).unwrap_or_default(),
            max_nodes: taint.max_nodes.clone().unwrap_or(IntOrString::String(DEFAULT_MAX_NODES.into())),
        }
    }

    pub fn spell(&self) -> String {
        self.entry.spell(&self.value)
    }

    /// How many of this many selected nodes may have it.
    pub fn limit(&self, selected: usize) -> usize {
        node_limit(&self.max_nodes, selected)
    }

    /// The same for this many of them that are in one pool. Only a percentage says anything about that.
    pub(super) fn limit_in_pool(&self, selected: usize) -> usize {
        if matches!(self.max_nodes, IntOrString::String(_)) { self.limit(selected) } else { selected }
    }

    /// What an `unless` taint is to a new node.
    pub fn at_birth(&self) -> Option<Startup> {
        let until = Some(self.check.clone());
        let startup =
            Startup { value: self.value.clone(), until, is_conditional: true, ..Startup::default() };
        self.is_unless.then_some(startup)
    }

    /// Whether the verdict calls for the taint or against it. It may do neither.
    pub(super) fn signal(&self, verdict: Verdict) -> Option<bool> {
        match verdict {
            Verdict::Holds => Some(!self.is_unless),
            Verdict::Fails => Some(self.is_unless),
            // A check of something that is not there does not hold. That ends a `when` taint, but starts nothing.
            Verdict::Absent if !self.is_unless => Some(false),
            Verdict::Absent | Verdict::Unknown | Verdict::Unreadable => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    /// The check does not call for the taint, and the policy keeps none on the node.
    Off,
    /// Too little is known to put it on.
    Unknown,
    /// The check calls for it, and `after` ends at this time.
    Pending(Timestamp),
    /// It is due, and waits for a place under `maxNodes`.
    Waiting,
    /// It is due, and has a place.
    Placed,
    /// It is due, but the node is left alone, or another policy decides the entry. So it asks for no place.
    Overruled,
    /// The node has it, and it stays.
    On,
    /// The node has it until this time, when `clearAfter` ends.
    Clearing(Timestamp),
    /// It comes off now.
    Cleared,
    /// It is an `unless` taint that the node was born with, or that someone else put on. It goes once the check holds.
    Starting,
}

/// Whether a node counts towards `maxNodes`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Count {
    No,
    Tainted,
    /// It has a twin of the taint, or has lost the taint and kept its line. It is first in turn for a place.
    Reserved,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConditionalState {
    pub taint: Arc<Conditional>,
    pub reading: Reading,
    pub stage: Stage,
    pub count: Count,
    /// Its policy is paused or in `Audit` mode, so a place leads to no write.
    pub is_frozen: bool,
    /// The name of the node's pool, if it has one of the usual labels.
    pub pool: Option<Name>,
}

//! Whether a node is dead, and so must not hold a drain up.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use crate::plan::Node;

/// Kubernetes gives a node as long before it deletes its pods.
const DEAD_AFTER: SignedDuration = SignedDuration::from_mins(5);
/// With fewer nodes that are not Ready, a zone is too small to tell a partition from bad luck.
const PARTITION_AT_LEAST: usize = 3;
const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Ready,
    /// It is not Ready, but may be about to return. It is passed over.
    Faltering,
    /// Most of its zone is not Ready, so its pods are likely to be running still. It is passed over.
    CutOff,
    /// Its pods serve nobody, so only budgets have a say, and it takes no place under `maxUnavailable`.
    Dead,
}

impl Health {
    pub fn is_passed_over(self) -> bool {
        matches!(self, Self::Faltering | Self::CutOff)
    }
}

/// For each zone, how many of its nodes are Ready and how many are not.
pub struct Zones<'a>(BTreeMap<Option<&'a str>, (usize, usize)>);

impl<'a> Zones<'a> {
    pub fn of(nodes: impl Iterator<Item = &'a Node>) -> Self {
        let mut zones = BTreeMap::<_, (usize, usize)>::new();
        for node in nodes {
            let (ready, unready) = zones.entry(node.labels.get(ZONE)).or_default();
            *if is_unready(node) { unready } else { ready } += 1;
        }
        Self(zones)
    }

    pub fn health(&self, node: &Node, now: Timestamp) -> Health {
        if !is_unready(node) {
            return Health::Ready;
        }
        let (ready, unready) = self.0.get(&node.labels.get(ZONE)).copied().unwrap_or_default();
        let since = node.status.condition("Ready").and_then(|(_, transition)| transition).or(node.created);
        if unready >= PARTITION_AT_LEAST && unready > ready {
            Health::CutOff
        } else if since.is_some_and(|since| now.duration_since(since) >= DEAD_AFTER) {
            Health::Dead
        } else {
            Health::Faltering
        }
    }
}

/// A node that reports nothing gets the full care of a drain.
fn is_unready(node: &Node) -> bool {
    node.status.condition("Ready").is_some_and(|(status, _)| status != "True")
}

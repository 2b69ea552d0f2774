//! What `NoExecute` taints without a `rollout` have evicted lately, so that small changes add up.
//!
//! A loss is entered before its taint goes on. If that write then fails, the hold errs on the safe side.

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::Hasher,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::HoldLimits;
use crate::plan::{Name, pods::Pod};

/// With the longest names, these keep the stored ledger within a ConfigMap's 1 MiB.
const MAX_STORED_LOSSES: usize = 1500;
const MAX_STORED_PODS: usize = 15_000;

/// Hashes of the uids of a pod and of its controller. The second is 0 if it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct PodId(u32, u32);

impl PodId {
    pub fn of(pod: &Pod) -> Self {
        Self(hash(&pod.uid), pod.workload.as_ref().map_or(0, |workload| hash(&workload.uid)))
    }

    pub fn workload(self) -> Option<u32> {
        (self.1 != 0).then_some(self.1)
    }
}

/// The hashes are stored, so this must stay the same in every release.
fn hash(uid: &str) -> u32 {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(uid.as_bytes());
    hasher.finish() as u32
}

/// The workload pods that one node lost at one time. There are none if it lost only others, or if they were not seen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    pub at: Timestamp,
    #[serde(default)]
    pub pods: BTreeSet<PodId>,
}

/// The losses that were too many to store one by one. A node that loses pods again then counts twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Overflow {
    /// The time of the latest.
    pub at: Timestamp,
    pub nodes: usize,
    pub pods: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    nodes: BTreeMap<Name, Vec<Loss>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    overflow: Option<Overflow>,
}

/// All that is stored. The settings are there for `taintkeeper plan`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredLedger {
    /// It is missing until a controller has run.
    pub limits: Option<HoldLimits>,
    /// The chart gives the controller no right to list pods. It says so in an annotation.
    #[serde(skip)]
    pub pods_forbidden: bool,
    pub evicted: Ledger,
}

impl Ledger {
    /// Enters a loss. A pod that is here already only gets the new time.
    pub fn enter(&mut self, node: &Name, pods: BTreeSet<PodId>, at: Timestamp) {
        let losses = self.nodes.entry(node.clone()).or_default();
        losses.iter_mut().for_each(|loss| loss.pods.retain(|pod| !pods.contains(pod)));
        losses.retain(|loss| !loss.pods.is_empty());
        losses.push(Loss { at, pods });
    }

    /// Whether the node and all these pods were entered at this time or later.
    pub fn has_since(&self, node: &str, pods: &BTreeSet<PodId>, since: Timestamp) -> bool {
        let recent: Vec<&Loss> = self.losses_of(node).filter(|loss| loss.at >= since).collect();
        !recent.is_empty() && pods.iter().all(|pod| recent.iter().any(|loss| loss.pods.contains(pod)))
    }

    pub fn has_node(&self, node: &str) -> bool {
        self.nodes.contains_key(node)
    }

    pub fn has_pod(&self, node: &str, pod: &PodId) -> bool {
        self.losses_of(node).any(|loss| loss.pods.contains(pod))
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len().saturating_add(self.overflow.map_or(0, |overflow| overflow.nodes))
    }

    pub fn pod_count(&self) -> usize {
        let named: usize = self.losses().map(|loss| loss.pods.len()).sum();
        named.saturating_add(self.overflow.map_or(0, |overflow| overflow.pods))
    }

    pub fn losses(&self) -> impl Iterator<Item = &Loss> {
        self.nodes.values().flatten()
    }

    /// Forgets what is older than the window. A time ahead of this clock is taken as now, so that it expires too.
    pub fn expire(&mut self, window: SignedDuration, now: Timestamp) {
        let is_recent = |at: &mut Timestamp| {
            *at = now.min(*at);
            now.duration_since(*at) < window
        };
        self.nodes.retain(|_, losses| {
            losses.retain_mut(|loss| is_recent(&mut loss.at));
            !losses.is_empty()
        });
        self.overflow.take_if(|overflow| !is_recent(&mut overflow.at));
    }

    /// A copy that is small enough to store: the newest losses, and the sum of the rest.
    pub fn bounded(&self) -> Self {
        let mut all: Vec<(&Name, &Loss)> = self
            .nodes
            .iter()
            .flat_map(|(node, losses)| losses.iter().map(move |loss| (node, loss)))
            .collect();
        all.sort_by_key(|(_, loss)| std::cmp::Reverse(loss.at));
        let mut bounded = Self { nodes: BTreeMap::new(), overflow: self.overflow };
        let (mut pods, mut summed_nodes) = (0, BTreeSet::new());
        for (position, (node, loss)) in all.into_iter().enumerate() {
            pods += loss.pods.len();
            if position < MAX_STORED_LOSSES && pods <= MAX_STORED_PODS {
                bounded.nodes.entry(node.clone()).or_default().push(loss.clone());
                continue;
            }
            let is_new_node = !bounded.has_node(node) && summed_nodes.insert(node);
            let overflow = bounded.overflow.get_or_insert_default();
            overflow.at = overflow.at.max(loss.at);
            overflow.nodes = overflow.nodes.saturating_add(is_new_node.into());
            overflow.pods = overflow.pods.saturating_add(loss.pods.len());
        }
        bounded
    }

    fn losses_of(&self, node: &str) -> impl Iterator<Item = &Loss> {
        self.nodes.get(node).into_iter().flatten()
    }
}

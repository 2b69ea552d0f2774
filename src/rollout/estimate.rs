//! What some taints would evict from some nodes. Pods are counted as they are listed, and only a hash of each is kept.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{
    census::{Budget, Census},
    ledger::PodId,
};
use crate::plan::{
    Name, Node,
    pods::{NoExecuteTaint, Pod},
};

/// Which pods must be read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// Those on a node that has just registered. Only a recreated Node has any, and they have long been there, so the
    /// API server's cache will do.
    NewNode,
    /// Those on a few nodes. A cached list would be cheaper, but cannot show that no pod has landed.
    Nodes,
    /// The same for so many that one list of all pods is cheaper.
    ManyNodes,
    /// All pods, for the hold's census.
    Cluster,
    ClusterAndBudgets,
}

/// Why pods or budgets could not be listed.
#[derive(Clone, Debug, PartialEq)]
pub struct Unlisted {
    pub why: String,
    /// The right is missing, so trying again will not help.
    pub is_forbidden: bool,
}

#[derive(Clone, Debug)]
pub struct EvictionEstimate {
    pub scope: Scope,
    /// When the reading of pods began. A list shows the cluster as it was then, however long it takes.
    pub as_of: Instant,
    /// If it is set, the counts mean nothing.
    pub pods_unknown: Option<Unlisted>,
    pub budgets_unknown: Option<String>,
    pub(super) nodes: BTreeMap<Name, NodeImpact>,
    pub(super) census: Census,
}

impl EvictionEstimate {
    pub(super) fn new(scope: Scope, as_of: Instant) -> Self {
        let (nodes, census) = Default::default();
        Self { scope, as_of, pods_unknown: None, budgets_unknown: None, nodes, census }
    }

    pub(super) fn include(&mut self, node: &Name, taint: &NoExecuteTaint) {
        self.nodes.entry(node.clone()).or_default().include(taint);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(super) fn is_of_cluster(&self) -> bool {
        matches!(self.scope, Scope::Cluster | Scope::ClusterAndBudgets)
    }

    pub(super) fn is_forbidden(&self) -> bool {
        self.pods_unknown.as_ref().is_some_and(|unlisted| unlisted.is_forbidden)
    }

    pub fn nodes(&self) -> Vec<Name> {
        self.nodes.keys().cloned().collect()
    }

    /// Takes all of the cluster's nodes. A pod that is waiting out its `tolerationSeconds` on one looks healthy to its
    /// budget, but is as good as gone. Call it before the first pod is counted.
    pub fn set_nodes<'a>(&mut self, nodes: impl Iterator<Item = &'a Node>) {
        if self.scope == Scope::ClusterAndBudgets {
            nodes.for_each(|node| self.census.add_taints_of(node));
        }
    }

    /// Call it before the first pod is counted.
    pub fn set_budgets(&mut self, budgets: Vec<Budget>) {
        self.census.set_budgets(budgets);
    }

    pub fn count(&mut self, pod: &Pod, labels: &BTreeMap<String, String>) {
        let budgets = self.census.count(pod, labels);
        if let Some(impact) = self.nodes.get_mut(&pod.node).filter(|_| !pod.terminating) {
            impact.count(pod, budgets);
        }
    }
}

/// One node's pods, grouped by the taints that evict them, so that a pod which two taints evict counts once.
///
/// There is one for each of thousands of nodes, and most have one taint and one group, so neither list keeps spare room.
#[derive(Clone, Debug, Default)]
pub struct NodeImpact {
    taints: Vec<NoExecuteTaint>,
    groups: Vec<PodGroup>,
}

#[derive(Clone, Debug)]
pub struct PodGroup {
    /// For each taint in turn, whether it evicts these pods.
    evicted_by: Vec<bool>,
    of_daemon_set: bool,
    pub budgets: Vec<Name>,
    pub pods: Vec<PodId>,
}

impl NodeImpact {
    fn include(&mut self, taint: &NoExecuteTaint) {
        if !self.covers(taint) {
            self.taints.reserve_exact(1);
            self.taints.push(taint.clone());
        }
    }

    /// Whether the pods were counted for this taint.
    pub fn covers(&self, taint: &NoExecuteTaint) -> bool {
        self.taints.contains(taint)
    }

    /// How many pods any of these taints evicts.
    pub fn evicted_by(&self, taints: &[&NoExecuteTaint]) -> usize {
        self.groups_evicted_by(taints).map(|group| group.pods.len()).sum()
    }

    /// Those of them that are not a DaemonSet's. They are also the ones that a drain would have to evict itself.
    pub fn workload_pods_evicted_by(&self, taints: &[&NoExecuteTaint]) -> BTreeSet<PodId> {
        let groups = self.groups_evicted_by(taints).filter(|group| !group.of_daemon_set);
        groups.flat_map(|group| group.pods.iter().copied()).collect()
    }

    pub fn groups_evicted_by(&self, taints: &[&NoExecuteTaint]) -> impl Iterator<Item = &PodGroup> {
        self.groups.iter().filter(|group| {
            self.taints
                .iter()
                .zip(&group.evicted_by)
                .any(|(taint, evicts)| *evicts && taints.contains(&taint))
        })
    }

    fn count(&mut self, pod: &Pod, budgets: Vec<Name>) {
        let evicted_by: Vec<bool> =
            self.taints.iter().map(|taint| pod.evicted_after(taint).is_some()).collect();
        if !evicted_by.contains(&true) {
            return;
        }
        let (id, of_daemon_set) = (PodId::of(pod), pod.daemon_set.is_some());
        let is_alike = |group: &&mut PodGroup| {
            group.evicted_by == evicted_by && group.of_daemon_set == of_daemon_set && group.budgets == budgets
        };
        match self.groups.iter_mut().find(is_alike) {
            Some(group) => group.pods.push(id),
            None => {
                self.groups.reserve_exact(1);
                self.groups.push(PodGroup { evicted_by, of_daemon_set, budgets, pods: vec![id] });
            }
        }
    }
}

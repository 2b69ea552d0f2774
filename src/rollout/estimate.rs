//! What some taints would evict from some nodes. Pods are counted as they are listed, and none is kept.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::plan::{
    Name,
    pods::{NoExecuteTaint, Pod},
};

#[derive(Clone, Debug)]
pub struct EvictionEstimate {
    /// When the reading of pods began. A list shows the cluster as it was then, however long it takes.
    pub as_of: Instant,
    /// Why the pods could not be listed. The counts mean nothing then.
    pub pods_unknown: Option<String>,
    pub(super) nodes: BTreeMap<Name, NodeImpact>,
}

impl EvictionEstimate {
    pub(super) fn new(as_of: Instant) -> Self {
        Self { as_of, pods_unknown: None, nodes: BTreeMap::new() }
    }

    pub(super) fn include(&mut self, node: &Name, taint: &NoExecuteTaint) {
        self.nodes.entry(node.clone()).or_default().include(taint);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn nodes(&self) -> Vec<Name> {
        self.nodes.keys().cloned().collect()
    }

    pub fn count(&mut self, pod: &Pod) {
        if let Some(impact) = self.nodes.get_mut(&pod.node).filter(|_| !pod.terminating) {
            impact.count(pod);
        }
    }
}

/// One node's pods, grouped by the taints that evict them, so that a pod which two taints evict counts once.
#[derive(Clone, Debug, Default)]
pub struct NodeImpact {
    taints: Vec<NoExecuteTaint>,
    groups: Vec<PodGroup>,
}

#[derive(Clone, Debug)]
struct PodGroup {
    /// For each taint in turn, whether it evicts these pods.
    evicted_by: Vec<bool>,
    of_daemon_set: bool,
    pods: usize,
}

impl NodeImpact {
    pub fn include(&mut self, taint: &NoExecuteTaint) {
        if !self.covers(taint) {
            self.taints.push(taint.clone());
        }
    }

    /// Whether the pods were counted for this taint.
    pub fn covers(&self, taint: &NoExecuteTaint) -> bool {
        self.taints.contains(taint)
    }

    /// How many pods any of these taints evicts.
    pub fn evicted_by(&self, taints: &[&NoExecuteTaint]) -> usize {
        self.groups_evicted_by(taints).map(|group| group.pods).sum()
    }

    /// Whether a drain would have to evict any pod itself. It leaves a DaemonSet's pods to the real taint.
    pub fn needs_draining(&self, taints: &[&NoExecuteTaint]) -> bool {
        self.groups_evicted_by(taints).any(|group| !group.of_daemon_set)
    }

    fn groups_evicted_by(&self, taints: &[&NoExecuteTaint]) -> impl Iterator<Item = &PodGroup> {
        self.groups.iter().filter(|group| {
            self.taints
                .iter()
                .zip(&group.evicted_by)
                .any(|(taint, evicts)| *evicts && taints.contains(&taint))
        })
    }

    fn count(&mut self, pod: &Pod) {
        let evicted_by: Vec<bool> =
            self.taints.iter().map(|taint| pod.evicted_after(taint).is_some()).collect();
        if !evicted_by.contains(&true) {
            return;
        }
        let of_daemon_set = pod.daemon_set.is_some();
        let is_alike =
            |group: &&mut PodGroup| group.evicted_by == evicted_by && group.of_daemon_set == of_daemon_set;
        match self.groups.iter_mut().find(is_alike) {
            Some(group) => group.pods += 1,
            None => self.groups.push(PodGroup { evicted_by, of_daemon_set, pods: 1 }),
        }
    }
}

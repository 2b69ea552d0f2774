//! What a node stands to lose to each policy's waiting taints.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::plan::{
    Name, PendingNoExecute,
    pods::{Pod, WorkloadName},
};

/// What one policy's taints would take from one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Found {
    /// The pods that a drain has yet to evict.
    pub pods: usize,
    /// Those that have been told to stop, and are within their deadline.
    pub leaving: usize,
    /// The DaemonSets that would lose their pod here. No drain evicts those, since they would only come back.
    pub daemon_sets: BTreeSet<WorkloadName>,
    /// Why one of those would be left with no node at all.
    pub stranded: Option<String>,
    /// The controller may not list pods, so the node is taken to have some.
    pub is_unknown: bool,
}

impl Found {
    pub fn has_pods(&self) -> bool {
        self.pods > 0 || self.is_unknown
    }
}

/// By policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings(pub BTreeMap<Name, Found>);

impl Findings {
    /// Those of a node on which no pod has been seen yet.
    pub fn new(requests: &[PendingNoExecute]) -> Self {
        Self(requests.iter().map(|request| (request.policy.clone(), Found::default())).collect())
    }

    pub fn count(&mut self, pod: &Pod, requests: &[PendingNoExecute], now: Timestamp) {
        for (policy, found) in &mut self.0 {
            let mut own = requests.iter().filter(|request| request.policy == *policy);
            if pod.is_gone(now) || !own.any(|request| pod.evicted_after(&request.taint).is_some()) {
                continue;
            }
            if pod.is_of_kind("DaemonSet") {
                found.daemon_sets.extend(pod.workload.clone());
            } else if pod.is_terminating() {
                found.leaving += 1;
            } else {
                found.pods += 1;
            }
        }
    }
}

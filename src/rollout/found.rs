//! What a node stands to lose to each policy's waiting taints.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::plan::{
    Name, PendingNoExecute,
    pods::{NoExecuteTaint, Pod, WorkloadName},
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
    /// The policy's taints that evict any of these pods, each with its share of `pods`. Its others need not wait.
    pub evicting: BTreeMap<NoExecuteTaint, usize>,
    /// Why one of the DaemonSets would be left with no node at all.
    pub stranded: Option<String>,
    /// The controller may not list pods, so the node is taken to have some.
    pub is_unknown: bool,
}

/// By policy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Findings(pub BTreeMap<Name, Found>);

impl Findings {
    /// Those of a node on which no pod has been seen yet.
    pub fn new(requests: &[PendingNoExecute]) -> Self {
        Self(requests.iter().map(|request| (request.policy.clone(), Found::default())).collect())
    }

    /// Whether they would give any of the requests its permit.
    pub fn clear_any(&self, requests: &[PendingNoExecute]) -> bool {
        let has_pods = |found: &Found, taint| found.evicting.get(taint).is_some_and(|pods| *pods > 0);
        requests.iter().any(|it| !self.0.get(&it.policy).is_some_and(|found| has_pods(found, &it.taint)))
    }

    pub fn count(&mut self, pod: &Pod, requests: &[PendingNoExecute], now: Timestamp) {
        for (policy, found) in &mut self.0 {
            let own =
                requests.iter().filter(|request| request.policy == *policy).map(|request| &request.taint);
            let evicting: Vec<_> = own.filter(|taint| pod.evicted_after(taint).is_some()).cloned().collect();
            if evicting.is_empty() || pod.is_gone(now) {
                continue;
            }
            let is_to_be_drained = !pod.is_of_kind("DaemonSet") && !pod.is_terminating();
            for taint in evicting {
                *found.evicting.entry(taint).or_default() += usize::from(is_to_be_drained);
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

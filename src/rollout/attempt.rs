//! One attempt to drain a node: which of its pods to evict, and what came of it.

use std::collections::BTreeSet;

use crate::{
    plan::{
        Name,
        pods::{NoExecuteTaint, Pod},
    },
    policy::Effect,
};

#[derive(Clone, Debug, PartialEq)]
pub struct DrainAttempt {
    /// Tells its result from that of an earlier attempt.
    pub id: u64,
    pub policy: Name,
    pub node: Name,
    pub taints: Vec<NoExecuteTaint>,
    /// Only ask whether evictions would be allowed. A node that could not lose a pod is then never closed.
    pub dry_run: bool,
    /// The uids of the pods that were there when the node was closed, once they are known.
    pub original_pods: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DrainResult {
    /// The uids of the pods that have yet to leave.
    pub pods: BTreeSet<String>,
    /// A pod that is on its way out.
    pub leaving: Option<String>,
    /// Whether an eviction was allowed.
    pub evicted: bool,
    /// The first thing in the way.
    pub obstacle: Option<String>,
}

impl DrainAttempt {
    /// What the node's pods show before any is evicted, and the ones to evict.
    pub fn inspect<'a>(&self, pods: &'a [Pod]) -> (DrainResult, Vec<&'a Pod>) {
        let (mut result, mut to_evict) = (DrainResult::default(), Vec::new());
        for pod in pods.iter().filter(|pod| pod.is_drained_by(&self.taints)) {
            result.pods.insert(pod.uid.clone());
            if pod.terminating {
                result.leaving = Some(pod.to_string());
            } else if !self.came_while_closed(pod) {
                to_evict.push(pod);
            } else if pod.ready {
                // Evicting it could go on for ever. One that is not Ready yet counts towards no budget, and is
                // left to the real taint.
                result.obstacle = Some(format!(
                    "pod {pod} came to the closed node, since it tolerates NoSchedule but not NoExecute; \
                     let it tolerate both or neither"
                ));
            }
        }
        (result, to_evict)
    }

    fn came_while_closed(&self, pod: &Pod) -> bool {
        let is_new = self.original_pods.as_ref().is_some_and(|pods| !pods.contains(&pod.uid));
        is_new && self.taints.iter().all(|taint| pod.tolerates(&taint.key, &taint.value, Effect::NoSchedule))
    }
}

impl DrainResult {
    /// Whether the node has nothing left to evict.
    pub fn is_clear(&self) -> bool {
        self.leaving.is_none() && !self.evicted && self.obstacle.is_none()
    }
}

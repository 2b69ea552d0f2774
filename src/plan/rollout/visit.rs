//! One look at a node under `Drain`: which of its pods to evict, and what came of it.

use std::collections::BTreeSet;

use crate::{
    plan::{
        Name,
        pods::{Evictor, Pod},
    },
    policy::Effect,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Visit {
    /// Tells its result from that of an earlier visit.
    pub id: u64,
    pub policy: Name,
    pub node: Name,
    pub taints: Vec<Evictor>,
    /// Only ask whether evictions would be allowed. A node that could not lose a pod is then never closed.
    pub dry_run: bool,
    /// The uids of the pods that were there when the node was closed, once they are known.
    pub residents: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sight {
    pub residents: BTreeSet<String>,
    /// A pod that is on its way out.
    pub leaving: Option<String>,
    /// Whether an eviction was allowed.
    pub evicted: bool,
    /// The first thing in the way.
    pub obstacle: Option<String>,
}

impl Visit {
    /// What the pods show by themselves, and those to evict.
    pub fn look<'a>(&self, pods: &'a [Pod]) -> (Sight, Vec<&'a Pod>) {
        let (mut sight, mut to_evict) = (Sight::default(), Vec::new());
        for pod in pods.iter().filter(|pod| pod.is_drained_by(&self.taints)) {
            sight.residents.insert(pod.uid.clone());
            let is_newcomer = self.residents.as_ref().is_some_and(|residents| !residents.contains(&pod.uid));
            let passes = |taint: &Evictor| pod.tolerates(&taint.key, &taint.value, Effect::NoSchedule);
            if pod.terminating {
                sight.leaving = Some(pod.to_string());
            } else if !is_newcomer || !self.taints.iter().all(passes) {
                to_evict.push(pod);
            } else if pod.ready {
                // Evicting it could go on for ever. One that is not Ready yet counts towards no budget, and is
                // left to the real taint.
                sight.obstacle = Some(format!(
                    "pod {pod} came to the closed node, since it tolerates NoSchedule but not NoExecute; \
                     let it tolerate both or neither"
                ));
            }
        }
        (sight, to_evict)
    }
}

impl Sight {
    pub fn is_clear(&self) -> bool {
        self.leaving.is_none() && !self.evicted && self.obstacle.is_none()
    }
}

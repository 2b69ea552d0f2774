//! What some gates' taints would evict. Pods are counted as they are listed, and none is kept.

use std::collections::{BTreeMap, BTreeSet};

use super::Gate;
use crate::plan::{
    Name,
    pods::{NoExecuteTaint, Pod},
};

#[derive(Clone, Debug)]
pub struct Toll {
    pub gate: Gate,
    pub pods: usize,
    /// How many of them `Drain` would have to evict itself.
    pub drained: usize,
    /// The taints that evict any.
    pub culprits: BTreeSet<NoExecuteTaint>,
}

#[derive(Clone, Debug, Default)]
pub struct Census {
    pub nodes: BTreeMap<Name, Vec<Toll>>,
}

impl Census {
    pub fn ask(&mut self, node: &Name, gate: &Gate) {
        let toll = Toll { gate: gate.clone(), pods: 0, drained: 0, culprits: BTreeSet::new() };
        self.nodes.entry(node.clone()).or_default().push(toll);
    }

    pub fn count(&mut self, pod: &Pod) {
        for toll in self.nodes.get_mut(&pod.node).filter(|_| !pod.terminating).into_iter().flatten() {
            let evicts = |taint: &&NoExecuteTaint| pod.evicted_after(taint).is_some();
            let culprits: Vec<&NoExecuteTaint> = toll.gate.taints.iter().filter(evicts).collect();
            toll.pods += usize::from(!culprits.is_empty());
            toll.drained += usize::from(pod.is_drained_by(&toll.gate.taints));
            toll.culprits.extend(culprits.into_iter().cloned());
        }
    }

    pub fn tolls(&self) -> impl Iterator<Item = (&Name, &Toll)> {
        self.nodes.iter().flat_map(|(node, tolls)| tolls.iter().map(move |toll| (node, toll)))
    }
}

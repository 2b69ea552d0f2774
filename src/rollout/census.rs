//! What a list of all the cluster's pods shows: how many workload pods it has, and how much room each budget has.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use super::ledger::{Ledger, PodId};
use crate::plan::{
    Name, Node, NodeTaint,
    pods::{NoExecuteTaint, Pod},
};

/// A PodDisruptionBudget.
#[derive(Clone, Debug)]
pub struct Budget {
    /// `namespace/name`
    pub name: Name,
    pub namespace: String,
    /// One without a selector covers no pod.
    selector: Option<Selector>,
    pub disruptions_allowed: usize,
    desired_healthy: usize,
    /// Whether the Eviction API lets a running pod go that is not Ready.
    pub lets_unready_pods_go: bool,
}

impl From<&PodDisruptionBudget> for Budget {
    fn from(budget: &PodDisruptionBudget) -> Self {
        let namespace = budget.namespace().unwrap_or_default();
        let status = budget.status.clone().unwrap_or_default();
        let policy = budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
        let is_met = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
        Self {
            lets_unready_pods_go: policy == Some("AlwaysAllow") || is_met || status.disruptions_allowed > 0,
            name: format!("{namespace}/{}", budget.name_any()).into(),
            namespace,
            selector: budget.spec.as_ref().and_then(|spec| Selector::try_from(spec.selector.clone()?).ok()),
            disruptions_allowed: status.disruptions_allowed.try_into().unwrap_or(0),
            desired_healthy: status.desired_healthy.try_into().unwrap_or(0),
        }
    }
}

impl Budget {
    pub fn covers(&self, namespace: &str, labels: &BTreeMap<String, String>) -> bool {
        self.namespace == namespace && self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Census {
    running: usize,
    /// The ledger's pods.
    evicted: BTreeSet<PodId>,
    /// By workload, and under `None` for pods without one.
    unreplaced: BTreeMap<Option<u32>, Unreplaced>,
    /// The `NoExecute` taints that nodes have already, by node.
    taints: BTreeMap<Name, Vec<NoExecuteTaint>>,
    /// By namespace.
    budgets: Arc<BTreeMap<String, Vec<Budget>>>,
    /// By the budget's name.
    usage: BTreeMap<Name, BudgetUsage>,
}

#[derive(Clone, Debug)]
struct Unreplaced {
    pods: usize,
    first_eviction: Timestamp,
}

#[derive(Clone, Debug, Default)]
struct BudgetUsage {
    disruptions_allowed: usize,
    desired_healthy: usize,
    healthy: usize,
    /// Ready pods whose eviction is already decided, such as those with `tolerationSeconds`.
    doomed: BTreeSet<PodId>,
}

/// A budget, and more disruptions than it allows.
#[derive(Clone, Debug, PartialEq)]
pub struct BrokenBudget {
    pub name: Name,
    pub allowed: usize,
    pub evicted: usize,
}

impl Census {
    pub(super) fn new(ledger: &Ledger) -> Self {
        let mut census = Self::default();
        for loss in ledger.losses() {
            for pod in &loss.pods {
                census.evicted.insert(*pod);
                let none_yet = Unreplaced { pods: 0, first_eviction: loss.at };
                let unreplaced = census.unreplaced.entry(pod.workload()).or_insert(none_yet);
                unreplaced.pods += 1;
                unreplaced.first_eviction = unreplaced.first_eviction.min(loss.at);
            }
        }
        census
    }

    pub(super) fn set_budgets(&mut self, budgets: Vec<Budget>) {
        for budget in budgets {
            let Budget { disruptions_allowed, desired_healthy, .. } = budget;
            let usage = BudgetUsage { disruptions_allowed, desired_healthy, ..BudgetUsage::default() };
            self.usage.insert(budget.name.clone(), usage);
            Arc::make_mut(&mut self.budgets).entry(budget.namespace.clone()).or_default().push(budget);
        }
    }

    pub(super) fn add_taints_of(&mut self, node: &Node) {
        for taint in node.taints.iter().filter_map(NodeTaint::as_no_execute) {
            self.taints.entry(node.name.clone()).or_default().push(taint);
        }
    }

    /// The same budgets with nothing counted, to read a few nodes' pods against.
    pub(super) fn budgets_only(&self) -> Self {
        Self { budgets: self.budgets.clone(), ..Self::default() }
    }

    /// Returns the budgets that would feel the pod's loss.
    pub(super) fn count(&mut self, pod: &Pod, labels: &BTreeMap<String, String>) -> Vec<Name> {
        let id = PodId::of(pod);
        let is_doomed = self.evicted.contains(&id);
        if pod.is_running_workload() {
            self.running += 1;
            if let Some(unreplaced) = self.unreplaced.get_mut(&id.workload()) {
                // A pod's time of creation is in whole seconds.
                let is_new = pod.created.as_second() >= unreplaced.first_eviction.as_second();
                if is_doomed || is_new && id.workload().is_some() {
                    unreplaced.pods = unreplaced.pods.saturating_sub(1);
                }
            }
        }
        if !pod.ready || pod.terminating {
            return Vec::new();
        }
        let nearby = self.budgets.get(&pod.namespace).into_iter().flatten();
        let names: Vec<Name> =
            nearby.filter(|budget| budget.covers(&pod.namespace, labels)).map(|it| it.name.clone()).collect();
        let mut taints = self.taints.get(&pod.node).into_iter().flatten();
        let is_doomed = is_doomed || taints.any(|taint| pod.evicted_after(taint).is_some());
        for name in &names {
            let usage = self.usage.entry(name.clone()).or_default();
            usage.healthy += 1;
            usage.doomed.extend(is_doomed.then_some(id));
        }
        names
    }

    /// The running workload pods, and those that were evicted and are not yet replaced.
    pub(super) fn workload_pods(&self) -> usize {
        self.running + self.unreplaced.values().map(|unreplaced| unreplaced.pods).sum::<usize>()
    }

    pub(super) fn doom(&mut self, budget: &Name, pods: &[PodId]) {
        self.usage.entry(budget.clone()).or_default().doomed.extend(pods);
    }

    /// Says so if losing these pods too would break the budget.
    pub(super) fn weigh(&self, budget: &Name, pods: &BTreeSet<PodId>) -> Option<BrokenBudget> {
        let usage = self.usage.get(budget)?;
        // The budget's status may not show an eviction of a moment ago, but the list of pods does.
        let allowed = usage.disruptions_allowed.min(usage.healthy.saturating_sub(usage.desired_healthy));
        let evicted = usage.doomed.union(pods).count();
        (evicted > allowed).then(|| BrokenBudget { name: budget.clone(), allowed, evicted })
    }
}

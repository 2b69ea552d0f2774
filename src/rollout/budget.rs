//! As much of a PodDisruptionBudget as tells what the Eviction API is going to answer.

use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{
    ResourceExt,
    core::{Selector, SelectorExt},
};

use crate::plan::{Name, pods::Pod};

#[derive(Clone, Debug, Default)]
pub struct Budget {
    /// `namespace/name`
    pub name: Name,
    pub namespace: String,
    /// One without a selector covers no pod.
    pub selector: Option<Selector>,
    pub disruptions_allowed: usize,
    /// Some of its pods are not Ready, and it will allow a disruption once they are.
    pub is_recovering: bool,
    /// Whether the Eviction API lets a running pod go that is not Ready.
    pub lets_unready_pods_go: bool,
}

impl From<&PodDisruptionBudget> for Budget {
    fn from(budget: &PodDisruptionBudget) -> Self {
        let namespace = budget.namespace().unwrap_or_default();
        let status = budget.status.clone().unwrap_or_default();
        let policy = budget.spec.as_ref().and_then(|spec| spec.unhealthy_pod_eviction_policy.as_deref());
        let is_met = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
        let has_just_evicted = status.disrupted_pods.is_some_and(|pods| !pods.is_empty());
        let lacks_pods = has_just_evicted || status.current_healthy < status.expected_pods;
        Self {
            name: format!("{namespace}/{}", budget.name_any()).into(),
            namespace,
            selector: budget.spec.as_ref().and_then(|spec| Selector::try_from(spec.selector.clone()?).ok()),
            disruptions_allowed: status.disruptions_allowed.try_into().unwrap_or(0),
            is_recovering: lacks_pods && status.desired_healthy < status.expected_pods,
            lets_unready_pods_go: policy == Some("AlwaysAllow") || is_met || status.disruptions_allowed > 0,
        }
    }
}

impl Budget {
    pub fn covers(&self, pod: &Pod) -> bool {
        self.namespace == pod.namespace && self.selector.as_ref().is_some_and(|it| it.matches(&pod.labels))
    }
}

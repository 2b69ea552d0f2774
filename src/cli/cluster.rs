//! The planner's view of a cluster, as the commands read it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::anyhow;

use super::output::{suggestion, tell};
use crate::{
    k8s::{
        ApiClient, ApiError,
        objects::{self, StoredPolicy},
        pods,
        policies::read_pause_of_all,
    },
    plan::{self, Inputs, Missing, Name, Node, Plan, Policies, RolloutPhase, RolloutPhases},
    policy::DaemonSetRef,
    status::describe_pause_of_all,
};

pub async fn nodes(api: &ApiClient) -> Result<Vec<Node>, ApiError> {
    Ok(api.list::<objects::Node>().await?.into_iter().map(|it| it.node).collect())
}

/// Finds where the DaemonSets that startup taints wait for have a Ready pod.
pub async fn snapshot(api: &ApiClient, policies: Policies) -> Snapshot {
    let mut ready = BTreeMap::<Name, Vec<DaemonSetRef>>::new();
    for set in policies.live.values().flat_map(|policy| policy.daemon_sets()).collect::<BTreeSet<_>>() {
        let note = |pods::Pod { pod, .. }| {
            if pod.is_ready_for(set) {
                ready.entry(pod.node).or_default().push(set.clone());
            }
        };
        if let Err(error) = pods::for_each_in(api, &set.namespace, note).await {
            tell(format!("warning: DaemonSet {set} is taken as not Ready: {error}"));
        }
    }
    Snapshot { policies, ready }
}

/// Why every policy is paused, if they are. Whoever may not read the CRD gets what the controller last reported.
pub async fn pause_of_all(api: &ApiClient, stored: &[StoredPolicy]) -> Option<String> {
    let is_paused_by_crd = |stored: &StoredPolicy| {
        let status = stored.status();
        status.condition("Ready").is_some_and(|ready| ready.message.contains(&describe_pause_of_all("")))
    };
    let reported = || stored.iter().any(is_paused_by_crd).then(String::new);
    read_pause_of_all(api).await.unwrap_or_else(|_| reported())
}

/// The stored policies, as a controller that has seen them all would take them.
pub async fn policies(api: &ApiClient, stored: &[StoredPolicy]) -> Policies {
    let mut policies = Policies { paused_all: pause_of_all(api, stored).await, ..no_policies() };
    for policy in stored {
        match policy.decode() {
            Ok(policy) => drop(policies.live.insert(policy.name.clone(), policy.into())),
            Err(_) => drop(policies.missing.insert(objects::name(&policy.metadata), Missing::Unreadable)),
        }
    }
    policies
}

pub fn no_policies() -> Policies {
    Policies { orphans: Missing::Deleted { retain: None }, complete: true, ..Policies::default() }
}

pub fn find<'a>(stored: &'a [StoredPolicy], name: &str) -> anyhow::Result<&'a StoredPolicy> {
    let names = || stored.iter().filter_map(|policy| policy.metadata.name.as_deref());
    let found = stored.iter().find(|policy| policy.metadata.name.as_deref() == Some(name));
    found.ok_or_else(|| {
        anyhow!("the cluster has no policy {name}, as kubectl get ntp shows{}", suggestion(name, names()))
    })
}

/// All that a plan needs besides the node.
pub struct Snapshot {
    pub policies: Policies,
    /// The DaemonSets that have a Ready pod on each node.
    ready: BTreeMap<Name, Vec<DaemonSetRef>>,
}

impl Snapshot {
    /// Takes no DaemonSet to be Ready.
    pub fn without_pods(policies: Policies) -> Self {
        Self { policies, ready: BTreeMap::new() }
    }

    /// How the node would end, once every rollout is through.
    pub fn plan(&self, node: &Node) -> Plan {
        self.plan_at(RolloutPhases::all(RolloutPhase::Permitted), node)
    }

    pub fn plan_at(&self, phases: RolloutPhases, node: &Node) -> Plan {
        let ready_daemon_sets = self.ready.get(&node.name).cloned().unwrap_or_default();
        plan::plan(&self.policies, node, &Inputs { ready_daemon_sets, phases, ..Inputs::default() })
    }
}

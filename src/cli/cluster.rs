//! The planner's view of a cluster, as the commands read it.

use std::collections::BTreeSet;

use anyhow::anyhow;

use super::output::{suggestion, tell};
use crate::{
    k8s::{
        ApiClient, ApiError,
        objects::{self, StoredPolicy},
        pods,
    },
    plan::{self, Missing, Name, Node, Plan, Policies, pods::NoExecuteTaint, rollout::Step},
    policy::{DaemonSetRef, Strategy},
    rollout::hold::Hold,
};

pub async fn nodes(api: &ApiClient) -> Result<Vec<Node>, ApiError> {
    Ok(api.list::<objects::Node>().await?.into_iter().map(|it| it.node).collect())
}

/// Finds where the DaemonSets that startup taints wait for have a Ready pod.
pub async fn survey(api: &ApiClient, policies: Policies) -> Survey {
    let mut ready = BTreeSet::new();
    for set in policies.live.values().flat_map(|policy| policy.daemon_sets()).collect::<BTreeSet<_>>() {
        let note = |pods::Pod { pod, .. }| {
            if pod.is_ready_for(set) {
                ready.insert((set.clone(), pod.node));
            }
        };
        if let Err(error) = pods::for_each_in(api, &set.namespace, note).await {
            tell(format!("warning: DaemonSet {set} is taken as not Ready: {error}"));
        }
    }
    Survey { policies, ready }
}

/// The stored policies, as a controller that has seen them all would take them.
pub fn policies(stored: &[StoredPolicy]) -> Policies {
    let mut policies =
        Policies { strangers: Missing::Deleted { retain: None }, complete: true, ..Policies::default() };
    for policy in stored {
        match policy.decode() {
            Ok(policy) => drop(policies.live.insert(policy.name.clone(), policy.into())),
            Err(_) => drop(policies.missing.insert(objects::name(&policy.metadata), Missing::Unreadable)),
        }
    }
    policies
}

pub fn find<'a>(stored: &'a [StoredPolicy], name: &str) -> anyhow::Result<&'a StoredPolicy> {
    let names = || stored.iter().filter_map(|policy| policy.metadata.name.as_deref());
    let found = stored.iter().find(|policy| policy.metadata.name.as_deref() == Some(name));
    found.ok_or_else(|| {
        anyhow!("the cluster has no policy {name}, as kubectl get ntp shows{}", suggestion(name, names()))
    })
}

/// All that a plan needs besides the node.
pub struct Survey {
    pub policies: Policies,
    pub ready: BTreeSet<(DaemonSetRef, Name)>,
}

impl Survey {
    /// How the node would end, once every rollout is through.
    pub fn plan(&self, node: &Node) -> Plan {
        self.plan_under(None, node)
    }

    /// The same, but for what `hold` keeps back.
    pub fn plan_under(&self, hold: Option<&Hold>, node: &Node) -> Plan {
        struct Facts<'a>(&'a Survey, &'a Name, Option<&'a Hold>);

        impl plan::Facts for Facts<'_> {
            fn has_ready_pod(&self, set: &DaemonSetRef) -> bool {
                self.0.ready.contains(&(set.clone(), self.1.clone()))
            }

            fn step(&self, policy: &Name, _: Option<Strategy>, taint: &NoExecuteTaint) -> Step {
                self.2
                    .map(|hold| hold.step(self.1, policy, taint))
                    .filter(|step| *step == Step::Hold)
                    .unwrap_or(Step::Go)
            }
        }

        plan::plan(&self.policies, node, &Facts(self, &node.name, hold))
    }
}

//! What the commands read from a cluster, and the planner's view of it.

use std::{collections::BTreeSet, fmt::Debug, sync::Arc};

use anyhow::anyhow;
use kube::{Api, Client, Resource, api::ListParams};
use serde::de::DeserializeOwned;

use super::{
    connection,
    output::{suggestion, tell},
};
use crate::{
    controller::link::{self, Link},
    plan::{
        self, Missing, Name, Node, Plan, Policies,
        pods::Evictor,
        rollout::{Step, hold::Hold},
    },
    pods,
    policy::{DaemonSetRef, Strategy},
    telemetry::metrics::Metrics,
    wire::{self, StoredPolicy},
};

pub struct Cluster {
    link: Link,
    pub client: Client,
    pub server: http::Uri,
}

impl Cluster {
    pub async fn connect(connection: &connection::Args) -> anyhow::Result<Self> {
        let config = connection.config().await?;
        let server = config.cluster_url.clone();
        let link = Link::new(config, Arc::new(Metrics::new()));
        let client = link
            .client(None)
            .map_err(|error| anyhow!("cannot use the kubeconfig: {}", link::detail(&error)))?;
        Ok(Self { link, client, server })
    }

    /// Words a failure of `task`, which completes "cannot ...".
    pub fn fault(&self, task: &str, error: &kube::Error) -> anyhow::Error {
        anyhow!("{}: {}", self.link.advice(task, error), link::detail(error))
    }

    pub async fn list<K>(&self) -> anyhow::Result<Vec<K>>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let mut all = Vec::new();
        match pods::pages(&Api::all(self.client.clone()), ListParams::default(), |it| all.push(it)).await {
            // A preview is most useful before anything is installed.
            Err(error) if link::code(&error) != Some(404) => {
                Err(self.fault(&format!("list {}", K::plural(&())), &error))
            }
            _ => Ok(all),
        }
    }

    pub async fn require_crd(&self) -> anyhow::Result<()> {
        let api = Api::<StoredPolicy>::all(self.client.clone());
        let listed = api.list(&ListParams::default().limit(1)).await;
        listed.map(drop).map_err(|error| self.fault("list nodetaintpolicies", &error))
    }

    pub async fn nodes(&self) -> anyhow::Result<Vec<Node>> {
        Ok(self.list::<wire::Node>().await?.into_iter().map(|it| it.node).collect())
    }

    /// Finds where the DaemonSets that startup taints wait for have a Ready pod.
    pub async fn survey(&self, policies: Policies) -> Survey {
        let mut ready = BTreeSet::new();
        for set in policies.live.values().flat_map(|policy| policy.daemon_sets()).collect::<BTreeSet<_>>() {
            let note =
                |pods::Pod { pod, .. }| ready.extend(pod.is_ready_for(set).then(|| (set.clone(), pod.node)));
            let api = Api::namespaced(self.client.clone(), &set.namespace);
            if let Err(error) = pods::pages(&api, ListParams::default(), note).await {
                tell(format!(
                    "warning: DaemonSet {set} is taken as not Ready: {}",
                    self.fault("list pods", &error)
                ));
            }
        }
        Survey { policies, ready }
    }
}

/// The stored policies, as a controller that has seen them all would take them.
pub fn policies(stored: &[StoredPolicy]) -> Policies {
    let mut policies =
        Policies { strangers: Missing::Deleted { retain: None }, complete: true, ..Policies::default() };
    for policy in stored {
        match policy.decode() {
            Ok(policy) => drop(policies.live.insert(policy.name.clone(), policy.into())),
            Err(_) => drop(policies.missing.insert(wire::name(&policy.metadata), Missing::Unreadable)),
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

            fn step(&self, policy: &Name, _: Option<Strategy>, taint: &Evictor) -> Step {
                self.2
                    .map(|hold| hold.step(self.1, policy, taint))
                    .filter(|step| *step == Step::Hold)
                    .unwrap_or(Step::Go)
            }
        }

        plan::plan(&self.policies, node, &Facts(self, &node.name, hold))
    }
}

//! Reading pods, a page at a time and cut down while they are parsed. Nothing keeps all of a cluster's pods.

use std::collections::BTreeMap;

use k8s_openapi::{api::core::v1, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Api, Resource,
    api::{ListParams, ObjectMeta},
};
use serde::{Deserialize, de::IgnoredAny};

use super::{ApiClient, ApiError};
use crate::plan::{
    Name,
    pods::{self, Toleration, Workload},
};

const TASK: &str = "list pods";
/// In place of a node's name, this stands for the pods that have no node yet.
pub const NO_NODE: &str = "";

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = v1::Pod)]
#[serde(from = "FullPod")]
pub struct Pod {
    /// Only the name, namespace, labels and version.
    pub metadata: ObjectMeta,
    pub pod: pods::Pod,
    node_selector: Option<BTreeMap<String, String>>,
    node_affinity: Option<Box<v1::NodeAffinity>>,
}

impl Pod {
    /// Its controller as people know it, such as `Deployment shop/web`.
    pub fn workload_name(&self) -> Option<String> {
        let (Workload { kind, name, .. }, namespace) = (self.pod.workload.as_ref()?, &self.pod.namespace);
        // A Deployment names its ReplicaSets after itself and this label.
        let hash = self.metadata.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
        Some(match hash.and_then(|hash| name.strip_suffix(&format!("-{hash}"))) {
            Some(deployment) if kind == "ReplicaSet" => format!("Deployment {namespace}/{deployment}"),
            _ => format!("{kind} {namespace}/{name}"),
        })
    }

    /// As much of its spec as says which nodes it fits.
    pub fn placement(&self) -> v1::PodSpec {
        let node_affinity = self.node_affinity.as_deref().cloned();
        v1::PodSpec {
            node_selector: self.node_selector.clone(),
            affinity: Some(v1::Affinity { node_affinity, ..v1::Affinity::default() }),
            tolerations: Some(self.pod.tolerations.iter().map(Into::into).collect()),
            ..v1::PodSpec::default()
        }
    }
}

#[derive(Deserialize)]
struct FullPod {
    metadata: Meta,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Meta {
    name: String,
    namespace: String,
    uid: String,
    resource_version: Option<String>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Annotations,
    owner_references: Vec<Owner>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<String>,
    managed_fields: Vec<Manager>,
}

#[derive(Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<String>,
    #[serde(rename = "karpenter.sh/do-not-disrupt")]
    do_not_disrupt: Option<String>,
    #[serde(rename = "cluster-autoscaler.kubernetes.io/safe-to-evict")]
    safe_to_evict: Option<String>,
}

impl Annotations {
    fn forbidding_eviction(&self) -> Option<&'static str> {
        if self.do_not_disrupt.as_ref().is_some_and(|value| value != "false") {
            return Some("karpenter.sh/do-not-disrupt");
        }
        let is_unsafe = self.safe_to_evict.as_deref() == Some("false");
        is_unsafe.then_some("cluster-autoscaler.kubernetes.io/safe-to-evict=false")
    }
}

#[derive(Deserialize)]
struct Owner {
    #[serde(flatten)]
    workload: Workload,
    controller: Option<bool>,
}

/// The scheduler's binding leaves no trace in `managedFields`, so whoever owns `nodeName` created the pod with it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    #[serde(rename = "fieldsV1")]
    fields: ManagedFields,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ManagedFields {
    #[serde(rename = "f:spec")]
    spec: ManagedSpec,
}

#[derive(Default, Deserialize)]
struct ManagedSpec {
    #[serde(rename = "f:nodeName")]
    node_name: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Name,
    tolerations: Vec<Toleration>,
    node_selector: Option<BTreeMap<String, String>>,
    affinity: Affinity,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    node_affinity: Option<Box<v1::NodeAffinity>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Volume {
    empty_dir: Option<IgnoredAny>,
    host_path: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
    conditions: Vec<v1::PodCondition>,
}

impl Status {
    fn condition(&self, type_: &str, status: &str) -> Option<&v1::PodCondition> {
        self.conditions.iter().find(|condition| condition.type_ == type_ && condition.status == status)
    }
}

impl From<FullPod> for Pod {
    fn from(FullPod { metadata, spec, status }: FullPod) -> Self {
        let Meta { name, namespace, uid, resource_version, labels, owner_references: owners, .. } = metadata;
        let daemon_set = owners.iter().find(|owner| owner.workload.kind == "DaemonSet");
        let ready = status.conditions.iter().find(|condition| condition.type_ == "Ready");
        let verdict = status.condition("PodScheduled", "False");
        Self {
            pod: pods::Pod {
                namespace: namespace.clone(),
                name: name.clone(),
                uid,
                node: spec.node_name,
                tolerations: spec.tolerations,
                daemon_set: daemon_set.map(|owner| owner.workload.name.clone()),
                mirror: metadata.annotations.mirror.is_some(),
                unstarted: status.phase == "Pending",
                finished: ["Succeeded", "Failed"].contains(&&*status.phase),
                terminating: metadata.deletion_timestamp.is_some(),
                ready: ready.is_some_and(|ready| ready.status == "True"),
                ready_changed: ready.and_then(|it| it.last_transition_time.as_ref()).map(|time| time.0),
                created: metadata.creation_timestamp.map(|time| time.0).unwrap_or_default(),
                workload: owners.into_iter().find(|it| it.controller == Some(true)).map(|it| it.workload),
                is_pinned: metadata.managed_fields.iter().any(|it| it.fields.spec.node_name.is_some()),
                do_not_disrupt: metadata.annotations.forbidding_eviction(),
                has_local_data: spec
                    .volumes
                    .iter()
                    .any(|it| it.empty_dir.is_some() || it.host_path.is_some()),
                unschedulable: verdict.map(|condition| condition.message.clone().unwrap_or_default()),
            },
            metadata: ObjectMeta {
                name: Some(name),
                namespace: Some(namespace),
                labels,
                resource_version,
                ..ObjectMeta::default()
            },
            node_selector: spec.node_selector,
            node_affinity: spec.affinity.node_affinity,
        }
    }
}

/// Calls `each` for every pod on these nodes, as they are now. To pick one node's pods, an older API server reads all
/// from etcd, so this is for a few nodes.
pub async fn for_each_on(api: &ApiClient, nodes: &[Name], mut each: impl FnMut(Pod)) -> Result<(), ApiError> {
    for node in nodes {
        for_each_with(api, &format!("spec.nodeName={node}"), &mut each).await?;
    }
    Ok(())
}

/// Calls `each` for every pod that has a node.
pub async fn for_each_placed(api: &ApiClient, each: impl FnMut(Pod)) -> Result<(), ApiError> {
    for_each_with(api, "spec.nodeName!=", each).await
}

async fn for_each_with(api: &ApiClient, fields: &str, each: impl FnMut(Pod)) -> Result<(), ApiError> {
    let result = api.for_each(Api::all(api.client.clone()), ListParams::default().fields(fields), each).await;
    api.log_outcome(TASK, &result);
    result
}

/// Calls `each` for every pod that has no node, in one namespace or in all.
pub async fn for_each_unplaced(
    api: &ApiClient,
    namespace: Option<&str>,
    each: impl FnMut(Pod),
) -> Result<(), ApiError> {
    let pods = match namespace {
        Some(namespace) => Api::namespaced(api.client.clone(), namespace),
        None => Api::all(api.client.clone()),
    };
    api.for_each(pods, ListParams::default().fields("spec.nodeName="), each).await
}

/// The Events about pods of this name. They outlive a pod, by an hour as a rule.
pub async fn events(api: &ApiClient, namespace: &str, name: &str) -> Result<Vec<v1::Event>, ApiError> {
    let params = ListParams::default().fields(&format!("involvedObject.kind=Pod,involvedObject.name={name}"));
    api.list_from(Api::namespaced(api.client.clone(), namespace), params).await
}

pub async fn for_each_in(api: &ApiClient, namespace: &str, each: impl FnMut(Pod)) -> Result<(), ApiError> {
    api.for_each(Api::namespaced(api.client.clone(), namespace), ListParams::default(), each).await
}

/// One node's pods from the API server's cache. That is indexed by node and so cheap, but may be a moment behind.
pub async fn list_cached(api: &ApiClient, node: &str) -> Result<Vec<Pod>, ApiError> {
    let params = ListParams::default().fields(&format!("spec.nodeName={node}")).match_any();
    let list = api.call_and_log(TASK, Api::<Pod>::all(api.client.clone()).list(&params)).await?;
    Ok(list.items)
}
